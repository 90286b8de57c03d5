// The Trainer's options, and their checks.

import type { Tensor } from '../core/index.js';
import {
  callable,
  check,
  count,
  either,
  flag,
  listOf,
  nonNegative,
  numberRule,
  oneOf,
  optional,
} from '../core/rules.js';
import { positive, readOptions, size, text, unchecked, type Rule, type Schema } from '../core/rules.js';
import type { DatasetLike } from '../data/dataset.js';
import type { FilePath } from '../io/checks.js';
import type { Optimizer } from '../optim/optimizer.js';
import { anOptimizer, type LRScheduler } from '../optim/scheduler.js';
import type { SequentialLR } from '../optim/sequential-lr.js';

const METRICS = ['accuracy', 'f1', 'perplexity'] as const;
export type MetricName = (typeof METRICS)[number];

/** The mean `loss`, and the metrics that were asked for. */
export type Metrics = { loss: number } & Record<string, number>;

export interface StepReport {
  /** How many steps are done, this one included. */
  step: number;
  /** How many epochs are done. It may be a fraction. */
  epoch: number;
  loss: number;
  lr: number;
  /** From before clipping. */
  gradNorm: number;
}

/** `trainLoss` is the mean since the report before. With `evalData`, its `loss` and metrics are here too. */
export type EvaluationReport = { step: number; epoch: number; trainLoss: number } & Record<string, number>;

export interface TrainerOptions<Sample, Batch> {
  trainData: DatasetLike<Sample>;
  evalData?: DatasetLike<Sample>;
  /** Makes a batch of samples. By default as a `DataLoader` does. */
  collate?: (samples: Awaited<Sample>[]) => Batch;
  /** A batch's mean loss. By default `model.loss(input, labels, extras)`. */
  loss?: (batch: Batch) => Tensor;
  /** Whether each position predicts the next one's label. By default true for a causal language model. */
  shiftLabels?: boolean;

  /** Default 3. */
  epochs?: number;
  /** A number of steps, in place of `epochs`. */
  maxSteps?: number;
  /** For each rank. Default 8. */
  batchSize?: number;
  /** By default `batchSize`. */
  evalBatchSize?: number;
  /** How many batches make one step. Default 1. */
  gradientAccumulationSteps?: number;
  /** Default true. */
  shuffle?: boolean;
  /** The length of each training sample, in any unit. Samples of like length then share a batch. */
  lengths?: readonly number[];
  /** Decides the order and the dropout. By default it follows `manualSeed`. */
  seed?: number;

  /** AdamW's peak learning rate. Default 5e-5. */
  lr?: number;
  /** For matrices, not for biases and norms. Default 0. */
  weightDecay?: number;
  /** In place of AdamW. */
  optimizer?: Optimizer;
  /** How the rate falls after the warm-up, or a function that makes a scheduler. Default 'linear'. */
  schedule?: 'linear' | 'cosine' | 'constant' | ((optimizer: Optimizer, steps: number) => LRScheduler | SequentialLR);
  /** A number of steps, or below 1 a share of them. Default 0. */
  warmupSteps?: number;
  /** Default 1. Infinity turns clipping off. */
  maxGradNorm?: number;
  /** Runs the forward pass under `autocast`. With 'float16' the loss is scaled. */
  mixedPrecision?: 'bfloat16' | 'float16';
  /** Has the model's blocks compute their activations again in backward. */
  gradientCheckpointing?: boolean;

  /** By default those that suit the model's task. */
  metrics?: readonly MetricName[];
  /** More numbers for each evaluation. It runs in eval mode, without gradients. */
  extraMetrics?: () => Record<string, number>;
  /** Steps between evaluations. By default an epoch's. */
  evalSteps?: number;
  /** A metric. The model ends with the weights that scored best on it. */
  keepBest?: string;
  /** By default true, unless the metric's name ends in 'loss' or 'perplexity'. */
  greaterIsBetter?: boolean;
  /** Stops after this many evaluations in a row without a better score. `keepBest` is then 'loss' by default. */
  patience?: number;

