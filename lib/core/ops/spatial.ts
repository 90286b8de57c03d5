// Ops on `[batch, channels, ...]`, where the batch may be left out.

import { onBehalfOf } from '../options.js';
import { addMethods, ops, type Tensor } from '../tensor.js';

/** One number for every spatial dim, or one for each. */
export type Extent = number | readonly number[];

/** An adaptive pool's size for every spatial dim, or for each, where null keeps the input's. */
export type OutputSize = number | readonly (number | null)[];

export interface ConvOptions {
  stride?: Extent;
  padding?: Extent | 'valid' | 'same';
  dilation?: Extent;
  groups?: number;
}

export interface ConvTransposeOptions extends ConvOptions {
  padding?: Extent;
  /** Added to one side of the output, to choose among the sizes that a stride makes possible. */
  outputPadding?: Extent;
}

interface PoolOptions {
  /** By default the kernel's size. */
  stride?: Extent;
  padding?: Extent;
  /** Keeps a last window that overhangs. */
  ceilMode?: boolean;
}

export interface MaxPoolOptions extends PoolOptions {
  dilation?: Extent;
}

export interface AvgPoolOptions extends PoolOptions {
  countIncludePad?: boolean;
}

export interface FoldOptions {
  dilation?: Extent;
  padding?: Extent;
  stride?: Extent;
}

export interface InterpolateOptions {
  size?: Extent;
  scaleFactor?: Extent;
  mode?: 'nearest' | 'linear' | 'bilinear' | 'bicubic' | 'trilinear' | 'area';
  alignCorners?: boolean;
}

/** `weight` is `[out, in / groups, width]`. */
export function conv1d(input: Tensor, weight: Tensor, bias?: Tensor | null, options?: ConvOptions): Tensor {
  const { stride = 1, padding = 0, dilation = 1, groups = 1 } = options ?? {};
  return ops.conv1d(input, weight, bias, stride, padding, dilation, groups);
}

/** `weight` is `[out, in / groups, height, width]`. */
export function conv2d(input: Tensor, weight: Tensor, bias?: Tensor | null, options?: ConvOptions): Tensor {
  const { stride = 1, padding = 0, dilation = 1, groups = 1 } = options ?? {};
  return ops.conv2d(input, weight, bias, stride, padding, dilation, groups);
}

/** `weight` is `[out, in / groups, depth, height, width]`. */
export function conv3d(input: Tensor, weight: Tensor, bias?: Tensor | null, options?: ConvOptions): Tensor {
  const { stride = 1, padding = 0, dilation = 1, groups = 1 } = options ?? {};
  return ops.conv3d(input, weight, bias, stride, padding, dilation, groups);
}

/** `weight` is `[in, out / groups, width]`. */
export function convTranspose1d(
  input: Tensor,
  weight: Tensor,
  bias?: Tensor | null,
  options?: ConvTransposeOptions,
): Tensor {
  const { stride = 1, padding = 0, outputPadding = 0, groups = 1, dilation = 1 } = options ?? {};
  return ops.convTranspose1d(input, weight, bias, stride, padding, outputPadding, groups, dilation);
}

/** `weight` is `[in, out / groups, height, width]`. */
export function convTranspose2d(
  input: Tensor,
  weight: Tensor,
  bias?: Tensor | null,
  options?: ConvTransposeOptions,
): Tensor {
  const { stride = 1, padding = 0, outputPadding = 0, groups = 1, dilation = 1 } = options ?? {};
  return ops.convTranspose2d(input, weight, bias, stride, padding, outputPadding, groups, dilation);
}

/** `weight` is `[in, out / groups, depth, height, width]`. */
export function convTranspose3d(
  input: Tensor,
  weight: Tensor,
  bias?: Tensor | null,
  options?: ConvTransposeOptions,
): Tensor {
  const { stride = 1, padding = 0, outputPadding = 0, groups = 1, dilation = 1 } = options ?? {};
  return ops.convTranspose3d(input, weight, bias, stride, padding, outputPadding, groups, dilation);
}

export function maxPool1d(input: Tensor, kernelSize: Extent, options?: MaxPoolOptions): Tensor {
  const { stride = kernelSize, padding = 0, dilation = 1, ceilMode = false } = options ?? {};
  return ops.maxPool1d(input, kernelSize, stride, padding, dilation, ceilMode);
}

export function maxPool2d(input: Tensor, kernelSize: Extent, options?: MaxPoolOptions): Tensor {
  const { stride = kernelSize, padding = 0, dilation = 1, ceilMode = false } = options ?? {};
  return ops.maxPool2d(input, kernelSize, stride, padding, dilation, ceilMode);
}

