// What readCsv returns.

import type { Tensor } from '../../core/index.js';
import { errorIn } from '../../io/checks.js';
import { ColumnIndex } from './names.js';
import { checkNames } from './options.js';

export interface CsvTable {
  /** The numeric and categorical columns, as `[rows, columns]`. */
  data: Tensor;
  /** The names of the columns of `data`. */
  columns: string[];
  /** The labels of each categorical column. */
  categories: Record<string, string[]>;
  /** The cells of each text column, under the name that the `text` option gave. */
  texts: Record<string, string[]>;
  /** One column as `[rows]`: int64 if it is categorical. */
  column(name: string): Tensor;
  /** Some columns as `[rows, names.length]`. */
  select(names: readonly string[]): Tensor;
}

export function makeTable(contents: Omit<CsvTable, 'column' | 'select'>): CsvTable {
  const { data, columns, categories, texts } = contents;
  const index = new ColumnIndex(columns);
  const find = (op: string, name: string) => {
    if (Object.hasOwn(texts, name)) throw new Error(`${op}: '${name}' is a text column. Its strings are in texts`);
    try {
      return index.indexOf(name);
    } catch (cause) {
      throw errorIn(op, cause);
    }
  };
  return {
    ...contents,
    column(name) {
      const at = find('column', name);
      const values = data.select(1, at);
      return Object.hasOwn(categories, columns[at]) ? values.to('int64') : values.clone();
    },
    select(names) {
      checkNames('select', 'its argument', names);
      const indices = names.map((name) => find('select', name));
      return data.indexSelect(1, indices);
    },
  };
}
