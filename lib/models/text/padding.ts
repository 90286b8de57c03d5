// Rows of ids of different lengths, as one tensor.

import { tensor, type DeviceLike, type Tensor } from '../../core/index.js';
import { oneOf, optional, size, unchecked, type Schema } from '../../core/rules.js';
import { side } from './encoder.js';
import type { Side } from './post-processor.js';

export interface PaddingOptions {
  /** Pads to the longest row, which is the default, or to `maxLength`. */
  padding?: 'longest' | 'maxLength';
  /** Rounds the length up, so that a compiled model sees few shapes. */
  padToMultipleOf?: number;
  paddingSide?: Side;
  device?: DeviceLike;
}

export const PADDING_OPTIONS: Schema<PaddingOptions> = {
  padding: [oneOf('longest', 'maxLength'), 'longest'],
  padToMultipleOf: [size, 1],
  paddingSide: [optional(side)],
  device: [unchecked],
};

type Rows = readonly (readonly number[])[];

/** Makes a function that pads rows like these to int64 `[rows, length]`. `fill` is needed only if a row is short. */
export function padder(op: string, like: Rows, options: PaddingOptions, maxLength: number) {
  const { padding, padToMultipleOf = 1, paddingSide, device } = options;
  if (padding === 'maxLength' && maxLength === Infinity) {
    throw new Error(`${op}: padding 'maxLength' needs maxLength, since the tokenizer states no limit`);
  }
  const longest = like.reduce((most, row) => Math.max(most, row.length), 0);
  if (padding === 'maxLength' && longest > maxLength) {
    throw new Error(`${op}: a row must have ${maxLength} tokens at most, got ${longest}. Turn truncation on`);
  }
  const length = Math.ceil((padding === 'maxLength' ? maxLength : longest) / padToMultipleOf) * padToMultipleOf;
  return (rows: Rows, fill: number | undefined): Tensor => {
    if (fill === undefined && rows.some((row) => row.length < length)) {
      throw new Error(`${op}: the tokenizer has no pad token and no end token. Load it with a padToken`);
    }
    const values = new Int32Array(rows.length * length).fill(fill ?? 0);
    rows.forEach((row, index) => values.set(row, index * length + (paddingSide === 'left' ? length - row.length : 0)));
    return tensor(values, { shape: [rows.length, length], dtype: 'int64', device });
  };
}
