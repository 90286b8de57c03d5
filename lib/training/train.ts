// `train`: fits a classifier. Each batch is one native call, which selects its rows, takes a step and adds up the metrics.

import { compile } from '../compile/index.js';
import { crossEntropyLoss, enableGrad, noGrad, randperm, arange, Tensor, zeros } from '../core/index.js';
import type { TensorData } from '../core/index.js';
import { describeValue } from '../core/options.js';
import { flag, formatShape, IGNORED_LABEL, isFloat, nonNegative, optional, readOptions, size } from '../core/rules.js';
import type { Rule, Schema } from '../core/rules.js';
import { type Layer, Module } from '../nn/module.js';
import { Adam } from '../optim/adam.js';
import { type Progress, progress } from '../io/progress.js';
import { watch } from '../viz/watch.js';

export interface TrainOptions {
  /** Default 10. */
  epochs?: number;
  /** Default 32. The last batch of an epoch may be shorter. */
  batchSize?: number;
  /** Adam's learning rate. Default 0.001. */
  lr?: number;
  /** Whether each epoch takes the examples in a new order. Default true. */
  shuffle?: boolean;
  /** `[x, y]` to score in eval mode after each epoch. */
  validation?: readonly [x: TensorData, y: TensorData];
  /** Whether to show a progress bar on stderr. Default true. */
  progress?: boolean;
}

/** One entry for each epoch. Training scores are averages over its batches, taken as the model learns. */
export interface TrainHistory {
  loss: number[];
  accuracy: number[];
  validationLoss?: number[];
  validationAccuracy?: number[];
}

const pair: Rule = { needs: 'an array [x, y]', accepts: (value) => Array.isArray(value) && value.length === 2 };
const SCHEMA: Schema<Required<Omit<TrainOptions, 'validation'>> & Pick<TrainOptions, 'validation'>> = {
  epochs: [size, 10],
  batchSize: [size, 32],
  lr: [nonNegative, 1e-3],
  shuffle: [flag, true],
  validation: [optional(pair)],
  progress: [flag, true],
};

/** Float labels are whole numbers from a JS array, or one row of class probabilities for each example. */
function asTargets(name: string, y: Tensor): Tensor {
  if (isFloat(y) && y.dims === 2 && y.shape[1] > 1) return y;
  const labels = y.to('int64');
  if (!labels.eq(y).all().item())
    throw new Error(`train: ${name} must hold whole class numbers, got a fraction or NaN`);
  return y.dims === 2 && y.shape[1] === 1 ? labels.squeeze(1) : labels;
}

/** Scores a model on one set of examples, batch by batch, and trains it if there is an optimizer. */
class EpochRunner {
  readonly examples: number;
  /** The sum of the losses, the right answers, and the labels seen. They stay on the device until the epoch ends. */
  readonly #totals: Tensor[];
  readonly #step: (rows: Tensor) => void;

  constructor(model: Layer, data: readonly [TensorData, TensorData], prefix: string, optimizer?: Adam) {
    const { device, dtype } = model.parameters()[0];
    const [x, given] = data.map((values) =>
      (values instanceof Tensor ? values.detach() : new Tensor(values)).to(device),
    );
    if (x.dims === 0 || x.shape[0] === 0 || x.shape[0] !== given.shape[0]) {
      const shapes = `${formatShape(x.shape)} and ${formatShape(given.shape)}`;
      throw new Error(`train: ${prefix}x and y must hold the same number of examples, at least one, got ${shapes}`);
    }
    // As a plain tensor, since compat's compare and reduce in other ways.
    const y = asTargets(`${prefix}y`, Tensor.prototype.detach.call(given));
    this.examples = x.shape[0];
    this.#totals = (['float32', 'int64', 'int64'] as const).map((dtype) => zeros([], { device, dtype }));
    const [lossSum, right, seen] = this.#totals;
    // int32 and int64 are left as they are: they may be an embedding's indices.
    const inputType = x.dtype.startsWith('int') ? x.dtype : dtype;

    const step = (rows: Tensor): void => {
      const [inputs, targets] = [x.indexSelect(0, rows).to(inputType), y.indexSelect(0, rows)];
      optimizer?.zeroGrad();
      const logits = model.forward(inputs);
      const loss = crossEntropyLoss(logits, targets);
      if (optimizer) {
        loss.backward();
        optimizer.step();
      }
      noGrad(() => {
        const labels = isFloat(targets) ? targets.argmax(-1) : targets;
        const count = labels.ne(IGNORED_LABEL).sum();
        lossSum.add_(loss.to('float32').mul(count).maskedFill(count.eq(0), 0));
        right.add_(logits.argmax(-1).eq(labels).sum());
        seen.add_(count);
      });
    };
    this.#step = compile((rows: Tensor) => (optimizer ? enableGrad : noGrad)(() => step(rows)));
  }

