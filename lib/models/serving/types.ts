// What the pipeline of each task takes and gives. Results have the shapes and the keys of transformers.js.
/// <reference lib="esnext.disposable" preserve="true" />

import type { Tensor } from '../../core/index.js';
import type { FilePath } from '../../io/index.js';
import type { SpeechOptions } from '../families/whisper-prompt.js';
import type { GenerateOptions } from '../generation/options.js';
import type { ModelOptions } from '../loader.js';
import type { PoolingMode } from '../pooling.js';
import type { AudioOptions } from '../processors/audio.js';
import type { EmbedOptions } from '../sentence/encoder.js';
import type { ChatMessage, ChatTemplateOptions } from '../text/chat.js';

export interface PipelineOptions extends ModelOptions {
  /** For 'feature-extraction': replaces the model's own pooling. */
  pooling?: PoolingMode;
  /** LoRA adapters in PEFT's format, each a repository or a folder, under the name that a call chooses it by. */
  adapters?: Record<string, FilePath>;
  /** The most calls that wait or run. One more is refused at once. Default 1024. */
  maxQueue?: number;
  /** The most inputs that share a step. Default 8, or for an encoder of texts 128. */
  maxBatch?: number;
}

export interface CallOptions {
  /** Stops the work, and rejects the call with the signal's reason. */
  signal?: AbortSignal;
  /** The name of one of the pipeline's `adapters`. By default the model runs without any. */
  adapter?: string;
}

export interface TextOptions extends CallOptions {
  /** Cuts a text that is too long for the model, instead of refusing it. */
  truncation?: boolean;
}

export interface Closable {
  /** Rejects the calls that are not done, and frees the model. */
  close(): Promise<void>;
  [Symbol.asyncDispose](): Promise<void>;
}

/** The options of `generate` that a worker can take. `maxNewTokens` defaults to 256, or as many as there is room for. */
type Portable<Options> = Omit<Options, 'tokenizer' | 'attentionMask' | 'logitsProcessor' | 'cache'>;

export type Prompt = string | readonly ChatMessage[];

export interface TextGenerationOptions
  extends CallOptions, Portable<GenerateOptions>, Omit<ChatTemplateOptions, 'addGenerationPrompt'> {}

/** Continues a text, or answers a conversation, and gives the new text alone. */
export interface TextGenerationPipeline extends Closable {
  (prompt: Prompt, options?: TextGenerationOptions): Promise<string>;
  (prompts: readonly Prompt[], options?: TextGenerationOptions): Promise<string[]>;
  /** Yields the text as it is written, in whole characters. Leaving the loop stops the work. */
  stream(prompt: Prompt, options?: TextGenerationOptions): AsyncGenerator<string, void>;
}

export interface Text2TextOptions extends TextOptions, Omit<Portable<GenerateOptions>, 'slidingWindow'> {}

/** Gives one result for each text, in an array even for one text. */
export interface Text2TextPipeline extends Closable {
  (texts: string | readonly string[], options?: Text2TextOptions): Promise<{ generated_text: string }[]>;
  stream(text: string, options?: Text2TextOptions): AsyncGenerator<string, void>;
}

/** A WAV file's path or bytes, its samples, or what `loadWav` gives. */
export type Sound =
  FilePath | Uint8Array | Float32Array | Tensor | { waveform: Float32Array | Tensor; sampleRate: number };

export interface SpeechRecognitionOptions extends CallOptions, AudioOptions, Portable<SpeechOptions> {
  language?: string;
}

export interface SpeechRecognitionPipeline extends Closable {
  (sound: Sound, options?: SpeechRecognitionOptions): Promise<{ text: string }>;
  (sounds: readonly Sound[], options?: SpeechRecognitionOptions): Promise<{ text: string }[]>;
  stream(sound: Sound, options?: SpeechRecognitionOptions): AsyncGenerator<string, void>;
}

export interface FeatureExtractionOptions extends CallOptions, Omit<EmbedOptions, 'batchSize'> {
  /** A long text is cut, as `SentenceEncoder` cuts it. With false, it is refused. */
  truncation?: boolean;
}

export interface FeatureExtractionPipeline extends Closable {
  (text: string, options?: FeatureExtractionOptions): Promise<Float32Array>;
  (texts: readonly string[], options?: FeatureExtractionOptions): Promise<Float32Array[]>;
}

export interface LabelScore {
  label: string;
  score: number;
}

