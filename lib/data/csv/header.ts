// Tells a table's header from the titles above it and the data below it, in the first rows of a file.

import { ColumnIndex } from './names.js';
import { isMissing, isNumber } from './numbers.js';
import { isComment, type Row } from './rows.js';

/** The commonest number of cells, comments and broken rows aside. In a tie the last wins, since titles come first. */
export function commonWidth(rows: Row[]): number {
  const counts = new Map<number, number>();
  let width = 0;
  const reliable = rows.filter((row) => !isComment(row) && !row.badQuotes);
  for (const { cells } of reliable.length > 0 ? reliable : rows) {
    const count = (counts.get(cells.length) ?? 0) + 1;
    counts.set(cells.length, count);
    if (count >= (counts.get(width) ?? 0)) width = cells.length;
  }
  return width;
}

export const isText = (cell = '') => !isMissing(cell) && !isNumber(cell);
const filled = (row: Row) => row.cells.filter(Boolean).length;

/** Whether a row has a number, and no text where the rows at the end of the sample have numbers. */
function dataTest(rows: Row[]): (row: Row) => boolean {
  const tail = rows.slice(Math.floor(rows.length / 2));
  const count = (index: number, test: (cell: string) => boolean) =>
    tail.filter((row) => test(row.cells[index] ?? '')).length;
  const numeric = Array.from({ length: commonWidth(tail) }, (_, at) => count(at, isNumber) > count(at, isText));
  return ({ cells }) => cells.some(isNumber) && !cells.some((cell, index) => numeric[index] && isText(cell));
}

/** The index of the header, or else of the first data. A title has fewer cells than the header, or a blank line below. */
export function findStart(rows: Row[], width: number): number {
  const looksLikeData = dataTest(rows);
  const isData = (row: Row) => looksLikeData(row) && (row.cells.length >= width || !row.cells.some(isText));
  const firstData = rows.findIndex((row) => isData(row) && !isComment(row));
  const above = firstData < 0 ? rows : rows.slice(0, firstData);

  // A row with a number or an NA may be data, so rows of text alone are preferred as the header.
  const isWords = (row: Row) => row.cells.every((cell) => cell === '' || isText(cell));
  const wordsOnly = above.filter((row) => isWords(row) && (filled(row) > 1 || row.cells.length === width));
  const loneCell = (row: Row) => width > 1 && filled(row) === 1 && row.cells[0] !== '';
  let candidates = wordsOnly.filter((row) => !loneCell(row));
  if (candidates.length === 0) candidates = above.filter((row) => !loneCell(row));
  if (candidates.some((row) => !isComment(row))) candidates = candidates.filter((row) => !isComment(row));
  const fitting = candidates.filter((row) => row.cells.length === width);
  if (fitting.length > 0 || (firstData >= 0 && candidates.every(isComment))) candidates = fitting;

  let header: Row | undefined;
  for (const row of candidates) {
    const setApart = firstData >= 0 && header && rows[rows.indexOf(header) + 1].number > header.number + 1;
    if (!header || filled(row) > filled(header) || (setApart && filled(row) === filled(header))) header = row;
    if (firstData < 0 && filled(header) > 1 && filled(header) >= width - 1) break;
  }
  return header ? rows.indexOf(header) : Math.max(firstData, 0);
}

export function startsWithHeader(table: Row[]): boolean {
  const [first, second] = table;
  const hasNumbers = first.cells.some(isNumber);
  if (!hasNumbers) return first.cells.some((cell) => cell !== '' && !isMissing(cell));
  // pandas numbers the columns of a table that has no names.
  const named = first.cells[0] === '' ? first.cells.slice(1) : first.cells;
  const counts = named.length > 2 && named.every((cell, index) => cell === String(index));
  if (dataTest(table)(first) && !(counts && second?.cells.some((cell) => /[.,]/.test(cell)))) return false;
  throw new Error(
    `row ${first.number} could be a header or data: ${JSON.stringify(first.cells.slice(0, 8))}. ` +
      'Pass header: true or header: false, or skipRows if it is a title',
  );
}

export function headerNames({ cells }: Row): string[] {
  // numpy.savetxt writes its header as a comment.
  return cells.map((cell, index) =>
    (index === 0 ? cell.replace(/^# /, '') : cell).replace(/^"(.*)"$/, '$1').normalize(),
  );
}

export function hasNames(row: Row, names: readonly string[]): boolean {
  const index = new ColumnIndex(headerNames(row));
  return names.every((name) => index.matches(name).length > 0);
}

/** R's write.table starts each row with the row's name, and gives that column no cell in the header. */
export function hasRowNames([header, ...body]: Row[], delimiter: string): boolean {
  if (body.length === 0 || isComment(header) || body.some((row) => row.cells.length !== header.cells.length + 1)) {
    return false;
  }
  if (body.every((row) => row.cells.at(-1) === '') || !dataTest(body)(body[0])) return false;
  const rowNames = body.map((row) => row.cells[0]);
  const quoted = header.startsWithQuote && body.every((row) => row.startsWithQuote);
  const counted = rowNames.every((name, index) => name === String(index + 1));
  if (new Set(rowNames).size < body.length || !(quoted || header.cells.every(isText))) return false;
  // A header of one cell could as well be a title, so it takes more evidence.
  if (header.cells.length === 1) return delimiter === ' ' ? quoted || counted : quoted && counted;
  return quoted || counted || rowNames.every(isText);
}
