// The backbone of BERT (Devlin et al., 2018), which its relatives vary: learned positions, then a stack of blocks.

import { arange, ones, type Index, type Tensor } from '../core/index.js';
import { count, flag, size, type Schema } from '../core/rules.js';
import { Dropout, Embedding, init, LayerNorm, type Linear } from '../nn/index.js';
import { emptyParameter } from '../nn/parameter.js';
import { orNull, type Json } from './config.js';
import { EncoderBlock, ENCODER_SCHEMA, type BlockStyle, type EncoderConfig } from './encoder-block.js';
import { Activate, Chain, dense, outputLayer, withNormalWeights, type Layers } from './layers.js';
import type { ModelInputs } from './model.js';
import { runBlocks, type Selection } from './packing.js';
import { paddingMask, TextEncoder, type TextBatch } from './text-encoder.js';

export interface TextEncoderConfig extends EncoderConfig {
  vocabSize: number;
  maxPositionEmbeddings: number;
  padTokenId: number | null;
  /** Whether a masked language model's output layer shares the token embeddings' weight. */
  tieWordEmbeddings: boolean;
}

export const TEXT_ENCODER_SCHEMA: Schema<TextEncoderConfig> = {
  ...ENCODER_SCHEMA,
  vocabSize: [size, 30522],
  maxPositionEmbeddings: [size, 512],
  padTokenId: [orNull(count), 0],
  tieWordEmbeddings: [flag, true],
};

/** What the formats of BERT and its relatives have in common. */
export const BERT_FILES = {
  fixed: { add_cross_attention: false, position_embedding_type: 'absolute' } as Json,
  // Older files hold the numbers from 0 up, and a row of zeros.
  readKey: (key: string) => (/embeddings\.(position|token_type)_ids$/.test(key) ? undefined : key),
  optionalKeys: /^(pooler|cls\.seq_relationship)\./,
};

export const BERT_BLOCK: BlockStyle = {
  keys: {
    query: 'attention.self.query',
    key: 'attention.self.key',
    value: 'attention.self.value',
    output: 'attention.output.dense',
    attentionNorm: 'attention.output.LayerNorm',
    up: 'intermediate.dense',
    down: 'output.dense',
    mlpNorm: 'output.LayerNorm',
  },
};

/** How a family's backbone differs from BERT's. */
export interface BertStyle {
  block?: BlockStyle;
  blocksKey?: string;
  /** How many token types there are, if any. */
  tokenTypes?: number;
  /** Gives each pad token the position with its id, and counts the others on from there, as RoBERTa does. */
  positionsAfterPad?: boolean;
  /** Adds the layer that `pooled` passes the first token through. */
  pooler?: boolean;
  /** Lets a token see only those up to itself. */
  causal?: boolean;
}

export class BertEncoder extends TextEncoder {
  wordEmbeddings: Embedding;
  positionEmbeddings: Embedding;
  tokenTypeEmbeddings: Embedding | undefined;
  norm: LayerNorm;
  dropout: Dropout;
  blocks: EncoderBlock[];
  pooler: Chain | undefined;
  readonly #blocksKey: string;
  readonly #causal: boolean;

  constructor(family: string, config: TextEncoderConfig, style: BertStyle) {
    const { hiddenSize: width, maxPositionEmbeddings: positions } = config;
    const pad = config.padTokenId ?? undefined;
    const padPosition = style.positionsAfterPad ? pad : undefined;
    super(family, padPosition === undefined ? positions : positions - padPosition - 1);
    const table = (rows: number, paddingIdx?: number): Embedding =>
      withNormalWeights(new Embedding(rows, width, { paddingIdx }), config.initializerRange);
    this.wordEmbeddings = table(config.vocabSize, pad);
    this.positionEmbeddings = table(positions, padPosition);
    this.tokenTypeEmbeddings = style.tokenTypes ? table(style.tokenTypes) : undefined;
    this.norm = new LayerNorm(width, { eps: config.layerNormEps });
    this.dropout = new Dropout(config.hiddenDropoutProb);
    this.blocks = EncoderBlock.stack(config, style.block ?? BERT_BLOCK);
    if (style.pooler) this.pooler = new Chain({ dense: dense(width, width, config), activation: new Activate('tanh') });
    this.#blocksKey = style.blocksKey ?? 'encoder.layer';
    this.#causal = style.causal ?? false;
  }

  get tokenEmbeddings(): Embedding {
    return this.wordEmbeddings;
  }

  /** The position of a text's first token. */
  get firstPosition(): number {
    return this.positionEmbeddings.numEmbeddings - this.contextLength;
  }

  /** The positions of `[batch, time]` ids that come after `past` tokens. */
  positionsOf(ids: Tensor, past = 0): Tensor {
    const pad = this.positionEmbeddings.paddingIdx;
    if (pad === undefined) return arange(past, past + ids.shape[1], { device: ids.device }).expand(ids.shape);
    const isToken = ids.ne(pad).to('int64');
    return isToken.cumsum(1).add(past).mul(isToken).add(pad);
  }

  override pooled(input: Index, inputs?: ModelInputs): Tensor {
    const first = super.pooled(input, inputs);
    return this.pooler?.forward(first) ?? first;
  }

  protected encode(batch: TextBatch, selection: Selection): Tensor {
    const embed = (name: string, table: Embedding, ids: Tensor) => this.lookUp(name, table, selection.inputs.pack(ids));
    let x = embed('the token ids', this.wordEmbeddings, batch.ids);
    if (this.tokenTypeEmbeddings) {
      const { tokenTypeIds: types } = batch;
      const table = this.tokenTypeEmbeddings;
      x = x.add(types ? embed('tokenTypeIds', table, types) : table.weight.select(0, 0));
    }
    x = x.add(embed('positionIds', this.positionEmbeddings, batch.positionIds ?? this.positionsOf(batch.ids)));
    const mask = this.attentionMask(batch);
    x = this.dropout.forward(this.norm.forward(x));
    return runBlocks(this.blocks, x, selection, (layer) => ({ mask, cache: batch.cache?.[layer] }));
  }

  protected attentionMask(batch: TextBatch): Tensor | undefined {
    if (!this.#causal) return paddingMask(batch);
    const [time, past] = [batch.ids.shape[1], batch.cache?.[0].length ?? 0];
    const earlier = ones([time, past + time], { dtype: 'bool', device: batch.ids.device }).tril(past);
    return paddingMask(batch)?.logicalAnd(earlier) ?? earlier;
  }

  protected override stateKey(field: string): string {
    if (field === 'blocks') return this.#blocksKey;
    if (field === 'norm') return 'embeddings.LayerNorm';
    return /Embeddings$|^dropout$/.test(field) ? `embeddings.${super.stateKey(field)}` : field;
  }
}

type Vocabulary = { tieWordEmbeddings: boolean; initializerRange: number };

/** A masked language model's last layer, which scores each token of the vocabulary. */
export function vocabularyLayer(tokens: Embedding, config: Vocabulary): Linear {
  const layer = outputLayer(tokens, config);
  layer.bias = init.zeros_(emptyParameter([tokens.numEmbeddings], {}));
  return layer;
}

/** `layers`, then a `decoder` to the vocabulary. Files hold its bias one level up, and if it is untied in both places. */
export function maskedLMHead(tokens: Embedding, config: Vocabulary, layers: Layers): Chain {
  const decoder = vocabularyLayer(tokens, config);
  const bias = config.tieWordEmbeddings ? decoder.bias! : init.zeros_(emptyParameter([tokens.numEmbeddings], {}));
  return new Chain({ bias, ...layers, decoder });
}
