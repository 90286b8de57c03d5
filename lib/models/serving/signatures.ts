// For each task, what a call may hold and how its results are shaped. The calling thread checks types, and no more.

import { isFloat32Array, isUint8Array } from 'node:util/types';
import { Tensor } from '../../core/index.js';
import { either, flag, isPlainObject, listOf, oneOf, optional, size, text, without } from '../../core/rules.js';
import type { Rule, Schema } from '../../core/rules.js';
import { checkPath } from '../../io/checks.js';
import { orNull } from '../config.js';
import { SPEECH_SCHEMA } from '../families/whisper-prompt.js';
import { GENERATE_SCHEMA } from '../generation/options.js';
import { EMBED_SCHEMA } from '../sentence/encoder.js';
import { SEQ2SEQ_GENERATE_SCHEMA } from '../seq2seq-model.js';
import { conversation, TEMPLATE_OPTIONS } from '../text/chat.js';
import type { Embedded, PackedTensor, Written } from './protocol.js';
import type { PipelineTask } from './types.js';

export type Options = Record<string, unknown>;

export interface Signature {
  /** The parameters before the options. With several, an input is an array of a value for each. */
  names: readonly string[];
  /** What a parameter holds for one input. */
  input: Rule;
  options: Schema<Options>;
  /** The default of `maxBatch`. */
  maxBatch: number;
  /** Whether it has `stream`. */
  writes?: boolean;
  /** From the worker's result for one input to the caller's. */
  result?(result: never, options: Options): unknown;
  /** Whether a single input also gets an array of results. */
  listsOne?(options: Options): boolean;
}

/** Functions and tensors cannot reach the worker. `onToken` is called on this thread instead. */
const portable = (schema: object): Schema<Options> =>
  without(schema, 'tokenizer', 'attentionMask', 'logitsProcessor', 'cache');

const isFile = (value: unknown): boolean => text.accepts(value) || value instanceof URL || isUint8Array(value);
const isSamples = (value: unknown, ...dims: number[]): boolean =>
  isFloat32Array(value) || (value instanceof Tensor && dims.includes(value.dims));

const picture: Rule = {
  needs: "an image file's path or bytes, or a [channels, height, width] tensor",
  accepts: (value) => isFile(value) || (value instanceof Tensor && value.dims === 3),
};
const sound: Rule = {
  needs: "a WAV file's path or bytes, a Float32Array or a [samples] tensor, or { waveform, sampleRate }",
  accepts: (value) => isFile(value) || isSamples(value, 1) || (isPlainObject(value) && isSamples(value.waveform, 1, 2)),
};
const textPair: Rule = {
  needs: '{ text, textPair }',
  accepts: (v) => isPlainObject(v) && Object.keys(v).length === 2 && text.accepts(v.text) && text.accepts(v.textPair),
};

const truncation = [flag, false] as const;
const functionToApply = [optional(oneOf('softmax', 'sigmoid', 'none'))] as const;
const [WRITER, ENCODER] = [
  { names: ['input'], maxBatch: 8, writes: true },
  { names: ['input'], maxBatch: 128, input: text },
];
const bestOrAll = (ranked: unknown[], { topK }: Options): unknown => (topK === 1 ? ranked[0] : ranked);

export const SIGNATURES: Record<PipelineTask, Signature> = {
  'text-generation': {
    ...WRITER,
    input: either(text, conversation),
    options: { ...portable(GENERATE_SCHEMA), ...TEMPLATE_OPTIONS, continueFinalMessage: [optional(flag)] },
    result: (written: Written) => written.text,
  },
  'text2text-generation': {
    ...WRITER,
    input: text,
    options: { ...portable(SEQ2SEQ_GENERATE_SCHEMA), truncation },
    result: (written: Written) => ({ generated_text: written.text }),
    listsOne: () => true,
  },
  'automatic-speech-recognition': {
    ...WRITER,
    input: sound,
    options: {
      ...portable(SPEECH_SCHEMA),
      language: [optional(text)],
      sampleRate: [optional(size)],
      longAudio: [optional(oneOf('split', 'truncate'))],
    },
    result: (written: Written) => ({ text: written.text }),
  },
  'feature-extraction': {
    ...ENCODER,
    options: { ...without(EMBED_SCHEMA, 'batchSize'), truncation: [flag, true] },
    result: ({ vector }: Embedded) => vector,
  },
  'text-classification': {
    ...ENCODER,
    input: either(text, textPair),
    options: { topK: [orNull(size), 1], functionToApply, truncation },
    result: bestOrAll,
    listsOne: ({ topK }) => topK === 1,
  },
  'image-classification': {
    names: ['input'],
    maxBatch: 8,
    input: picture,
    options: { topK: [orNull(size), 5], functionToApply },
  },
  'token-classification': {
    ...ENCODER,
    options: {
      aggregationStrategy: [oneOf('none', 'simple', 'first', 'max', 'average'), 'none'],
      ignoreLabels: [listOf(text), ['O']],
      truncation,
    },
  },
  'question-answering': {
    ...ENCODER,
    names: ['question', 'context'],
    options: { topK: [size, 1], maxAnswerLen: [size, 15] },
    result: bestOrAll,
  },
  'fill-mask': { ...ENCODER, options: { topK: [size, 5], truncation } },
};

/** An input that has passed its rule, in a form that a worker can be sent. */
export function pack(op: string, input: unknown): unknown {
  if (input instanceof URL) return checkPath(op, input);
  if (input instanceof Tensor) return { values: input.toTypedArray(), shape: input.shape } satisfies PackedTensor;
  // A clone of a view would copy all of its buffer.
  if (isUint8Array(input)) return input.byteLength < input.buffer.byteLength ? new Uint8Array(input) : input;
  if (isFloat32Array(input)) return input.byteLength < input.buffer.byteLength ? new Float32Array(input) : input;
  return isPlainObject(input) && 'waveform' in input ? { ...input, waveform: pack(op, input.waveform) } : input;
}
