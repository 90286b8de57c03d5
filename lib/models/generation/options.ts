// The options of `generate`, and the checks that they fit the model and each other.

import type { Tensor } from '../../core/index.js';
import { aTensor, callable, check, count, finite, flag, listOf, numberRule, oneOf } from '../../core/rules.js';
import { oneOrEach, optional, positive, size, type Rule, type Schema } from '../../core/rules.js';
import { tokenIds } from '../config.js';
import type { Tokenizer } from '../text/tokenizer.js';
import { PromptCache } from './prompt-cache.js';
import { SAMPLING_SCHEMA, type SamplingOptions } from './sampling.js';

/** Gets each row's ids so far and its next token's logits, `[rows, vocab]`. It edits them in place, or returns others. */
export type LogitsProcessor = (ids: readonly (readonly number[])[], logits: Tensor) => Tensor | void;

export interface GenerateOptions extends SamplingOptions {
  /** Default 20, or as many as the context has room for. */
  maxNewTokens?: number;
  /** Rules out the end tokens until there are this many. */
  minNewTokens?: number;
  /** Whether to draw tokens at random. By default it does if `temperature`, `topK`, `topP` or `minP` is given. */
  doSample?: boolean;
  /** The token, or tokens, that end a text. By default the config's; null never ends one. */
  eosTokenId?: number | readonly number[] | null;
  /** A text ends with the token that completes one of these. It needs `tokenizer`. */
  stopStrings?: string | readonly string[];
  tokenizer?: Pick<Tokenizer, 'decode'>;

  /** Above 1, makes the tokens that a text already has less likely. */
  repetitionPenalty?: number;
  /** No run of this many tokens comes twice. */
  noRepeatNgramSize?: number;
  /** Tokens that are never chosen, and tokens that are not chosen first. */
  suppressTokens?: readonly number[];
  beginSuppressTokens?: readonly number[];
  /** Runs after the four above, and before `temperature`. In a beam search it gets log-probabilities. */
  logitsProcessor?: LogitsProcessor | readonly LogitsProcessor[];

  /** Follows this many continuations at once, and returns the likeliest. */
  numBeams?: number;
  /** A finished beam's log-probability is divided by its length to this power. Default 1. */
  lengthPenalty?: number;
  /** When a beam search ends: once `numBeams` have finished (true), or a better one is unlikely, or is impossible. */
  earlyStopping?: boolean | 'never';

  /** For prompts in a tensor: 0 where they are padded. */
  attentionMask?: Tensor;
  /** Goes on past the context's length: whenever it is full, the model starts again from its later half. */
  slidingWindow?: boolean;
  /** Keeps the cached keys and values in 8 bits. */
  quantizedCache?: boolean;
  /** Keeps the text's keys and values, so that a later prompt that starts the same reads only its new part. */
  cache?: PromptCache;
  /** Called with each new token, and the index of its prompt. */
  onToken?: (token: number, row: number) => void;
}

export const OP = 'generate';

const someText: Rule = { needs: 'a string that is not empty', accepts: (v) => typeof v === 'string' && v !== '' };
/** Beams are JS objects, so an absurd number of them would exhaust the heap. */
const beamCount = numberRule('a whole number from 1 to 4096', (n) => size.accepts(n) && n <= 4096);
const aTokenizer: Rule = {
  needs: 'a tokenizer from loadTokenizer',
  accepts: (value) => callable.accepts((value as Partial<Tokenizer> | null)?.decode),
};

export const GENERATE_SCHEMA: Schema<GenerateOptions> = {
  maxNewTokens: [optional(count)],
  minNewTokens: [optional(count)],
  doSample: [optional(flag)],
  ...SAMPLING_SCHEMA,
  eosTokenId: [optional(tokenIds)],
  stopStrings: [optional(oneOrEach(someText))],
  tokenizer: [optional(aTokenizer)],
  repetitionPenalty: [optional(positive)],
  noRepeatNgramSize: [optional(count)],
  suppressTokens: [optional(listOf(count))],
  beginSuppressTokens: [optional(listOf(count))],
  logitsProcessor: [optional(oneOrEach(callable))],
  numBeams: [optional(beamCount)],
  lengthPenalty: [optional(finite)],
  earlyStopping: [optional(oneOf(true, false, 'never'))],
  attentionMask: [optional(aTensor)],
  slidingWindow: [flag, false],
  quantizedCache: [flag, false],
  cache: [optional({ needs: 'a PromptCache', accepts: (value) => value instanceof PromptCache })],
  onToken: [optional(callable)],
};

