// What `checkBackend` runs: every kernel and every kind of expression node, through the public ops.

import * as weft from '../core/index.js';
import type { DType, Tensor } from '../core/index.js';

/** An input's shape, and its values: normal floats unless it is positive, or holds whole numbers below `count`. */
export interface Sample {
  shape: number[];
  dtype?: DType;
  count?: number;
  isPositive?: boolean;
}

export interface Case {
  name: string;
  inputs: Sample[];
  run(...inputs: Tensor[]): Tensor;
  /** For long sums and coarse numbers: the error allowed, as a share of a value plus the size of a typical one. */
  tolerance?: number;
}

export const floats = (...shape: number[]): Sample => ({ shape });
const positives = (...shape: number[]): Sample => ({ shape, isPositive: true });
export const indices = (count: number, ...shape: number[]): Sample => ({ shape, count, dtype: 'int64' });
const one = (name: string, inputs: Sample[], run: Case['run']): Case => ({ name, inputs, run });

// prettier-ignore
const UNARY = [
  'neg', 'abs', 'floor', 'ceil', 'round', 'trunc', 'exp', 'expm1', 'sin', 'cos', 'atan', 'sinh', 'cosh', 'tanh',
  'sigmoid', 'erf', 'relu', 'gelu',
] as const;
const OF_POSITIVES = ['sqrt', 'log', 'log1p', 'log2', 'log10'] as const;
const ARITHMETIC = [
  'add',
  'sub',
  'mul',
  'floorDivide',
  'remainder',
  'maximum',
  'minimum',
  'eq',
  'ne',
  'lt',
  'le',
] as const;
const SPECIAL = [NaN, Infinity, -Infinity, 0, 0.5, 1.5, -2.5];

const special = ({ device }: Tensor): Tensor => weft.tensor(SPECIAL, { device });

function elementwiseCases(): Case[] {
  const [x, row] = [floats(5, 67), positives(67)];
  return [
    ...UNARY.map((op) => one(op, [x], (a) => a[op]())),
    ...OF_POSITIVES.map((op) => one(op, [row], (a) => a[op]())),
    ...(['tan', 'asin', 'acos'] as const).map((op) => one(op, [x], (a) => a.clamp(-0.9, 0.9)[op]())),
    ...[...ARITHMETIC, 'div' as const, 'atan2' as const].map((op) => one(op, [x, row], (a, b) => a[op](b))),
    ...ARITHMETIC.map((op) =>
      one(`${op} in int64`, [indices(99, 67), indices(9, 67)], (a, b) => a.sub(50)[op](b.add(1))),
    ),
    ...(['round', 'tanh', 'sigmoid', 'log'] as const).map((op) => one(`${op} at edges`, [x], (a) => special(a)[op]())),
    one('maximum at edges', [x], (a) => special(a).maximum(special(a).flip(0))),
    one('pow', [row, x], (a, b) => a.pow(b)),
    one('where', [x, row], (a, b) => weft.where(a.gt(0), a, b)),
    one('int64 past 2^53', [indices(99, 67)], (a) =>
      a
        .mul(2 ** 52)
        .add(a)
        .remainder(1000),
    ),
    ...(['float16', 'bfloat16', 'int32', 'uint8', 'bool'] as const).map((dtype) =>
      one(`conversion to ${dtype}`, [row], (a) => a.detach().mul(9).to(dtype).to('float32')),
    ),
    one('a write through a view', [x, row], (a, b) => {
      const copy = a.detach().clone();
      copy.select(0, 1).add_(b.detach());
      return copy;
    }),
    one('arange', [x], ({ device }) => weft.arange(1000, { device })),
    one('rand', [x], (a) => weft.randLike(a)),
    one('randint', [x], ({ device }) => weft.randint(0, 1000, [99], { device })),
    one('dropout', [x], (a) => weft.dropout(a, 0.3)),
  ];
}

