// Unpacks the columns, and gives each neuron its position.

import type { Column } from '../network.js';

type Series = 'weights' | 'biases' | 'values' | 'gradients' | 'nextInputs';

/** A column's neurons fill a grid, `perRow` to a row. */
export interface PositionedColumn extends Omit<Column, Series>, Partial<Record<Series, Float32Array>> {
  perRow: number;
  radius: number;
  middle: number;
  xs: Float32Array;
  ys: Float32Array;
  /** The largest magnitude of a weight, and of a value. */
  maxWeight: number;
  maxValue: number;
}

export interface Neuron {
  column: number;
  index: number;
}

/** The drawing is `width` wide, and reaches `height / 2` above and below 0. */
export interface Scene {
  columns: PositionedColumn[];
  width: number;
  height: number;
}

export function layOut(given: Column[]): Scene {
  const [height, gap] = [640, 250];
  const unpack = (text?: string): Float32Array | undefined =>
    text === undefined ? undefined : new Float32Array(Uint8Array.from(atob(text), (byte) => byte.charCodeAt(0)).buffer);
  const largest = (values?: Float32Array): number =>
    values?.reduce((most, value) => (Number.isFinite(value) ? Math.max(most, Math.abs(value)) : most), 0) || 1;
  let left = 0;
  const columns = given.map((column, number): PositionedColumn => {
    const { count } = column;
    const [weights, biases, values, gradients, nextInputs] = [
      column.weights,
      column.biases,
      column.values,
      column.gradients,
      column.nextInputs,
    ].map(unpack);
    // An input of a square size is most likely a picture.
    const isPicture = !weights && count > 64 && column.merged === 1 && Number.isInteger(Math.sqrt(count));
    const perRow = isPicture ? Math.sqrt(count) : Math.ceil(count / Math.max(32, Math.ceil(Math.sqrt(4 * count))));
    const rows = Math.ceil(count / perRow);
    const pitch = Math.min(52, (isPicture ? 0.55 * height : height) / rows);
    if (number > 0) left += weights ? gap : gap / 2;
    const xs = Float32Array.from({ length: count }, (_, i) => left + ((i % perRow) + 0.5) * pitch);
    const ys = Float32Array.from({ length: count }, (_, i) => (Math.floor(i / perRow) + 0.5 - rows / 2) * pitch);
    const middle = left + (perRow * pitch) / 2;
    left += perRow * pitch;
    const [radius, maxWeight, maxValue] = [Math.min(15, 0.42 * pitch), largest(weights), largest(values)];
    return {
      ...column,
      weights,
      biases,
      values,
      gradients,
      nextInputs,
      perRow,
      radius,
      middle,
      xs,
      ys,
      maxWeight,
      maxValue,
    };
  });
  return { columns, width: left, height };
}
