// Ops that pick some of a tensor's elements, or put others in their places.

import { type Edge, type Graph, type Operand, type Size, unsupported } from '../graph.js';
import { along, axisOf, fixed, listed, roomy, upTo, Value } from '../value.js';
import { FAR, type Rules } from './rule.js';

const select = (g: Graph, x: Edge, axis: number, index: Size): string =>
  g.op('Gather', [x, g.as(g.whole(index), 'int64')], { axis });

/** What `slice` gives: for each dim an index, `[start, end, step]` or nothing. */
export function sliced(g: Graph, x: Edge, index: unknown): string {
  const cut = (y: string, entry: unknown, axis: number): string => {
    if (entry === undefined) return y;
    if (!Array.isArray(entry)) return select(g, y, axis, entry as Size);
    const [start = 0, end = FAR, step = 1] = (entry as (Size | undefined)[]).map((bound) =>
      bound === Infinity ? FAR : bound,
    );
    return g.slice(y, axis, start, end, step);
  };
  // From the last dim, since an index drops its own.
  return listed(index).reduceRight(cut, x instanceof Value ? x.name : x);
}

/** Pieces of these sizes, one after the other. The last may be cut short. */
function pieces(g: Graph, x: Value, dim: Size, sizeOf: (index: number) => Size): string[] {
  let end: Size = 0;
  return g.results.map((_, i) => g.slice(x, fixed(dim), end, (end = g.arithmetic('Add', end, sizeOf(i)))));
}

function scatter(g: Graph, x: Value, dim: Size, index: Value, source: Operand, reduction: string): string {
  const [dtype, shape] = [roomy(x.dtype), g.list(g.sizes(index))];
  const values = g.as(source, dtype);
  // ONNX wants as many values as indices, where Weft takes one, or more than enough.
  const isOne = !(source instanceof Value) || source.dims === 0;
  const updates = isOne
    ? g.op('Expand', [values, shape])
    : g.op('Slice', [values, g.list(index.shape.map(() => 0)), shape]);
  return g.cast(
    g.op('ScatterElements', [g.as(x, dtype), index, updates], { axis: along(x, dim), reduction }),
    x.dtype,
    dtype,
  );
}

const REDUCTIONS: Record<string, [type: string, neutral?: number]> = {
  sum: ['add', 0],
  prod: ['mul', 1],
  amax: ['max'],
  amin: ['min'],
};

export const INDEXING = {
  slice: sliced,
  select: (g, x, dim, index) => select(g, x, fixed(dim), index),
  narrow(g, x, dim, start, length) {
    // A negative start counts from the end.
    const isNegative = g.arithmetic('Min', g.arithmetic('Max', g.arithmetic('Sub', 0, start), 0), 1);
    const first =
      isNegative === 0 ? start : g.arithmetic('Add', start, g.arithmetic('Mul', isNegative, g.dim(x, fixed(dim))));
    return g.slice(x, fixed(dim), first, g.arithmetic('Add', first, length));
  },
  split: (g, x, size, sizes, dim) => pieces(g, x, dim, (i) => size ?? listed(sizes!)[i]),
  chunk(g, x, chunks, dim) {
    const size = g.floorDivide(g.arithmetic('Add', g.dim(x, fixed(dim)), fixed(chunks) - 1), fixed(chunks));
    return pieces(g, x, dim, () => size);
  },
  unbind: (g, x, dim) => g.results.map((_, i) => select(g, x, fixed(dim), i)),
  diagonal(g, x, offset, dim1, dim2) {
    const pair = [axisOf(dim1, x.dims), axisOf(dim2, x.dims)];
    const others = upTo(x.dims).filter((dim) => !pair.includes(dim));
    const skips = [Math.max(-fixed(offset), 0), Math.max(fixed(offset), 0)];
    const [rows, columns] = pair.map((dim, i) => g.arithmetic('Sub', g.dim(x, dim), skips[i]));
    const side = g.arithmetic('Max', g.arithmetic('Min', rows, columns), 0);
    const cut = (y: string, dim: number, i: number): string =>
      g.slice(y, dim, skips[i], g.arithmetic('Add', skips[i], side));
    const square = g.op('Transpose', [pair.reduce(cut, x.name)], { perm: [...others, ...pair] });
    const flat = g.reshape(square, [...others.map((dim) => g.dim(x, dim)), g.arithmetic('Mul', side, side)]);
    return g.slice(flat, -1, 0, FAR, g.arithmetic('Add', side, 1));
  },

  slidingWindows(g, x, dim, size, step) {
    const axis = axisOf(along(x, dim), x.dims);
    const bounds = [0, g.arithmetic('Add', g.arithmetic('Sub', g.dim(x, axis), size), 1), g.whole(step)];
    const starts = g.op(
      'Range',
      bounds.map((bound) => g.as(bound, 'int64')),
    );
    const windows = g.op('Gather', [x, g.op('Add', [g.unsqueeze(starts, [1]), g.range(size)])], { axis });
    return g.op('Transpose', [windows], { perm: [...upTo(x.dims + 1).toSpliced(axis + 1, 1), axis + 1] });
  },

  embedding: (g, ids, weight) => g.op('Gather', [weight, ids]),
  indexSelect: (g, x, dim, index) =>
    g.op('Gather', [x, g.unsqueeze(index, upTo(1 - index.dims))], { axis: along(x, dim) }),
  gather: (g, x, dim, index) => g.op('GatherElements', [x, index], { axis: along(x, dim) }),
  scatter: (g, x, dim, index, source) => scatter(g, x, dim, index, source, 'none'),
  scatterAdd: (g, x, dim, index, source) => scatter(g, x, dim, index, source, 'add'),
  scatterReduce(g, x, dim, index, source, reduce, includeSelf) {
    if (reduce === 'mean') return unsupported("reduce: 'mean'");
    const [reduction, neutral] = REDUCTIONS[reduce];
    // An element that a maximum leaves out is replaced by one that it takes anyway.
    const base = includeSelf ? x : new Value(scatter(g, x, dim, index, neutral ?? source, 'none'), x.dtype, x.shape);
    return scatter(g, base, dim, index, source, reduction);
  },
  oneHot: (g, ids, classes) =>
    g.cast(g.op('Equal', [g.unsqueeze(g.as(ids, 'int64'), [-1]), g.range(classes)]), g.dtype),
} satisfies Rules;
