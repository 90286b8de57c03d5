// Llama (Touvron et al., 2023). It differs from GPT-2 in its rotary positions, RMS norms and gated network, and in
// that groups of query heads may share their keys and values.

import type { Tensor } from '../core/index.js';
import type { FilePath } from '../io/index.js';
import { Embedding, Linear, RMSNorm, type KvCache } from '../nn/index.js';
import { attend, splitHeads, type Context, type Visibility } from './attention.js';
import { LanguageModel } from './language-model.js';
import { ACTIVATIONS, outputLayer, SnakeCaseModule, withNormalWeights } from './layers.js';
import { completeConfig, readConfigJson, ropeJson, type LlamaConfig } from './llama-config.js';
import { loadPretrained, savePretrained, type Format, type PretrainedOptions } from './pretrained.js';
import { ropeRates, rotationAt, type Rotation } from './rope.js';

class Attention extends SnakeCaseModule {
  qProj: Linear;
  kProj: Linear;
  vProj: Linear;
  oProj: Linear;
  readonly headDim: number;
  dropout: number;

  constructor(config: LlamaConfig) {
    super();
    const { hiddenSize, headDim, numAttentionHeads, numKeyValueHeads, attentionBias: bias } = config;
    const layer = (from: number, to: number) =>
      withNormalWeights(new Linear(from, to, { bias }), config.initializerRange);
    this.qProj = layer(hiddenSize, numAttentionHeads * headDim);
    this.kProj = layer(hiddenSize, numKeyValueHeads * headDim);
    this.vProj = layer(hiddenSize, numKeyValueHeads * headDim);
    this.oProj = layer(numAttentionHeads * headDim, hiddenSize);
    this.headDim = headDim;
    this.dropout = config.attentionDropout;
  }

  forward(x: Tensor, rotate: Rotation, visibility: Visibility, cache?: KvCache): Tensor {
    const [q, k, v] = [this.qProj, this.kProj, this.vProj].map((layer) => splitHeads(layer.forward(x), this.headDim));
    const dropoutP = this.training ? this.dropout : 0;
    return this.oProj.forward(attend([rotate(q), rotate(k), v], cache, { ...visibility, dropoutP }));
  }
}

class GatedMLP extends SnakeCaseModule {
  gateProj: Linear;
  upProj: Linear;
  downProj: Linear;
  readonly activation: (x: Tensor) => Tensor;

  constructor({ hiddenSize, intermediateSize, hiddenAct, mlpBias: bias, initializerRange }: LlamaConfig) {
    super();
    this.gateProj = withNormalWeights(new Linear(hiddenSize, intermediateSize, { bias }), initializerRange);
    this.upProj = withNormalWeights(new Linear(hiddenSize, intermediateSize, { bias }), initializerRange);
    this.downProj = withNormalWeights(new Linear(intermediateSize, hiddenSize, { bias }), initializerRange);
    this.activation = ACTIVATIONS[hiddenAct];
  }

  forward(x: Tensor): Tensor {
    const gate = this.activation(this.gateProj.forward(x));
    return this.downProj.forward(gate.mul(this.upProj.forward(x)));
  }
}

class Block extends SnakeCaseModule {
  selfAttn: Attention;
  mlp: GatedMLP;
  inputLayernorm: RMSNorm;
  postAttentionLayernorm: RMSNorm;

  constructor(config: LlamaConfig) {
    super();
    this.selfAttn = new Attention(config);
    this.mlp = new GatedMLP(config);
    this.inputLayernorm = new RMSNorm(config.hiddenSize, { eps: config.rmsNormEps });
    this.postAttentionLayernorm = new RMSNorm(config.hiddenSize, { eps: config.rmsNormEps });
  }

  forward(input: Tensor, rotate: Rotation, visibility: Visibility, cache?: KvCache): Tensor {
    const x = input.add(this.selfAttn.forward(this.inputLayernorm.forward(input), rotate, visibility, cache));
    return x.add(this.mlp.forward(this.postAttentionLayernorm.forward(x)));
  }
}

class Decoder extends SnakeCaseModule {
  embedTokens: Embedding;
  layers: Block[];
  norm: RMSNorm;
  readonly #rates: Float32Array;

  constructor(config: LlamaConfig) {
    super();
    const tokens = new Embedding(config.vocabSize, config.hiddenSize, { paddingIdx: config.padTokenId ?? undefined });
    this.embedTokens = withNormalWeights(tokens, config.initializerRange);
    this.layers = Array.from({ length: config.numHiddenLayers }, () => new Block(config));
    this.norm = new RMSNorm(config.hiddenSize, { eps: config.rmsNormEps });
    this.#rates = ropeRates(config.headDim, config.ropeTheta, config.ropeScaling);
  }

  forward(ids: Tensor, { positions, visibility, cache }: Context): Tensor {
    let x = this.embedTokens.forward(ids);
    const rotate = rotationAt(positions, this.#rates, x.dtype);
    for (const [layer, block] of this.layers.entries()) x = block.forward(x, rotate, visibility, cache?.[layer]);
    return this.norm.forward(x);
  }
}

/** Llama, with the keys and results of `LlamaForCausalLM` in `transformers`. */
export class Llama extends LanguageModel {
  readonly config: Readonly<LlamaConfig>;
  readonly contextLength: number;
  protected readonly cacheShape;
  model: Decoder;
  lmHead: Linear;

  /** A model with random weights. */
  constructor(config: Partial<LlamaConfig>) {
    super();
    this.config = Object.freeze(completeConfig(config));
    const { maxPositionEmbeddings, numHiddenLayers, numKeyValueHeads, headDim } = this.config;
    this.contextLength = maxPositionEmbeddings;
    this.cacheShape = { layers: numHiddenLayers, heads: numKeyValueHeads, headDim };
    this.model = new Decoder(this.config);
    this.lmHead = outputLayer(this.model.embedTokens, this.config);
  }

  /** Loads a Hub repository, such as 'HuggingFaceTB/SmolLM2-135M-Instruct', or a folder. The model is in eval mode. */
  static fromPretrained(repoOrFolder: FilePath, options?: PretrainedOptions<LlamaConfig>): Promise<Llama> {
    return loadPretrained(FORMAT, repoOrFolder, options);
  }

  /** Writes a folder that `fromPretrained` and Python's `transformers` load. */
  savePretrained(folder: FilePath): void {
    const json = { ...this.configJson('llama', 'LlamaForCausalLM'), ...ropeJson(this.config) };
    savePretrained(this, folder, (original) => ({ ...original, ...json }));
  }

  protected features(ids: Tensor, context: Context): Tensor {
    return this.model.forward(ids, context);
  }
}

const FORMAT: Format<Llama, LlamaConfig> = {
  name: 'Llama',
  generates: true,
  build: (config) => new Llama(config),
  readConfig: readConfigJson,
  readKey(key) {
    // Older files hold the rotary rates, which follow from the config.
    if (key.endsWith('.rotary_emb.inv_freq')) return undefined;
    return /^(embed_tokens|layers|norm)\./.test(key) ? `model.${key}` : key;
  },
};
