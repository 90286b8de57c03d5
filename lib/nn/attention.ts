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
import { xavierUniform_, zeros_ } from './init.js';
import { KvCache } from './kv-cache.js';
import { Linear } from './linear.js';
import { Module } from './module.js';
import { emptyParameter, LAYER_SCHEMA } from './parameter.js';
import type { LayerOptions, Parameter, WithDefaults } from './parameter.js';

export interface MultiHeadAttentionOptions extends LayerOptions {
  /** Whether a token sees only itself and earlier ones. */
  causal?: boolean;
  /** Dropout on the attention weights. */
  dropout?: number;
  bias?: boolean;
}

/** In a bool mask, true hides a key, as in `nn.MultiheadAttention`. A float mask is added to the scores. */
export interface AttentionInputs {
  /** `[queries, keys]`, `[batch × heads, queries, keys]` or `[batch, heads, queries, keys]`. */
  attnMask?: Tensor;
  /** `[batch, keys]`. */
  keyPaddingMask?: Tensor;
  /** For self-attention: the input's keys and values are appended to it, and all that it holds are attended to. */
  cache?: KvCache;
}

const NAME = 'MultiHeadAttention';
const KEYS = new Map([
  ['inProjWeight', 'in_proj_weight'],
  ['inProjBias', 'in_proj_bias'],
  ['outProj', 'out_proj'],
]);
const aCache = optional({ needs: 'a KvCache', accepts: (value) => value instanceof KvCache });

/** Attention over `[batch, time, dim]`, or `[time, dim]` for one sequence. */
export class MultiHeadAttention extends Module {
  /** The query, key and value projections, stacked. */
  inProjWeight: Parameter;
  inProjBias: Parameter | undefined;
  outProj: Linear;
  readonly headDim: number;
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
    const { causal, dropout, ...layer } = readOptions<WithDefaults<MultiHeadAttentionOptions>>(NAME, options, {
      causal: [flag, false],
      dropout: [fraction, 0],
      bias: [flag, true],
      ...LAYER_SCHEMA,
    });
    this.headDim = dim / heads;
    this.causal = causal;
    this.dropout = dropout;
    this.inProjWeight = xavierUniform_(emptyParameter([3 * dim, dim], layer));
    this.inProjBias = layer.bias ? zeros_(emptyParameter([3 * dim], layer)) : undefined;
    this.outProj = new Linear(dim, dim, layer);
    if (this.outProj.bias) zeros_(this.outProj.bias);
  }

  /** Cross attention. `value` defaults to `key`. */
  forward(query: Tensor, key: Tensor, value?: Tensor, inputs?: AttentionInputs): Tensor;
  forward(query: Tensor, keyAndValue: Tensor, inputs: AttentionInputs): Tensor;
  /** Self-attention. */
  forward(input: Tensor, inputs?: AttentionInputs): Tensor;
  forward(query: Tensor, ...rest: (Tensor | AttentionInputs | undefined)[]): Tensor {
    const inputs = ((rest.at(-1) instanceof Tensor ? undefined : rest.pop()) ?? {}) as AttentionInputs;
    checkOptions(NAME, inputs, ['attnMask', 'keyPaddingMask', 'cache']);
    if (rest.length > 2) throw new Error(`${NAME}: pass masks as an option, such as { attnMask }, got a fourth tensor`);
    const [key = query, value = key] = rest as (Tensor | undefined)[];
    const cache = check(NAME, 'cache', inputs.cache, aCache);
    const isSelf = key === query && value === query;
    if (cache && !isSelf) throw new Error(`${NAME}: a cache is for self-attention, got a separate key or value`);
    this.#checkShapes(query, key, value);

    const [q, newKeys, newValues] = this.#project(isSelf ? [query] : [query, key, value]);
    const [batch, , queries] = q.shape;
    const cached = cache?.length ?? 0;
    const scores = [batch, this.heads, queries, cached + newKeys.shape[2]];
    let mask = combineMasks(inputs, scores, q);
    // The op's `isCausal` lines the first query up with the first key, and takes no mask beside it.
    const isCausal = this.causal && cached === 0 && !mask;
    if (this.causal && !isCausal && (cached === 0 || scores[3] > cached + 1)) {
      const future = ones(scores.slice(2), { dtype: 'bool', device: q.device }).triu(cached + 1);
      mask = addMask(mask, future, q);
    }

    const { keys, values } = cache?.append(newKeys, newValues) ?? { keys: newKeys, values: newValues };
    const dropoutP = this.training ? this.dropout : 0;
    const mixed = scaledDotProductAttention(q, keys, values, { attnMask: mask, dropoutP, isCausal });
    return this.outProj.forward(mixed.transpose(1, 2).reshape(query.shape));
  }

  /** Queries, keys and values as `[batch, heads, time, headDim]`. Self-attention computes all three in one matmul. */
  #project(sources: Tensor[]): Tensor[] {
    let projected: Tensor[];
    if (sources.length === 1) projected = linear(sources[0], this.inProjWeight, this.inProjBias).chunk(3, -1);
    else {
      const [weights, biases] = [this.inProjWeight.chunk(3, 0), this.inProjBias?.chunk(3, 0)];
      projected = sources.map((source, i) => linear(source, weights[i], biases?.[i]));
    }
    return projected.map((x) => {
      const [time, batch = 1] = x.shape.slice(0, -1).reverse();
      return x.reshape([batch, time, this.heads, this.headDim]).transpose(1, 2);
    });
  }

  #checkShapes(query: Tensor, key: Tensor, value: Tensor): void {
    const [q, k, v] = [query, key, value].map((x) => check(NAME, 'each input', x, aTensor).shape);
    if (q.length < 2 || q.length > 3 || q.at(-1) !== this.dim) {
      throw new Error(
        `${NAME}: needs an input of [batch, time, ${this.dim}] or [time, ${this.dim}], got ${formatShape(q)}`,
      );
    }
    if (!sameShape(k, q.with(-2, k.at(-2) ?? 0)) || !sameShape(k, v)) {
      const got = `query ${formatShape(q)}, key ${formatShape(k)} and value ${formatShape(v)}`;
      throw new Error(
        `${NAME}: key and value need one shape, which may differ from the query's only in time, got ${got}`,
      );
    }
  }

  protected override stateKey(field: string): string {
    return KEYS.get(field) ?? field;
  }

  protected override extraRepr(): string {
    return `${this.dim}, ${this.heads}${this.causal ? ', causal: true' : ''}`;
  }
}

/** The caller's masks as one tensor to add to scores of shape `[batch, heads, queries, keys]`. */
function combineMasks({ attnMask, keyPaddingMask }: AttentionInputs, scores: number[], q: Tensor): Tensor | undefined {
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
