// Decompositions of ops on images and sound. As in decompositions.ts, none may branch on a size.

import type { NativeOps } from '../../core/generated.js';
import { arange, ones, stack, type Tensor, where, zerosLike } from '../../core/index.js';
import type { FftNorm } from '../../core/ops/fft.js';
import { ops } from '../../core/tensor.js';
import { axisOf, listed, upTo } from '../value.js';
import { asFloat, widened } from './decompositions.js';

type Optional<T> = T | null | undefined;
type Extent = number | readonly number[];
type PadMode = Parameters<typeof ops.pad>[2];

/** `[length, size]`: which of a dim's elements each of `size` bins covers. */
function coverage(x: Tensor, size: number): Tensor {
  const [length, { device }] = [x.shape.at(-1)!, x];
  const [starts, bins] = [arange(length, { device }).unsqueeze(1).mul(size), arange(size, { device }).mul(length)];
  return starts
    .add(size)
    .gt(bins)
    .logicalAnd(starts.lt(bins.add(length)));
}

const POOLS = {
  mean(x: Tensor, size: number): Tensor {
    const covers = coverage(x, size).to(x.dtype);
    return x.matmul(covers.div(covers.sum(0)));
  },
  max: (x: Tensor, size: number): Tensor => where(coverage(x, size), x.unsqueeze(-1), -Infinity).max(-2),
};

/** Pools the last `rank` dims, one after the other. A size that is left out keeps its dim. */
function adaptivePool(kind: keyof typeof POOLS, rank: number) {
  return (input: Tensor, outputSize: number | readonly Optional<number>[]): Tensor => {
    const [sizes, dims] = [listed(outputSize), upTo(rank).map((dim) => dim - rank)];
    if (sizes.every((size) => size === 1)) return input[kind](dims, true);
    const pool = (x: Tensor, dim: number, i: number): Tensor => {
      const size = sizes[i % sizes.length];
      return typeof size === 'number' ? POOLS[kind](x.transpose(dim, -1), size).transpose(dim, -1) : x;
    };
    return widened(input, (x) => dims.reduce(pool, x));
  };
}

function affineGrid(theta: Tensor, [batch, , ...sizes]: number[], alignCorners: boolean): Tensor {
  const options = { dtype: theta.dtype, device: theta.device };
  const coordinate = (size: number): Tensor =>
    arange(size, options)
      .mul(2)
      .add(1)
      .sub(size)
      .div(ones([], options).mul(size).sub(Number(alignCorners)).clamp(1));
  const points = stack([...ops.meshgrid(sizes.map(coordinate), 'ij').reverse(), ones(sizes, options)], -1);
  return points
    .flatten(0, -2)
    .matmul(theta.transpose(1, 2))
    .reshape(batch, ...sizes, sizes.length);
}

function unfoldPatches(x: Tensor, ...settings: Extent[]): Tensor {
  const [size, dilation, padding, stride] = settings.map((given) => [listed(given)[0], listed(given).at(-1)!]);
  const windows = (y: Tensor, dim: number): Tensor =>
    ops
      .slidingWindows(y, x.dims - 2 + dim, dilation[dim] * (size[dim] - 1) + 1, stride[dim])
      .index('...', [0, null, dilation[dim]]);
  const padded = ops.pad(x, [padding[1], padding[1], padding[0], padding[0]], 'constant');
  return [0, 1].reduce(windows, padded).flatten(-4, -3).movedim(-3, -1).flatten(-4, -2);
}

const asComplex = (x: Tensor): Tensor => stack([x, zerosLike(x)], -1);

function rfft(x: Tensor, n: Optional<number>, dim: number, norm: FftNorm): Tensor {
  const spectrum = ops.fft(asComplex(x), n, dim, norm);
  // The first half of the bins and one more: as many as every other one of a longer list.
  const axis = axisOf(dim, x.dims);
  const bins = arange(spectrum.shape[axis] + 1, { device: x.device })
    .slice([0, null, 2])
    .floorDivide(2);
  return spectrum.indexSelect(axis, bins);
}

/** The second half of a real signal's spectrum mirrors the first, with the imaginary parts negated. */
function irfft(x: Tensor, n: Optional<number>, dim: number, norm: FftNorm): Tensor {
  const bins = asFloat(x).movedim(axisOf(dim, x.dims - 1), -2);
  const length = n ?? 2 * (bins.shape.at(-2)! - 1);
  const places = arange(length, { device: x.device });
  const mirrored = places.minimum(places.neg().add(length));
  const [real, imaginary] = ops.pad(bins, [0, 0, 0, length], 'constant').indexSelect(-2, mirrored).unbind(-1);
  const whole = stack([real, where(places.eq(mirrored), imaginary, imaginary.neg())], -1);
  return ops.ifft(whole, undefined, -1, norm).select(-1, 0).movedim(-1, dim);
}

function stft(
  x: Tensor,
  size: number,
  hop: Optional<number>,
  length: Optional<number>,
  window: Optional<Tensor>,
  center: boolean,
  mode: PadMode,
  normalized: boolean,
  onesided: boolean,
): Tensor {
  const [taper, half] = [window ?? ones([length ?? size], { dtype: x.dtype, device: x.device }), Math.floor(size / 2)];
  const margins = [Math.floor, Math.ceil].map((round) => round((size - taper.size) / 2));
  const signal = center ? ops.pad(x, [half, half], mode) : x;
  const frames = ops
    .slidingWindows(signal, -1, size, hop ?? Math.floor(size / 4))
    .mul(ops.pad(taper, margins, 'constant'));
  const norm = normalized ? 'ortho' : 'backward';
  return (onesided ? rfft(frames, undefined, -1, norm) : ops.fft(asComplex(frames), undefined, -1, norm)).transpose(
    -3,
    -2,
  );
}

type Transform = (x: Tensor, n: Optional<number>, dim: number, norm: FftNorm) => Tensor;

/** A transform of several dims: `last` along the last of them, and `rest` along the others. */
function overDims(last: Transform, rest: Transform, isLastFirst: boolean) {
  return (input: Tensor, sizes: Optional<number[]>, dims: number[], norm: FftNorm): Tensor => {
    const order = isLastFirst ? upTo(dims.length).reverse() : upTo(dims.length);
    return order.reduce(
      (x, i) => (i === dims.length - 1 ? last : rest)(x, sizes?.[i] === -1 ? undefined : sizes?.[i], dims[i], norm),
      input,
    );
  };
}

export const SIGNAL_DECOMPOSITIONS = {
  adaptiveAvgPool1d: adaptivePool('mean', 1),
  adaptiveAvgPool2d: adaptivePool('mean', 2),
  adaptiveAvgPool3d: adaptivePool('mean', 3),
  adaptiveMaxPool1d: adaptivePool('max', 1),
  adaptiveMaxPool2d: adaptivePool('max', 2),
  adaptiveMaxPool3d: adaptivePool('max', 3),
  interpolate: (x: Tensor, size: Optional<Extent>, _factor: unknown, mode: string) =>
    mode === 'area' && size ? adaptivePool('mean', x.dims - 2)(x, size) : undefined,
  affineGrid,
  unfoldPatches,
  rfft,
  irfft,
  fft2: overDims(ops.fft, ops.fft, true),
  ifft2: overDims(ops.ifft, ops.ifft, true),
  rfft2: overDims(rfft, ops.fft, true),
  irfft2: overDims(irfft, ops.ifft, false),
  stft,
} satisfies Partial<Record<keyof NativeOps<Tensor>, unknown>>;
