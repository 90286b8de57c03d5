// Multi-head attention, with the weights and the masks of PyTorch's `nn.MultiheadAttention`.
import { linear, ones, scaledDotProductAttention, Tensor, zeros } from '../core/index.js';
import { asAttentionMask } from '../core/masks.js';
import { checkOptions } from '../core/options.js';
import {
  aTensor,
  check,
  flag,
  formatShape,
  fraction,
  isFloat,
  optional,
  readOptions,
  sameShape,
  size,
} from '../core/rules.js';
import { applyDropout } from './dropout.js';
import { xavierUniform_, zeros_ } from './init.js';
import { KvCache } from './kv-cache.js';
import { Linear } from './linear.js';
import { Module } from './module.js';
import { emptyParameter, LAYER_SCHEMA } from './parameter.js';
import type { LayerOptions, Parameter, WithDefaults } from './parameter.js';
import { snakeCaseKeys } from './state-keys.js';

export interface MultiHeadAttentionOptions extends LayerOptions {
  /** Whether a token sees only itself and earlier ones. */
  causal?: boolean;
  /** Dropout on the attention weights. */
  dropout?: number;
  bias?: boolean;
  /** The widths of the keys and the values, where they are not `dim`. */
  kdim?: number;
  vdim?: number;
  /** Default true. False takes `[time, batch, dim]`, as PyTorch does by default. */
  batchFirst?: boolean;
}

/** In a bool mask, true hides a key, as in `nn.MultiheadAttention`. A float mask is added to the scores. */
export interface AttentionInputs {
  /** `[queries, keys]`, `[batch × heads, queries, keys]` or `[batch, heads, queries, keys]`. */
  attnMask?: Tensor;
  /** `[batch, keys]`. */
  keyPaddingMask?: Tensor;
  /** For self-attention: the input's keys and values are appended to it, and all that it holds are attended to. */
  cache?: KvCache;
  /** Makes this call causal. */
  isCausal?: boolean;
  needWeights?: false;
}

/** Asks for the attention weights too, which is slower: they must then be stored. */
export interface AttentionWeightInputs extends Omit<AttentionInputs, 'needWeights'> {
  needWeights: true;
  /** Default true. False keeps a dim for the heads. */
  averageAttnWeights?: boolean;
}

export interface AttentionResult {
  output: Tensor;
  /** `[batch, queries, keys]`, or `[batch, heads, queries, keys]`. */
  weights: Tensor;
}

type AnyInputs = Omit<AttentionWeightInputs, 'needWeights'> & { needWeights?: boolean };

const NAME = 'MultiHeadAttention';
const keyOf = snakeCaseKeys('inProjWeight', 'qProjWeight', 'kProjWeight', 'vProjWeight', 'inProjBias', 'outProj');
const FLAGS = ['isCausal', 'needWeights', 'averageAttnWeights'] as const;
const INPUTS = ['attnMask', 'keyPaddingMask', 'cache', ...FLAGS];
const aCache = optional({ needs: 'a KvCache', accepts: (value) => value instanceof KvCache });

/** Attention over `[batch, time, dim]`, or `[time, dim]` for one sequence. */
export class MultiHeadAttention extends Module {
  /** The query, key and value projections, stacked. With a `kdim` or `vdim` of their own, the next three replace it. */
  inProjWeight!: Parameter;
  qProjWeight: Parameter | undefined;
  kProjWeight: Parameter | undefined;
  vProjWeight: Parameter | undefined;
  inProjBias: Parameter | undefined;
  outProj: Linear;
  readonly headDim: number;
  readonly kdim: number;
  readonly vdim: number;
  readonly batchFirst: boolean;
  readonly causal: boolean;
  dropout: number;

