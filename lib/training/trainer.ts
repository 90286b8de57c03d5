// `Trainer`: the loop around a model's loss, with evaluation, logs and checkpoints.

import { existsSync } from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import { getRngState, manualSeed, noGrad, setRngState } from '../core/index.js';
import { aSignal, check, flag, optional, readOptions, record, type Rule } from '../core/rules.js';
import type { Collated } from '../data/collate.js';
import type { DatasetLike } from '../data/dataset.js';
import { drawSeed, mixSeeds, range } from '../data/random.js';
import { DistributedDataParallel } from '../distributed/parallel.js';
import { checkPath, warn } from '../io/checks.js';
import { aModule, type Module } from '../nn/module.js';
import { QuantizedLayer } from '../nn/quantized.js';
import type { Optimizer } from '../optim/optimizer.js';
import { loadShare, readDataset, StepOrder } from './batches.js';
import { Learner, type CountedBatch } from './learner.js';
import { addBatch, emptyTally, score } from './metrics.js';
import { Objective, type Trainable } from './objective.js';
import { readSettings } from './options.js';
import type { EvaluationReport, Metrics, Settings, StepReport, TrainerOptions } from './options.js';
import { Ranks } from './ranks.js';
import { Reporter } from './reporter.js';
import { RunCheckpoint } from './run-checkpoint.js';
import { isFinished, newRun, recordEvaluation, type RunState } from './run-state.js';

export interface TrainerResult {
  /** How many steps were taken, before a resume too. */
  steps: number;
  history: EvaluationReport[];
  /** With `keepBest`, the evaluation whose weights the model has. */
  best?: EvaluationReport;
  stoppedEarly: boolean;
}

export interface TrainerRunOptions {
  /** Stops after the step under way, saves a checkpoint, and rejects with the signal's reason. */
  signal?: AbortSignal;
  /** Whether to go on from the checkpoint in `outputDir`, if there is one. Default true. */
  resume?: boolean;
}

/** Trains any module that has a loss. Under `mpirun` each rank takes its share of every step. */
export class Trainer<Sample = unknown, Batch = Collated<Awaited<Sample>>> {
  /** How many steps the whole run has. */
  readonly steps: number;
  readonly #model: Trainable;
  readonly #settings: Settings;
  readonly #ranks: Ranks;
  readonly #order: StepOrder;
  readonly #learner: Learner;
  readonly #folder: string | undefined;
  #run: RunState;
  #isTraining = false;

