// readCsv: a table's numbers and categories as a tensor, and its texts as strings.

import { tensor } from '../../core/index.js';
import { checkPath, errorIn, warn, type FilePath } from '../../io/checks.js';
import { readText } from '../../io/read.js';
import { cellError, TableBody, type Column } from './body.js';
import { Categories } from './categories.js';
import { findLayout, type Layout } from './layout.js';
import { ColumnIndex } from './names.js';
import { NumberReader } from './number-reader.js';
import { categoricalColumns, checkCsvOptions, type CsvOptions } from './options.js';
import { textOf, type Row } from './rows.js';
import { makeTable, type CsvTable } from './table.js';

export type { CsvOptions, CsvTable };

type DataColumn = Column & { categories?: Categories };
type TextColumn = Column & { cells: string[] };

const OP = 'readCsv';

/** Reads a table. A cell that is not a number, or could be two different ones, is an error that gives its position. */
export function readCsv(path: FilePath, options: CsvOptions = {}): CsvTable {
  const file = checkPath(OP, path);
  checkCsvOptions(options);
  try {
    const text = readText(file, options.encoding);
    const { delimiter, header, skipRows = 0, quoted = true, columns = [] } = options;
    const textNames = [...(options.text ?? []), ...categoricalColumns(options).keys()];
    const names = [...columns, ...textNames].filter((name) => !/^column \d+$/.test(name));
    const layout = findLayout(text, { delimiter, header, skipRows, quoted, names, textNames });
    return readTable(file, new TableBody(text, layout, options.missing !== undefined), options);
  } catch (cause) {
    throw errorIn(`${OP}: ${file}`, cause);
  }
}

function chooseColumns({ names }: Layout, options: CsvOptions): { data: DataColumn[]; text: TextColumn[] } {
  const byName = new ColumnIndex(names);
  const categorical = new Map(Array.from(categoricalColumns(options), ([name, list]) => [byName.indexOf(name), list]));
  const text = (options.text ?? []).map((name) => ({ name, index: byName.indexOf(name), cells: [] }));
  const both = text.find(({ index }) => categorical.has(index));
  if (both) throw new Error(`'${both.name}' can be in text or in categorical, got it in both`);
  const textIndices = new Set(text.map(({ index }) => index));
  const everyIndex = names.flatMap((name, index) => (name === undefined ? [] : [index]));
  const data = (options.columns?.map((name) => byName.indexOf(name)) ?? everyIndex)
    .filter((index) => !textIndices.has(index))
    .map((index) => ({
      name: names[index] as string,
      index,
      categories: categorical.has(index) ? new Categories(categorical.get(index)) : undefined,
    }));
  return { data, text };
}

function readTable(file: string, body: TableBody, options: CsvOptions): CsvTable {
  const { data: columns, text } = chooseColumns(body.layout, options);
  const numeric = columns.filter((column) => !column.categories);
  const numbers = new NumberReader(body, numeric, options);
  const Values = options.dtype === 'float64' ? Float64Array : Float32Array;
  let values = new Values(columns.length);
  let [count, rows] = [0, 0];
  let lastRow: Row | undefined;
  body.forEach((row) => {
    body.check(row);
    [lastRow, rows] = [row, rows + 1];
    if (count === values.length) {
      const old = values;
      values = new Values(2 * count);
      values.set(old);
    }
    for (const column of columns) {
      const value = column.categories?.codeOf(row.cells[column.index]) ?? numbers.read(row, column);
      if (typeof value === 'string') throw cellError(row, column, value);
      values[count++] = value;
    }
    for (const { index, cells } of text) cells.push(textOf(row, index, body.layout.dialect));
  });
  // With no numbers to add up, "Total" is a text like any other.
  const mayHaveTotals = numeric.length > 0 || text.length === 0;
  if (mayHaveTotals && lastRow && /^((grand )?totals?|sum):?$/i.test(lastRow.cells.find(Boolean) ?? '')) {
    throw new Error(`row ${lastRow.number} holds totals, not a sample. Remove it`);
  }
  warnOfRounding(file, [...numbers.rounded.values()], options);

  const used = values.subarray(0, count);
  const categories = columns.flatMap((column, index) => {
    if (!column.categories) return [];
    const { texts, finalCodes } = column.categories.finish();
    for (let at = index; at < count; at += columns.length) used[at] = finalCodes[used[at]];
    return [[column.name, texts] as const];
  });
  return makeTable({
    data: tensor(used, { shape: [rows, columns.length], device: options.device }),
    columns: columns.map(({ name }) => name),
    categories: Object.fromEntries(categories),
    texts: Object.fromEntries(text.map(({ name, cells }) => [name, cells])),
  });
}

function warnOfRounding(file: string, cells: string[], { dtype = 'float32' }: CsvOptions): void {
  if (cells.length === 0) return;
  const listed = cells.slice(0, 3).join('; ') + (cells.length > 3 ? `; and ${cells.length - 3} more columns` : '');
  const remedy = dtype === 'float32' ? "Pass dtype: 'float64', or list" : 'List';
  warn(`${OP}: ${file}: ${dtype} rounds large numbers: ${listed}. ${remedy} such a column in text`);
}
