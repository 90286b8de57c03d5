// readCsv: a table of numbers and categories as a tensor.

import { tensor, type DeviceLike, type Tensor } from '../../core/index.js';
import { checkOptions } from '../../core/options.js';
import {
  check,
  checkChoice,
  checkFlag,
  checkPath,
  checkWhole,
  errorIn,
  isPlainObject,
  type FilePath,
} from '../../io/checks.js';
import { readText } from '../../io/read.js';
import { Categories } from './categories.js';
import { findLayout, type Layout } from './layout.js';
import { isMissing, markProvedBy, parseNumber, type DecimalMark } from './numbers.js';
import { forEachRow, type Row } from './rows.js';

export interface CsvOptions {
  /** The columns to read, in this order. Default: all. */
  columns?: readonly string[];
  /**
   * Columns of text, where each cell becomes its index in the column's `categories`. Those are sorted, unless listed
   * as in `{ size: ['S', 'M', 'L'] }`. Pass one table's `categories` to give another the same codes.
   */
  categorical?: readonly string[] | Record<string, readonly string[]>;
  /** The value for an empty or NA cell of a numeric column, such as NaN or 0. Without it, such a cell is an error. */
  missing?: number;
  /** Default 'float32'. */
  dtype?: 'float32' | 'float64';
  device?: DeviceLike;
  /** This and the next four are found from the file unless given. */
  delimiter?: string;
  decimal?: '.' | ',';
  /** Whether the table's first row names its columns. Without names they are 'column 1', 'column 2' and so on. */
  header?: boolean;
  /** How many rows above the table to ignore. */
  skipRows?: number;
  /** A name that `TextDecoder` knows, such as 'shift_jis'. */
  encoding?: string;
}

export interface CsvTable {
  /** `[rows, columns]`. */
  data: Tensor;
  columns: string[];
  /** The texts of each categorical column. */
  categories: Record<string, string[]>;
  /** One column as `[rows]`: int64 if it is categorical. */
  column(name: string): Tensor;
  /** Some columns as `[rows, names.length]`. */
  select(names: readonly string[]): Tensor;
}

interface Column {
  name: string;
  place: number;
  categories?: Categories;
}

const OP = 'readCsv';
const OPTIONS = 'columns categorical missing dtype device delimiter decimal header skipRows encoding'.split(' ');

/** Reads a table. A cell that is not a number, or could be two different ones, is an error that gives its place. */
export function readCsv(path: FilePath, options: CsvOptions = {}): CsvTable {
  const file = checkPath(OP, path);
  checkCsvOptions(options);
  try {
    const text = readText(file, options.encoding);
    const { delimiter, skipRows = 0, columns = [] } = options;
    const namesGiven = [...columns, ...categoricalColumns(options).keys()].some((name) => !/^column \d+$/.test(name));
    const layout = findLayout(text, { delimiter, skipRows, header: options.header ?? (namesGiven || undefined) });
    return new TableReader(text, layout, options).read();
  } catch (cause) {
    throw errorIn(`${OP}: ${file}`, cause);
  }
}

