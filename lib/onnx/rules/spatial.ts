// Convolution, pooling and resizing.

import { type Attributes, type Graph, type Size, unsupported } from '../graph.js';
import { fixed, isFloating, listed, roomy, upTo, Value } from '../value.js';
import type { Rules } from './rule.js';

type Extent = Size | readonly Size[];
type Optional = Value | null | undefined;

/** One setting for each of `rank` spatial dims. */
function each<T>(given: T | readonly T[], rank: number): T[] {
  const values = listed(given);
  return upTo(rank).map((dim) => values[dim % values.length]);
}

const settings = (given: Extent, rank: number): number[] => each(given, rank).map(fixed);
const bothSides = (padding: Extent, rank: number): number[] => [...settings(padding, rank), ...settings(padding, rank)];

/** ONNX needs the batch dim that Weft lets an input leave out. */
function batched(g: Graph, type: string, rank: number, [x, ...weights]: Optional[], attributes: Attributes): string {
  if (!isFloating(g.dtype)) unsupported(`${g.dtype}, for which ONNX has no ${type}`);
  const added = upTo(rank + 2 - x!.dims);
  const inputs = [g.unsqueeze(g.as(x!, g.dtype), added), ...weights.map((weight) => weight && g.as(weight, g.dtype))];
  return g.squeeze(g.op(type, inputs, attributes), added);
}

function conv(rank: number) {
  return (
    g: Graph,
    x: Value,
    weight: Value,
    bias: Optional,
    stride: Extent,
    padding: Extent | string,
    dilation: Extent,
    groups: Size,
  ): string => {
    const dilations = settings(dilation, rank);
    const overhang = (dim: number): number => dilations[dim] * (fixed(g.dim(weight, dim + 2)) - 1);
    // With an even window, 'same' puts the odd element at the end.
    const same = (): number[] =>
      [Math.floor, Math.ceil].flatMap((round) => upTo(rank).map((dim) => round(overhang(dim) / 2)));
    const pads = padding === 'same' ? same() : bothSides(typeof padding === 'string' ? 0 : padding, rank);
    return batched(g, 'Conv', rank, [x, weight, bias], {
      strides: settings(stride, rank),
      pads,
      dilations,
      group: fixed(groups),
    });
  };
}

function convTranspose(rank: number) {
  return (
    g: Graph,
    x: Value,
    weight: Value,
    bias: Optional,
    stride: Extent,
    padding: Extent,
    outputPadding: Extent,
    groups: Size,
    dilation: Extent,
  ): string =>
    batched(g, 'ConvTranspose', rank, [x, weight, bias], {
      strides: settings(stride, rank),
      pads: bothSides(padding, rank),
      output_padding: settings(outputPadding, rank),
      dilations: settings(dilation, rank),
      group: fixed(groups),
    });
}

function windowOf(rank: number, size: Extent, stride: Extent, padding: Extent, ceilMode: boolean): Attributes {
  return {
    kernel_shape: settings(size, rank),
    strides: settings(stride, rank),
    pads: bothSides(padding, rank),
    ceil_mode: ceilMode,
  };
}

function maxPool(rank: number) {
  return (
    g: Graph,
    x: Value,
    size: Extent,
    stride: Extent,
    padding: Extent,
    dilation: Extent,
    ceilMode: boolean,
  ): string =>
    batched(g, 'MaxPool', rank, [x], {
      ...windowOf(rank, size, stride, padding, ceilMode),
      dilations: settings(dilation, rank),
    });
}

function avgPool(rank: number) {
  return (
    g: Graph,
    x: Value,
    size: Extent,
    stride: Extent,
    padding: Extent,
    ceilMode: boolean,
    countsPadding: boolean,
  ): string =>
    batched(g, 'AveragePool', rank, [x], {
      ...windowOf(rank, size, stride, padding, ceilMode),
      count_include_pad: countsPadding,
    });
}

/** Resize would round some positions to the other neighbour, so this finds them with Weft's own float32 arithmetic. */
function nearest(g: Graph, x: Value, sizes: Size[], factors: number[] | undefined): string {
  const pick = (y: string, size: Size, i: number): string => {
    const length = g.dim(x, i + 2);
    const step = factors
      ? g.as(1 / factors[i], 'float32')
      : g.op('Div', [g.as(length, 'float32'), g.as(size, 'float32')]);
    const places = g.cast(g.op('Mul', [g.cast(g.range(size), 'float32'), step]), 'int64');
    return g.op('Gather', [y, g.op('Min', [places, g.as(g.arithmetic('Sub', length, 1), 'int64')])], { axis: i + 2 });
  };
  return sizes.reduce(pick, x.name);
}

const isPowerOfTwo = (factor: number): boolean => Number.isInteger(Math.log2(factor));

export const SPATIAL = {
  conv1d: conv(1),
  conv2d: conv(2),
  convTranspose2d: convTranspose(2),
  maxPool1d: maxPool(1),
  maxPool2d: maxPool(2),
  avgPool1d: avgPool(1),
  avgPool2d: avgPool(2),

  interpolate(g, x, size, scaleFactor, mode, alignCorners) {
    if (mode !== 'nearest' && !mode.endsWith('linear')) return unsupported(`the mode '${mode}'`);
    const factors = size === undefined || size === null ? settings(scaleFactor!, x.dims - 2) : undefined;
    const scaled = (factor: number, i: number): Size =>
      Value.number(g.cast(g.op('Mul', [g.as(g.dim(x, i + 2), 'float64'), g.as(factor, 'float64')]), 'int64'));
    const sizes = factors?.map(scaled) ?? each(size!, x.dims - 2).map((length) => g.whole(length));
    // Only these factors, and their reciprocals, are exact in float32.
    const scales = factors?.every(isPowerOfTwo) ? g.constant([1, 1, ...factors], 'float32') : undefined;
    const target = scales && !alignCorners ? [scales] : [undefined, g.list([g.dim(x, 0), g.dim(x, 1), ...sizes])];
    if (mode === 'nearest') {
      if (!scales || x.dtype === 'int64' || roomy(x.dtype) !== x.dtype) return nearest(g, x, sizes, factors);
      return g.op('Resize', [x, undefined, scales], {
        mode,
        coordinate_transformation_mode: 'asymmetric',
        nearest_mode: 'floor',
      });
    }
    if (!scales && !alignCorners && factors?.some((factor) => !Number.isInteger(factor))) {
      return unsupported('a linear mode and a scaleFactor that is neither whole nor a power of 2. Give it a size');
    }
    const transformation = alignCorners ? 'align_corners' : 'half_pixel';
    return g.op('Resize', [x, undefined, ...target], {
      mode: 'linear',
      coordinate_transformation_mode: transformation,
    });
  },
} satisfies Rules;
