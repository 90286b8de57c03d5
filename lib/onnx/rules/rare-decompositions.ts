// Decompositions of the rarer ops. As in decompositions.ts, none may branch on a size.

import type { NativeOps } from '../../core/generated.js';
import { arange, cat, einsum, embedding, Tensor, where, zeros, type Operand } from '../../core/index.js';
import type { Dims } from '../../core/ops/reduction.js';

import { ops } from '../../core/tensor.js';
import { axisOf, upTo } from '../value.js';
import { asFloat } from './decompositions.js';

type Optional = Tensor | null | undefined;

const asNumbers = (x: Tensor): Tensor => (x.dtype === 'bool' ? x.to('int32') : x);
const asTensor = (x: Operand, { device }: Tensor): Tensor => (x instanceof Tensor ? x : new Tensor(x, { device }));
const withoutNaN = (x: Tensor): Tensor => x.maskedFill(x.isNaN(), 0);

/** A list of indices laid along `dim`, and repeated over the rest of `x`. */
function spread(index: Tensor, dim: number, x: Tensor): Tensor {
  return index.reshape(x.shape.map(() => 1).with(dim, -1)).expand(x.shape.with(dim, -1));
}

/** Negative indices count from the end. */
const fromStart = (index: Tensor, size: number): Tensor => index.to('int64').add(index.lt(0).mul(size));

/** How many of the last dim of `sorted` come before each value. */
function countBefore(sorted: Tensor, values: Operand, right: boolean): Tensor {
  const [row, column] = [sorted.dims > 1 ? sorted.unsqueeze(-2) : sorted, asTensor(values, sorted).unsqueeze(-1)];
  // NaN is the largest.
  return (right ? row.le(column) : row.lt(column)).logicalOr(column.isNaN()).sum(-1);
}

function tensordot(a: Tensor, b: Tensor, dimsA: number[], dimsB: number[]): Tensor {
  const [summedA, summedB] = [dimsA.map((dim) => axisOf(dim, a.dims)), dimsB.map((dim) => axisOf(dim, b.dims))];
  const ofA = upTo(a.dims);
  const ofB = upTo(b.dims).map((dim) => summedA[summedB.indexOf(dim)] ?? a.dims + dim);
  const kept = [...ofA, ...ofB].filter((label) => !summedA.includes(label));
  const [first, second, result] = [ofA, ofB, kept].map((labels) =>
    String.fromCharCode(...labels.map((label) => 97 + label)),
  );
  return einsum(`${first},${second}->${result}`, a, b);
}

function diagEmbed(x: Tensor, offset: number, dim1: number, dim2: number): Tensor {
  const places = arange(x.shape.at(-1)! + Math.abs(offset), { device: x.device });
  const byColumn = ops.pad(x, offset > 0 ? [offset, 0] : [0, -offset], 'constant').unsqueeze(-2);
  const square = where(
    places.sub(places.unsqueeze(1)).eq(offset),
    byColumn,
    zeros([], { dtype: x.dtype, device: x.device }),
  );
  return square.movedim([-2, -1], [dim1, dim2]);
}

/** Puts the last five dims in `order`. */
const lastFive = (x: Tensor, order: number[]): Tensor =>
  x.permute([...upTo(x.dims - 5), ...order.map((dim) => x.dims - 5 + dim)]);

function embeddingBag(
  ids: Tensor,
  weight: Tensor,
  _offsets: Optional,
  mode: string,
  scales: Optional,
  _last: boolean,
  padding?: number | null,
) {
  const rows = scales ? embedding(ids, weight).mul(scales.unsqueeze(2)) : embedding(ids, weight);
  const isPadding = ids
    .eq(padding === undefined || padding === null ? -1 : axisOf(padding, weight.shape[0]))
    .unsqueeze(2);
  if (mode === 'max') return rows.maskedFill(isPadding, -Infinity).max(1).maskedFill(isPadding.all(1), 0);
  const sums = rows.maskedFill(isPadding, 0).sum(1);
  return mode === 'sum' ? sums : sums.div(isPadding.logicalNot().sum(1).clamp(1));
}

