// How each op is exported: by a rule that adds its ONNX nodes, or as other ops.

import { Tensor } from '../../core/index.js';
import { type Graph, unsupported } from '../graph.js';
import { DECOMPOSITIONS } from './decompositions.js';
import { ELEMENTWISE } from './elementwise.js';
import { IN_PLACE, THROUGH_VIEWS } from './in-place.js';
import { INDEXING } from './indexing.js';
import { LAYERS } from './layers.js';
import { RARE_DECOMPOSITIONS } from './rare-decompositions.js';
import { REDUCTIONS } from './reductions.js';
import { isMask, REWRITES } from './rewrites.js';
import { SHAPES } from './shapes.js';
import { SIGNAL_DECOMPOSITIONS } from './signal-decompositions.js';
import { SPATIAL } from './spatial.js';

type Rule = (g: Graph, ...args: unknown[]) => string | string[];
type Decomposition = (...args: unknown[]) => Tensor | Tensor[] | undefined;

const ALL = {
  ...ELEMENTWISE,
  ...SHAPES,
  ...INDEXING,
  ...REDUCTIONS,
  ...LAYERS,
  ...SPATIAL,
  ...IN_PLACE,
  ...THROUGH_VIEWS,
};
const rules = new Map(Object.entries(ALL as Record<string, unknown>)) as Map<string, Rule>;
const decompositions = new Map(
  Object.entries({ ...DECOMPOSITIONS, ...RARE_DECOMPOSITIONS, ...SIGNAL_DECOMPOSITIONS }),
) as Map<string, Decomposition>;
export const rewrites = new Map(Object.entries(REWRITES)) as ReadonlyMap<string, (...args: unknown[]) => unknown>;

export const WRITES: ReadonlySet<string> = new Set(Object.keys(IN_PLACE));

const RANDOM = ', which draws random numbers';
const QUANTISED = " on quantised weights. Load the model with dtype: 'float32'";
const SHAPED_BY_VALUES = ', whose shape depends on values';

const changesStatistics = ([, mean, variance, , , training]: readonly unknown[]): string | false =>
  training === true && Boolean(mean ?? variance) && ' in training, which changes its statistics';
const needsDims = ([x]: readonly unknown[]): string | false =>
  x instanceof Tensor && x.dims === 0 && ' with a 0-d tensor';

/** Each gives the end of a sentence that starts "cannot export dropout", if these arguments cannot be exported. */
const OBJECTIONS: Record<string, ((args: readonly unknown[]) => string | false) | undefined> = {
  ...Object.fromEntries(
    'uniform normal randint randperm bernoulli multinomial uniform_ normal_'.split(' ').map((op) => [op, () => RANDOM]),
  ),
  dropout: ([, rate, training]) => training === true && rate !== 0 && ` in training${RANDOM}. Pass it this.training`,
  scaledDotProductAttention: (args) => args[4] !== 0 && ` with dropoutP${RANDOM}`,
  batchNorm: changesStatistics,
  instanceNorm: changesStatistics,
  indexAdd: needsDims,
  indexCopy: needsDims,
  indexFill: needsDims,
  quantizedLinear: () => QUANTISED,
  unpackWeight: () => QUANTISED,
  index: ([, indices]) => (indices as unknown[]).some(isMask) && ` with a mask${SHAPED_BY_VALUES}`,
  indexPut_([, indices, value, accumulate]) {
    const keys = (indices as unknown[]).filter((index) => index instanceof Tensor);
    const isFill = keys.length === 1 && !accumulate && !(value instanceof Tensor && value.size !== 1);
    return keys.some(isMask) && !isFill && ' with a mask, unless that alone is filled with one value';
  },
  embeddingBag: ([, , offsets]) => offsets instanceof Tensor && ' with offsets. Pad the bags to one size',
  unique: () => SHAPED_BY_VALUES,
  bincount: () => SHAPED_BY_VALUES,
  nonzero: () => SHAPED_BY_VALUES,
  maskedSelect: () => SHAPED_BY_VALUES,
  repeatInterleave: ([, repeats]) => typeof repeats === 'object' && ` with a tensor of counts${SHAPED_BY_VALUES}`,
  oneHot: ([, classes]) => classes === -1 && ` without numClasses${SHAPED_BY_VALUES}`,
};

/** Why an op cannot be exported, if that is plain before it runs. */
export function objectionTo(op: string, args: readonly unknown[]): string | undefined {
  const objection = OBJECTIONS[op]?.(args);
  if (objection) return objection;
  return [rules, decompositions, rewrites].some((table) => table.has(op)) ? undefined : ', for which there is no rule';
}

/** Computes an op's `results` again from other ops, if that is how it is exported. They share no memory with anything. */
export function decompose(op: string, args: readonly unknown[], results: unknown): Tensor | Tensor[] | undefined {
  const parts = decompositions.get(op)?.(...args);
  const like = (part: Tensor, result: Tensor): Tensor => part.to(result.dtype).clone();
  if (Array.isArray(parts)) return parts.map((part, i) => like(part, (results as Tensor[])[i]));
  return parts && like(parts, results as Tensor);
}

export function applyRule(g: Graph, op: string, args: readonly unknown[]): string[] {
  const rule = rules.get(op) ?? unsupported('these arguments');
  return [rule(g, ...args)].flat();
}
