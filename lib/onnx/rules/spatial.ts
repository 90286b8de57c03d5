// Convolution, pooling, resampling and spectra.

import { type Attributes, type Graph, type Size, unsupported } from '../graph.js';
import { axisOf, fixed, isFloating, listed, roomy, upTo, Value } from '../value.js';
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

function needsFloats(g: Graph, type: string): void {
  if (!isFloating(g.dtype)) unsupported(`${g.dtype}, for which ONNX Runtime has no ${type}`);
}

/** ONNX needs the batch dim that Weft lets an input leave out. */
function batched(g: Graph, type: string, rank: number, [x, ...weights]: Optional[], attributes: Attributes): string {
  needsFloats(g, type);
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
  ): string => {
    const [strides, extra] = [settings(stride, rank), settings(outputPadding, rank)];
    if (extra.some((amount, dim) => amount >= strides[dim])) unsupported('an outputPadding as large as its stride');
    const attributes = {
      strides,
      pads: bothSides(padding, rank),
      output_padding: extra,
      dilations: settings(dilation, rank),
      group: fixed(groups),
    };
    return batched(g, 'ConvTranspose', rank, [x, weight, bias], attributes);
  };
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

function fourier(inverse: boolean) {
  return (g: Graph, x: Value, n: Size | null | undefined, dim: Size, norm: string): string => {
    const axis = axisOf(dim, x.dims - 1);
    const length = n ?? g.dim(x, axis);
    // Padding by less than nothing cuts.
    const margins = [0, g.arithmetic('Sub', length, g.dim(x, axis))];
    const signal = g.op('Pad', [g.as(x, g.dtype), g.list(margins), undefined, g.list([axis])]);
    // DFT keeps its first dim for a batch, and scales as 'backward' does.
    const result = g.squeeze(g.op('DFT', [g.unsqueeze(signal, [0])], { axis: axis + 1, inverse }), [0]);
    const power = (norm === 'forward' ? 1 : norm === 'ortho' ? 0.5 : 0) * (inverse ? 1 : -1);
    return power === 0 ? result : g.op('Mul', [result, g.op('Pow', [g.as(length, g.dtype), g.as(power, g.dtype)])]);
  };
}

const isPowerOfTwo = (factor: number): boolean => Number.isInteger(Math.log2(factor));

export const SPATIAL = {
  conv1d: conv(1),
  conv2d: conv(2),
  conv3d: conv(3),
  convTranspose1d: convTranspose(1),
  convTranspose2d: convTranspose(2),
  convTranspose3d: convTranspose(3),
  maxPool1d: maxPool(1),
  maxPool2d: maxPool(2),
  maxPool3d: maxPool(3),
  avgPool1d: avgPool(1),
  avgPool2d: avgPool(2),
  avgPool3d: avgPool(3),
  fold(g, x, outputSize, size, dilation, padding, stride) {
    needsFloats(g, 'Col2Im');
    const [added, shapes] = [upTo(3 - x.dims), [outputSize, size].map((extent) => g.list(each(extent, 2)))];
    const attributes = { dilations: settings(dilation, 2), pads: bothSides(padding, 2), strides: settings(stride, 2) };
    return g.squeeze(g.op('Col2Im', [g.unsqueeze(x, added), ...shapes], attributes), added);
  },
  gridSample(g, x, grid, mode, paddingMode, alignCorners) {
    if (x.dims !== 4) return unsupported('a volume');
    return g.op('GridSample', [g.as(x, g.dtype), g.as(grid, g.dtype)], {
      mode,
      padding_mode: paddingMode,
      align_corners: alignCorners,
    });
  },
  fft: fourier(false),
  ifft: fourier(true),

  interpolate(g, x, size, scaleFactor, mode, alignCorners) {
    if (mode === 'area') return unsupported("the mode 'area' and a scaleFactor. Give it a size");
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
      return unsupported(`the mode '${mode}' and a scaleFactor that is neither whole nor a power of 2. Give it a size`);
    }
    const transformation = alignCorners ? 'align_corners' : 'half_pixel';
    return g.op('Resize', [x, undefined, ...target], {
      mode: mode === 'bicubic' ? 'cubic' : 'linear',
      coordinate_transformation_mode: transformation,
    });
  },
} satisfies Rules;
