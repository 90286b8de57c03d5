// The Vision Transformer (Dosovitskiy et al., 2020). It cuts an image into patches, and reads them as BERT reads tokens.

import { cat, type Index, type Tensor } from '../../core/index.js';
import { flag, fraction, oneOrEach, positive, size } from '../../core/rules.js';
import { Conv2d, Dropout, init, LayerNorm, type Parameter } from '../../nn/index.js';
import { emptyParameter } from '../../nn/parameter.js';
import { BERT_BLOCK } from '../bert-encoder.js';
import { orNull } from '../config.js';
import { checkHeads, ENCODER_SCHEMA, EncoderBlock, type EncoderConfig } from '../encoder-block.js';
import { readImages } from '../images.js';
import { Activate, anActivation, Chain, dense, type Activation } from '../layers.js';
import { Backbone, type ModelInputs } from '../model.js';
import { runBlocks, TokenSet } from '../packing.js';
import type { Family } from '../registry.js';

type Extent = number | readonly [height: number, width: number];

export interface ViTConfig extends EncoderConfig {
  imageSize: Extent;
  patchSize: Extent;
  numChannels: number;
  qkvBias: boolean;
  /** null is `hiddenSize`. */
  poolerOutputSize: number | null;
  poolerAct: Activation;
}

const sides = (extent: Extent): [number, number] => (typeof extent === 'number' ? [extent, extent] : [...extent]);

const keys = {
  ...BERT_BLOCK.keys,
  query: 'attention.attention.query',
  key: 'attention.attention.key',
  value: 'attention.attention.value',
  attentionNorm: 'layernorm_before',
  mlpNorm: 'layernorm_after',
};

/** `transformers` 5 has other names for these layers in memory, and so in a state dict that is saved as it is. */
const RENAMED = Object.entries({
  'attention.q_proj': keys.query,
  'attention.k_proj': keys.key,
  'attention.v_proj': keys.value,
  'attention.o_proj': keys.output,
  'mlp.fc1': keys.up,
  'mlp.fc2': keys.down,
  'layers.': 'encoder.layer.',
});

class ViTEncoder extends Backbone {
  /** A token that stands for no patch, and gathers what the classifier reads. */
  clsToken: Parameter;
  positionEmbeddings: Parameter;
  projection: Conv2d;
  dropout: Dropout;
  blocks: EncoderBlock[];
  layernorm: LayerNorm;
  pooler: Chain | undefined;
  readonly #imageShape: number[];

  constructor(config: ViTConfig, hasPooler: boolean) {
    super();
    const { hiddenSize: width, initializerRange: std } = config;
    const [image, patch] = [sides(config.imageSize), sides(config.patchSize)];
    const patches = Math.floor(image[0] / patch[0]) * Math.floor(image[1] / patch[1]);
    this.clsToken = init.truncNormal_(emptyParameter([1, 1, width], {}), 0, std);
    this.positionEmbeddings = init.truncNormal_(emptyParameter([1, 1 + patches, width], {}), 0, std);
    this.projection = new Conv2d(config.numChannels, width, patch, { stride: patch });
    init.normal_(this.projection.weight, 0, std);
    init.zeros_(this.projection.bias!);
    this.dropout = new Dropout(config.hiddenDropoutProb);
    this.blocks = EncoderBlock.stack(config, { keys, normFirst: true, qkvBias: config.qkvBias });
    this.layernorm = new LayerNorm(width, { eps: config.layerNormEps });
    if (hasPooler) {
      const layer = dense(width, config.poolerOutputSize ?? width, config);
      this.pooler = new Chain({ dense: layer, activation: new Activate(config.poolerAct) });
    }
    this.#imageShape = [config.numChannels, ...image];
  }

  forward(images: Index, inputs?: ModelInputs): Tensor {
    return this.#encode(images, inputs, TokenSet.ALL);
  }

  override pooled(images: Index, inputs?: ModelInputs): Tensor {
    const first = this.#encode(images, inputs, TokenSet.FIRST).squeeze(1);
    return this.pooler?.forward(first) ?? first;
  }

  protected override stateKey(field: string): string {
    if (field === 'blocks') return 'encoder.layer';
    if (field === 'projection') return 'embeddings.patch_embeddings.projection';
    return field === 'layernorm' || field === 'pooler' ? field : `embeddings.${super.stateKey(field)}`;
  }

  #encode(input: Index, inputs: ModelInputs | undefined, outputs: TokenSet): Tensor {
    const images = readImages('ViT', input, inputs, this.#imageShape).to(this.clsToken.dtype);
    const patches = this.projection.forward(images).flatten(2).transpose(1, 2);
    const tokens = cat([this.clsToken.expand(images.shape[0], -1, -1), patches], 1);
    const x = this.dropout.forward(tokens.add(this.positionEmbeddings));
    return this.layernorm.forward(runBlocks(this.blocks, x, { inputs: TokenSet.ALL, outputs }));
  }
}

export const VIT: Family<ViTConfig> = {
  name: 'ViT',
  modelType: 'vit',
  prefix: 'vit',
  schema: {
    ...ENCODER_SCHEMA,
    hiddenDropoutProb: [fraction, 0],
    attentionProbsDropoutProb: [fraction, 0],
    initializerRange: [positive, 0.02],
    imageSize: [oneOrEach(size, 2), 224],
    patchSize: [oneOrEach(size, 2), 16],
    numChannels: [size, 3],
    qkvBias: [flag, true],
    poolerOutputSize: [orNull(size), null],
    poolerAct: [anActivation, 'tanh'],
  },
  complete: checkHeads,
  readKey: (key) => RENAMED.reduce((renamed, [from, to]) => renamed.replace(from, to), key),
  keyInMemory: (key) => RENAMED.reduce((renamed, [to, from]) => renamed.replace(from, to), key),
  optionalKeys: /^(pooler\.|embeddings\.mask_token)/,

  backbone: (config, task) => new ViTEncoder(config, task === 'base'),
  heads: { imageClassification: (config) => ({ classifier: dense(config.hiddenSize, config.numLabels, config) }) },
};
