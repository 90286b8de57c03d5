// The scheduler that watches a metric rather than the step count.
import { tracing } from '../core/tracing.js';
import { Tensor } from '../core/index.js';
import { anyNumber, belowOne, check, count, nonNegative, oneOf, oneOrEach, optional } from '../nn/rules.js';
import type { Rule } from '../nn/rules.js';
import type { Optimizer } from './optimizer.js';
import { forGroup, PROGRESS, Scheduler } from './scheduler.js';
import type { Kind, Progress } from './scheduler.js';

interface Settings {
  /** Whether the metric should fall or rise. */
  mode: 'min' | 'max';
  factor: number;
  /** How many steps without improvement pass before the next one lowers the rate. */
  patience: number;
  /** The least change that counts as an improvement. */
  threshold: number;
  thresholdMode: 'rel' | 'abs';
  /** How many steps go uncounted after a reduction. */
  cooldown: number;
  minLr: number | readonly number[];
  /** A reduction smaller than this is not made. */
  eps: number;
}

export type PlateauOptions = Partial<Settings>;

interface Watch extends Progress {
  best?: number;
  badEpochs: number;
  cooldownLeft: number;
}

const NAME = 'ReduceLROnPlateau';
const KIND: Kind<Settings, Watch> = {
  name: NAME,
  options: {
    mode: [oneOf('min', 'max'), 'min'],
    factor: [belowOne, 0.1],
    patience: [count, 10],
    threshold: [nonNegative, 1e-4],
    thresholdMode: [oneOf('rel', 'abs'), 'rel'],
    cooldown: [count, 0],
    minLr: [oneOrEach(nonNegative), 0],
    eps: [nonNegative, 1e-8],
  },
  progress: { ...PROGRESS, best: [optional(anyNumber)], badEpochs: [count, 0], cooldownLeft: [count, 0] },
};
const aMetric: Rule = { needs: 'a number or a tensor', accepts: (v) => typeof v === 'number' || v instanceof Tensor };

/** Multiplies the rate by `factor` when a metric, such as the validation loss, has stopped improving. */
export class ReduceLROnPlateau extends Scheduler<Settings, Watch> {
  constructor(optimizer: Optimizer, options?: PlateauOptions) {
    super(KIND, optimizer, options);
    // An array of the wrong length should fail now, not at the first plateau.
    this.#floor(0);
  }

  /** Records the latest value of the metric. NaN counts as no improvement. */
  step(metric: number | Tensor): void {
    check(`${NAME}.step`, 'the metric', metric, aMetric);
    tracing.current?.refuse(`${NAME}.step`, 'watch a metric', 'Return the metric, and step outside');
    const value = typeof metric === 'number' ? metric : Number(metric.item());
    const watch = this.progress;
    watch.lastEpoch++;
    if (this.#improves(value)) [watch.best, watch.badEpochs] = [value, 0];
    else watch.badEpochs++;

    if (watch.cooldownLeft > 0) [watch.cooldownLeft, watch.badEpochs] = [watch.cooldownLeft - 1, 0];
    if (watch.badEpochs <= this.options.patience) return;
    this.optimizer.paramGroups.forEach((group, index) => {
      const lowered = Math.max(group.lr * this.options.factor, this.#floor(index));
      if (group.lr - lowered > this.options.eps) group.lr = lowered;
    });
    [watch.cooldownLeft, watch.badEpochs] = [this.options.cooldown, 0];
  }

  #floor(index: number): number {
    return forGroup(NAME, 'minLr', this.options.minLr, this.optimizer, index);
  }

  #improves(value: number): boolean {
    const { mode, threshold, thresholdMode } = this.options;
    const sign = mode === 'max' ? 1 : -1;
    const { best = -sign * Infinity } = this.progress;
    const target = thresholdMode === 'rel' ? best * (1 + sign * threshold) : best + sign * threshold;
    return sign * value > sign * target;
  }
}
