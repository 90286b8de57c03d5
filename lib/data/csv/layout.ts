// Finds the table in a file: its delimiter, its header, and the titles above that.
// Where the rows could mean two things it refuses, since a wrong guess would silently drop or shift data.

import { commonWidth, findStart, hasNames, hasRowNames, headerNames, isText, startsWithHeader } from './header.js';
import { isMissing, isNumber } from './numbers.js';
import { forEachRow, isComment, isEmpty, withoutPadding, type Dialect, type Row } from './rows.js';

export interface Layout {
  dialect: Dialect;
  /** A name for each cell of a row. Row names, and a column that is empty all the way down, have none. */
  names: (string | undefined)[];
  hasHeader: boolean;
  hasRowNames: boolean;
  /** Whether the first column holds numbers, so that a row that starts with `#` is not data. */
  allowsComments: boolean;
  /** The number of the first row that may hold data. */
  firstRow: number;
}

export interface Hints {
  delimiter?: string;
  header?: boolean;
  skipRows: number;
  quoted: boolean;
  /** The columns that the caller names, which the header must have. */
  names: readonly string[];
  /** The text and categorical columns. */
  textNames: readonly string[];
}

/** In order of preference: a comma is the likeliest to be part of a cell. */
const DELIMITERS = ['\t', ';', '|', ','];
const SAMPLE = { rows: 200, characters: 1 << 22 };

/** The first rows of a file as one delimiter splits them. */
interface Sample {
  dialect: Dialect;
  rows: Row[];
  width: number;
  /** The index in `rows` of the header, or else of the first data. */
  start: number;
  hasRowNames: boolean;
  /** Whether the header has the names that the caller gave. */
  hasNames: boolean;
}

export function findLayout(text: string, hints: Hints): Layout {
  // Excel's way to name the delimiter.
  const declared = /^"?sep=([^\n"])"?[\t;|,]*\n/i.exec(text)?.[1];
  const skipRows = Math.max(hints.skipRows, declared ? 1 : 0);
  const sample = bestSample(text, { ...hints, skipRows, delimiter: hints.delimiter ?? declared });
  const { dialect, rows, hasRowNames } = sample;
  if (rows.length === 0) throw new Error('it has no rows');

  let { start } = sample;
  const hasHeader = hints.header ?? (hasRowNames || hints.names.length > 0 || startsWithHeader(rows.slice(start)));
  const isAllMissing = ({ cells }: Row) => cells.length === sample.width && cells.every(isMissing);
  while (!hasHeader && start > 0 && isAllMissing(rows[start - 1])) start--;
  const table = rows.slice(start);
  const header = hasHeader ? [...(hasRowNames ? [''] : []), ...headerNames(table[0])] : [];
  const body = table.slice(Number(hasHeader));
  const names = Array.from({ length: hasHeader ? header.length : commonWidth(table) }, (_, index) => {
    if (!header[index] && (hasRowNames ? index === 0 : body.every((row) => !row.cells[index]))) return undefined;
    return header[index] || `column ${index + 1}`;
  });
  const allowsComments = body.every((row) => isComment(row) || !isText(row.cells[0]));
  const firstRow = hasHeader ? table[0].number + 1 : start === 0 ? skipRows + 1 : table[0].number;
  return { dialect, names, hasHeader, hasRowNames, allowsComments, firstRow };
}

function bestSample(text: string, hints: Hints): Sample {
  if (hints.delimiter) return takeSample(text, hints.delimiter, hints);
  const samples = DELIMITERS.map((delimiter) => takeSample(text, delimiter, hints));
  const scores = samples.map(score);
  const best = samples[scores.indexOf(Math.max(...scores))];
  // Spaces are common inside cells, so they count as the delimiter only where no other one splits the rows.
  if (!best.rows.some((row) => row.badQuotes)) {
    const isOneTextColumn = hints.textNames.length > 0 && (best.hasNames || hints.names.length === 0);
    // `58 172` could be one number or two. The reader of numbers decides that, or refuses.
    const isOneNumber = ({ cells }: Row) => isNumber(cells[0]) || isMissing(cells[0]);
    const body = best.rows.filter((row, index) => index >= best.start && !isComment(row));
    const isOneNumericColumn = body.slice(body.length > 1 ? 1 : 0).every(isOneNumber);
    if (best.width > 1 || isOneTextColumn) return best;
    if (isOneNumericColumn && !hasSpacedHeader(takeSample(text, ' ', hints))) return best;
  }
  const spaced = takeSample(text, ' ', hints);
  const body = spaced.rows.slice(spaced.start + Number(spaced.hasRowNames));
  const fits = (row: Row) => row.cells.length === spaced.width && !row.badQuotes;
  const isTable = spaced.width > 1 && body.every(fits) && body.some((row) => row.cells.some(isNumber));
  return isTable ? spaced : best;
}

