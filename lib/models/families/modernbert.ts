// ModernBERT (Warner et al., 2024). It has what decoders have gained since BERT: rotary positions, a gated network and
// norms before each part. Most layers see only the tokens nearby, and every third sees the whole text.

import { arange, type Index, type Tensor } from '../../core/index.js';
import { tracing } from '../../core/tracing.js';
import { Dropout, Embedding, init, LayerNorm, Linear } from '../../nn/index.js';
import { vocabularyLayer } from '../bert-encoder.js';
import type { Configured } from '../format.js';
import { Activate, Chain, type Layers } from '../layers.js';
import { Block, type ModelInputs } from '../model.js';
import { runBlocks, type Pass, type Selection, type Sight } from '../packing.js';
import { POOLINGS } from '../pooling.js';
import type { Family } from '../registry.js';
import { Rope } from '../rope.js';
import { paddingMask, TextEncoder, type TextBatch } from '../text-encoder.js';
import { MODERNBERT_FORMAT, type ModernBertConfig as Config } from './modernbert-config.js';

function started<T extends Linear | Embedding>(layer: T, config: Config, std = config.initializerRange): T {
  const bound = config.initializerCutoffFactor * std;
  init.truncNormal_(layer.weight, 0, std, -bound, bound);
  if (layer instanceof Linear && layer.bias) init.zeros_(layer.bias);
  return layer;
}

/** Layers that add to the stream start smaller the more blocks there are. */
const outputStd = (config: Config): number => config.initializerRange / Math.sqrt(2 * config.numHiddenLayers);

const normOf = (config: Config) => new LayerNorm(config.hiddenSize, { eps: config.normEps, bias: config.normBias });

class ModernBertBlock extends Block {
  /** The first block has none, since the embeddings end with a norm. */
  attnNorm: LayerNorm | undefined;
  attn: { Wqkv: Linear; Wo: Linear; out_drop: Dropout };
  mlpNorm: LayerNorm;
  mlp: { Wi: Linear; act: Activate; drop: Dropout; Wo: Linear };
  readonly heads: number;

  constructor(config: Config, layer: number) {
    super();
    const { hiddenSize: width, intermediateSize: inner } = config;
    this.heads = config.numAttentionHeads;
    this.attnNorm = layer > 0 ? normOf(config) : undefined;
    this.attn = {
      Wqkv: started(new Linear(width, 3 * width, { bias: config.attentionBias }), config),
      Wo: started(new Linear(width, width, { bias: config.attentionBias }), config, outputStd(config)),
      out_drop: new Dropout(config.attentionDropout),
    };
    this.mlpNorm = normOf(config);
    this.mlp = {
      Wi: started(new Linear(width, 2 * inner, { bias: config.mlpBias }), config),
      act: new Activate(config.hiddenActivation),
      drop: new Dropout(config.mlpDropout),
      Wo: started(new Linear(inner, width, { bias: config.mlpBias }), config, outputStd(config)),
    };
  }

  forward(input: Tensor, pass: Pass): Tensor {
    const { attn, mlp } = this;
    const [q, k, v] = attn.Wqkv.forward(this.attnNorm?.forward(input) ?? input).chunk(3, -1);
    const mixed = pass.attend(pass.keep(q), k, v, this.heads, this.training ? attn.out_drop.p : 0);
    const x = pass.keep(input).add(attn.out_drop.forward(attn.Wo.forward(mixed)));
    const [hidden, gate] = mlp.Wi.forward(this.mlpNorm.forward(x)).chunk(2, -1);
    return x.add(mlp.Wo.forward(mlp.drop.forward(mlp.act.forward(hidden).mul(gate))));
  }
}

class ModernBertEncoder extends TextEncoder {
  embeddings: { tok_embeddings: Embedding; norm: LayerNorm; drop: Dropout };
  layers: ModernBertBlock[];
  finalNorm: LayerNorm;
  readonly #config: Config;