export interface ClassificationOptions extends CallOptions {
  /** How many labels to give, the best first, or null for all. Default 1 for a text, and 5 for an image. */
  topK?: number | null;
  /** From logits to scores. By default 'sigmoid' for a multi-label model or one output, and 'none' for regression. */
  functionToApply?: 'softmax' | 'sigmoid' | 'none';
}

export interface TextClassificationOptions extends ClassificationOptions, TextOptions {}

export type TextOrPair = string | { text: string; textPair: string };

export interface TextClassificationPipeline extends Closable {
  (text: TextOrPair, options?: TextClassificationOptions): Promise<LabelScore[]>;
  /** The best label of each text. */
  (texts: readonly TextOrPair[], options?: TextClassificationOptions & { topK?: 1 }): Promise<LabelScore[]>;
  (texts: readonly TextOrPair[], options: TextClassificationOptions): Promise<LabelScore[][]>;
}

/** An image file's path or bytes, or a `[channels, height, width]` tensor as `loadImage` gives it. */
export type Picture = FilePath | Uint8Array | Tensor;

export interface ImageClassificationPipeline extends Closable {
  (image: Picture, options?: ClassificationOptions): Promise<LabelScore[]>;
  (images: readonly Picture[], options?: ClassificationOptions): Promise<LabelScore[][]>;
}

/** `text.slice(start, end)` gives its characters. */
interface Span {
  score: number;
  start: number;
  end: number;
}

export interface TokenEntity extends Span {
  entity: string;
  /** The token's place in the model's input. */
  index: number;
  word: string;
}

export interface EntityGroup extends Span {
  entity_group: string;
  word: string;
}

export interface TokenClassificationOptions extends TextOptions {
  /** 'simple' joins the tokens of an entity. The last three first give all tokens of a word one label. Default 'none'. */
  aggregationStrategy?: 'none' | 'simple' | 'first' | 'max' | 'average';
  /** Default `['O']`. */
  ignoreLabels?: readonly string[];
}

type ByToken = TokenClassificationOptions & { aggregationStrategy?: 'none' };

export interface TokenClassificationPipeline extends Closable {
  (text: string, options?: ByToken): Promise<TokenEntity[]>;
  (text: string, options: TokenClassificationOptions): Promise<EntityGroup[]>;
  (texts: readonly string[], options?: ByToken): Promise<TokenEntity[][]>;
  (texts: readonly string[], options: TokenClassificationOptions): Promise<EntityGroup[][]>;
}

export interface Answer extends Span {
  answer: string;
}

export interface QuestionAnsweringOptions extends CallOptions {
  /** How many answers to give. Any number but the default, 1, gives an array of them. */
  topK?: number;
  /** The most tokens in an answer. Default 15. */
  maxAnswerLen?: number;
}

type BestAnswer = QuestionAnsweringOptions & { topK?: 1 };

/** A context that is too long for the model is read in overlapping windows. */
export interface QuestionAnsweringPipeline extends Closable {
  (question: string, context: string, options?: BestAnswer): Promise<Answer>;
  (question: string, context: string, options: QuestionAnsweringOptions): Promise<Answer[]>;
  (questions: readonly string[], contexts: readonly string[], options?: BestAnswer): Promise<Answer[]>;
  (questions: readonly string[], contexts: readonly string[], options: QuestionAnsweringOptions): Promise<Answer[][]>;
}

export interface FilledMask {
  score: number;
  token: number;
  token_str: string;
  /** The text with the token in the mask's place. */
  sequence: string;
}

export interface FillMaskOptions extends TextOptions {
  /** Default 5. */
  topK?: number;
}

/** Gives the likeliest tokens for a text's first mask. */
export interface FillMaskPipeline extends Closable {
  (text: string, options?: FillMaskOptions): Promise<FilledMask[]>;
  (texts: readonly string[], options?: FillMaskOptions): Promise<FilledMask[][]>;
}

export interface Pipelines {
  'text-generation': TextGenerationPipeline;
  'text2text-generation': Text2TextPipeline;
  'automatic-speech-recognition': SpeechRecognitionPipeline;
  'feature-extraction': FeatureExtractionPipeline;
  'text-classification': TextClassificationPipeline;
  'image-classification': ImageClassificationPipeline;
  'token-classification': TokenClassificationPipeline;
  'question-answering': QuestionAnsweringPipeline;
  'fill-mask': FillMaskPipeline;
}

export type PipelineTask = keyof Pipelines;
