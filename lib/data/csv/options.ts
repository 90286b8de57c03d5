// The options of readCsv, and their checks.

import type { DeviceLike } from '../../core/index.js';
import { checkOptions } from '../../core/options.js';
import { check, checkChoice, checkFlag, checkWhole, isPlainObject } from '../../io/checks.js';

export interface CsvOptions {
  /** The columns to read, in this order. Default: all. */
  columns?: readonly string[];
  /** Columns to keep as strings. They go in `texts`, not in `data`, whether or not `columns` lists them. */
  text?: readonly string[];
  /**
   * Columns of labels, where each cell becomes its index in the column's `categories`. Those are sorted, unless listed
   * as in `{ size: ['S', 'M', 'L'] }`. Pass one table's `categories` to give another the same codes.
   */
  categorical?: readonly string[] | Record<string, readonly string[]>;
  /** The value for an empty or NA cell of a numeric column, such as NaN or 0. Without it, such a cell is an error. */
  missing?: number;
  /** Default 'float32'. */
  dtype?: 'float32' | 'float64';
  device?: DeviceLike;
  /** This and the next three are found from the file unless given. */
  delimiter?: string;
  decimal?: '.' | ',';
  /** Whether the table's first row names its columns. Without names they are 'column 1', 'column 2' and so on. */
  header?: boolean;
  /** How many rows above the table to ignore. */
  skipRows?: number;
  /** `false` makes a quote a character like any other, as it is in most tab-separated files of texts. Default true. */
  quoted?: boolean;
  /** Says that `58 172` is one number, in a file that does not show it. */
  thousands?: ' ';
  /** A name that `TextDecoder` knows, such as 'shift_jis'. Needed unless it is UTF-8, UTF-16 or Windows-1252. */
  encoding?: string;
}

const OP = 'readCsv';
const OPTIONS =
  'columns text categorical missing dtype device delimiter decimal header skipRows quoted thousands encoding';

export function checkCsvOptions(options: CsvOptions): void {
  checkOptions(OP, options, OPTIONS.split(' '));
  const { columns = [], categorical = [], missing = 0, dtype = 'float32', delimiter = ',', decimal = '.' } = options;
  checkNames(OP, 'columns', columns);
  checkNames(OP, 'text', options.text ?? []);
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
  checkChoice(OP, 'thousands', options.thousands ?? ' ', [' ']);
  checkFlag(OP, 'header', options.header ?? true);
  checkFlag(OP, 'quoted', options.quoted ?? true);
  checkWhole(OP, 'skipRows', options.skipRows ?? 0, 0);
}

export function checkNames(op: string, option: string, names: unknown): void {
  const valid = Array.isArray(names) && names.every((name) => typeof name === 'string');
  check(valid, op, `${option} needs an array of strings`, names);
}

/** Each categorical column's name, with its categories where they are listed. */
export function categoricalColumns({ categorical = [] }: CsvOptions): Map<string, readonly string[] | undefined> {
  return new Map(
    Array.isArray(categorical) ? categorical.map((name) => [name, undefined]) : Object.entries(categorical),
  );
}
