// What generation/engine.ts is to a language model, for T5 and Whisper: requests join and leave a batch at any token.

import { noGrad, tensor, type Tensor } from '../../core/index.js';
import { attempt, Job, type Request, type RequestOptions } from '../generation/request.js';
import { useAdapter, type Adapters } from './adapters.js';
import { memoryOf, Seq2SeqBatch, type AnySeq2Seq, type Memory } from './seq2seq-batch.js';
import type { Stepper } from './writer.js';

/** Requests can share a pass if they have the same adapters, and the same kind of cache. */
interface Group {
  jobs: Job[];
  batch: Seq2SeqBatch;
}

const isRunning = ({ finishReason }: Job): boolean => finishReason === undefined;

export class Seq2SeqEngine implements Stepper<Tensor> {
  pending = 0;
  /** Those whose input the encoder has read, each with what starts its decoder. */
  readonly #starting = new Map<Job, () => void>();
  #groups: Group[] = [];
  #finished: Job[] = [];

  constructor(
    readonly model: AnySeq2Seq,
    readonly adapters: Adapters,
    readonly maxBatch: number,
  ) {}

  /** `add` runs the encoder, and the others are kept waiting for only one such pass in a step. */
  get hasRoom(): boolean {
    return this.pending < this.maxBatch && this.#starting.size === 0;
  }

  /** `input` is a batch of one. Whisper's prompt depends on what the encoder hears, so that runs now. */
  add(input: Tensor, { adapter, ...given }: RequestOptions): Request {
    const { model } = this;
    useAdapter(this.adapters, adapter);
    const predictor = noGrad(() => model.predictorFor(input));
    const { prompts, options } = noGrad(() => model.opening(predictor, given));
    const reading = { module: model, contextLength: model.contextLength };
    const job = new Job(reading, model.config, prompts[0], { ...options, adapter }, (ended) => this.#remove(ended));
    this.pending++;
    this.#starting.set(job, () => {
      const { numBeams, maxNewTokens, quantizedCache: quantized } = job.settings;
      useAdapter(this.adapters, adapter);
      if (numBeams > 1 || maxNewTokens === 0) return job.complete(model.continued(predictor, prompts, options)[0]);
      const cache = predictor.createCache(1, job.promptLength, { quantized });
      job.advance(predictor.predict(tensor(prompts, { dtype: 'int64' }), { cache }).squeeze(1));
      if (isRunning(job)) this.#join(job, memoryOf(cache, predictor.encoded));
    });
    return job;
  }

  /** Gives each request one more token, and returns those that ended. */
  step(): Request[] {
    noGrad(() => {
      for (const group of this.#groups) attempt(group.jobs, () => this.#advance(group));
      for (const [job, start] of this.#starting) attempt([job], start);
    });
    this.#starting.clear();
    return this.#finished.splice(0);
  }

  #remove(job: Job): void {
    this.pending--;
    this.#starting.delete(job);
    this.#groups = this.#groups.filter(({ jobs }) => jobs.some(isRunning));
    if (job.finishReason !== 'cancelled') this.#finished.push(job);
  }

  #advance(group: Group): void {
    if (group.batch.isFull || !group.jobs.every(isRunning)) Object.assign(group, this.#regroup(group));
    const { jobs, batch } = group;
    useAdapter(this.adapters, jobs[0].adapter);
    const logits = batch.read(jobs.map(({ text }) => text.at(-1)!));
    jobs.forEach((job, row) => attempt([job], () => job.advance(logits.narrow(0, row, 1))));
  }

  #join(job: Job, memory: Memory): void {
    const old = this.#groups.find(
      ({ jobs: [{ adapter, settings }] }) =>
        adapter === job.adapter && settings.quantizedCache === job.settings.quantizedCache,
    );
    this.#groups = [...this.#groups.filter((group) => group !== old), this.#regroup(old, [job, memory])];
  }

  /** A new batch of those that are still running, and of any that join. */
  #regroup(old: Group | undefined, ...joining: [Job, Memory][]): Group {
    const staying = old?.batch.memories().map((memory, row): [Job, Memory] => [old.jobs[row], memory]) ?? [];
    const rows = [...staying, ...joining].filter(([job]) => isRunning(job));
    const [jobs, memories] = [rows.map(([job]) => job), rows.map(([, memory]) => memory)];
    return { jobs, batch: new Seq2SeqBatch(this.model, memories, jobs[0].settings.quantizedCache) };
  }
}
