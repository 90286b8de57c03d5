// BERT and RoBERTa as models that continue a text: the same layers under a causal mask, and the masked LM's head.

import type { Index, Tensor } from '../core/index.js';
import type { Embedding, Linear } from '../nn/index.js';
import type { BertEncoder, TextEncoderConfig } from './bert-encoder.js';
import { Decoder, type Context, type DecoderInputs } from './decoder.js';
import type { Configured, Settings } from './format.js';
import type { ModelParts } from './heads.js';
import { LanguageModel, type LanguageModelConfig, type LanguageModelInputs } from './language-model.js';
import { stepsOf, type Layers } from './layers.js';
import { asBatch } from './text-inputs.js';

type CausalConfig = TextEncoderConfig & LanguageModelConfig & { isDecoder: boolean };

/** It holds the head too, and runs all of it but the last layer, which `LanguageModel` does. */
class BertDecoder<Config extends CausalConfig> extends Decoder {
  encoder: BertEncoder;
  head: Layers;
  readonly contextLength: number;
  protected readonly cacheShape;
  readonly #prefix: string;

  constructor(parts: ModelParts<Config, BertEncoder>, config: Configured<Config>) {
    super(parts.name, config);
    if (!config.isDecoder) throw new Error(`${parts.name}: isDecoder must be true to continue a text, got false`);
    const { numHiddenLayers: layers, numAttentionHeads: heads, hiddenSize } = config;
    this.#prefix = parts.prefix;
    this.encoder = parts.backbone(config, 'causalLM');
    this.head = parts.heads!.maskedLM!(config, this.encoder);
    this.contextLength = this.encoder.contextLength;
    this.cacheShape = { layers, heads, headDim: hiddenSize / heads };
  }

  get tokenEmbeddings(): Embedding {
    return this.encoder.tokenEmbeddings;
  }

  override forward(input: Index, inputs?: DecoderInputs): Tensor {
    const ids = this.readIds(input);
    const positionIds = inputs?.positionIds ?? this.encoder.positionsOf(asBatch(ids), inputs?.cache?.[0]?.length);
    return super.forward(ids, { ...inputs, positionIds });
  }

  protected features({ ids, attentionMask, tokenTypeIds, positions, cache }: Context): Tensor {
    const x = this.encoder.encodeAll({
      ids,
      isText: attentionMask?.ne(0),
      tokenTypeIds,
      positionIds: positions,
      cache,
    });
    const transform = stepsOf(this.head).slice(0, -1);
    return transform.reduce((features, layer) => layer.forward(features), x);
  }

  protected override stateKey(field: string): string {
    return field === 'encoder' ? this.#prefix : '';
  }
}

export class BertLanguageModel<Config extends CausalConfig> extends LanguageModel<Config, BertDecoder<Config>> {
  constructor(parts: ModelParts<Config, BertEncoder>, settings?: Settings<Config>) {
    super({ ...parts, heads: undefined, backbone: (config) => new BertDecoder(parts, config) }, settings);
    this.lmHead = stepsOf(this.baseModel.head).at(-1) as Linear;
  }

  /** Generation counts a padded text's positions from 0, and RoBERTa's start later. */
  protected override predict(ids: Tensor, inputs: LanguageModelInputs): Tensor {
    const positionIds = inputs.positionIds?.add(this.baseModel.encoder.firstPosition);
    return super.predict(ids, { ...inputs, positionIds });
  }

  protected override stateKey(field: string): string {
    return field === 'lmHead' ? `${Object.keys(this.baseModel.head)[0]}.decoder` : '';
  }
}
