// GPT-2 (Radford et al., 2019): learned positions, then blocks that each hold attention and a small network.

import type { Tensor } from '../core/index.js';
import { count, flag, fraction, integer, nonNegative, readOptions, size, type Schema } from '../core/rules.js';
import type { FilePath } from '../io/index.js';
import { Dropout, Embedding, LayerNorm, type KvCache, type Linear } from '../nn/index.js';
import { attend, splitHeads, type Context, type Visibility } from './attention.js';
import { checkModelType, fromJson, layerCount, orNull, refuseUnsupported, tokenIds } from './config.js';
import { LanguageModel, type LanguageModelConfig } from './language-model.js';
import {
  ACTIVATIONS,
  anActivation,
  outputLayer,
  SnakeCaseModule,
  TransposedLinear,
  withNormalWeights,
  type Activation,
} from './layers.js';
import { loadPretrained, savePretrained, type Format, type PretrainedOptions } from './pretrained.js';

/** The defaults are those of the smallest GPT-2, with 124 million parameters. */
export interface GPT2Config extends LanguageModelConfig {
  /** The context's length. */
  nPositions: number;
  /** The number of features a token has. */
  nEmbd: number;
  nLayer: number;
  nHead: number;
  /** The width inside each block's small network. null is `4 × nEmbd`. */
  nInner: number | null;
  activationFunction: Activation;
  /** The dropout rates of the embeddings, of the attention weights, and of what a block adds. */
  embdPdrop: number;
  attnPdrop: number;
  residPdrop: number;
  layerNormEpsilon: number;
  /** Whether attention scores are divided by the root of the head's size, and by the layer's number. */
  scaleAttnWeights: boolean;
  scaleAttnByInverseLayerIdx: boolean;
}

const SCHEMA: Schema<GPT2Config> = {
  vocabSize: [size, 50257],
  nPositions: [size, 1024],
  nEmbd: [size, 768],
  nLayer: [layerCount, 12],
  nHead: [size, 12],
  nInner: [orNull(size), null],
  activationFunction: [anActivation, 'gelu_new'],
  embdPdrop: [fraction, 0.1],
  attnPdrop: [fraction, 0.1],
  residPdrop: [fraction, 0.1],
  layerNormEpsilon: [nonNegative, 1e-5],
  scaleAttnWeights: [flag, true],
  scaleAttnByInverseLayerIdx: [flag, false],
  initializerRange: [nonNegative, 0.02],
  tieWordEmbeddings: [flag, true],
  bosTokenId: [orNull(count), 50256],
  eosTokenId: [tokenIds, 50256],
  padTokenId: [orNull(integer), null],
};

/** Every block adds to the same stream twice, so the layers that do start smaller the more blocks there are. */
function residualStd({ initializerRange, nLayer }: GPT2Config): number {
  return initializerRange / Math.sqrt(2 * nLayer);
}

class Attention extends SnakeCaseModule {
  /** Makes the queries, keys and values in one product. */
  cAttn: TransposedLinear;
  cProj: TransposedLinear;
  readonly headDim: number;
  readonly scale: number;
  dropout: number;

  constructor(config: GPT2Config, layer: number) {
    super();
    this.cAttn = new TransposedLinear(config.nEmbd, 3 * config.nEmbd, config.initializerRange);
    this.cProj = new TransposedLinear(config.nEmbd, config.nEmbd, residualStd(config));
    this.headDim = config.nEmbd / config.nHead;
    this.scale = config.scaleAttnWeights ? 1 / Math.sqrt(this.headDim) : 1;
    if (config.scaleAttnByInverseLayerIdx) this.scale /= layer + 1;
    this.dropout = config.attnPdrop;
  }

  forward(x: Tensor, visibility: Visibility, cache?: KvCache): Tensor {
    const heads = splitHeads(this.cAttn.forward(x), this.headDim).chunk(3, 1);
    const dropoutP = this.training ? this.dropout : 0;
    return this.cProj.forward(attend(heads, cache, { ...visibility, dropoutP, scale: this.scale }));
  }
}

class MLP extends SnakeCaseModule {
  cFc: TransposedLinear;
  cProj: TransposedLinear;
  readonly activation: (x: Tensor) => Tensor;

  constructor(config: GPT2Config) {
    super();
    const hidden = config.nInner ?? 4 * config.nEmbd;
    this.cFc = new TransposedLinear(config.nEmbd, hidden, config.initializerRange);
    this.cProj = new TransposedLinear(hidden, config.nEmbd, residualStd(config));
    this.activation = ACTIVATIONS[config.activationFunction];
  }

  forward(x: Tensor): Tensor {
    return this.cProj.forward(this.activation(this.cFc.forward(x)));
  }
}

