// Reads a table's numeric cells. Where one cell could be two different numbers, the others decide, or it is refused.

import { cellError, describeCell, type Column, type TableBody } from './body.js';
import { isMissing, isNumber, markProvedBy, parseNumber, type DecimalMark } from './numbers.js';
import type { CsvOptions } from './options.js';
import type { Row } from './rows.js';

/** `evidence` says what showed the mark. Without it, the mark is only the default. */
interface Decimal {
  mark: DecimalMark;
  evidence?: string;
}

/** Up to this, float32 holds every whole number. */
const EXACT_IN_FLOAT32 = 2 ** 24;

export class NumberReader {
  /** For each column that has a number whose whole part the dtype cannot hold, the first such cell. */
  readonly rounded = new Map<Column, string>();
  /** Found when a cell first needs it. */
  #decimal?: Decimal;
  /** The indices of the columns where a space separates thousands. Found when a cell first needs it. */
  #spaceGrouped?: Set<number>;

  constructor(
    private readonly body: TableBody,
    private readonly columns: readonly Column[],
    private readonly options: CsvOptions,
  ) {
    this.#decimal = options.decimal && { mark: options.decimal, evidence: 'the decimal option says' };
  }

  read(row: Row, column: Column): number {
    const cell = row.cells[column.index];
    if (!this.#decimal?.evidence && /[.,]/.test(cell)) {
      this.#decimal ??= this.#findDecimal();
      if (!this.#decimal.evidence) this.#refuseAmbiguousMark(row, column);
    }
    const value = parseNumber(cell, this.#decimal?.mark ?? '.');
    if (value !== undefined) {
      if (cell.includes(' ')) this.#refuseAmbiguousSpace(row, column);
      if (Math.abs(value) > EXACT_IN_FLOAT32 && /\d/.test(cell)) this.#checkPrecision(row, column, value);
      return value;
    }
    if (isMissing(cell)) {
      if (this.options.missing !== undefined) return this.options.missing;
      throw cellError(row, column, 'is a missing value. Fill it in, or pass missing: NaN or another number');
    }
    if (this.#decimal?.evidence && markProvedBy(cell)) {
      const { mark, evidence } = this.#decimal;
      throw cellError(row, column, `is not a number with the decimal mark '${mark}', as ${evidence}`);
    }
    const remedy = 'Fix the cell, list the column in categorical or text, leave it out of columns, or pass skipRows';
    throw cellError(row, column, `is not a number. ${remedy}`);
  }

  /** 1.234 is two different numbers until another cell, such as 0.5 or 1.234,5, shows how the file writes them. */
  #findDecimal(): Decimal {
    let found: Decimal = { mark: '.' };
    this.body.forEach(({ number, cells }) => {
      for (const { index } of this.columns) {
        const mark = markProvedBy(cells[index] ?? '');
        if (!mark) continue;
        found = { mark, evidence: `${JSON.stringify(cells[index])} in row ${number} has` };
        return false;
      }
    });
    return found;
  }

  /** With no evidence, a point is a decimal mark, except between semicolons: those go with decimal commas. */
  #refuseAmbiguousMark(row: Row, column: Column): void {
    const cell = row.cells[column.index];
    const [withPoint, withComma] = [parseNumber(cell, '.'), parseNumber(cell, ',')];
    if (withPoint === withComma || (!cell.includes(',') && this.body.layout.dialect.delimiter !== ';')) return;
    throw cellError(row, column, `could be ${withPoint} or ${withComma}. Pass decimal: '.' or decimal: ','`);
  }

  #refuseAmbiguousSpace(row: Row, column: Column): void {
    if (this.options.thousands || (this.#spaceGrouped ??= this.#findSpaceGrouped()).has(column.index)) return;
    const remedy = "Pass thousands: ' ' if it is one, or delimiter: ' ' if spaces separate the cells";
    throw cellError(row, column, `could be one number or several. ${remedy}`);
  }

  #findSpaceGrouped(): Set<number> {
    const { names, hasHeader, dialect } = this.body.layout;
    // In a lone column the spaces may be the file's delimiter, unless its name is one word.
    if (names.length === 1 && (!hasHeader || names[0]?.includes(' '))) return new Set();
    // Where spaces separate thousands, people write decimal commas, and semicolons between cells.
    this.#decimal ??= this.#findDecimal();
    if (this.#decimal.mark === ',' || (names.length > 1 && dialect.delimiter === ';')) {
      return new Set(this.columns.map(({ index }) => index));
    }
    // Elsewhere it shows in a group such as the 050 of 1 050, or in a number under 1000 in the same column.
    const found = new Set<number>();
    const isEvidence = (cell = '') => / 0|^\D?\d{1,3}(\.\d*)?$/.test(cell) && isNumber(cell);
    this.body.forEach(({ cells }) => {
      for (const { index } of this.columns) if (isEvidence(cells[index])) found.add(index);
    });
    return found;
  }

  /** Timestamps and ids have more digits than float32 holds, and nanoseconds more than float64. */
  #checkPrecision(row: Row, column: Column, value: number): void {
    const { dtype = 'float32' } = this.options;
    const cell = row.cells[column.index];
    const stored = dtype === 'float32' ? Math.fround(value) : value;
    if (!Number.isFinite(stored)) throw cellError(row, column, `is too large for ${dtype}`);
    if (this.rounded.has(column)) return;
    // A number such as 6.02e23 loses none of the digits that it was written with.
    if (/e/i.test(cell) && Number(stored.toPrecision(7)) === value) return;
    const changed = /^-?\d+$/.test(cell) ? BigInt(cell) !== BigInt(stored) : Math.abs(stored - value) >= 0.5;
    if (changed) this.rounded.set(column, `${describeCell(row, column)} becomes ${BigInt(Math.round(stored))}`);
  }
}