  constructor(
    readonly dim: number,
    readonly heads: number,
    options?: MultiHeadAttentionOptions,
  ) {
    super();
    if (check(NAME, 'dim', dim, size) % check(NAME, 'heads', heads, size) !== 0) {
      throw new Error(`${NAME}: heads must divide dim, got dim ${dim} and ${heads} heads`);
    }
    const { causal, dropout, kdim, vdim, batchFirst, ...layer } = readOptions<WithDefaults<MultiHeadAttentionOptions>>(
      NAME,
      options,
      {
        causal: [flag, false],
        dropout: [fraction, 0],
        bias: [flag, true],
        kdim: [size, dim],
        vdim: [size, dim],
        batchFirst: [flag, true],
        ...LAYER_SCHEMA,
      },
    );
    this.headDim = dim / heads;
    this.causal = causal;
    this.dropout = dropout;
    [this.kdim, this.vdim, this.batchFirst] = [kdim, vdim, batchFirst];
    const projection = (rows: number, columns: number) => xavierUniform_(emptyParameter([rows, columns], layer));
    if (kdim === dim && vdim === dim) this.inProjWeight = projection(3 * dim, dim);
    else [this.qProjWeight, this.kProjWeight, this.vProjWeight] = [dim, kdim, vdim].map((n) => projection(dim, n));
    this.inProjBias = layer.bias ? zeros_(emptyParameter([3 * dim], layer)) : undefined;
    this.outProj = new Linear(dim, dim, layer);
    if (this.outProj.bias) zeros_(this.outProj.bias);
  }

  // It is generic so that an override may leave this form out.
  /** With the attention weights. */
  forward<Rest extends [...keyAndValue: Tensor[], inputs: AttentionWeightInputs], Result extends AttentionResult>(
    query: Tensor,
    ...rest: Rest
  ): Result;
  /** Cross attention. `value` defaults to `key`. */
  forward(query: Tensor, key: Tensor, value?: Tensor, inputs?: AttentionInputs): Tensor;
  forward(query: Tensor, keyAndValue: Tensor, inputs: AttentionInputs): Tensor;
  /** Self-attention. */
  forward(input: Tensor, inputs?: AttentionInputs): Tensor;
  forward(query: Tensor, ...rest: (Tensor | AnyInputs | undefined)[]): Tensor | AttentionResult {
    const inputs = ((rest.at(-1) instanceof Tensor ? undefined : rest.pop()) ?? {}) as AnyInputs;
    checkOptions(NAME, inputs, INPUTS);
    for (const name of FLAGS) check(NAME, name, inputs[name] ?? false, flag);
    if (rest.length > 2) throw new Error(`${NAME}: pass masks as an option, such as { attnMask }, got a fourth tensor`);
    const [key = query, value = key] = rest as (Tensor | undefined)[];
    const cache = check(NAME, 'cache', inputs.cache, aCache);
    const isSelf = key === query && value === query;
    if (cache && !isSelf) throw new Error(`${NAME}: a cache is for self-attention, got a separate key or value`);
    checkShapes(this, query, key, value);

    const [q, newKeys, newValues] = project(this, query, key, value);
    const [batch, , queries] = q.shape;
    const cached = cache?.length ?? 0;
    const scores = [batch, this.heads, queries, cached + newKeys.shape[2]];
    let mask = combineMasks(inputs, scores, q);
    const causal = this.causal || inputs.isCausal === true;
    // The op's `isCausal` lines the first query up with the first key, and takes no mask beside it.
    const isCausal = causal && cached === 0 && !mask && !inputs.needWeights;
    if (causal && !isCausal && (cached === 0 || scores[3] > cached + 1)) {
      const future = ones(scores.slice(2), { dtype: 'bool', device: q.device }).triu(cached + 1);
      mask = addMask(mask, future, q);
    }

    const { keys, values } = cache?.append(newKeys, newValues) ?? { keys: newKeys, values: newValues };
    const finish = (mixed: Tensor): Tensor =>
      this.outProj.forward((this.batchFirst ? mixed.transpose(1, 2) : mixed.permute(2, 0, 1, 3)).reshape(query.shape));
    if (!inputs.needWeights) {
      const dropoutP = this.training ? this.dropout : 0;
      return finish(scaledDotProductAttention(q, keys, values, { attnMask: mask, dropoutP, isCausal }));
    }
    const perHead = applyDropout(attentionWeights(q, keys, mask), this.dropout, this.training);
    const weights = inputs.averageAttnWeights === false ? perHead : perHead.mean(1);
    return { output: finish(perHead.matmul(values)), weights: query.dims === 3 ? weights : weights.squeeze(0) };
  }

  protected override stateKey(field: string): string {
    return keyOf(field);
  }

  protected override extraRepr(): string {
    return `${this.dim}, ${this.heads}${this.causal ? ', causal: true' : ''}`;
  }
}

