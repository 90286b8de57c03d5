// Ops that ONNX lacks, written with those that it has. These run while tracing, so they must not branch on a size.

import type { NativeOps } from '../../core/generated.js';
import { arange, layerNorm, stack, Tensor, where } from '../../core/index.js';
import type { Dims } from '../../core/ops/reduction.js';
import { isFloat } from '../../core/rules.js';
import { ops } from '../../core/tensor.js';
import { sizeOf } from '../trace.js';
import { listed, upTo } from '../value.js';

type Optional = Tensor | null | undefined;

const LARGEST = { float16: 65504, float32: 3.4028234663852886e38, float64: Number.MAX_VALUE };

export const asFloat = (x: Tensor): Tensor => (isFloat(x) ? x : x.to('float32'));

/** Runs `work` on float16 in float32, so that only its result is rounded. */
export function widened(x: Tensor, work: (x: Tensor) => Tensor): Tensor {
  return x.dtype === 'float16' ? work(x.to('float32')).to('float16') : work(x);
}

function gelu(x: Tensor, approximate: string): Tensor {
  // These are the forms that runtimes know, and fuse.
  if (approximate === 'none') return x.mul(x.div(Math.SQRT2).erf().add(1)).mul(0.5);
  return widened(x, (y) =>
    y.mul(0.5).mul(
      y
        .add(y.pow(3).mul(0.044715))
        .mul(Math.sqrt(2 / Math.PI))
        .tanh()
        .add(1),
    ),
  );
}

function variance(input: Tensor, dims: Dims, keepdim: boolean, correction: number): Tensor {
  const [axes, shape] = [listed(dims ?? []), input.shape];
  const count = sizeOf(axes.length === 0 ? shape : axes.map((dim) => shape.at(dim) ?? 1));
  return widened(input, (x) =>
    x
      .sub(x.mean(dims, true))
      .square()
      .sum(dims, keepdim)
      .div(Math.max(count - correction, 0)),
  );
}

function norm(input: Tensor, ord: number, dims: Dims, keepdim: boolean): Tensor {
  return widened(input, (x) => {
    if (ord === 0) return x.ne(0).to(x.dtype).sum(dims, keepdim);
    if (ord === 2) return x.square().sum(dims, keepdim).sqrt();
    if (!Number.isFinite(ord)) return ord > 0 ? x.abs().max(dims, keepdim) : x.abs().min(dims, keepdim);
    return x
      .abs()
      .pow(ord)
      .sum(dims, keepdim)
      .pow(1 / ord);
  });
}

/** Scales and shifts each channel of `[batch, channels, ...]`. */
function perChannel(x: Tensor, weight: Optional, bias: Optional): Tensor {
  const shape = [-1, ...upTo(x.dims - 2).map(() => 1)];
  const scaled = weight ? x.mul(weight.reshape(shape)) : x;
  return (bias ? scaled.add(bias.reshape(shape)) : scaled).to(x.dtype);
}

function rotaryTable(angles: Tensor, interleaved: boolean): Tensor[] {
  const signed = stack([angles.neg(), angles], interleaved ? -1 : -2);
  return [signed.cos(), signed.sin()];
}

function rotate(x: Tensor, cos: Tensor, sin: Tensor, interleaved: boolean): Tensor {
  const members = x.unflatten(-1, interleaved ? [-1, 2] : [2, -1]);
  return members
    .mul(cos)
    .add(members.flip(interleaved ? -1 : -2).mul(sin))
    .to(x.dtype)
    .flatten(-2);
}

function recurrentStep(cell: string, fromInput: Tensor, fromHidden: Tensor, state: Tensor[]): Tensor[] | undefined {
  if (cell === 'lstm') {
    const [write, keep, candidate, reveal] = fromInput.add(fromHidden).chunk(4, -1);
    const memory = keep.sigmoid().mul(state[1]).add(write.sigmoid().mul(candidate.tanh()));
    return [reveal.sigmoid().mul(memory.tanh()), memory];
  }
  if (cell !== 'gru') return undefined;
  const [own, recalled] = [fromInput.chunk(3, -1), fromHidden.chunk(3, -1)];
  const [reset, keep] = [0, 1].map((gate) => own[gate].add(recalled[gate]).sigmoid());
  const candidate = own[2].add(reset.mul(recalled[2])).tanh();
  return [candidate.add(keep.mul(state[0].sub(candidate)))];
}

