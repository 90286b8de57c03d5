// Writing text a token at a time. The prompt is read once; after that, each step feeds the model only the newest token.

import { arange, noGrad, Tensor, tensor } from '../core/index.js';
import { describeValue } from '../core/options.js';
import type { KvCache, Module } from '../nn/index.js';
import { callable, check, count, flag, nonNegative, numberRule, optional, readOptions, size } from '../nn/rules.js';
import { tokenIds } from './config.js';
import type { LanguageModel } from './language-model.js';
import { chooseTokens, type SamplingOptions } from './sampling.js';

export interface GenerateOptions extends SamplingOptions {
  /** Default 20, or as many as the context has room for. */
  maxNewTokens?: number;
  /** Whether to draw tokens at random. By default it does if `temperature`, `topK` or `topP` is given. */
  doSample?: boolean;
  /** The token, or tokens, that end a text. By default the config's; null never ends one. */
  eosTokenId?: number | readonly number[] | null;
  /** Goes on past the context's length: whenever it is full, the model starts again from its later half. */
  slidingWindow?: boolean;
  /** Keeps the cached keys and values in 8 bits. */
  quantizedCache?: boolean;
  /** Called with each new token, and the index of its prompt. */
  onToken?: (token: number, row: number) => void;
}

interface Settings extends GenerateOptions {
  maxNewTokens: number;
  stops: number[];
}

const OP = 'generate';

/** The result takes the form that the prompts came in. */
export function generate(model: LanguageModel, prompts: unknown, options?: GenerateOptions) {
  const given: unknown = prompts instanceof Tensor ? prompts.toArray() : prompts;
  const isBatch = Array.isArray(given) && Array.isArray(given[0]);
  const texts = (isBatch ? given : [given]).map((prompt: unknown) => readPrompt(prompt, model.config.vocabSize));
  const settings = readSettings(model, longest(texts), options);
  inEvalMode(model, () => noGrad(() => extend(model, texts, settings)));
  if (!(prompts instanceof Tensor)) return isBatch ? texts : texts[0];

  // Some configs say -1 for no padding token.
  const padding = [model.config.padTokenId, ...settings.stops].find(count.accepts);
  const length = longest(texts);
  const rows = texts.map((text) => text.concat(Array(length - text.length).fill(padding)));
  return tensor(isBatch ? rows : rows[0], { dtype: 'int64', device: prompts.device });
}

/** Adds tokens to each of `texts` until it ends. */
function extend(model: LanguageModel, texts: number[][], settings: Settings): void {
  const { maxNewTokens, stops, onToken, quantizedCache: quantized } = settings;
  const room = Math.min(longest(texts) + maxNewTokens, model.contextLength);
  const reader = new Reader(model, model.createCache(texts.length, room, { quantized }));
  const open = new Set(texts.keys());
  let chosen: Tensor | undefined;

  for (let step = 0; step < maxNewTokens && open.size > 0; step++) {
    let logits: Tensor;
    if (!chosen) logits = reader.start(texts, room);
    else if (reader.length < room) logits = reader.next(chosen);
    else logits = reader.start(texts, Math.ceil(room / 2));

    chosen = chooseTokens(logits, settings);
    const tokens = chosen.toArray() as number[][];
    // A text that has ended keeps its row of the batch, and what is chosen for it is dropped.
    for (const row of open) {
      const [token] = tokens[row];
      texts[row].push(token);
      onToken?.(token, row);
      if (stops.includes(token)) open.delete(row);
    }
  }
}

/** Feeds a batch of texts to a model, and gives the `[batch, vocab]` logits of what follows each. */
class Reader {
  /** How much padding comes before each text, as `[batch, 1]`. Absent if none has any. */
  #padding: Tensor | undefined;

  constructor(
    readonly model: LanguageModel,
    readonly cache: KvCache[],
  ) {}

  get length(): number {
    return this.cache[0].length;
  }

  /** Forgets all, and reads up to `limit` tokens from the end of each text. Padding on the left lines the ends up. */
  start(texts: number[][], limit: number): Tensor {
    for (const layer of this.cache) layer.reset();
    const time = Math.min(longest(texts), limit);
    const padding = texts.map((text) => Math.max(time - text.length, 0));
    const rows = texts.map((text, row) => Array<number>(padding[row]).fill(0).concat(text.slice(-time)));
    const options = { dtype: 'int64', device: this.model.lmHead.weight.device } as const;
    this.#padding = padding.some(Boolean) ? tensor(padding, options).unsqueeze(1) : undefined;
    return this.next(tensor(rows, options));
  }

  /** Reads `[batch, time]` more ids. */
  next(ids: Tensor): Tensor {
    const time = ids.shape[1];
    // Positions count from each text's first token, so those of its padding are negative.
    const positions = this.#padding && arange(this.length + time, { device: ids.device }).sub(this.#padding);
    const logits = this.model.forward(ids, {
      cache: this.cache,
      logitsToKeep: 1,
      attentionMask: positions?.ge(0),
      positionIds: positions?.narrow(1, this.length, time).clamp(0),
    });
    return logits.squeeze(1);
  }
}

function readPrompt(prompt: unknown, vocabSize: number): number[] {
  if (!Array.isArray(prompt) || prompt.length === 0) {
    const hint = typeof prompt === 'string' ? '. Pass tokenizer.encode(text)' : '';
    throw new Error(`${OP}: a prompt must be an array of one or more token ids, got ${describeValue(prompt)}${hint}`);
  }
  const anId = numberRule(
    `a whole number below ${vocabSize}, the vocabulary's size`,
    (id) => count.accepts(id) && id < vocabSize,
  );
  return Array.from(prompt, (id: number) => check(OP, 'each token id', id, anId));
}

function readSettings(model: LanguageModel, promptLength: number, options?: GenerateOptions): Settings {
  const given = readOptions<GenerateOptions>(OP, options, {
    maxNewTokens: [optional(count)],
    doSample: [optional(flag)],
    temperature: [optional(nonNegative)],
    topK: [optional(size)],
    topP: [optional(numberRule('a number above 0, and 1 at most', (p) => p > 0 && p <= 1))],
    eosTokenId: [tokenIds, model.config.eosTokenId],
    slidingWindow: [flag, false],
    quantizedCache: [flag, false],
    onToken: [optional(callable)],
  });
  const tunesSampling = [given.temperature, given.topK, given.topP].some((value) => value !== undefined);
  if (given.doSample === false && tunesSampling && given.temperature !== 0) {
    throw new Error(`${OP}: temperature, topK and topP are for sampling, got doSample: false`);
  }
  const room = given.slidingWindow ? Infinity : model.contextLength - promptLength;
  const maxNewTokens = given.maxNewTokens ?? Math.max(Math.min(20, room), 1);
  if (maxNewTokens > room) {
    throw new Error(
      `${OP}: the model reads ${model.contextLength} tokens at most, got a prompt of ${promptLength} and ` +
        `${maxNewTokens} to add. Ask for fewer, or pass slidingWindow: true`,
    );
  }
  const temperature = (given.doSample ?? tunesSampling) ? given.temperature : 0;
  return { ...given, maxNewTokens, temperature, stops: [given.eosTokenId ?? []].flat() };
}

function longest(texts: number[][]): number {
  return texts.reduce((most, text) => Math.max(most, text.length), 0);
}

function inEvalMode(model: Module, fn: () => void): void {
  const training = model.modules().filter((module) => module.training);
  for (const module of training) module.training = false;
  try {
    fn();
  } finally {
    for (const module of training) module.training = true;
  }
}
