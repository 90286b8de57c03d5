// Continuous batching (Yu et al., 2022). A step's time goes into reading the weights, so the running requests share one.
// They join and leave at any token, and a long prompt is read a chunk at a time, between the others' steps.

import { noGrad } from '../../core/index.js';
import { flag, readOptions, size } from '../../core/rules.js';
import type { LanguageModel } from '../language-model.js';
import type { LoRA } from '../lora/lora.js';
import { beamSearch } from './beam-search.js';
import { LanePool } from './lane-pool.js';
import { nextChunk, type LaneModel, type Pass, type Row } from './lanes.js';
import type { TokenConfig } from './options.js';
import { longest, Reader } from './reader.js';
import { attempt, Job, type Request, type RequestOptions } from './request.js';
import { runsPure } from './session.js';

export type { FinishReason, Request, RequestOptions } from './request.js';

export interface EngineOptions {
  /** The most requests that run at once. The rest wait their turn. Default 8. */
  maxBatch?: number;
  /** The most prompt tokens that a step reads. Default 256. */
  chunkSize?: number;
  /** Whether finished requests' caches are kept, for prompts that start the same. Default true. */
  reuse?: boolean;
}

/** It takes the model over: it freezes it, puts it in eval mode, and counts on nobody changing it until `close`. */
export class Engine {
  readonly #model: LaneModel;
  readonly #config: TokenConfig;
  readonly #options: Required<EngineOptions>;
  readonly #pool: LanePool;
  /** By the adapters, or by the engine for none. */
  readonly #passes = new WeakMap<object, Pass>();
  readonly #waiting = new Set<Job>();
  /** The one whose prompt was read least lately comes first. */
  readonly #running = new Set<Job>();
  /** Those that have ended in the step under way. */
  #finished: Job[] | undefined;

  constructor(model: LanguageModel, options?: EngineOptions) {
    this.#options = readOptions<Required<EngineOptions>>('Engine', options, {
      maxBatch: [size, 8],
      chunkSize: [size, 256],
      reuse: [flag, true],
    });
    // Adapters freeze it when they come on, and a plan holds only while its weights stay frozen or not.
    [this.#model, this.#config] = [model.eval().freeze().predictor(), model.config];
    this.#pool = new LanePool(this.#model, this.#options.maxBatch);
  }

  /** How many requests are waiting or running. */
  get pending(): number {
    return this.#waiting.size + this.#running.size;
  }

  /** Queues a request, or throws if it is a bad one. */
  add(prompt: readonly number[], options?: RequestOptions): Request {
    const job = new Job(this.#model, this.#config, prompt, options, (ended) => this.#remove(ended));
    this.#waiting.add(job);
    return job;
  }

  /** Gives each request that has read its prompt a token, reads a chunk of the others', and returns those that ended. */
  step(): Request[] {
    if (this.#finished) throw new Error('Engine.step: cannot be called from inside a step');
    const finished: Job[] = (this.#finished = []);
    try {
      noGrad(() => this.#step());
    } finally {
      this.#finished = undefined;
    }
    if (this.pending === 0) this.#pool.trim();
    return finished;
  }

  /** Cancels every request, and frees all caches. */
  close(): void {
    for (const job of [...this.#waiting, ...this.#running]) job.cancel();
    this.#pool.free();
  }

  #step(): void {
    for (const job of this.#waiting) {
      if (this.#running.size === this.#options.maxBatch) break;
      this.#waiting.delete(job);
      this.#running.add(job);
      attempt([job], () => this.#admit(job));
    }
    const sharing = [...this.#running].filter((job) => job.lane !== undefined);
    const alone = [...this.#running].filter((job) => job.lane === undefined);
    const writing = new Set(sharing.filter((job) => this.#pool.lanes.lengthOf(job.lane!) === job.text.length - 1));
    for (const job of writing) attempt([job], () => this.#pool.reserve(job.text.length));
    for (const adapter of new Set([...writing].map((job) => job.adapter))) {
      this.#read([...writing].filter((job) => job.adapter === adapter));
    }
    this.#readPrompts(sharing.filter((job) => !writing.has(job) && !job.finishReason));
    for (const job of alone) attempt([job], () => this.#stepAlone(job));
  }

  #admit(job: Job): void {
    const { maxNewTokens, numBeams, quantizedCache, slidingWindow } = job.settings;
    if (maxNewTokens === 0) return job.finish('length');
    const pass = this.#passOf(job.adapter);
    const slides = slidingWindow && job.promptLength + maxNewTokens > this.#model.contextLength;
    if (!pass.isPure || numBeams > 1 || quantizedCache || slides) return;
    job.lane = this.#pool.take(job.text, pass);
    job.reused = this.#pool.lanes.lengthOf(job.lane);
  }

  /** Reads a chunk of the first prompt, and with it those of others if they are short. */
  #readPrompts(jobs: Job[]): void {
    const batch: Job[] = [];
    for (const job of jobs.filter(({ adapter }) => adapter === jobs[0].adapter)) {
      const chunks = [...batch, job].map((member) => this.#nextRow(member).ids);
      if (chunks.length * longest(chunks) <= this.#options.chunkSize) batch.push(job);
    }
    for (const job of batch) {
      this.#running.delete(job);
      this.#running.add(job);
    }
    this.#read(batch);
  }

  /** One pass, for requests with the same adapters. Each that has then read all of its text gets a token. */
  #read(batch: Job[]): void {
    const jobs = batch.filter((job) => !job.finishReason).sort((a, b) => a.lane! - b.lane!);
    attempt(jobs, () => {
      const rows = jobs.map((job) => this.#nextRow(job));
      const logits = this.#pool.lanes.read(rows, this.#passOf(jobs[0].adapter));
      for (const [index, { start, ids, length }] of rows.entries()) {
        if (start + ids.length === length)
          attempt([jobs[index]], () => jobs[index].advance(logits.narrow(0, index, 1)));
      }
    });
  }

  #nextRow({ lane, text }: Job): Row {
    return nextChunk(lane!, text, this.#pool.lanes.lengthOf(lane!), this.#options.chunkSize);
  }

  /** A request that cannot use a lane has a cache of its own. */
  #stepAlone(job: Job): void {
    const { text, settings, adapter } = job;
    const open = (prompts: number[][]): Reader => new Reader(this.#model, prompts, settings);
    if (settings.numBeams > 1) job.complete(using(adapter, () => beamSearch(open, [text], settings))[0]);
    else job.advance(using(adapter, () => (job.reader ??= open([text])).read([text])));
  }

  /** A replay needs no adapters on the model, so they are switched only to read a prompt or to record. */
  #passOf(adapter: LoRA | undefined): Pass {
    const { module, predict } = this.#model;
    const pass = this.#passes.get(adapter ?? this) ?? {
      predict: (ids, inputs) => using(adapter, () => predict(ids, inputs)),
      isPure: using(adapter, () => runsPure(module)),
    };
    this.#passes.set(adapter ?? this, pass);
    return pass;
  }

  #remove(job: Job): void {
    const { lane, finishReason } = job;
    this.#waiting.delete(job);
    this.#running.delete(job);
    const isWhole = finishReason === 'stop' || finishReason === 'length';
    if (lane !== undefined) this.#pool.giveBack(lane, isWhole && this.#options.reuse);
    if (finishReason !== 'cancelled') this.#finished?.push(job);
    if (!this.#finished && this.pending === 0) this.#pool.trim();
  }
}

function using<T>(adapter: LoRA | undefined, work: () => T): T {
  return adapter ? adapter.during(work) : work();
}
