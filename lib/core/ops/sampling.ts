// Reading images at the points of a grid, whose coordinates are x, y and perhaps z, each from -1 to 1.

import { ops, type Tensor } from '../tensor.js';

export interface AffineGridOptions {
  /** Whether -1 and 1 are the centres of the end pixels, rather than their outer edges. */
  alignCorners?: boolean;
}

export interface GridSampleOptions extends AffineGridOptions {
  mode?: 'bilinear' | 'nearest' | 'bicubic';
  /** What lies outside the input. */
  paddingMode?: 'zeros' | 'border' | 'reflection';
}

/** Reads `[batch, channels, height, width]` at the points `[batch, rows, columns, 2]`. Volumes have one dim more. */
export function gridSample(input: Tensor, grid: Tensor, options?: GridSampleOptions): Tensor {
  const { mode = 'bilinear', paddingMode = 'zeros', alignCorners = false } = options ?? {};
  return ops.gridSample(input, grid, mode, paddingMode, alignCorners);
}

/** The grid for an output of shape `size`, each of whose pixels reads where `theta`, `[batch, 2, 3]`, takes it. */
export function affineGrid(theta: Tensor, size: readonly number[], options?: AffineGridOptions): Tensor {
  return ops.affineGrid(theta, size, options?.alignCorners ?? false);
}