/** Queries, keys and values as `[batch, heads, time, headDim]`. Self-attention computes all three in one matmul. */
function project(layer: MultiHeadAttention, ...sources: Tensor[]): Tensor[] {
  const { inProjWeight, inProjBias, heads, headDim, batchFirst } = layer;
  let projected: Tensor[];
  if (inProjWeight && sources.every((source) => source === sources[0])) {
    projected = linear(sources[0], inProjWeight, inProjBias).chunk(3, -1);
  } else {
    const weights = inProjWeight?.chunk(3, 0) ?? [layer.qProjWeight, layer.kProjWeight, layer.vProjWeight];
    const biases = inProjBias?.chunk(3, 0);
    projected = sources.map((source, i) => linear(source, weights[i], biases?.[i]));
  }
  return projected.map((x) => {
    const [leading, isOne] = [x.shape.slice(0, -1), x.dims === 2];
    const split = x.reshape([...(isOne ? [1] : []), ...leading, heads, headDim]);
    return batchFirst || isOne ? split.transpose(1, 2) : split.permute(1, 2, 0, 3);
  });
}

/** As in the fused op, a query that may see no key gets zeros. */
function attentionWeights(queries: Tensor, keys: Tensor, mask: Tensor | undefined): Tensor {
  const scores = queries.mul(queries.shape[3] ** -0.5).matmul(keys.transpose(2, 3));
  if (!mask) return scores.softmax();
  const isBlind = mask.eq(-Infinity).all(-1, true);
  return scores.add(mask.maskedFill(isBlind, 0)).softmax().maskedFill(isBlind, 0);
}

function checkShapes({ dim, kdim, vdim, batchFirst }: MultiHeadAttention, ...sources: Tensor[]): void {
  const [q, k, v] = sources.map((x) => check(NAME, 'each input', x, aTensor).shape);
  if (q.length < 2 || q.length > 3 || q.at(-1) !== dim) {
    const needs = `[${batchFirst ? 'batch, time' : 'time, batch'}, ${dim}] or [time, ${dim}]`;
    throw new Error(`${NAME}: needs an input of ${needs}, got ${formatShape(q)}`);
  }
  const time = batchFirst ? q.length - 2 : 0;
  const shape = q.with(time, k[time] ?? 0);
  if (sameShape(k, shape.with(-1, kdim)) && sameShape(v, shape.with(-1, vdim))) return;
  const widths = kdim === dim && vdim === dim ? '' : `, and in their widths of ${kdim} and ${vdim}`;
  const got = `query ${formatShape(q)}, key ${formatShape(k)} and value ${formatShape(v)}`;
  throw new Error(
    `${NAME}: key and value need one shape, which may differ from the query's only in time${widths}, got ${got}`,
  );
}

/** The caller's masks as one tensor to add to scores of shape `[batch, heads, queries, keys]`. */
function combineMasks({ attnMask, keyPaddingMask }: AnyInputs, scores: number[], q: Tensor): Tensor | undefined {
  const [batch, heads, queries, keys] = scores;
  let total: Tensor | undefined;
  if (attnMask !== undefined) {
    checkMask('attnMask', attnMask, [[queries, keys], [batch * heads, queries, keys], scores]);
    total = addMask(total, attnMask.dims === 3 ? attnMask.reshape(scores) : attnMask, q);
  }
  if (keyPaddingMask !== undefined) {
    checkMask('keyPaddingMask', keyPaddingMask, batch === 1 ? [[1, keys], [keys]] : [[batch, keys]]);
    total = addMask(total, keyPaddingMask.reshape([batch, 1, 1, keys]), q);
  }
  return total;
}

function checkMask(name: string, mask: Tensor, shapes: number[][]): void {
  check(NAME, name, mask, aTensor);
  if ((mask.dtype !== 'bool' && !isFloat(mask)) || !shapes.some((shape) => sameShape(shape, mask.shape))) {
    const needs = `bool or float, of shape ${shapes.map(formatShape).join(' or ')}`;
    throw new Error(`${NAME}: ${name} must be ${needs}, got ${mask.dtype} ${formatShape(mask.shape)}`);
  }
}

function addMask(total: Tensor | undefined, given: Tensor, { dtype, device }: Tensor): Tensor {
  const mask = asAttentionMask(given);
  const term =
    mask.dtype === 'bool' ? zeros(mask.shape, { dtype, device }).maskedFill(mask, -Infinity) : mask.to(dtype);
  return total ? total.add(term) : term;
}