/** What generation needs to know of a model's vocabulary. */
export interface TokenConfig {
  vocabSize: number;
  /** The token, or tokens, at which `generate` stops. */
  eosTokenId: number | readonly number[] | null;
  padTokenId: number | null;
}

export interface Settings extends GenerateOptions {
  maxNewTokens: number;
  numBeams: number;
  endTokens: number[];
  sampling: SamplingOptions;
}

export function tokenOf({ vocabSize }: TokenConfig): Rule {
  const needs = `a whole number below ${vocabSize}, the vocabulary's size`;
  return numberRule(needs, (id) => count.accepts(id) && id < vocabSize);
}

export function endTokensOf(config: TokenConfig, { eosTokenId = config.eosTokenId }: GenerateOptions): number[] {
  return [eosTokenId ?? []].flat();
}

/** Completes options that `GENERATE_SCHEMA` has passed, for prompts of up to `promptLength` tokens. */
export function settle(given: GenerateOptions, config: TokenConfig, promptLength: number, contextLength: number) {
  const { temperature, topK, topP, minP, seed, numBeams = 1 } = given;
  const tunesSampling = [temperature, topK, topP, minP].some((value) => value !== undefined);
  if (given.doSample === false && tunesSampling && temperature !== 0) {
    throw new Error(`${OP}: temperature, topK, topP and minP are for sampling, got doSample: false`);
  }
  const samples = (given.doSample ?? tunesSampling) && temperature !== 0;
  checkSearch(given, samples);
  if (given.stopStrings !== undefined && !given.tokenizer) {
    throw new Error(`${OP}: stopStrings needs the option tokenizer, to turn the tokens into text`);
  }
  for (const name of ['suppressTokens', 'beginSuppressTokens'] as const) {
    for (const token of given[name] ?? []) check(OP, `each of ${name}`, token, tokenOf(config));
  }

  const room = given.slidingWindow ? Infinity : contextLength - promptLength;
  const { minNewTokens = 0, maxNewTokens = Math.max(Math.min(20, room), minNewTokens, 1) } = given;
  if (maxNewTokens > room) {
    const got = `a prompt of ${promptLength} and ${maxNewTokens} to add`;
    const remedy = 'slidingWindow' in given ? 'Ask for fewer, or pass slidingWindow: true' : 'Ask for fewer';
    throw new Error(`${OP}: the model reads ${contextLength} tokens at most, got ${got}. ${remedy}`);
  }
  if (minNewTokens > maxNewTokens) {
    throw new Error(`${OP}: minNewTokens must be at most maxNewTokens, got ${minNewTokens} and ${maxNewTokens}`);
  }
  const sampling = { temperature: samples ? temperature : 0, topK, topP, minP, seed };
  return { ...given, maxNewTokens, numBeams, endTokens: endTokensOf(config, given), sampling } satisfies Settings;
}

function checkSearch({ numBeams = 1, lengthPenalty, earlyStopping, onToken }: GenerateOptions, samples: boolean): void {
  if (numBeams === 1 && (lengthPenalty !== undefined || earlyStopping !== undefined)) {
    throw new Error(`${OP}: lengthPenalty and earlyStopping are for a beam search. Pass numBeams of 2 or more`);
  }
  if (numBeams > 1 && samples) throw new Error(`${OP}: a beam search does not sample. Pass numBeams, or sample`);
  if (numBeams > 1 && onToken) {
    throw new Error(`${OP}: onToken cannot follow a beam search, whose tokens are known only at its end`);
  }
}