  constructor(config: Config) {
    super('ModernBert', config.maxPositionEmbeddings);
    const tokens = new Embedding(config.vocabSize, config.hiddenSize, { paddingIdx: config.padTokenId ?? undefined });
    const drop = new Dropout(config.embeddingDropout);
    this.embeddings = { tok_embeddings: started(tokens, config), norm: normOf(config), drop };
    this.layers = Array.from({ length: config.numHiddenLayers }, (_, layer) => new ModernBertBlock(config, layer));
    this.finalNorm = normOf(config);
    this.#config = config;
  }

  get tokenEmbeddings(): Embedding {
    return this.embeddings.tok_embeddings;
  }

  override pooled(input: Index, inputs?: ModelInputs): Tensor {
    if (this.#config.classifierPooling === 'cls') return super.pooled(input, inputs);
    const features = this.textFeatures(input, inputs);
    return inputs?.attentionMask ? POOLINGS.mean(features, inputs.attentionMask) : features.mean(1);
  }

  protected encode(batch: TextBatch, selection: Selection): Tensor {
    const { norm, drop } = this.embeddings;
    const { layerTypes, globalRopeTheta, localRopeTheta } = this.#config;
    const sights = {
      full_attention: { mask: paddingMask(batch), rotate: this.#rotation(batch, globalRopeTheta) },
      sliding_attention: { mask: this.#window(batch), rotate: this.#rotation(batch, localRopeTheta) },
    };
    const tokens = this.lookUp('the token ids', this.tokenEmbeddings, selection.inputs.pack(batch.ids));
    const x = drop.forward(norm.forward(tokens));
    return this.finalNorm.forward(runBlocks(this.layers, x, selection, (layer) => sights[layerTypes![layer]]));
  }

  #window(batch: TextBatch): Tensor {
    const places = arange(batch.ids.shape[1], { device: batch.ids.device });
    const reach = Math.floor(this.#config.localAttention / 2);
    const near = places.ge(places.sub(reach).unsqueeze(1)).logicalAnd(places.le(places.add(reach).unsqueeze(1)));
    return paddingMask(batch)?.logicalAnd(near) ?? near;
  }

  #rotation({ ids, positionIds }: TextBatch, theta: number): Sight['rotate'] {
    const positions = positionIds ?? arange(ids.shape[1], { device: ids.device }).unsqueeze(0);
    const rope = new Rope(this.#config.hiddenSize / this.#config.numAttentionHeads, theta, null, this.contextLength);
    const rotate = rope.at(positions);
    // The last layer may have queries for the first token alone.
    const isWhole = (x: Tensor): boolean => x.shape[2] === ids.shape[1] && !tracing.exporter;
    return (x) => (isWhole(x) ? rotate : rope.at(positions.narrow(1, 0, x.shape[2])))(x);
  }
}

/** What every head starts with. */
function transform(config: Config): Chain {
  const { hiddenSize: width, classifierBias: bias } = config;
  return new Chain({
    dense: started(new Linear(width, width, { bias }), config, outputStd(config)),
    act: new Activate(config.classifierActivation),
    norm: normOf(config),
  });
}

function classifier(config: Configured<Config>): Layers {
  return {
    head: transform(config),
    drop: new Dropout(config.classifierDropout),
    classifier: started(new Linear(config.hiddenSize, config.numLabels), config, config.hiddenSize ** -0.5),
  };
}

export const MODERNBERT: Family<Config, ModernBertEncoder> = {
  ...MODERNBERT_FORMAT,
  backbone: (config) => new ModernBertEncoder(config),
  heads: {
    maskedLM(config, { tokenEmbeddings }) {
      const decoder = vocabularyLayer(tokenEmbeddings, config);
      if (!config.decoderBias) decoder.bias = undefined;
      if (!config.tieWordEmbeddings) started(decoder, config, outputStd(config));
      return { head: transform(config), decoder };
    },
    sequenceClassification: classifier,
    tokenClassification: classifier,
    questionAnswering: classifier,
  },
};