function checkCsvOptions(options: CsvOptions): void {
  checkOptions(OP, options, OPTIONS);
  const { columns = [], categorical = [], missing = 0, dtype = 'float32', delimiter = ',', decimal = '.' } = options;
  checkNames(OP, 'columns', columns);
  const lists = isPlainObject(categorical) ? Object.values(categorical) : [categorical];
  for (const list of lists) checkNames(OP, 'categorical', list);
  check(options.columns?.length !== 0, OP, 'columns must name at least one', columns);
  check(typeof missing === 'number', OP, 'missing must be a number', missing);
  check(
    typeof delimiter === 'string' && /^[^"\r\n]$/.test(delimiter),
    OP,
    'delimiter must be one character',
    delimiter,
  );
  checkChoice(OP, 'dtype', dtype, ['float32', 'float64']);
  checkChoice(OP, 'decimal', decimal, ['.', ',']);
  checkFlag(OP, 'header', options.header ?? true);
  checkWhole(OP, 'skipRows', options.skipRows ?? 0, 0);
}

function checkNames(op: string, option: string, names: unknown): void {
  const valid = Array.isArray(names) && names.every((name) => typeof name === 'string');
  check(valid, op, `${option} needs an array of strings`, names);
}

/** Each categorical column's name, with its categories where they are listed. */
function categoricalColumns({ categorical = [] }: CsvOptions): Map<string, readonly string[] | undefined> {
  return new Map(
    Array.isArray(categorical) ? categorical.map((name) => [name, undefined]) : Object.entries(categorical),
  );
}

/** Where `name` is among `names`. Case counts only between names that differ in nothing else. */
function placeOf(name: string, names: readonly (string | undefined)[]): number {
  const placesWhere = (test: (other: string) => boolean) =>
    names.flatMap((other, place) => (other !== undefined && test(other) ? [place] : []));
  const wanted = String(name).normalize();
  let places = placesWhere((other) => other === wanted);
  if (places.length === 0) places = placesWhere((other) => other.toLowerCase() === wanted.toLowerCase());
  if (places.length === 1) return places[0];
  if (places.length > 1)
    throw new Error(`columns ${places.map((at) => at + 1).join(' and ')} are each named '${name}'`);
  const known = names.filter(Boolean).map((other) => `'${other}'`);
  throw new Error(
    `no column is named '${name}'. There are ${known.slice(0, 20).join(', ')}${known[20] ? ', ...' : ''}`,
  );
}

class TableReader {
  readonly #columns: Column[];
  /** The decimal mark, once a cell has needed it, and what settled it. */
  #decimal?: { mark: DecimalMark; reason?: string };

  constructor(
    private readonly text: string,
    private readonly layout: Layout,
    private readonly options: CsvOptions,
  ) {
    const { names } = layout;
    const categorical = new Map(
      Array.from(categoricalColumns(options), ([name, list]) => [placeOf(name, names), list]),
    );
    const everyPlace = names.flatMap((name, place) => (name === undefined ? [] : [place]));
    this.#columns = (options.columns?.map((name) => placeOf(name, names)) ?? everyPlace).map((place) => ({
      name: names[place] as string,
      place,
      categories: categorical.has(place) ? new Categories(categorical.get(place)) : undefined,
    }));
    this.#decimal = options.decimal && { mark: options.decimal };
  }

  read(): CsvTable {
    const columns = this.#columns;
    const Values = this.options.dtype === 'float64' ? Float64Array : Float32Array;
    let values = new Values(columns.length);
    let count = 0;
    const lastNamed = this.layout.names.findLastIndex(Boolean);
    const hasGaps = this.layout.names.includes(undefined);
    let lastRow: Row | undefined;
    this.#forEachDataRow((row) => {
      lastRow = row;
      if (row.badQuotes || hasGaps || row.cells.length !== lastNamed + 1) this.#checkCells(row, lastNamed);
      if (count === values.length) {
        const old = values;
        values = new Values(2 * count);
        values.set(old);
      }
      for (const column of columns) {
        const value = column.categories?.codeOf(row.cells[column.place]) ?? this.#number(row, column);
        if (typeof value === 'string') throw cellError(row, column, value);
        values[count] = value;
        if (Math.abs(values[count++]) === Infinity && /\d/.test(row.cells[column.place])) {
          throw cellError(row, column, `is too large for ${this.options.dtype ?? 'float32'}`);
        }
      }
    });
    if (lastRow && /^((grand )?totals?|sum):?$/i.test(lastRow.cells.find(Boolean) ?? '')) {
      throw new Error(`row ${lastRow.number} holds totals, not a sample. Remove it`);
    }
    const used = values.subarray(0, count);
    const categories = columns.flatMap((column, index) => {
      if (!column.categories) return [];
      const { texts, finalCodes } = column.categories.finish();
      for (let at = index; at < count; at += columns.length) used[at] = finalCodes[used[at]];
      return [[column.name, texts] as const];
    });
    const data = tensor(used, { shape: [count / columns.length, columns.length], device: this.options.device });
    const names = columns.map(({ name }) => name);
    return makeTable(data, names, Object.fromEntries(categories));
  }

  #forEachDataRow(visit: (row: Row) => boolean | void): void {
    forEachRow(this.text, this.layout.delimiter, (row) => row.number < this.layout.firstRow || visit(row));
  }

  #checkCells({ number, cells, badQuotes }: Row, lastNamed: number): void {
    const { names, delimiter } = this.layout;
    if (badQuotes) throw new Error(`row ${number} has a quote that is not closed, or text after a closing quote`);
    if (cells.length <= lastNamed || cells.some((cell, place) => cell !== '' && names[place] === undefined)) {
      throw new Error(
        `row ${number} needs a cell for each of ${names.filter(Boolean).length} columns, got ${cells.length} ` +
          `between ${JSON.stringify(delimiter)}. Fix the row, or pass delimiter or skipRows`,
      );
    }
  }

  #number(row: Row, column: Column): number {
    const cell = row.cells[column.place];
    if (!this.#decimal && /[.,]/.test(cell)) this.#decimal = this.#findDecimal();
    if (this.#decimal?.reason === UNPROVED && /[.,]/.test(cell)) this.#refuseIfAmbiguous(row, column);
    const value = parseNumber(cell, this.#decimal?.mark ?? '.');
    if (value !== undefined) return value;
    if (isMissing(cell)) {
      if (this.options.missing !== undefined) return this.options.missing;
      throw cellError(row, column, 'is a missing value. Fill it in, or pass missing: NaN or another number');
    }
    if (this.#decimal && markProvedBy(cell)) {
      const reason = this.#decimal.reason ?? 'the decimal option says';
      throw cellError(row, column, `is not a number with the decimal mark '${this.#decimal.mark}', as ${reason}`);
    }
    const remedy = 'Fix the cell, list the column in categorical, leave it out of columns, or pass skipRows';
    throw cellError(row, column, `is not a number. ${remedy}`);
  }

  /** 1.234 is two different numbers until another cell, such as 0.5 or 1.234,5, shows how the file writes them. */
  #findDecimal(): { mark: DecimalMark; reason: string } {
    let found: { mark: DecimalMark; reason: string } = { mark: '.', reason: UNPROVED };
    this.#forEachDataRow(({ number, cells }) => {
      for (const { place, categories } of this.#columns) {
        const mark = categories ? undefined : markProvedBy(cells[place] ?? '');
        if (!mark) continue;
        found = { mark, reason: `${JSON.stringify(cells[place])} in row ${number} has` };
        return false;
      }
    });
    return found;
  }

  /** With no proof, a point is a decimal mark, except between semicolons: those go with decimal commas. */
  #refuseIfAmbiguous(row: Row, column: Column): void {
    const cell = row.cells[column.place];
    const [withPoint, withComma] = [parseNumber(cell, '.'), parseNumber(cell, ',')];
    if (withPoint === withComma || (!cell.includes(',') && this.layout.delimiter !== ';')) return;
    throw cellError(row, column, `could be ${withPoint} or ${withComma}. Pass decimal: '.' or decimal: ','`);
  }
}

const UNPROVED = 'no cell proves';

function cellError(row: Row, { name, place }: Column, problem: string): Error {
  const cell = row.cells[place];
  const shown = JSON.stringify(cell.length > 40 ? `${cell.slice(0, 40)}...` : cell);
  const column = `column ${place + 1}`;
  return new Error(`row ${row.number}, ${column}${name === column ? '' : ` ('${name}')`}: ${shown} ${problem}`);
}

function makeTable(data: Tensor, columns: string[], categories: Record<string, string[]>): CsvTable {
  const find = (op: string, name: string) => {
    try {
      return placeOf(name, columns);
    } catch (cause) {
      throw errorIn(op, cause);
    }
  };
  return {
    data,
    columns,
    categories,
    column(name) {
      const place = find('column', name);
      const values = data.select(1, place);
      return Object.hasOwn(categories, columns[place]) ? values.to('int64') : values.clone();
    },
    select(names) {
      checkNames('select', 'its argument', names);
      const places = names.map((name) => find('select', name));
      return data.indexSelect(1, places);
    },
  };
}