function requiredCases(): Case[] {
  const x = floats(3, 70, 5);
  return [
    ...(['sum', 'max', 'min', 'argmax', 'argmin'] as const).flatMap((op) =>
      [undefined, 0, 1, 2].map((dim) => one(`${op} over dim ${dim ?? 'all'}`, [x], (a) => a[op](dim))),
    ),
    one('sum over two dims', [x], (a) => a.sum([0, 2])),
    one('sum of nothing', [floats(0, 3)], (a) => a.sum(0)),
    one('sum in int64', [indices(99, 7, 9)], (a) => a.sum(1)),
    one('argmax with ties', [indices(3, 7, 9)], (a) => a.argmax(1)),
    one('max with a NaN', [x], (a) => special(a).max()),
    one('prod', [floats(4, 6)], (a) => a.prod(1)),
    one('matmul', [floats(33, 70), floats(70, 17)], weft.matmul),
    one('matmul with broadcast batches', [floats(2, 1, 5, 6), floats(3, 6, 4)], weft.matmul),
    one('matmul over nothing', [floats(3, 0), floats(0, 2)], weft.matmul),
    one('linear', [floats(9, 20), floats(7, 20), floats(7)], (a, w, b) => weft.linear(a, w, b).add(weft.linear(a, w))),
    one('gather', [x, indices(70, 3, 99, 5)], (a, index) => a.gather(1, index)),
    one('embedding', [floats(6, 9), indices(6, 4, 5)], (table, index) => weft.embedding(index, table)),
    one('scatter', [floats(9, 4), floats(9, 4)], (a, b) =>
      a.scatter(0, b.argsort(0).narrow(0, 0, 5), b.narrow(0, 0, 5)),
    ),
    one('cumsum', [x], (a) => a.cumsum(1)),
    one('cumprod', [floats(4, 6)], (a) => a.cumprod(1)),
    one('sort', [x], (a) => a.sort(1).values),
    one('sort with ties', [indices(5, 3, 70)], (a) => a.sort(1).indices),
    one('topk', [x], (a) => a.topk(3, 1).values),
  ];
}

function fusedCases(): Case[] {
  const [rows, width, image, channels] = [floats(6, 70), floats(70), floats(2, 4, 9, 8), floats(4)];
  const heads = [floats(2, 4, 9, 8), floats(2, 2, 9, 8), floats(2, 2, 9, 8)];
  const attend = weft.scaledDotProductAttention;
  return [
    one('softmax', [rows], (a) => a.softmax()),
    one('logSoftmax', [rows], (a) => a.logSoftmax()),
    one('crossEntropyLoss', [rows, indices(3, 6)], (a, labels) => weft.crossEntropyLoss(a, labels, { ignoreIndex: 1 })),
    one('layerNorm', [rows, width, width], (a, weight, bias) => weft.layerNorm(a, weight, bias)),
    one('rmsNorm', [rows], (a) => weft.rmsNorm(a)),
    one('groupNorm', [image, channels, channels], (a, weight, bias) => weft.groupNorm(a, 2, { weight, bias })),
    one('batchNorm', [image, channels], (a, weight) => weft.batchNorm(a, null, null, { weight, training: true })),
    one('conv2d', [image, floats(4, 4, 3, 3), channels], (a, w, b) => weft.conv2d(a, w, b, { stride: 2, padding: 1 })),
    one('conv2d in groups', [image, floats(6, 2, 2, 3)], (a, w) => weft.conv2d(a, w, null, { groups: 2, dilation: 2 })),
    one('maxPool2d', [image], (a) => weft.maxPool2d(a, 3, { stride: 2, padding: 1 })),
    one('avgPool2d', [image], (a) => weft.avgPool2d(a, 3, { stride: 2, padding: 1, countIncludePad: false })),
    one('causal attention', heads, (q, k, v) => attend(q, k, v, { isCausal: true, enableGqa: true })),
    one('masked attention', [...heads, indices(3, 9, 9)], (q, k, v, mask) =>
      attend(q, k, v, { attnMask: mask.gt(0), enableGqa: true }),
    ),
  ];
}

export const suiteCases = (): Record<string, Case[]> => ({
  Elementwise: elementwiseCases(),
  'Basic kernels': requiredCases(),
  'Fused kernels': fusedCases(),
});
