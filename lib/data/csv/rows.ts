// From text to rows of cells.

import { library } from '../../core/lazy.js';

export interface Row {
  /** Counted from 1, with blank rows, as a spreadsheet shows it. */
  number: number;
  cells: string[];
  /** Whether a quoted cell is malformed, which makes the cells unreliable. */
  badQuotes: boolean;
}

/** Calls `visit` on each row that is not blank, with its cells trimmed, until it returns false. */
export function forEachRow(text: string, delimiter: string, visit: (row: Row) => boolean | void): void {
  let number = 0;
  library('papaparse').parse<string[]>(text, {
    delimiter,
    newline: '\n',
    // Its fast mode splits the whole text into lines before the first step.
    fastMode: false,
    step({ data, errors }, parser) {
      number++;
      const cells = data.map((cell) => cell.trim());
      if (cells.every((cell) => cell === '')) return;
      if (visit({ number, cells, badQuotes: errors.length > 0 }) === false) parser.abort();
    },
  });
}
