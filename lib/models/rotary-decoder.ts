// The decoder of Llama (Touvron et al., 2023), which most later models share. It differs from GPT-2's in its rotary
// positions, RMS norms and gated network, and in that groups of query heads may share their keys and values.

import type { Tensor } from '../core/index.js';
import { Embedding, RMSNorm, type Layer, type Linear } from '../nn/index.js';
import { pureClasses } from '../nn/purity.js';
import { Attention, causalVisibility, type AttentionInputs } from './attention.js';
import { answerHead, sequenceHead, tokenHead } from './decoder-heads.js';
import { cacheOf, Decoder, type Context } from './decoder.js';
import type { ModelFormat } from './format.js';
import { LanguageModel } from './language-model.js';
import { dense, gated, SnakeCaseModule, withNormalWeights, type Activation } from './layers.js';
import { Block } from './model.js';
import { tidily, wanted } from './placement.js';
import type { Family } from './registry.js';
import { readRopeJson, writeRopeJson } from './rope-config.js';
import { Rope } from './rope.js';
import { completeRotaryConfig, type RotaryConfig } from './rotary-config.js';

/** All that a family may do its own way. What it leaves out is as in Llama. */
export interface Design {
  activation: Activation;
  /** Which layers have a bias: those for queries, keys and values, the attention's output, and the network's. */
  bias?: { qkv?: boolean; output?: boolean; mlp?: boolean };
  /** Whether each head's queries and keys pass through a norm. */
  normsHeads?: boolean;
  /** What attention scores are multiplied by. */
  attentionScale?: number;
  /** How many tokens a query sees in each layer, or Infinity. */
  windows?: readonly number[];
  /** The positions of the layers that have a window, if those have their own. */
  windowRope?: Rope;
  Embedding?: typeof Embedding;
  Block?: typeof DecoderBlock;
  norm?(width: number): Layer;
}

export function normOf(config: RotaryConfig, design: Design, width = config.hiddenSize): Layer {
  return design.norm?.(width) ?? new RMSNorm(width, { eps: config.rmsNormEps });
}

class GatedMLP extends SnakeCaseModule {
  gateProj: Linear;
  upProj: Linear;
  downProj: Linear;
  readonly activation: Activation;

  constructor(config: RotaryConfig, design: Design) {
    super();
    const [{ hiddenSize, intermediateSize }, bias] = [config, design.bias?.mlp ?? false];
    this.gateProj = dense(hiddenSize, intermediateSize, config, bias);
    this.upProj = dense(hiddenSize, intermediateSize, config, bias);
    this.downProj = dense(intermediateSize, hiddenSize, config, bias);
    this.activation = design.activation;
  }

  forward(x: Tensor): Tensor {
    return this.downProj.forward(gated(this.activation, this.gateProj.forward(x), this.upProj.forward(x)));
  }
}

export class DecoderBlock extends Block {
  selfAttn: Attention;
  mlp: GatedMLP;
  inputLayernorm: Layer;
  postAttentionLayernorm: Layer;

  constructor(config: RotaryConfig, design: Design) {
    super();
    const { qkv = false, output = false } = design.bias ?? {};
    this.selfAttn = new Attention({
      width: config.hiddenSize,
      heads: config.numAttentionHeads,
      keyHeads: config.numKeyValueHeads,
      headDim: config.headDim,
      dropout: config.attentionDropout,
      scale: design.attentionScale,
      projection: (from, to, role) => dense(from, to, config, role === 'o' ? output : qkv),
      headNorm: design.normsHeads ? () => normOf(config, design, config.headDim) : undefined,
    });
    this.mlp = new GatedMLP(config, design);
    this.inputLayernorm = normOf(config, design);
    this.postAttentionLayernorm = normOf(config, design);
  }