export const RARE_DECOMPOSITIONS = {
  glu(x: Tensor, dim: number) {
    const [value, gate] = x.unflatten(dim, [2, -1]).unbind(axisOf(dim, x.dims));
    return value.mul(gate.sigmoid());
  },
  addcmul: (x: Tensor, a: Tensor, b: Tensor, value: number) => x.add(a.mul(value).mul(b)),
  addcdiv: (x: Tensor, a: Tensor, b: Tensor, value: number) => x.add(a.mul(value).div(b)),
  logit(x: Tensor, eps?: number | null) {
    const p = typeof eps === 'number' && eps >= 0 ? where(x.lt(eps), eps, asFloat(x).clamp(null, 1 - eps)) : asFloat(x);
    return p.div(p.neg().add(1)).log();
  },

  maxWithIndices: (x: Tensor, dim: number, keepdim: boolean) => [
    x.max(dim, keepdim),
    asNumbers(x).argmax(dim, keepdim),
  ],
  minWithIndices: (x: Tensor, dim: number, keepdim: boolean) => [
    x.min(dim, keepdim),
    asNumbers(x).argmin(dim, keepdim),
  ],
  countNonzero: (x: Tensor, dims: Dims) => x.ne(0).sum(dims),
  nansum: (x: Tensor, dims: Dims, keepdim: boolean) => withoutNaN(x).sum(dims, keepdim),
  nanmean: (x: Tensor, dims: Dims, keepdim: boolean) =>
    withoutNaN(x).sum(dims, keepdim).div(x.eq(x).sum(dims, keepdim)),
  diff(x: Tensor, count: number, dim: number, before: Optional, after: Optional) {
    const cut = (y: Tensor, range: number[]): Tensor => y.slice(...upTo(axisOf(dim, y.dims)).map(() => null), range);
    const step = (y: Tensor): Tensor => (y.dtype === 'bool' ? ops.ne : ops.sub)(cut(y, [1]), cut(y, [0, -1]));
    return count === 0 ? x : upTo(count).reduce(step, cat([before ?? [], x, after ?? []].flat(), dim));
  },
  cdist: (a: Tensor, b: Tensor, p: number) => a.unsqueeze(-2).sub(b.unsqueeze(-3)).norm(p, -1),
  pairwiseDistance: (a: Tensor, b: Tensor, p: number, eps: number, keepdim: boolean) =>
    asFloat(a).sub(b).add(eps).norm(p, -1, keepdim),

  tensordot,
  bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Optional) {
    const product = einsum('...i,oij,...j->...o', a, weight, b);
    return bias ? product.add(bias) : product;
  },
  cross: (a: Tensor, b: Tensor, dim: number) =>
    a
      .roll(-1, dim)
      .mul(b.roll(1, dim))
      .sub(a.roll(1, dim).mul(b.roll(-1, dim))),
  embeddingBag,

  indexAdd: (x: Tensor, dim: number, index: Tensor, source: Tensor) => x.scatterAdd(dim, spread(index, dim, x), source),
  indexCopy: (x: Tensor, dim: number, index: Tensor, source: Tensor) => x.scatter(dim, spread(index, dim, x), source),
  indexFill(x: Tensor, dim: number, index: Tensor, value: Operand) {
    const places = spread(fromStart(index, x.shape.at(dim)!), dim, x);
    return x.scatter(dim, places, value instanceof Tensor ? value.to(x.dtype).expand(places.shape) : value);
  },
  takeAlongDim(x: Tensor, indices: Tensor, dim?: number | null) {
    if (dim === undefined || dim === null) return x.flatten().gather(0, fromStart(indices.flatten(), x.size));
    // Each is broadcast to the other, but for `dim`.
    const [across, along] = [indices, x].map((y) => zeros(y.shape.with(dim, 1), { dtype: 'bool', device: x.device }));
    return where(across, x, x).gather(dim, fromStart(indices, x.shape.at(dim)!).add(along));
  },
  searchsorted: (sorted: Tensor, values: Operand, right: boolean) => countBefore(sorted, values, right),
  bucketize: (values: Operand, boundaries: Tensor, right: boolean) => countBefore(boundaries, values, right),
  isin(elements: Operand, among: Operand, invert: boolean) {
    const like = (elements instanceof Tensor ? elements : among) as Tensor;
    return asTensor(elements, like).unsqueeze(-1).eq(asTensor(among, like).flatten()).any(-1).ne(invert);
  },

  diagEmbed,
  diag: (x: Tensor, offset: number) => (x.dims === 1 ? diagEmbed(x, offset, 0, 1) : x.diagonal(offset)),
  trace: (x: Tensor) => x.diagonal().sum(),
  rot90: (x: Tensor, turns: number, [a, b]: number[]) =>
    upTo(((turns % 4) + 4) % 4).reduce((y) => y.flip(b).transpose(a, b), x),
  pixelShuffle: (x: Tensor, r: number) =>
    lastFive(x.unflatten(-3, [-1, r, r]), [0, 3, 1, 4, 2])
      .flatten(-2)
      .flatten(-3, -2),
  pixelUnshuffle: (x: Tensor, r: number) =>
    lastFive(x.unflatten(-2, [-1, r]).unflatten(-1, [-1, r]), [0, 2, 4, 1, 3]).flatten(-5, -3),
} satisfies Partial<Record<keyof NativeOps<Tensor>, unknown>>;
