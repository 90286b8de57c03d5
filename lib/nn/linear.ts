// The layers that are one weight: Linear and Bilinear multiply by it, and the embeddings look up its rows.
import { bilinear, embedding, embeddingBag, linear } from '../core/index.js';
import type { Index, Tensor } from '../core/index.js';
import {
  check,
  count,
  flag,
  nameArguments,
  numberRule,
  oneOf,
  optional,
  readOptions,
  unchecked,
} from '../core/rules.js';
import type { Schema } from '../core/rules.js';
import { normal_, uniform_, zeros_ } from './init.js';
import { Module } from './module.js';
import { emptyParameter, LAYER_SCHEMA } from './parameter.js';
import type { LayerOptions, Parameter, WithDefaults } from './parameter.js';

/** PyTorch's default for weights and biases alike: uniform on ±1/√fanIn. */
export function fanInParameter(shape: readonly number[], fanIn: number, options: LayerOptions): Parameter {
  const bound = fanIn > 0 ? 1 / Math.sqrt(fanIn) : 0;
  return uniform_(emptyParameter(shape, options), -bound, bound);
}

export interface LinearOptions extends LayerOptions {
  bias?: boolean;
}

/** `input · weightᵀ + bias` on the last dim. `weight` is `[outFeatures, inFeatures]`. */
export class Linear extends Module {
  weight: Parameter;
  bias: Parameter | undefined;

  constructor(
    readonly inFeatures: number,
    readonly outFeatures: number,
    options?: LinearOptions,
  ) {
    super();
    check('Linear', 'inFeatures', inFeatures, count);
    check('Linear', 'outFeatures', outFeatures, count);
    const settings = readOptions<WithDefaults<LinearOptions>>('Linear', options, {
      bias: [flag, true],
      ...LAYER_SCHEMA,
    });
    this.weight = fanInParameter([outFeatures, inFeatures], inFeatures, settings);
    this.bias = settings.bias ? fanInParameter([outFeatures], inFeatures, settings) : undefined;
  }

  forward(input: Tensor): Tensor {
    return linear(input, this.weight, this.bias);
  }

  protected override extraRepr(): string {
    return `${this.inFeatures}, ${this.outFeatures}${this.bias ? '' : ', bias: false'}`;
  }
}

/** `input1 · weight[k] · input2 + bias[k]` for each output `k`. */
export class Bilinear extends Module {
  weight: Parameter;
  bias: Parameter | undefined;

  constructor(
    readonly in1Features: number,
    readonly in2Features: number,
    readonly outFeatures: number,
    options?: LinearOptions,
  ) {
    super();
    const shape = Object.entries({ outFeatures, in1Features, in2Features }).map(([name, n]) =>
      check('Bilinear', name, n, count),
    );
    const settings = readOptions<WithDefaults<LinearOptions>>('Bilinear', options, {
      bias: [flag, true],
      ...LAYER_SCHEMA,
    });
    this.weight = fanInParameter(shape, in1Features, settings);
    this.bias = settings.bias ? fanInParameter([outFeatures], in1Features, settings) : undefined;
  }

  forward(input1: Tensor, input2: Tensor): Tensor {
    return bilinear(input1, input2, this.weight, this.bias);
  }

  protected override extraRepr(): string {
    return `${this.in1Features}, ${this.in2Features}, ${this.outFeatures}`;
  }
}

export interface EmbeddingOptions extends LayerOptions {
  /** A row that starts as zeros and gets no gradient. */
  paddingIdx?: number;
}

function tableSchema(name: string, rows: number, width: number): Schema<EmbeddingOptions> {
  check(name, 'numEmbeddings', rows, count);
  check(name, 'embeddingDim', width, count);
  const row = numberRule(`the index of one of the ${rows} rows`, (n) => Number.isInteger(n) && n >= -rows && n < rows);
  return { paddingIdx: [optional(row)], ...LAYER_SCHEMA };
}

/** A table of `numEmbeddings` vectors. */
export abstract class EmbeddingTable extends Module {
  weight: Parameter;
  readonly paddingIdx: number | undefined;

  protected constructor(
    readonly numEmbeddings: number,
    readonly embeddingDim: number,
    settings: EmbeddingOptions,
  ) {
    super();
    this.weight = normal_(emptyParameter([numEmbeddings, embeddingDim], settings));
    if (settings.paddingIdx !== undefined) {
      this.paddingIdx = (settings.paddingIdx + numEmbeddings) % numEmbeddings;
      zeros_(this.weight.detach().select(0, this.paddingIdx));
    }
  }

  protected override extraRepr(): string {
    return `${this.numEmbeddings}, ${this.embeddingDim}`;
  }
}

/** A table of `numEmbeddings` vectors, looked up by index. */
export class Embedding extends EmbeddingTable {
  constructor(numEmbeddings: number, embeddingDim: number, options?: EmbeddingOptions) {
    const schema = tableSchema('Embedding', numEmbeddings, embeddingDim);
    super(numEmbeddings, embeddingDim, readOptions('Embedding', options, schema));
  }

  forward(indices: Index): Tensor {
    return embedding(indices, this.weight, { paddingIdx: this.paddingIdx });
  }
}

export interface EmbeddingBagLayerOptions extends EmbeddingOptions {
  mode?: 'mean' | 'sum' | 'max';
  /** Whether the offsets end with the number of indices. */
  includeLastOffset?: boolean;
}

export interface Bags {
  /** Where each bag starts among 1-d indices. With 2-d indices, each row is a bag. */
  offsets?: Index;
  /** A factor for each index, in mode `'sum'`. */
  perSampleWeights?: Tensor;
}

/** Looks up bags of indices, and reduces each bag to one vector. */
export class EmbeddingBag extends EmbeddingTable {
  readonly mode: 'mean' | 'sum' | 'max';
  readonly includeLastOffset: boolean;

  constructor(numEmbeddings: number, embeddingDim: number, options?: EmbeddingBagLayerOptions) {
    const settings = readOptions<WithDefaults<EmbeddingBagLayerOptions, 'paddingIdx'>>('EmbeddingBag', options, {
      ...tableSchema('EmbeddingBag', numEmbeddings, embeddingDim),
      mode: [oneOf('mean', 'sum', 'max'), 'mean'],
      includeLastOffset: [flag, false],
    });
    super(numEmbeddings, embeddingDim, settings);
    this.mode = settings.mode;
    this.includeLastOffset = settings.includeLastOffset;
  }

  forward(
    indices: Index,
    ...rest: [bags?: Bags] | [offsets: Index | undefined, perSampleWeights?: Tensor | Bags]
  ): Tensor {
    const given = nameArguments<Bags>('EmbeddingBag', rest, ['offsets', 'perSampleWeights']);
    const bags = readOptions<Bags>('EmbeddingBag', given, { offsets: [unchecked], perSampleWeights: [unchecked] });
    const { mode, includeLastOffset, paddingIdx } = this;
    return embeddingBag(indices, this.weight, { ...bags, mode, includeLastOffset, paddingIdx });
  }
}