  forward(input: Tensor, attention: AttentionInputs): Tensor {
    const attended = this.selfAttn.forward(this.inputLayernorm.forward(input), attention);
    const x = wanted(input, attention.cache).add(attended);
    return x.add(this.mlp.forward(this.postAttentionLayernorm.forward(x)));
  }
}

export class RotaryDecoder extends Decoder {
  embedTokens: Embedding;
  layers: DecoderBlock[];
  norm: Layer;
  readonly contextLength: number;
  protected readonly cacheShape;
  readonly #rope: Rope;
  readonly #design: Design;

  constructor(name: string, config: RotaryConfig, design: Design) {
    super(name, config);
    const { vocabSize, hiddenSize, headDim, numHiddenLayers: layers, padTokenId } = config;
    const tokens = new (design.Embedding ?? Embedding)(vocabSize, hiddenSize, { paddingIdx: padTokenId ?? undefined });
    this.embedTokens = withNormalWeights(tokens, config.initializerRange);
    this.layers = Array.from({ length: layers }, () => new (design.Block ?? DecoderBlock)(config, design));
    this.norm = normOf(config, design);
    this.#rope = new Rope(headDim, config.ropeTheta, config.ropeScaling, config.maxPositionEmbeddings);
    this.#design = design;
    this.contextLength = this.#rope.reach;
    this.cacheShape = { layers, heads: config.numKeyValueHeads, headDim };
  }

  get tokenEmbeddings(): Embedding {
    return this.embedTokens;
  }

  /** @internal */
  override get caching() {
    return { ...super.caching, steadyLength: this.#rope.steadyLength };
  }

  /** @internal How many tokens a query sees in each layer, or Infinity. */
  get windows(): number[] {
    return this.layers.map((_, layer) => this.#design.windows?.[layer] ?? Infinity);
  }

  protected features(context: Context): Tensor {
    const { windows = [], windowRope = this.#rope } = this.#design;
    // Layers with the same window share a mask and a table of angles.
    const byWindow = new Map<number, AttentionInputs>();
    const inputsFor = (window: number): AttentionInputs => ({
      visibility: causalVisibility(context, window),
      rotate: (window < Infinity ? windowRope : this.#rope).at(context.positions, context.placement?.lengths),
    });
    let x = this.embed(context.ids);
    for (const [layer, block] of this.layers.entries()) {
      const window = windows[layer] ?? Infinity;
      if (!byWindow.has(window)) byWindow.set(window, inputsFor(window));
      x = tidily(context.placement, () => block.run(x, { ...byWindow.get(window), cache: cacheOf(context, layer) }));
    }
    return this.norm.forward(x);
  }
}

pureClasses(GatedMLP, DecoderBlock, RotaryDecoder);

type Differences<Config> = Omit<ModelFormat<Config>, 'prefix'> & { design(config: Config): Design };

/** A family on this decoder, with the heads and the file format that such families have in `transformers`. */
export function rotaryFamily<Config extends RotaryConfig>({ design, ...format }: Differences<Config>) {
  const family: Family<Config, RotaryDecoder> = {
    prefix: 'model',
    readJson: (json) => ({ ...json, ...readRopeJson({ max_position_embeddings: defaultLength, ...json }) }),
    writeJson: (config) => writeRopeJson(config.ropeScaling),
    complete: completeRotaryConfig,
    // Older files hold the rotary rates, which follow from the config.
    readKey: (key) => (key.endsWith('rotary_emb.inv_freq') ? undefined : key),
    ...format,
    backbone: (config) => new RotaryDecoder(format.name, config, design(config)),
    heads: {
      sequenceClassification: (config) => sequenceHead(config.hiddenSize, config),
      tokenClassification: (config) => tokenHead('score', config.hiddenSize, config, config.tokenClassificationBias),
      questionAnswering: (config) => answerHead(config.hiddenSize, config),
    },
    models: { causalLM: (config) => new LanguageModel(family, config) },
  };
  const [, defaultLength] = format.schema.maxPositionEmbeddings;
  return family;
}