  /** Gets the checkpoint and TensorBoard's log. Without it, nothing is written. */
  outputDir?: FilePath;
  /** Steps between checkpoints. Default 500. Each evaluation is followed by one too. */
  saveSteps?: number;
  /** Whether to show a progress bar on stderr. Default true. */
  progress?: boolean;
  /** Whether to join the ranks that a launcher started. Default true. */
  distributed?: boolean;
  /** Whether each rank keeps only its share of the optimizer's state. The results are the same. Default false. */
  shardOptimizer?: boolean;
  /** These two run on every rank, and are awaited. */
  onStep?: (report: StepReport) => unknown;
  onEvaluate?: (report: EvaluationReport) => unknown;
}

type Options = TrainerOptions<unknown, unknown>;
type Defaulted = 'batchSize' | 'gradientAccumulationSteps' | 'shuffle' | 'schedule' | 'maxGradNorm' | 'saveSteps';
export type Settings = Omit<Options, Defaulted> & Required<Pick<Options, Defaulted>>;

const aLimit: Rule = { needs: 'a number above 0, or Infinity', accepts: (v) => v === Infinity || positive.accepts(v) };
const aWarmup = numberRule('a whole number of steps, or a share below 1', (n) => n >= 0 && (n < 1 || n % 1 === 0));

const SCHEMA: Schema<Settings> = {
  trainData: [unchecked],
  evalData: [unchecked],
  collate: [optional(callable)],
  loss: [optional(callable)],
  shiftLabels: [optional(flag)],
  epochs: [optional(positive)],
  maxSteps: [optional(size)],
  batchSize: [size, 8],
  evalBatchSize: [optional(size)],
  gradientAccumulationSteps: [size, 1],
  shuffle: [flag, true],
  lengths: [optional(listOf(nonNegative))],
  seed: [optional(count)],
  lr: [optional(nonNegative)],
  weightDecay: [optional(nonNegative)],
  optimizer: [optional(anOptimizer)],
  schedule: [either(oneOf('linear', 'cosine', 'constant'), callable), 'linear'],
  warmupSteps: [optional(aWarmup)],
  maxGradNorm: [aLimit, 1],
  mixedPrecision: [optional(oneOf('bfloat16', 'float16'))],
  gradientCheckpointing: [optional(flag)],
  metrics: [optional(listOf(oneOf(...METRICS)))],
  extraMetrics: [optional(callable)],
  evalSteps: [optional(size)],
  keepBest: [optional(text)],
  greaterIsBetter: [optional(flag)],
  patience: [optional(size)],
  outputDir: [unchecked],
  saveSteps: [size, 500],
  progress: [flag, true],
  distributed: [flag, true],
  shardOptimizer: [flag, false],
  onStep: [optional(callable)],
  onEvaluate: [optional(callable)],
};

export function readSettings(options: Options): Settings {
  const settings = readOptions<Settings>('Trainer', options, SCHEMA);
  const has = (name: keyof Options): boolean => options?.[name] !== undefined;
  const refuse = (isWrong: boolean, problem: string): void => {
    if (isWrong) throw new Error(`Trainer: ${problem}`);
  };
  refuse(!has('trainData'), 'needs the option trainData');
  refuse(has('epochs') && has('maxSteps'), 'takes epochs or maxSteps, got both');
  refuse(has('optimizer') && (has('lr') || has('weightDecay')), 'lr and weightDecay belong in the optimizer you give');
  refuse(typeof settings.schedule === 'function' && has('warmupSteps'), 'warmupSteps belongs in the schedule you give');
  refuse(has('lengths') && !settings.shuffle, 'lengths groups shuffled samples, so it needs shuffle');
  refuse(has('saveSteps') && !has('outputDir'), 'saveSteps needs outputDir');
  if (has('patience')) settings.keepBest ??= 'loss';
  refuse(has('greaterIsBetter') && !settings.keepBest, 'greaterIsBetter needs keepBest');
  refuse(!!settings.keepBest && !has('evalData') && !has('extraMetrics'), 'keepBest and patience need evalData');
  if (!has('extraMetrics')) {
    const names = ['loss', 'trainLoss', ...(settings.metrics ?? METRICS)];
    check('Trainer', 'keepBest', settings.keepBest, optional(oneOf(...names)));
  }
  return settings;
}
