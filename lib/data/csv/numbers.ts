// Numbers as people write them: 1234.5, 1,234.5, 1.234,5 or 1 234,5.

export type DecimalMark = '.' | ',';

const MISSING = /^(|na|n\/a|#n\/a|nan|null|none|\?|-)$/i;
const WORDS = new Map([
  ['true', 1],
  ['false', 0],
  ['inf', Infinity],
  ['infinity', Infinity],
]);

/** Groups of thousands must be whole, so that 1,5 is never read as 15. India groups the higher digits in twos. */
function numberPattern(mark: string, separator: string): RegExp {
  const grouped = `[1-9]\\d{0,2}([${separator}'’ \\u00A0\\u202F])(?:\\d{2,3}\\1)*\\d{3}`;
  return new RegExp(`^(?:(?:\\d+|${grouped})(?:[${mark}]\\d*)?|[${mark}]\\d+)(?:e[-+]?\\d+)?$`, 'i');
}

const PATTERNS = { '.': numberPattern('.', ','), ',': numberPattern(',', '.') };
const PLAIN = { '.': /^-?\d+(?:\.\d+)?$/, ',': /^-?\d+$/ };

/** The number that a cell holds, if it holds one. */
export function parseNumber(cell: string, mark: DecimalMark): number | undefined {
  if (PLAIN[mark].test(cell)) return Number(cell);
  const sign = /^[-−]/.test(cell) ? -1 : 1;
  const unsigned = cell.replace(/^[-−+]/, '');
  const word = WORDS.get(unsigned.toLowerCase());
  if (word !== undefined) return sign * word;
  if (!PATTERNS[mark].test(unsigned)) return undefined;
  return sign * Number(unsigned.replace(mark === '.' ? /[^\d.e+-]/gi : /[^\d,e+-]/gi, '').replace(',', '.'));
}

export function isNumber(cell: string): boolean {
  return (parseNumber(cell, '.') ?? parseNumber(cell, ',')) !== undefined;
}

export function isMissing(cell: string): boolean {
  return MISSING.test(cell);
}

/** The decimal mark that a cell proves, by being a number with that one alone. */
export function markProvedBy(cell: string): DecimalMark | undefined {
  const [withPoint, withComma] = [parseNumber(cell, '.') !== undefined, parseNumber(cell, ',') !== undefined];
  return withPoint === withComma ? undefined : withPoint ? '.' : ',';
}