/** One that gives nothing leaves the op to its rule. */
export const DECOMPOSITIONS = {
  gelu,
  swiglu: (gate: Tensor, value: Tensor) => gate.silu().mul(value),
  geglu: (gate: Tensor, value: Tensor) => gelu(gate, 'tanh').mul(value),
  outer: (a: Tensor, b: Tensor) => a.unsqueeze(1).mul(b),
  isClose(input: Tensor, other: Tensor | number, atol: number, rtol: number) {
    const x = isFloat(input) ? input : input.to('float64');
    const gap = x.sub(other).abs();
    const allowed =
      other instanceof Tensor ? other.to(gap.dtype).abs().mul(rtol).add(atol) : atol + rtol * Math.abs(Number(other));
    return x.eq(other).logicalOr(gap.le(allowed).logicalAnd(gap.isFinite()));
  },
  nanToNum(x: Tensor, nan: number, high?: number | null, low?: number | null) {
    if (!isFloat(x)) return x;
    const largest = LARGEST[x.dtype as keyof typeof LARGEST];
    return x
      .maskedFill(x.isNaN(), nan)
      .maskedFill(x.eq(Infinity), high ?? largest)
      .maskedFill(x.eq(-Infinity), low ?? -largest);
  },

  var: variance,
  std: (x: Tensor, dims: Dims, keepdim: boolean, correction: number) =>
    widened(x, (y) => variance(y, dims, keepdim, correction).sqrt()),
  logsumexp: (input: Tensor, dims: Dims, keepdim: boolean) =>
    widened(asFloat(input), (x) => {
      const largest = x.max(dims, true);
      const shift = where(largest.isInf(), 0, largest);
      // Summing dims of size 1 drops them, unless they are to be kept.
      return x.sub(shift).exp().sum(dims, true).log().add(shift).sum(dims, keepdim);
    }),
  norm,
  normalize: (input: Tensor, p: number, dims: Dims, eps: number) =>
    widened(input, (x) => x.div(norm(x, p, dims, true).clamp(eps))),
  cosineSimilarity(x1: Tensor, x2: Tensor, dim: number, eps: number) {
    const zeros = x1.mul(0).add(x2.mul(0));
    const unit = (x: Tensor): Tensor => ops.normalize(x.add(zeros), 2, dim, eps);
    return unit(x1).mul(unit(x2)).sum(dim);
  },

  rmsNorm: (input: Tensor, weight: Optional, eps?: number | null) =>
    widened(input, (x) => {
      const dims = upTo(Math.max(weight?.dims ?? 1, 1)).map((dim) => -1 - dim);
      const normed = x.div(
        x
          .pow(2)
          .mean(dims, true)
          .add(eps ?? (x.dtype === 'float64' ? 2 ** -52 : 2 ** -23))
          .sqrt(),
      );
      return weight ? normed.mul(weight.to(x.dtype)) : normed;
    }),
  groupNorm(x: Tensor, groups: number, weight: Optional, bias: Optional, eps: number) {
    const shape = x.shape;
    return perChannel(layerNorm(x.reshape(shape[0], groups, -1), null, null, eps).reshape(shape), weight, bias);
  },
  batchNorm(
    input: Tensor,
    _mean: Optional,
    _variance: Optional,
    weight: Optional,
    bias: Optional,
    training: boolean,
    _momentum: number,
    eps: number,
  ) {
    if (!training) return undefined;
    const dims = upTo(input.dims).filter((dim) => dim !== 1);
    return widened(input, (x) => {
      const centred = x.sub(x.mean(dims, true));
      return perChannel(centred.div(centred.square().mean(dims, true).add(eps).sqrt()), weight, bias);
    });
  },
  instanceNorm(
    x: Tensor,
    mean: Optional,
    variance: Optional,
    weight: Optional,
    bias: Optional,
    usesOwn: boolean,
    momentum: number,
    eps: number,
  ) {
    return usesOwn
      ? ops.groupNorm(x, x.shape[1], weight, bias, eps)
      : ops.batchNorm(x, mean, variance, weight, bias, false, momentum, eps);
  },

  repeatInterleave(input: Tensor, repeats: number, dim?: number | null) {
    const x = dim === undefined || dim === null ? input.flatten() : input;
    const axis = ((dim ?? 0) + x.dims) % x.dims;
    const sizes = upTo(x.dims + 1).map((each) => (each === axis + 1 ? repeats : -1));
    return x
      .unsqueeze(axis + 1)
      .expand(sizes)
      .flatten(axis, axis + 1);
  },

  rotaryTable,
  rotate,
  rotaryEmbedding(x: Tensor, offset: number, base: number, interleaved: boolean) {
    const [time, features] = x.shape.slice(-2);
    const options = { device: x.device, dtype: x.dtype === 'float64' ? 'float64' : 'float32' } as const;
    const rates = new Tensor(base, options).pow(arange(0, features, 2, options).div(features)).reciprocal();
    const [cos, sin] = rotaryTable(arange(time, options).add(offset).unsqueeze(1).mul(rates), interleaved);
    return rotate(x, cos, sin, interleaved);
  },
  recurrentStep,
} satisfies Partial<Record<keyof NativeOps<Tensor>, unknown>>;