class Block extends SnakeCaseModule {
  ln1: LayerNorm;
  attn: Attention;
  ln2: LayerNorm;
  mlp: MLP;
  drop: Dropout;

  constructor(config: GPT2Config, layer: number) {
    super();
    this.ln1 = new LayerNorm(config.nEmbd, { eps: config.layerNormEpsilon });
    this.attn = new Attention(config, layer);
    this.ln2 = new LayerNorm(config.nEmbd, { eps: config.layerNormEpsilon });
    this.mlp = new MLP(config);
    this.drop = new Dropout(config.residPdrop);
  }

  forward(input: Tensor, visibility: Visibility, cache?: KvCache): Tensor {
    const x = input.add(this.drop.forward(this.attn.forward(this.ln1.forward(input), visibility, cache)));
    return x.add(this.drop.forward(this.mlp.forward(this.ln2.forward(x))));
  }

  protected override stateKey(field: string): string {
    return field.replace(/^ln/, 'ln_');
  }
}

class Transformer extends SnakeCaseModule {
  /** The embeddings of the tokens, and of their positions. */
  wte: Embedding;
  wpe: Embedding;
  drop: Dropout;
  h: Block[];
  lnF: LayerNorm;

  constructor(config: GPT2Config) {
    super();
    this.wte = withNormalWeights(new Embedding(config.vocabSize, config.nEmbd), config.initializerRange);
    this.wpe = withNormalWeights(new Embedding(config.nPositions, config.nEmbd), config.initializerRange);
    this.drop = new Dropout(config.embdPdrop);
    this.h = Array.from({ length: config.nLayer }, (_, layer) => new Block(config, layer));
    this.lnF = new LayerNorm(config.nEmbd, { eps: config.layerNormEpsilon });
  }

  forward(ids: Tensor, { positions, visibility, cache }: Context): Tensor {
    let x = this.drop.forward(this.wte.forward(ids).add(this.wpe.forward(positions)));
    for (const [layer, block] of this.h.entries()) x = block.forward(x, visibility, cache?.[layer]);
    return this.lnF.forward(x);
  }
}

/** GPT-2, with the keys and results of `GPT2LMHeadModel` in `transformers`. */
export class GPT2 extends LanguageModel {
  readonly config: Readonly<GPT2Config>;
  readonly contextLength: number;
  protected readonly cacheShape;
  transformer: Transformer;
  lmHead: Linear;

  /** A model with random weights. */
  constructor(config?: Partial<GPT2Config>) {
    super();
    this.config = Object.freeze(readOptions('GPT2', config, SCHEMA));
    const { nEmbd, nHead, nLayer, nPositions } = this.config;
    if (nEmbd % nHead !== 0) throw new Error(`GPT2: nHead must divide nEmbd, got ${nHead} and ${nEmbd}`);
    this.contextLength = nPositions;
    this.cacheShape = { layers: nLayer, heads: nHead, headDim: nEmbd / nHead };
    this.transformer = new Transformer(this.config);
    this.lmHead = outputLayer(this.transformer.wte, this.config);
  }

  /** Loads a Hub repository, such as 'distilbert/distilgpt2', or a folder. The model is in eval mode. */
  static fromPretrained(repoOrFolder: FilePath, options?: PretrainedOptions<GPT2Config>): Promise<GPT2> {
    return loadPretrained(FORMAT, repoOrFolder, options);
  }

  /** Writes a folder that `fromPretrained` and Python's `transformers` load. */
  savePretrained(folder: FilePath): void {
    savePretrained(this, folder, (original) => ({ ...original, ...this.configJson('gpt2', 'GPT2LMHeadModel') }));
  }

  protected features(ids: Tensor, context: Context): Tensor {
    return this.transformer.forward(ids, context);
  }
}

const FORMAT: Format<GPT2, GPT2Config> = {
  name: 'GPT2',
  generates: true,
  build: (config) => new GPT2(config),
  readConfig(json) {
    checkModelType(json, 'gpt2');
    // reorder_and_upcast_attn needs no check: it asks for attention in float32, which is how ours always runs.
    refuseUnsupported(json, { add_cross_attention: false, pruned_heads: {} });
    // `transformers` also takes these four by the names that its other models use.
    const { hidden_size: n_embd = json.n_embd, max_position_embeddings: n_positions = json.n_positions } = json;
    const { num_attention_heads: n_head = json.n_head, num_hidden_layers: n_layer = json.n_layer } = json;
    return fromJson<GPT2Config>({ ...json, n_embd, n_positions, n_head, n_layer }, SCHEMA);
  },
  readKey(key) {
    // Older files hold each layer's causal mask, and the original ones lack the first part of each key.
    if (/\.attn\.(masked_)?bias$/.test(key)) return undefined;
    return /^(wte|wpe|h|ln_f)\./.test(key) ? `transformer.${key}` : key;
  },
};
