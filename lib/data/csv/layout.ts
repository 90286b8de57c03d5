// Finds the table in a file: its delimiter, its header, and the titles above that.
// Where the rows could mean two things it refuses, since a wrong guess would drop or shift data unseen.

import { isMissing, isNumber } from './numbers.js';
import { forEachRow, type Row } from './rows.js';

export interface Layout {
  delimiter: string;
  /** A name for each place in a row. A place that is empty all the way down has none. */
  names: (string | undefined)[];
  /** The number of the first row that may hold data. */
  firstRow: number;
}

export interface Hints {
  delimiter?: string;
  header?: boolean;
  skipRows: number;
}

/** In order of preference: a comma is the likeliest to be part of a cell. */
const DELIMITERS = ['\t', ';', '|', ','];
const SAMPLE = { rows: 200, characters: 1 << 22 };

/** The first rows of a file as one delimiter splits them. */
interface Reading {
  delimiter: string;
  rows: Row[];
  width: number;
  /** The index in `rows` of the header, or else of the first data. */
  start: number;
}

export function findLayout(text: string, hints: Hints): Layout {
  // Excel's way to name the delimiter.
  const declared = /^"?sep=([^\n"])"?[\t;|,]*\n/i.exec(text)?.[1];
  const skipRows = Math.max(hints.skipRows, declared ? 1 : 0);
  const given = hints.delimiter ?? declared;
  const readings = (given ? [given] : DELIMITERS).map((delimiter) => read(text, delimiter, skipRows));
  const { delimiter, rows, start } = readings.reduce((best, next) => (score(next) > score(best) ? next : best));
  if (rows.length === 0) throw new Error('it has no rows');

  const table = rows.slice(start);
  const hasHeader = hints.header ?? startsWithHeader(table);
  const header = hasHeader ? table[0].cells : [];
  const width = hasHeader ? header.length : commonWidth(table);
  const names = Array.from({ length: width }, (_, place) => {
    if (table.every((row) => !row.cells[place])) return undefined;
    // numpy.savetxt writes its header as a comment.
    const name = (place === 0 ? header[0]?.replace(/^# /, '') : header[place])?.replace(/^"(.*)"$/, '$1');
    return name?.normalize() || `column ${place + 1}`;
  });
  return { delimiter, names, firstRow: table[0].number + Number(hasHeader) };
}

function read(text: string, delimiter: string, skipRows: number): Reading {
  const rows: Row[] = [];
  let characters = 0;
  forEachRow(text, delimiter, (row) => {
    if (row.number <= skipRows) return true;
    characters += row.cells.reduce((sum, cell) => sum + cell.length + 1, 0);
    return rows.push(row) < SAMPLE.rows && (characters < SAMPLE.characters || rows.length < 10);
  });
  const width = commonWidth(rows);
  return { delimiter, rows, width, start: findStart(rows, width) };
}

/** The commonest number of cells. Of equally common ones the last wins, since titles come first. */
function commonWidth(rows: Row[]): number {
  const counts = new Map<number, number>();
  let width = 0;
  for (const { cells } of rows) {
    const count = (counts.get(cells.length) ?? 0) + 1;
    counts.set(cells.length, count);
    if (count >= (counts.get(width) ?? 0)) width = cells.length;
  }
  return width;
}

const isText = (cell = '') => !isMissing(cell) && !isNumber(cell);
const filled = (row: Row) => row.cells.filter(Boolean).length;

/** Whether a row has a number, and no text where the rows at the end of the sample have numbers. */
function dataTest(rows: Row[]): (row: Row) => boolean {
  const tail = rows.slice(Math.floor(rows.length / 2));
  const count = (place: number, test: (cell: string) => boolean) =>
    tail.filter((row) => test(row.cells[place] ?? '')).length;
  const numeric = Array.from({ length: commonWidth(tail) }, (_, at) => count(at, isNumber) > count(at, isText));
  return ({ cells }) => cells.some(isNumber) && !cells.some((cell, place) => numeric[place] && isText(cell));
}

/** Skips the titles: the rows above the data that are emptier than the header, or set apart from it. */
function findStart(rows: Row[], width: number): number {
  const looksLikeData = dataTest(rows);
  const isComment = (row: Row) => /^#[^\w]/.test(row.cells[0]);
  const isData = (row: Row) => looksLikeData(row) && (row.cells.length >= width || !row.cells.some(isText));
  const firstData = rows.findIndex((row) => isData(row) && !isComment(row));
  const above = firstData < 0 ? rows : rows.slice(0, firstData);

  // A row with a number or an NA in it may be data, which must not pass for the header and hide the real one.
  const isWords = (row: Row) => row.cells.every((cell) => cell === '' || isText(cell));
  const wordsOnly = above.filter((row) => isWords(row) && (filled(row) > 1 || row.cells.length === width));
  const loneCell = (row: Row) => width > 1 && filled(row) === 1 && row.cells[0] !== '';
  let candidates = wordsOnly.filter((row) => !loneCell(row));
  if (candidates.length === 0) candidates = above.filter((row) => !loneCell(row));
  if (candidates.some((row) => !isComment(row))) candidates = candidates.filter((row) => !isComment(row));
  const fitting = candidates.filter((row) => row.cells.length === width);
  if (fitting.length > 0) candidates = fitting;

  let header: Row | undefined;
  for (const row of candidates) {
    const setApart = firstData >= 0 && header && rows[rows.indexOf(header) + 1].number > header.number + 1;
    if (!header || filled(row) > filled(header) || (setApart && filled(row) === filled(header))) header = row;
    if (firstData < 0 && filled(header) > 1 && filled(header) >= width - 1) break;
  }
  return header ? rows.indexOf(header) : Math.max(firstData, 0);
}

/** How well a delimiter fits: rows of one width, no other delimiter left in the cells, and few rows skipped. */
function score({ delimiter, rows, width, start }: Reading): number {
  const table = rows.slice(start);
  const share = <T>(items: T[], test: (item: T) => boolean) => items.filter(test).length / (items.length || 1);
  const others = DELIMITERS.filter((other) => other !== delimiter);
  const isClean = (cell: string) => !others.some((other) => cell.includes(other)) || isNumber(cell);
  const even = share(table, (row) => row.cells.length === width && !row.badQuotes);
  const clean = share(table, (row) => row.cells.every(isClean));
  const anyNumber = share(table.slice(1), (row) => row.cells.some(isNumber));
  // A single column wins only where splitting fails, as it does for decimal commas under a one-word header.
  const headerFits = table.length > 0 && table[0].cells.every(isClean) && (start === 0 || table[0].cells.some(isText));
  return 2 * even + clean / 2 + anyNumber + Number(headerFits) / 2 + (width > 1 ? 0.25 : 0);
}

function startsWithHeader(table: Row[]): boolean {
  const [first, second] = table;
  const hasNumbers = first.cells.some(isNumber);
  if (!hasNumbers) return first.cells.some((cell) => cell !== '' && !isMissing(cell));
  // pandas numbers the columns of a table that has no names.
  const named = first.cells[0] === '' ? first.cells.slice(1) : first.cells;
  const counts = named.length > 2 && named.every((cell, place) => cell === String(place));
  if (dataTest(table)(first) && !(counts && second?.cells.some((cell) => /[.,]/.test(cell)))) return false;
  throw new Error(
    `row ${first.number} could be a header or data: ${JSON.stringify(first.cells.slice(0, 8))}. ` +
      'Pass header: true or header: false, or skipRows if it is a title',
  );
}
