// Ops along dims: reductions, running sums, sorting and softmax.

import type { DType } from '../../core/index.js';
import type { Graph, Size } from '../graph.js';
import { along, fixed, isFloating, listed, roomy, Value } from '../value.js';
import type { Rules } from './rule.js';

type Dims = Size | readonly Size[] | null | undefined;

/** `via` is the dtype that the elements are seen in. */
function reducing(type: string, via?: DType) {
  return (g: Graph, x: Value, dims: Dims, keepdims: boolean): string => {
    const [seenAs, axes] = [via ?? g.dtype, x.dims === 0 ? [] : listed(dims ?? []).map(fixed)];
    const input = g.cast(g.as(x, seenAs), roomy(seenAs), seenAs);
    return g.cast(
      g.op(type, [input, axes.length > 0 ? g.list(axes) : undefined], { keepdims }),
      g.dtype,
      roomy(seenAs),
    );
  };
}

/** Runtimes pass over a NaN, which Weft gives. */
function extreme(type: string) {
  return (g: Graph, x: Value, dims: Dims, keepdims: boolean): string => {
    const found = reducing(type)(g, x, dims, keepdims);
    if (!isFloating(x.dtype)) return found;
    const hasNaN = reducing('ReduceMax', 'bool')(g, new Value(g.op('IsNaN', [x]), 'bool', x.shape), dims, keepdims);
    return g.op('Where', [g.cast(hasNaN, 'bool'), g.as(NaN, x.dtype), found]);
  };
}

function placeOf(type: string) {
  return (g: Graph, x: Value, dim: Size | null | undefined, keepdims: boolean): string => {
    const values = g.as(x, roomy(x.dtype));
    if (dim !== undefined && dim !== null && x.dims > 0) return g.op(type, [values], { axis: along(x, dim), keepdims });
    return g.reshape(
      g.op(type, [g.reshape(values, [-1])]),
      g.results[0].shape.map(() => 1),
    );
  };
}

/** ONNX breaks ties by position, so this is a stable sort. */
function ranked(g: Graph, x: Value, count: Size, dim: Size, largest: boolean): string[] {
  const dtype = roomy(x.dtype);
  const [values, indices] = g.ops('TopK', [g.as(x, dtype), g.list([count])], { axis: along(x, dim), largest }, 2);
  return [g.cast(values, x.dtype, dtype), indices];
}

export const REDUCTIONS = {
  sum: reducing('ReduceSum'),
  mean: reducing('ReduceMean'),
  prod: reducing('ReduceProd'),
  max: extreme('ReduceMax'),
  min: extreme('ReduceMin'),
  any: reducing('ReduceMax', 'bool'),
  all: reducing('ReduceMin', 'bool'),
  argmax: placeOf('ArgMax'),
  argmin: placeOf('ArgMin'),
  cumsum: (g, x, dim) => g.op('CumSum', [g.as(x, g.dtype), g.as(along(x, dim), 'int64')]),
  topk: (g, x, count, dim, largest) => ranked(g, x, count, dim, largest),
  sort: (g, x, dim, descending) => ranked(g, x, g.dim(x, along(x, dim)), dim, descending),
  argsort: (g, x, dim, descending) => ranked(g, x, g.dim(x, along(x, dim)), dim, descending)[1],
  softmax: (g, x, dim) => g.op('Softmax', [g.as(x, g.dtype)], { axis: along(x, dim) }),
  logSoftmax: (g, x, dim) => g.op('LogSoftmax', [g.as(x, g.dtype)], { axis: along(x, dim) }),
} satisfies Rules;
