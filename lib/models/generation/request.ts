// One request to the engine: its checked options, its text so far, and how it ended.

import type { Tensor } from '../../core/index.js';
import { optional, readOptions, without, type Schema } from '../../core/rules.js';
import { LoRA } from '../lora/lora.js';
import { chooseTokens } from './generate.js';
import type { LaneModel } from './lanes.js';
import { GENERATE_SCHEMA, OP, settle, type GenerateOptions, type Settings, type TokenConfig } from './options.js';
import { readPrompt } from './prompts.js';
import type { Reader } from './reader.js';
import { Sampler } from './sampling.js';
import { hasEnded } from './stopping.js';

export interface RequestOptions extends Omit<GenerateOptions, 'attentionMask' | 'cache'> {
  /** Adapters of the engine's model to run with, in place of any that are active. */
  adapter?: LoRA;
}

/** 'stop' is an end token or a stop string. */
export type FinishReason = 'stop' | 'length' | 'cancelled' | 'error';

export interface Request {
  readonly promptLength: number;
  /** How many of the prompt's tokens came from the cache of another request. */
  readonly reused: number;
  /** The new tokens so far. */
  readonly tokens: readonly number[];
  /** Undefined while it waits or runs. */
  readonly finishReason: FinishReason | undefined;
  readonly error: unknown;
  /** Ends it at once, and frees its cache. */
  cancel(): void;
  /** Ends it as an end token does, so that its cache can serve a later prompt. */
  stop(): void;
}

const SCHEMA: Schema<RequestOptions> = {
  ...without(GENERATE_SCHEMA, 'attentionMask', 'cache'),
  adapter: [optional({ needs: 'a LoRA', accepts: (value) => value instanceof LoRA })],
};

export class Job implements Request {
  readonly promptLength: number;
  reused = 0;
  readonly tokens: number[] = [];
  finishReason: FinishReason | undefined;
  error: unknown;

  /** The prompt and the new tokens. */
  readonly text: number[];
  readonly settings: Settings;
  readonly adapter: LoRA | undefined;
  /** Once it runs, it has a lane, unless it cannot share steps. */
  lane: number | undefined;
  reader: Reader | undefined;
  readonly #sampler: Sampler;
  readonly #onFinish: (job: Job) => void;

  constructor(
    model: Pick<LaneModel, 'module' | 'contextLength'>,
    config: TokenConfig,
    prompt: unknown,
    given: unknown,
    onFinish: (job: Job) => void,
  ) {
    const { adapter, ...options } = readOptions(OP, given as RequestOptions | undefined, SCHEMA);
    if (adapter && !adapter.adapts(model.module)) throw new Error(`${OP}: the adapter was made for another model`);
    this.text = readPrompt(prompt, config);
    this.promptLength = this.text.length;
    this.settings = settle(options, config, this.promptLength, model.contextLength);
    this.adapter = adapter;
    this.#sampler = new Sampler(this.settings.sampling);
    this.#onFinish = onFinish;
  }

  cancel(): void {
    this.finish('cancelled');
  }

  stop(): void {
    this.finish('stop');
  }

  /** Adds a token, chosen by `[1, vocab]` logits. */
  advance(logits: Tensor): void {
    const [token] = chooseTokens(logits, [this.text], this.tokens.length, this.settings, this.#sampler);
    if (this.finishReason) return;
    this.text.push(token);
    this.tokens.push(token);
    this.settings.onToken?.(token, 0);
    if (hasEnded(this.text, this.settings)) this.finish('stop');
    else if (this.tokens.length === this.settings.maxNewTokens) this.finish('length');
  }

  /** Takes the whole of its text at once. */
  complete(text: number[]): void {
    if (this.finishReason) return;
    for (const token of text.slice(this.promptLength)) this.tokens.push(token);
    this.finish(this.tokens.length > 0 && hasEnded(text, this.settings) ? 'stop' : 'length');
  }

  finish(reason: FinishReason, error?: unknown): void {
    if (this.finishReason) return;
    [this.finishReason, this.error] = [reason, error];
    this.#onFinish(this);
    [this.lane, this.reader] = [undefined, undefined];
  }
}

/** Does some work for those of `jobs` that have not ended. If it throws, they fail, and no others do. */
export function attempt(jobs: Job[], work: () => void): void {
  try {
    if (jobs.some((job) => !job.finishReason)) work();
  } catch (error) {
    for (const job of jobs) job.finish('error', error);
  }
}
