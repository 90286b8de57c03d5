// The scheduler that watches a metric rather than the step count.
import { Tensor } from '../core/index.js';
import { anyNumber, belowOne, check, count, nonNegative, oneOf, oneOrEach, optional } from '../core/rules.js';
import type { Rule } from '../core/rules.js';
import type { Optimizer } from './optimizer.js';
import { forGroup, Scheduler } from './scheduler.js';
import type { SchedulerDefinition } from './scheduler.js';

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

const NAME = 'ReduceLROnPlateau';
const DEFINITION: SchedulerDefinition<Settings> = {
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
  fields: { best: optional(anyNumber), badEpochs: count, cooldownLeft: count },
};
const aMetric: Rule = { needs: 'a number or a tensor', accepts: (v) => typeof v === 'number' || v instanceof Tensor };

/** Multiplies the rate by `factor` when a metric, such as the validation loss, has stopped improving. */
export class ReduceLROnPlateau extends Scheduler<Settings, [metric: number | Tensor, epoch?: number]> {
  private best?: number;
  private badEpochs = 0;
  private cooldownLeft = 0;

  constructor(optimizer: Optimizer, options?: PlateauOptions) {
    super(optimizer, options, DEFINITION);
    // An array of the wrong length should fail now, not at the first plateau.
    this.#minLr(0);
  }

  /** Records the latest value of the metric. NaN counts as no improvement. */
  override step(metric: number | Tensor, epoch?: number): void {
    super.step(metric, epoch);
  }

  protected update(metric: number | Tensor, epoch?: number): void {
    check(`${NAME}.step`, 'the metric', metric, aMetric);
    const value = typeof metric === 'number' ? metric : Number(metric.item());
    if (epoch !== undefined) this.lastEpoch = epoch;
    if (this.#improves(value)) [this.best, this.badEpochs] = [value, 0];
    else this.badEpochs++;

    if (this.cooldownLeft > 0) [this.cooldownLeft, this.badEpochs] = [this.cooldownLeft - 1, 0];
    if (this.badEpochs <= this.options.patience) return;
    this.optimizer.paramGroups.forEach((group, index) => {
      const lowered = Math.max(group.lr * this.options.factor, this.#minLr(index));
      if (group.lr - lowered > this.options.eps) group.lr = lowered;
    });
    [this.cooldownLeft, this.badEpochs] = [this.options.cooldown, 0];
  }

  #minLr(index: number): number {
    return forGroup(NAME, 'minLr', this.options.minLr, this.optimizer, index);
  }

  #improves(value: number): boolean {
    const { mode, threshold, thresholdMode } = this.options;
    const sign = mode === 'max' ? 1 : -1;
    const { best = -sign * Infinity } = this;
    const target = thresholdMode === 'rel' ? best * (1 + sign * threshold) : best + sign * threshold;
    return sign * value > sign * target;
  }
}