/** Whether the header is one that numpy.savetxt or R's write.table puts above cells with spaces between them. */
function hasSpacedHeader({ rows, width, hasRowNames }: Sample): boolean {
  // Under one name, `1 234` is likelier a number than the first row's name and its value.
  return hasRowNames ? width > 2 : width > 1 && isComment(rows[0]);
}

function takeSample(text: string, delimiter: string, { skipRows, quoted, names, header }: Hints): Sample {
  let dialect: Dialect = { delimiter, quoteChar: quoted ? '"' : '\0', escapeChar: '"' };
  let rows = firstRows(text, dialect, skipRows);
  if (rows.some((row) => row.badQuotes) && text.includes('\\"')) {
    const backslash: Dialect = { ...dialect, escapeChar: '\\' };
    const escaped = firstRows(text, backslash, skipRows);
    if (!escaped.some((row) => row.badQuotes)) [dialect, rows] = [backslash, escaped];
  }
  if (delimiter === ' ') rows = tidySpacedRows(rows);

  const rowNames = header !== false && rows.length > 0 && hasRowNames(rows, delimiter);
  const width = commonWidth(rowNames ? rows.slice(1) : rows);
  const guess = rowNames ? 0 : findStart(rows, width);
  // In a table of text, only the names that the caller gave show which row is the header.
  const isHeader = (row: Row) => names.length > 0 && header !== false && hasNames(row, names);
  const named =
    rows.length > 0 && isHeader(rows[guess])
      ? guess
      : rows.findIndex((row) => row.cells.length === width && isHeader(row));
  const start = named < 0 ? guess : named;
  return { dialect, rows, width, start, hasRowNames: rowNames && start === 0, hasNames: named >= 0 };
}

function firstRows(text: string, dialect: Dialect, skipRows: number): Row[] {
  const rows: Row[] = [];
  let characters = 0;
  forEachRow(text, dialect, (row) => {
    if (row.number <= skipRows || isEmpty(row)) return true;
    characters += row.cells.reduce((sum, cell) => sum + cell.length + 1, 0);
    return rows.push(row) < SAMPLE.rows && (characters < SAMPLE.characters || rows.length < 10);
  });
  return rows;
}

/** Removes the padding of aligned columns, and every comment but the one that may name the columns. */
function tidySpacedRows(rows: Row[]): Row[] {
  const uncommented = rows.filter((row) => !isComment(row));
  const unpadded = uncommented.map(withoutPadding);
  const evenRows = (list: Row[], width = commonWidth(list)) => list.filter((row) => row.cells.length === width).length;
  // Two spaces can also enclose an empty cell. Then the rows are more even as they are.
  const table = evenRows(unpadded) >= evenRows(uncommented) ? unpadded : uncommented;
  const width = commonWidth(table);
  const header = rows
    .filter((row) => isComment(row) && row.number < table[0]?.number)
    .map(withoutPadding)
    .findLast(({ cells }) => cells[0] === '#' && cells.length === width + 1 && !cells.some(isNumber));
  return header ? [{ ...header, cells: [`# ${header.cells[1]}`, ...header.cells.slice(2)] }, ...table] : table;
}

/** How well a delimiter fits: the caller's names, rows of one width, and no other delimiter left in the cells. */
function score({ dialect: { delimiter }, rows, width, start, hasRowNames, hasNames }: Sample): number {
  const table = rows.slice(start + Number(hasRowNames)).filter((row, index) => index === 0 || !isComment(row));
  const share = <T>(items: T[], test: (item: T) => boolean) => items.filter(test).length / (items.length || 1);
  const others = DELIMITERS.filter((other) => other !== delimiter);
  const isClean = (cell: string) => !others.some((other) => cell.includes(other)) || isNumber(cell);
  const even = share(table, (row) => row.cells.length === width && !row.badQuotes);
  const clean = share(table, (row) => row.cells.every(isClean));
  const anyNumber = share(table.slice(1), (row) => row.cells.some(isNumber));
  // A single column wins only where splitting fails, as it does for decimal commas under a one-word header.
  const headerFits = table.length > 0 && table[0].cells.every(isClean) && (start === 0 || table[0].cells.some(isText));
  return 5 * Number(hasNames) + 2 * even + clean / 2 + anyNumber + Number(headerFits) / 2 + (width > 1 ? 0.25 : 0);
}
