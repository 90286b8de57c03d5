// PIL's resizing of 8-bit images, to the bit: fixed-point weights, one side after the other, rounding after each.
// The published vision models were trained and scored on its results.

import { filterWindow, type Filter } from '../../data/resample.js';

/** `[channels, height, width]` */
export interface Bitmap {
  values: Uint8Array | Uint8ClampedArray;
  shape: readonly number[];
}

/** One side of the result: its length once resized, and how much of the middle of that is kept. */
export interface Side {
  resized: number;
  cropped: number;
}

const PRECISION_BITS = 22;

/** Only the pixels that the crop keeps are computed. A crop that is larger than the image is padded with zeros. */
export function resizeAndCrop(image: Bitmap, height: Side, width: Side, filter: Filter): Bitmap {
  // The order changes the rounding. This is the choice of Pillow 13.
  const [rowsLost, columnsLost] = [image.shape[1] - height.resized, image.shape[2] - width.resized];
  if (rowsLost > 0 && rowsLost > 2 * columnsLost)
    return resizeDim(resizeDim(image, 1, height, filter), 2, width, filter);
  return resizeDim(resizeDim(image, 2, width, filter), 1, height, filter);
}

function resizeDim({ values, shape }: Bitmap, dim: 1 | 2, { resized, cropped }: Side, filter: Filter): Bitmap {
  const [length, stride] = [shape[dim], dim === 1 ? shape[2] : 1];
  const first = Math.floor((resized - cropped) / 2);
  const windows = Array.from({ length: cropped }, (_, pixel) =>
    fixedPointWindow(filter, length, resized, first + pixel),
  );
  const result = new Uint8ClampedArray((values.length / length) * cropped);
  for (let block = 0, written = 0; block < values.length; block += length * stride) {
    for (const { start, weights } of windows) {
      for (let offset = 0, from = block + start * stride; offset < stride; offset++, from++) {
        let sum = 1 << (PRECISION_BITS - 1);
        for (let tap = 0; tap < weights.length; tap++) sum += weights[tap] * values[from + tap * stride];
        result[written++] = sum >> PRECISION_BITS;
      }
    }
  }
  return { values: result, shape: shape.map((side, index) => (index === dim ? cropped : side)) };
}

function fixedPointWindow(filter: Filter, inputSize: number, size: number, pixel: number) {
  if (pixel < 0 || pixel >= size) return { start: 0, weights: new Int32Array() };
  const { start, weights } = filterWindow(filter, inputSize, size, pixel);
  // Storing in an Int32Array truncates, so this rounds away from zero.
  return { start, weights: Int32Array.from(weights, (weight) => weight * 2 ** PRECISION_BITS + Math.sign(weight) / 2) };
}
