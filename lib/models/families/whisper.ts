// Whisper (Radford et al., 2022): an encoder reads 30 seconds of sound as a log-mel spectrogram, and a decoder writes
// down what is said.

import { Tensor, tensor, type Index } from '../../core/index.js';
import { describeValue } from '../../core/options.js';
import { formatShape, isFloat, readOptions, sameShape } from '../../core/rules.js';
import type { Embedding, Linear } from '../../nn/index.js';
import { pureClasses } from '../../nn/purity.js';
import type { Encoded } from '../attention.js';
import { Decoder, type Context, type DecoderInputs } from '../decoder.js';
import { EncoderDecoder, type DecoderStep } from '../encoder-decoder.js';
import type { Settings } from '../format.js';
import { inInference } from '../generation/generate.js';
import { OP } from '../generation/options.js';
import { padded } from '../generation/prompts.js';
import { LanguageModel } from '../language-model.js';
import { outputLayer } from '../layers.js';
import { readLabelIds } from '../losses.js';
import { originOf } from '../pretrained.js';
import type { Family } from '../registry.js';
import { Seq2SeqModel, type Seq2SeqPredictor } from '../seq2seq-model.js';
import { vocabularyLoss } from '../vocabulary-loss.js';
import { WHISPER_FORMAT, type WhisperConfig } from './whisper-config.js';
import { SoundEncoder, TextDecoder } from './whisper-layers.js';
import { SPEECH_SCHEMA, SpecialTokens, type SpeechOptions } from './whisper-prompt.js';

class Whisper extends EncoderDecoder {
  encoder: SoundEncoder;
  decoder: TextDecoder;
  readonly contextLength: number;
  protected readonly cacheShape;
  readonly #config: WhisperConfig;

  constructor(config: WhisperConfig) {
    super('Whisper', config);
    this.#config = config;
    this.encoder = new SoundEncoder(config);
    this.decoder = new TextDecoder(config);
    this.contextLength = config.maxTargetPositions;
    this.cacheShape = this.decoder.cacheShape;
  }

  get tokenEmbeddings(): Embedding {
    return this.decoder.embedTokens;
  }

  /** It takes no mask: Whisper was trained on sound that is padded with silence, and attends to all of it. */
  encode(input: Index): Encoded {
    const config = this.#config;
    const needs = [config.numMelBins, 2 * config.maxSourcePositions];
    if (!(input instanceof Tensor) || !isFloat(input) || input.dims > 3 || !sameShape(input.shape.slice(-2), needs)) {
      const got = input instanceof Tensor ? `${input.dtype} ${formatShape(input.shape)}` : describeValue(input);
      throw new Error(`Whisper: needs features of shape [batch, ${needs.join(', ')}] from loadProcessor, got ${got}`);
    }
    const features = input.reshape(-1, ...needs).to(this.encoder.conv1.weight.dtype);
    return { states: this.encoder.forward(features), visibility: {} };
  }

  decode(step: DecoderStep, encoded: Encoded): Tensor {
    return this.decoder.forward(step, encoded);
  }
}

/** A model from sound to text. */
export class SpeechToTextModel extends Seq2SeqModel<WhisperConfig> {
  lmHead: Linear;

  constructor(config?: Settings<WhisperConfig>) {
    super(WHISPER, 'speechSeq2Seq', config);
    const { tieWordEmbeddings, initStd: initializerRange } = this.config;
    this.lmHead = outputLayer(this.baseModel.tokenEmbeddings, { tieWordEmbeddings, initializerRange });
  }

  /**
   * The decoder's ids for `[batch, bins, frames]` or `[bins, frames]` features: the tokens that set the language and
   * the task, and then the text. A row that ends early is padded. Dropout is off meanwhile.
   */
  generate(features: Tensor, options?: SpeechOptions): Tensor {
    const given = readOptions(OP, options, SPEECH_SCHEMA);
    const texts = inInference(this, () => {
      const predictor = this.predictorFor(features);
      const { prompts, options } = this.opening(predictor, given);
      return this.continued(predictor, prompts, options);
    });
    const rows = padded(texts, this.config, given);
    return tensor(features.dims === 3 ? rows : rows[0], { dtype: 'int64', device: features.device });
  }

  /** The code of the language that is spoken in each row of features, such as 'en'. */
  detectLanguage(features: Tensor): string[] {
    return inInference(this, () => this.#specialTokens().detect('detectLanguage', this.predictorFor(features)));
  }

  /** @internal */
  override opening(predictor: Seq2SeqPredictor, { language, task, ...given }: SpeechOptions) {
    const special = this.#specialTokens();
    const prompts = special.prompts(predictor, { language, task });
    const {
      maxNewTokens = this.contextLength - prompts[0].length,
      suppressTokens = special.listed('suppress_tokens'),
      beginSuppressTokens = special.listed('begin_suppress_tokens'),
    } = given;
    return { prompts, options: { ...given, maxNewTokens, suppressTokens, beginSuppressTokens } };
  }

  protected override stateKey(field: string): string {
    return field === 'lmHead' ? 'proj_out' : super.stateKey(field);
  }

  #specialTokens(): SpecialTokens {
    const { config = {}, generation = config } = originOf(this) ?? {};
    const forced_decoder_ids = generation.forced_decoder_ids ?? config.forced_decoder_ids;
    return new SpecialTokens({ ...generation, forced_decoder_ids }, this.config);
  }
}

/** The decoder alone. With no sound to attend to, it skips its cross attention. */
class DeafDecoder extends Decoder {
  decoder: TextDecoder;
  readonly contextLength: number;
  protected readonly cacheShape;

  constructor(config: WhisperConfig) {
    super('Whisper', config);
    this.decoder = new TextDecoder(config);
    this.contextLength = config.maxTargetPositions;
    this.cacheShape = this.decoder.cacheShape;
  }

  get tokenEmbeddings(): Embedding {
    return this.decoder.embedTokens;
  }

  protected features(context: Context): Tensor {
    return this.decoder.forward(context);
  }
}

class WhisperLanguageModel extends LanguageModel<WhisperConfig> {
  constructor(config?: Settings<WhisperConfig>) {
    super({ ...WHISPER_FORMAT, backbone: (settled) => new DeafDecoder(settled) }, config);
  }

  /** As in `transformers`, and unlike other language models, it takes labels that are shifted already. */
  override loss(input: Index, labels: Index, inputs?: DecoderInputs): Tensor {
    const [op, features] = [`${this.architecture}.loss`, this.baseModel.forward(input, inputs)];
    return vocabularyLoss(op, this.lmHead, features, readLabelIds(op, labels, features.shape.slice(0, -1), features));
  }

  protected override stateKey(field: string): string {
    return field === 'lmHead' ? 'proj_out' : super.stateKey(field);
  }
}

export const WHISPER: Family<WhisperConfig> = {
  ...WHISPER_FORMAT,
  backbone: (config) => new Whisper(config),
  models: {
    speechSeq2Seq: (config) => new SpeechToTextModel(config),
    causalLM: (config) => new WhisperLanguageModel(config),
  },
};

pureClasses(Whisper, SpeechToTextModel, DeafDecoder, WhisperLanguageModel);
