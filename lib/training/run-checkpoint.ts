// The checkpoint that lets a training run go on after a kill. It refuses to continue any other run.

import { mkdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { inspect } from 'node:util';
import { loadCheckpoint, saveCheckpoint, type Stateful } from '../checkpoint/index.js';
import { library } from '../core/lazy.js';
import type { Module } from '../nn/module.js';
import type { StateDict } from '../nn/state-dict.js';
import type { StepOrder } from './batches.js';
import type { Learner } from './learner.js';
import { isFrozen, newRun, trainedWeights, type RunState } from './run-state.js';

const VALUES_SAMPLED = 16;
const SAMPLES_HASHED = 2048;

/** Tells one model from another by the keys, the shapes, and a few values of each weight that is not saved. */
function modelFingerprint(model: Module): string {
  const hash = library('node:crypto').createHash('sha256');
  for (const [key, tensor] of model.savedTensors()) {
    hash.update(`${key} ${tensor.shape.join()} ${tensor.requiresGrad}\n`);
    if (!isFrozen(tensor)) continue;
    const values = tensor.detach().flatten();
    hash.update(values.slice([0, values.size, Math.ceil(values.size / VALUES_SAMPLED) || 1]).toFloat32());
  }
  return hash.digest('hex').slice(0, 12);
}

/** Only an array is read, since another dataset's `get` may be slow or random. */
function dataFingerprint(data: unknown): string {
  if (!Array.isArray(data)) return 'unknown';
  const [hash, stride] = [library('node:crypto').createHash('sha256'), Math.ceil(data.length / SAMPLES_HASHED)];
  for (let index = 0; index < data.length; index += stride) hash.update(inspect(data[index], { depth: 4 }));
  return hash.digest('hex').slice(0, 12);
}

export class RunCheckpoint {
  readonly path: string;
  readonly #parts: Record<string, Stateful>;
  /** What makes the run the one it is, by the words that an error uses. */
  readonly #settings: Record<string, unknown>;

  constructor(folder: string, { objective, optimizer, scheduler, scaler }: Learner, order: StepOrder, steps: number) {
    const { model, settings } = objective;
    const weights = {
      stateDict: () => trainedWeights(model),
      checkStateDict: (state: StateDict) => model.checkStateDict(state, { strict: false }),
      loadStateDict: (state: StateDict) => model.loadStateDict(state, { strict: false }),
    };
    const { schedule, seed, shuffle, lr, weightDecay, warmupSteps, keepBest, greaterIsBetter, mixedPrecision } =
      settings;
    const options = { seed, shuffle, lr, weightDecay, warmupSteps, keepBest, greaterIsBetter, mixedPrecision };
    this.path = join(folder, 'checkpoint.safetensors');
    this.#parts = { model: weights, optimizer, scheduler, scaler };
    this.#settings = {
      "the model's fingerprint": modelFingerprint(model),
      "the data's fingerprint": dataFingerprint(settings.trainData),
      'the number of samples': order.dataset.length,
      'the number of samples in a step': order.samplesPerStep,
      'the number of steps': steps,
      'grouping by length': settings.lengths !== undefined,
      schedule: typeof schedule === 'string' ? schedule : 'a function',
      ...Object.fromEntries(Object.entries(options).map(([name, value]) => [name, value ?? 'not given'])),
    };
  }

  save(run: RunState): void {
    mkdirSync(dirname(this.path), { recursive: true });
    saveCheckpoint(this.path, { ...this.#parts, run, settings: this.#settings });
  }

  load(): RunState {
    const saved = loadCheckpoint(this.path, { settings: this.#settings }, { randomState: false }).settings;
    const changes = Object.entries(this.#settings).filter(([name, value]) => saved[name] !== value);
    if (changes.length > 0) {
      const listed = changes.map(([name, value]) => `${name} was ${String(saved[name])} and is ${String(value)}`);
      const remedy = 'Delete it, choose another outputDir, or pass resume: false to train()';
      throw new Error(`Trainer: ${this.path} is from another run: ${listed.join('; ')}. ${remedy}`);
    }
    return loadCheckpoint(this.path, { ...this.#parts, run: newRun(0) }, { randomState: false }).run;
  }
}