  /** Yields after each batch, and returns the mean loss and the accuracy. `watched` is watched for the last batch. */
  *run(batchSize: number, shuffle: boolean, watched?: Module): Generator<void, [number, number]> {
    const { examples } = this;
    const order = (shuffle ? randperm(examples) : arange(examples)).to(this.#totals[0].device);
    this.#totals.forEach((total) => total.zero_());
    for (let start = 0; start < examples; start += batchSize) {
      const watcher = watched && start + batchSize >= examples ? watch(watched) : undefined;
      try {
        this.#step(order.narrow(0, start, Math.min(batchSize, examples - start)));
      } finally {
        watcher?.stop();
      }
      yield;
    }
    const [lossSum, right, seen] = this.#totals.map((total) => total.item());
    return [lossSum / seen, right / seen];
  }
}

/**
 * Fits a classifier with Adam and softmax cross entropy. `model` maps a batch of `x` to logits, and `y` holds
 * a class number, or a row of probabilities, for each example. The model is left in the mode that it came in.
 */
export function train(model: Layer, x: TensorData, y: TensorData, options?: TrainOptions): TrainHistory {
  if (!((model as unknown) instanceof Module)) throw new Error(`train: needs a Module, got ${describeValue(model)}`);
  const settings = readOptions('train', options, SCHEMA);
  const { epochs, batchSize } = settings;
  if (!model.parameters().some((parameter) => parameter.requiresGrad)) {
    throw new Error('train: needs a model with parameters that require a gradient, got one with none');
  }
  const training = new EpochRunner(model, [x, y], '', new Adam(model.parameters(), settings.lr));
  const validation = settings.validation && new EpochRunner(model, settings.validation, 'validation ');
  const history: TrainHistory = {
    loss: [],
    accuracy: [],
    ...(validation && { validationLoss: [], validationAccuracy: [] }),
  };
  const modes = model.modules().map((module) => [module, module.training] as const);

  function* runEpoch(isLast: boolean, show: Progress['show']): Generator<void> {
    const scores: Record<string, number> = {};
    model.train();
    [scores.loss, scores.accuracy] = yield* training.run(batchSize, settings.shuffle, isLast ? model : undefined);
    if (validation) {
      model.eval();
      [scores.validationLoss, scores.validationAccuracy] = yield* validation.run(batchSize, false);
    }
    for (const [name, score] of Object.entries(scores)) history[name as keyof TrainHistory]?.push(score);
    show(scores);
  }

  const total = Math.ceil(training.examples / batchSize) + Math.ceil((validation?.examples ?? 0) / batchSize);
  const stream = settings.progress ? process.stderr : { write: () => undefined };
  try {
    for (let epoch = 1; epoch <= epochs; epoch++) {
      const batches = runEpoch(epoch === epochs, (scores) => bar.show(scores));
      const bar: Progress & Iterable<void> = progress(batches, { label: `epoch ${epoch}/${epochs}`, total, stream });
      Array.from(bar);
    }
  } finally {
    for (const [module, mode] of modes) module.training = mode;
  }
  return history;
}
