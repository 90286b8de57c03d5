// From text to rows of cells.

import { library } from '../../core/lazy.js';

export interface Dialect {
  delimiter: string;
  /** The zero character, which no text holds, turns quoting off. */
  quoteChar: '"' | '\0';
  /** What precedes a quote inside a quoted cell: another quote, or a backslash as R writes it. */
  escapeChar: '"' | '\\';
}

export interface Row {
  /** Counted from 1, with blank rows, as a spreadsheet shows it. */
  number: number;
  /** Trimmed. */
  cells: string[];
  untrimmed: string[];
  startsWithQuote: boolean;
  /** The row as the file has it. */
  source: string;
  /** Whether a quoted cell is malformed, which makes the cells unreliable. */
  badQuotes: boolean;
}

/** Calls `visit` on each row, apart from blank lines, until it returns false. */
export function forEachRow(text: string, dialect: Dialect, visit: (row: Row) => boolean | void): void {
  let [number, offset] = [0, 0];
  library('papaparse').parse<string[]>(text, {
    ...dialect,
    newline: '\n',
    // Its fast mode splits the whole text into lines before the first step.
    fastMode: false,
    step({ data, errors, meta }, parser) {
      number++;
      const source = text.slice(offset, meta.cursor);
      const startsWithQuote = source.startsWith(dialect.quoteChar);
      offset = meta.cursor;
      const cells = data.map((cell) => cell.trim());
      if (cells.length === 1 && cells[0] === '' && !startsWithQuote) return;
      const row = { number, cells, untrimmed: data, startsWithQuote, source, badQuotes: errors.length > 0 };
      if (visit(row) === false) parser.abort();
    },
  });
}

export const isEmpty = (row: Row): boolean => row.cells.every((cell) => cell === '');

/** numpy.savetxt writes its header and footer as such lines. */
export const isComment = (row: Row): boolean => /^#(\W|$)/.test(row.cells[0]) && !row.startsWithQuote;

/** A cell's text. Spaces at its ends are kept only if it is quoted. */
export function textOf({ cells, untrimmed, source }: Row, index: number, { escapeChar }: Dialect): string {
  if (untrimmed[index] === cells[index]) return cells[index];
  return source.includes(`"${untrimmed[index].replaceAll('"', `${escapeChar}"`)}"`) ? untrimmed[index] : cells[index];
}

/** Drops the empty cells that a run of spaces makes between aligned columns. A `""` is not padding. */
export function withoutPadding(row: Row): Row {
  if (/(^| )""( |$)/m.test(row.source)) return row;
  const untrimmed = row.untrimmed.filter((cell) => cell !== '');
  return { ...row, untrimmed, cells: untrimmed.map((cell) => cell.trim()) };
}
