// GPT-2 (Radford et al., 2019): learned positions, then blocks that each hold attention and a small network.

import type { Tensor } from '../../core/index.js';
import { tracing } from '../../core/tracing.js';
import type { FilePath } from '../../io/index.js';
import { Dropout, Embedding, LayerNorm } from '../../nn/index.js';
import { pureClasses } from '../../nn/purity.js';
import { count, flag, fraction, integer, nonNegative, size, type Schema } from '../../core/rules.js';
import { attend, causalVisibility, splitHeads, type LayerCache, type Visibility } from '../attention.js';
import { layerCount, orNull, tokenIds } from '../config.js';
import { answerHead, sequenceHead, TOKEN_HEAD_SCHEMA, tokenHead, type TokenHeadConfig } from '../decoder-heads.js';
import { cacheOf, Decoder, type Context } from '../decoder.js';
import type { Settings } from '../format.js';
import { LanguageModel, type LanguageModelConfig } from '../language-model.js';
import { ACTIVATIONS, anActivation, SnakeCaseModule, TransposedLinear, withNormalWeights } from '../layers.js';
import type { Activation } from '../layers.js';
import { loadModel } from '../loader.js';
import { Block } from '../model.js';
import { tidily, wanted } from '../placement.js';
import type { PretrainedOptions } from '../pretrained.js';
import { scoreFinely } from '../quantization/policy.js';
import type { Family } from '../registry.js';

/** The defaults are those of the smallest GPT-2, with 124 million parameters. */
export interface GPT2Config extends LanguageModelConfig, TokenHeadConfig {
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
  ...TOKEN_HEAD_SCHEMA,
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

  forward(x: Tensor, visibility: Visibility, cache?: LayerCache): Tensor {
    const [queries, keys, values] = splitHeads(this.cAttn.forward(x), this.headDim).chunk(3, 1);
    const heads = [wanted(queries, cache, 2), keys, values];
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

class GPT2Block extends Block {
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

  forward(input: Tensor, visibility: Visibility, cache?: LayerCache): Tensor {
    const attended = this.attn.forward(this.ln1.forward(input), visibility, cache);
    const x = wanted(input, cache).add(this.drop.forward(attended));
    return x.add(this.drop.forward(this.mlp.forward(this.ln2.forward(x))));
  }

  protected override stateKey(field: string): string {
    return field.replace(/^ln/, 'ln_');
  }
}

class Transformer extends Decoder {
  /** The embeddings of the tokens, and of their positions. */
  wte: Embedding;
  wpe: Embedding;
  drop: Dropout;
  h: GPT2Block[];
  lnF: LayerNorm;
  readonly contextLength: number;
  protected readonly cacheShape;

  constructor(config: GPT2Config) {
    super('GPT2', config);
    this.wte = withNormalWeights(new Embedding(config.vocabSize, config.nEmbd), config.initializerRange);
    // A few of the published models' last features are over 100, where most are below 1.
    scoreFinely(this.wte);
    this.wpe = withNormalWeights(new Embedding(config.nPositions, config.nEmbd), config.initializerRange);
    this.drop = new Dropout(config.embdPdrop);
    this.h = Array.from({ length: config.nLayer }, (_, layer) => new GPT2Block(config, layer));
    this.lnF = new LayerNorm(config.nEmbd, { eps: config.layerNormEpsilon });
    this.contextLength = config.nPositions;
    this.cacheShape = { layers: config.nLayer, heads: config.nHead, headDim: config.nEmbd / config.nHead };
  }

  get tokenEmbeddings(): Embedding {
    return this.wte;
  }

  protected features(context: Context): Tensor {
    const { ids, positions, tokenTypeIds } = context;
    const visibility = causalVisibility(context);
    let x = this.embed(ids).add(this.wpe.forward(positions));
    if (tokenTypeIds) x = x.add(this.wte.forward(checkTypes(tokenTypeIds)));
    x = this.drop.forward(x);
    for (const [layer, block] of this.h.entries()) {
      x = tidily(context.placement, () => block.run(x, visibility, cacheOf(context, layer)));
    }
    return this.lnF.forward(x);
  }
}

/** GPT-2's types are tokens, such as a speaker's. The zeros of `encodeBatch` would add token 0 to every other. */
function checkTypes(types: Tensor): Tensor {
  if (tracing.current || types.ne(0).any().item()) return types;
  throw new Error('GPT2: tokenTypeIds name tokens whose embeddings are added to the text, got all 0. Leave them out');
}

export const GPT2_FAMILY: Family<GPT2Config, Transformer> = {
  name: 'GPT2',
  modelType: 'gpt2',
  prefix: 'transformer',
  exceptions: { causalLM: { architecture: 'GPT2LMHeadModel' } },
  schema: SCHEMA,
  // reorder_and_upcast_attn needs no check: it asks for attention in float32, which is how ours always runs.
  fixed: { add_cross_attention: false },
  aliases: {
    hidden_size: 'n_embd',
    max_position_embeddings: 'n_positions',
    num_attention_heads: 'n_head',
    num_hidden_layers: 'n_layer',
  },
  complete({ nEmbd, nHead }) {
    if (nEmbd % nHead !== 0) throw new Error(`GPT2: nHead must divide nEmbd, got ${nHead} and ${nEmbd}`);
  },
  // Older files hold each layer's causal mask.
  readKey: (key) => (/\.attn\.(masked_)?bias$/.test(key) ? undefined : key),
  backbone: (config) => new Transformer(config),
  heads: {
    sequenceClassification: (config) => sequenceHead(config.nEmbd, config),
    tokenClassification: (config) => tokenHead('classifier', config.nEmbd, config),
    questionAnswering: (config) => answerHead(config.nEmbd, config),
  },
  models: { causalLM: (config) => new GPT2(config) },
};

/** GPT-2, with the keys and results of `GPT2LMHeadModel` in `transformers`. */
export class GPT2 extends LanguageModel<GPT2Config, Transformer> {
  /** A model with random weights. */
  constructor(config?: Settings<GPT2Config>) {
    super(GPT2_FAMILY, config);
  }

  /** Loads a Hub repository, such as 'distilbert/distilgpt2', or a folder. The model is in eval mode. */
  static fromPretrained(repoOrFolder: FilePath, options?: PretrainedOptions<GPT2Config>): Promise<GPT2> {
    return loadModel('GPT2.fromPretrained', 'causalLM', repoOrFolder, options, GPT2_FAMILY);
  }

  /** `baseModel`, by its name in the weights. */
  get transformer(): Transformer {
    return this.baseModel;
  }

  set transformer(backbone: Transformer) {
    this.baseModel = backbone;
  }
}

pureClasses(Attention, MLP, GPT2Block, Transformer, GPT2);