export function maxPool3d(input: Tensor, kernelSize: Extent, options?: MaxPoolOptions): Tensor {
  const { stride = kernelSize, padding = 0, dilation = 1, ceilMode = false } = options ?? {};
  return ops.maxPool3d(input, kernelSize, stride, padding, dilation, ceilMode);
}

export function avgPool1d(input: Tensor, kernelSize: Extent, options?: AvgPoolOptions): Tensor {
  const { stride = kernelSize, padding = 0, ceilMode = false, countIncludePad = true } = options ?? {};
  return ops.avgPool1d(input, kernelSize, stride, padding, ceilMode, countIncludePad);
}

export function avgPool2d(input: Tensor, kernelSize: Extent, options?: AvgPoolOptions): Tensor {
  const { stride = kernelSize, padding = 0, ceilMode = false, countIncludePad = true } = options ?? {};
  return ops.avgPool2d(input, kernelSize, stride, padding, ceilMode, countIncludePad);
}

export function avgPool3d(input: Tensor, kernelSize: Extent, options?: AvgPoolOptions): Tensor {
  const { stride = kernelSize, padding = 0, ceilMode = false, countIncludePad = true } = options ?? {};
  return ops.avgPool3d(input, kernelSize, stride, padding, ceilMode, countIncludePad);
}

/** `maxPool2d` with windows of `kH` by `kW` that do not overlap. */
export function maxpool2d(input: Tensor, kH: number, kW = kH): Tensor {
  return onBehalfOf('maxpool2d', () => maxPool2d(input, [kH, kW]));
}

/** `avgPool2d` with windows of `kH` by `kW` that do not overlap. */
export function avgpool2d(input: Tensor, kH: number, kW = kH): Tensor {
  return onBehalfOf('avgpool2d', () => avgPool2d(input, [kH, kW]));
}

export function adaptiveAvgPool1d(input: Tensor, outputSize: OutputSize): Tensor {
  return ops.adaptiveAvgPool1d(input, outputSize);
}

export function adaptiveAvgPool2d(input: Tensor, outputSize: OutputSize): Tensor {
  return ops.adaptiveAvgPool2d(input, outputSize);
}

export function adaptiveAvgPool3d(input: Tensor, outputSize: OutputSize): Tensor {
  return ops.adaptiveAvgPool3d(input, outputSize);
}

export function adaptiveMaxPool1d(input: Tensor, outputSize: OutputSize): Tensor {
  return ops.adaptiveMaxPool1d(input, outputSize);
}

export function adaptiveMaxPool2d(input: Tensor, outputSize: OutputSize): Tensor {
  return ops.adaptiveMaxPool2d(input, outputSize);
}

export function adaptiveMaxPool3d(input: Tensor, outputSize: OutputSize): Tensor {
  return ops.adaptiveMaxPool3d(input, outputSize);
}

/** Resizes to `size`, or by `scaleFactor`. */
export function interpolate(input: Tensor, options?: InterpolateOptions): Tensor {
  const { size, scaleFactor, mode = 'nearest', alignCorners } = options ?? {};
  return ops.interpolate(input, size, scaleFactor, mode, alignCorners);
}

/** Each patch of the images as a column: `[batch, channels * kernel, patches]`. */
export function unfold(input: Tensor, kernelSize: Extent, options?: FoldOptions): Tensor {
  const { dilation = 1, padding = 0, stride = 1 } = options ?? {};
  return onBehalfOf('unfold', () => ops.unfoldPatches(input, kernelSize, dilation, padding, stride));
}

/** Adds such columns up into images of `outputSize`. */
export function fold(input: Tensor, outputSize: Extent, kernelSize: Extent, options?: FoldOptions): Tensor {
  const { dilation = 1, padding = 0, stride = 1 } = options ?? {};
  return ops.fold(input, outputSize, kernelSize, dilation, padding, stride);
}

abstract class SpatialMethods {
  conv1d(this: Tensor, weight: Tensor, stride: Extent = 1, padding: ConvOptions['padding'] = 0): Tensor {
    return ops.conv1d(this, weight, undefined, stride, padding, 1, 1);
  }

  conv2d(this: Tensor, weight: Tensor, stride: Extent = 1, padding: ConvOptions['padding'] = 0): Tensor {
    return ops.conv2d(this, weight, undefined, stride, padding, 1, 1);
  }
}

addMethods(SpatialMethods);
declare module '../tensor.js' {
  interface Tensor extends SpatialMethods {}
}