  constructor(model: Module, options: TrainerOptions<Sample, Batch>) {
    check('Trainer', 'the model', model, aModule);
    if (!model.parameters().some((parameter) => parameter.requiresGrad)) {
      throw new Error('Trainer: needs a model with parameters that require a gradient, got one with none');
    }
    warnOfPackedWeights(model);
    const settings = (this.#settings = readSettings(options as TrainerOptions<unknown, unknown>));
    this.#model = model instanceof DistributedDataParallel ? model.module : model;
    this.#folder = settings.outputDir === undefined ? undefined : checkPath('Trainer: outputDir', settings.outputDir);
    if (settings.evalData !== undefined) readDataset('evalData', settings.evalData);
    if (settings.gradientCheckpointing && !this.#checkpointable()) {
      const remedy = 'Call checkpoint() in its forward instead';
      throw new Error(`Trainer: ${model.constructor.name} has no property gradientCheckpointing to set. ${remedy}`);
    }
    const objective = new Objective(this.#model, settings);
    this.#ranks = new Ranks(this.#model, settings.distributed !== false);
    this.#order = new StepOrder(settings, this.#ranks);
    this.steps = settings.maxSteps ?? Math.ceil((settings.epochs ?? 3) * this.#order.stepsPerEpoch);
    this.#learner = new Learner(objective, this.#ranks, this.steps);
    this.#run = newRun(this.#ranks.gather(settings.seed ?? drawSeed())[0]);
  }

  get optimizer(): Optimizer {
    return this.#learner.optimizer;
  }

  /** Whether this is rank 0, or the only process. Print and save only there. */
  get isMain(): boolean {
    return this.#ranks.rank === 0;
  }

  /** Trains to the end. The event loop turns between steps. The model is left in the mode that it came in. */
  async train(options?: TrainerRunOptions): Promise<TrainerResult> {
    const schema = { signal: [optional(aSignal)], resume: [flag, true] } as const;
    const { signal, resume } = readOptions<TrainerRunOptions>('Trainer.train', options, schema);
    if (this.#isTraining) throw new Error('Trainer.train: it is training already. Await that call first');
    if (!resume && this.#run.step > 0) throw new Error('Trainer.train: to start again, make a new Trainer');
    this.#learner.checkCoversModel();
    const restore = this.#enterTraining();
    try {
      const [folder, { isMain, steps }] = [this.#folder, this];
      const checkpoint = folder ? new RunCheckpoint(folder, this.#learner, this.#order, steps) : undefined;
      if (checkpoint && resume && this.#run.step === 0) this.#resume(checkpoint);
      const reporter = new Reporter(isMain && this.#settings.progress !== false, isMain ? folder : undefined);
      const run = this.#run;
      if (run.step > 0) reporter.say(`Resuming after step ${run.step} of ${steps}`);
      const save = (): void => (isMain ? checkpoint?.save(run) : undefined);
      while (!isFinished(run, steps, this.#settings)) {
        const label = `epoch ${Math.floor(run.step / this.#order.stepsPerEpoch) + 1}`;
        const bar = { label, initial: run.step, total: steps };
        await reporter.follow(this.#trainUntilEvaluated(reporter, save, signal), bar);
      }
      const { step, history, best } = run;
      if (best) this.#model.loadStateDict(best.weights, { strict: false });
      return { steps: step, history: [...history], best: best && history[best.index], stoppedEarly: step < steps };
    } finally {
      restore();
    }
  }

  /** The loss and the metrics on `data`, by default `evalData`. Every rank must call it. */
  async evaluate(data?: DatasetLike<Sample>, options?: { signal?: AbortSignal }): Promise<Metrics> {
    const { signal } = readOptions<{ signal?: AbortSignal }>('Trainer.evaluate', options, {
      signal: [optional(aSignal)],
    });
    const { evalData, evalBatchSize, batchSize, collate } = this.#settings;
    if ((data ?? evalData) === undefined) throw new Error('Trainer.evaluate: needs data, or the option evalData');
    const dataset = readDataset('evalData', data ?? (evalData as DatasetLike<unknown>));
    const [{ objective }, tally] = [this.#learner, emptyTally()];
    const restore = this.#enterMode(false);
    try {
      // A collator that masks at random then masks alike in every evaluation.
      manualSeed(mixSeeds(this.#run.seed, this.#ranks.rank));
      this.#ranks.shareBuffers();
      const loading = { batchSize: evalBatchSize ?? batchSize, collate, seed: 0 };
      for await (const { batch, samples } of loadShare(dataset, range(0, dataset.length), this.#ranks, loading)) {
        if (signal?.aborted) break;
        addBatch(tally, objective, objective.onDevice(batch), samples);
        await setImmediate();
      }
      if (this.#isAborted(signal)) throw reasonOf(signal);
      // A rank that got no batch may not know which metrics suit the model.
      const [scores] = this.#ranks.gather(score(objective, this.#ranks.gather(tally)));
      return { ...scores, ...this.#extraMetrics() };
    } finally {
      restore();
    }
  }

  /** Takes the steps up to the next evaluation, yielding after each, and then evaluates. */
  async *#trainUntilEvaluated(reporter: Reporter, save: () => void, signal?: AbortSignal): AsyncGenerator<void> {
    const [run, { evalSteps = this.#order.stepsPerEpoch, saveSteps }] = [this.#run, this.#settings];
    const end = Math.min((run.history.at(-1)?.step ?? 0) + evalSteps, this.steps);
    const gatherState = (): void => (this.#folder ? this.optimizer.consolidateStateDict() : undefined);
    const stopIfAborted = (): void => {
      if (!this.#isAborted(signal)) return;
      gatherState();
      save();
      // The job ends with the first rank that fails, so none may until the checkpoint is written.
      this.#ranks.gather(undefined);
      throw reasonOf(signal);
    };
    while (run.step < end) {
      await setImmediate();
      stopIfAborted();
      const report = await this.#step();
      reporter.step(report);
      if (run.step % saveSteps === 0 && run.step < end) {
        gatherState();
        save();
      }
      await this.#settings.onStep?.(report);
      yield;
    }
    // Before the evaluation, since after an error in it the other ranks may not answer.
    gatherState();
    const metrics = await this.#scoreRun(signal).catch((error: unknown) => {
      // The steps since the last checkpoint are good, whatever stopped the evaluation.
      if (error instanceof Aborted || (signal?.aborted && error === signal.reason)) stopIfAborted();
      save();
      throw error;
    });
    const epoch = run.step / this.#order.stepsPerEpoch;
    const report = recordEvaluation(run, { epoch, ...metrics }, this.#learner.objective);
    reporter.evaluation(report);
    save();
    await this.#settings.onEvaluate?.(report);
  }

  async #step(): Promise<StepReport> {
    const [run, ranks, learner] = [this.#run, this.#ranks, this.#learner];
    const { objective, optimizer, scheduler } = learner;
    // With a stream for each step, a resumed run needs no rank's random state.
    const seed = mixSeeds(run.seed, run.step, ranks.rank);
    manualSeed(seed);
    const [indices, batches] = [this.#order.indices(run.seed, run.step), [] as CountedBatch[]];
    const loading = { ...this.#settings, seed };
    for await (const { batch, samples } of loadShare(this.#order.dataset, indices, ranks, loading)) {
      const count = objective.count(batch, samples);
      if (count > 0) batches.push({ batch: objective.onDevice(batch), count });
    }
    // Other code may have drawn random numbers while the batches loaded.
    manualSeed(mixSeeds(seed));
    const total = sum(ranks.gather(sum(batches.map(({ count }) => count))));
    const report = { loss: NaN, lr: optimizer.lr, gradNorm: 0 };
    if (total > 0) {
      report.loss = sum(ranks.gather(learner.accumulate(batches, total)));
      report.gradNorm = learner.update(run.step + 1);
      run.losses = { sum: run.losses.sum + report.loss * total, count: run.losses.count + total };
    }
    scheduler.step();
    return { step: ++run.step, epoch: run.step / this.#order.stepsPerEpoch, ...report };
  }

  async #scoreRun(signal?: AbortSignal): Promise<Record<string, number>> {
    if (this.#settings.evalData) return this.evaluate(undefined, { signal });
    const restore = this.#enterMode(false);
    try {
      return this.#extraMetrics();
    } finally {
      restore();
    }
  }

  /** Those of rank 0, so that all ranks decide alike. */
  #extraMetrics(): Record<string, number> {
    const { extraMetrics = () => ({}) } = this.#settings;
    const metrics: Record<string, number> = check('Trainer', "extraMetrics' result", noGrad(extraMetrics), record);
    for (const [name, value] of Object.entries(metrics)) check('Trainer', `the metric ${name}`, value, aNumber);
    return this.#ranks.gather(metrics)[0];
  }

  /** A signal reaches the ranks at different moments, and they must stop at the same place. */
  #isAborted(signal: AbortSignal | undefined): boolean {
    return this.#ranks.gather(signal?.aborted).includes(true);
  }

  #resume(checkpoint: RunCheckpoint): void {
    const found = this.#ranks.gather(existsSync(checkpoint.path));
    if (!found[0]) return;
    if (found.includes(false)) throw new Error(`Trainer: to resume, every rank must see ${checkpoint.path}`);
    this.#run = checkpoint.load();
  }

  #checkpointable(): Trainable | undefined {
    return this.#model.modules().find((module) => Reflect.has(module, 'gradientCheckpointing'));
  }

  /** Sets the model up for `train`, and gives a function that undoes it. */
  #enterTraining(): () => void {
    const [owner, { gradientCheckpointing }] = [this.#checkpointable(), this.#settings];
    const before = owner?.gradientCheckpointing;
    const setCheckpointing = (on?: boolean): void => {
      if (owner && gradientCheckpointing !== undefined) owner.gradientCheckpointing = on;
    };
    setCheckpointing(gradientCheckpointing);
    this.#ranks.startAveraging();
    const restoreMode = this.#enterMode(true);
    this.#isTraining = true;
    return () => {
      this.#isTraining = false;
      restoreMode();
      this.#ranks.stopAveraging();
      setCheckpointing(before);
    };
  }

  /** Gives a function that puts back the modules' modes and the random state. */
  #enterMode(training: boolean): () => void {
    const [modes, randomState] = [
      this.#model.modules().map((module) => [module, module.training] as const),
      getRngState(),
    ];
    this.#model.train(training);
    return () => {
      for (const [module, mode] of modes) module.training = mode;
      setRngState(randomState);
    };
  }
}

const aNumber: Rule = { needs: 'a number', accepts: (value) => typeof value === 'number' };
const sum = (values: readonly number[]): number => values.reduce((a, b) => a + b, 0);

/** What a rank throws when only another's signal has aborted. */
class Aborted extends Error {
  override name = 'AbortError';
}

function reasonOf(signal: AbortSignal | undefined): unknown {
  return signal?.aborted ? signal.reason : new Aborted('Trainer: another rank was aborted');
}

/** Whoever has frozen nothing and added no adapters expects the whole model to be trained. */
function warnOfPackedWeights(model: Module): void {
  const packed = model.modules().filter((module) => module instanceof QuantizedLayer);
  const isPartial = packed.some((layer) => 'lora' in layer) || model.parameters().some((each) => !each.requiresGrad);
  if (packed.length === 0 || isPartial) return;
  warn(
    "Trainer: the model's packed weights cannot be trained, so only its float ones, such as norms, will change. " +
      'Give it LoRA adapters, or load it as floats: without quantize, and a GGUF file with a dtype',
  );
}
