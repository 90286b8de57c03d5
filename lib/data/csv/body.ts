// The rows of data below a table's header.

import type { Layout } from './layout.js';
import { isNumber } from './numbers.js';
import { forEachRow, isComment, isEmpty, withoutPadding, type Row } from './rows.js';

export interface Column {
  name: string;
  /** Its index among a row's cells. */
  index: number;
}

export class TableBody {
  /** The fewest cells that a row can have. */
  readonly #width: number;
  readonly #hasUnnamed: boolean;

  /** With `keepEmptyRows`, a row of empty cells is data, unless only such rows follow it. */
  constructor(
    private readonly text: string,
    readonly layout: Layout,
    private readonly keepEmptyRows: boolean,
  ) {
    this.#width = layout.names.findLastIndex(Boolean) + 1;
    this.#hasUnnamed = layout.names.includes(undefined);
  }

  /** Calls `visit` on each row until it returns false. */
  forEach(visit: (row: Row) => boolean | void): void {
    const { dialect, names, firstRow, allowsComments } = this.layout;
    const spaced = dialect.delimiter === ' ';
    const emptyRows: Row[] = [];
    forEachRow(this.text, dialect, (row) => {
      if (row.number < firstRow) return true;
      if (isEmpty(row)) {
        // A table of one column has no delimiters to pad a blank row with, so its `""` is always a cell.
        const isData = this.keepEmptyRows || (names.length === 1 && row.cells.length === 1);
        if (isData && (!spaced || row.cells.length === names.length)) emptyRows.push(row);
        return true;
      }
      if (allowsComments && isComment(row) && (spaced || !row.cells.some(isNumber))) return true;
      if (emptyRows.length > 0 && emptyRows.splice(0).some((empty) => visit(empty) === false)) return false;
      return visit(spaced && row.cells.length !== names.length ? withoutPadding(row) : row);
    });
  }

  /** Throws unless the row has one cell for each column. */
  check({ number, cells, badQuotes }: Row): void {
    if (badQuotes) {
      const remedy = 'If the file does not quote its cells, pass quoted: false';
      throw new Error(`row ${number} has a quote that is not closed, or text after a closing quote. ${remedy}`);
    }
    if (cells.length === this.#width && !this.#hasUnnamed) return;
    const { names, dialect, hasRowNames } = this.layout;
    const isExtra = (cell: string, index: number) =>
      cell !== '' && names[index] === undefined && !(hasRowNames && index === 0);
    if (cells.length < this.#width || cells.some(isExtra)) {
      const count = names.filter(Boolean).length + Number(hasRowNames);
      throw new Error(
        `row ${number} needs a cell for each of ${count} columns, got ${cells.length} ` +
          `between ${JSON.stringify(dialect.delimiter)}. Fix the row, or pass delimiter or skipRows`,
      );
    }
  }
}

/** A cell's position and contents, as messages give them. */
export function describeCell(row: Row, { name, index }: Column): string {
  const cell = row.cells[index];
  const shown = JSON.stringify(cell.length > 40 ? `${cell.slice(0, 40)}...` : cell);
  const column = `column ${index + 1}`;
  return `row ${row.number}, ${column}${name === column ? '' : ` ('${name}')`}: ${shown}`;
}

export function cellError(row: Row, column: Column, problem: string): Error {
  return new Error(`${describeCell(row, column)} ${problem}`);
}
