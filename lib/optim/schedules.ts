// The schedules that are a formula of the step count.
import { callable, check, count, fraction, listOf, nonNegative, numberRule, oneOrEach, size } from '../core/rules.js';
import type { Optimizer } from './optimizer.js';
import { forGroup, LRScheduler } from './scheduler.js';
import type { RateContext } from './scheduler.js';

/** Falls from 1 to 0 along half a cosine wave as `progress` goes from 0 to 1. */
export function cosineFall(progress: number): number {
  return (1 + Math.cos(Math.PI * progress)) / 2;
}

/** Multiplies the rate by `gamma` (default 0.1) every `stepSize` steps. */
export class StepLR extends LRScheduler<{ stepSize: number; gamma: number }> {
  constructor(optimizer: Optimizer, options: { stepSize: number; gamma?: number }) {
    super(optimizer, options, { name: 'StepLR', options: { stepSize: [size], gamma: [nonNegative, 0.1] } });
  }

  protected rate({ epoch, lr }: RateContext): number {
    return epoch > 0 && epoch % this.options.stepSize === 0 ? lr * this.options.gamma : lr;
  }

  protected override closedForm({ epoch, initialLr }: RateContext): number {
    return initialLr * this.options.gamma ** Math.floor(epoch / this.options.stepSize);
  }
}

/** Multiplies the rate by `gamma` (default 0.1) at each of `milestones`. */
export class MultiStepLR extends LRScheduler<{ milestones: readonly number[]; gamma: number }> {
  constructor(optimizer: Optimizer, options: { milestones: readonly number[]; gamma?: number }) {
    super(optimizer, options, {
      name: 'MultiStepLR',
      options: { milestones: [listOf(count)], gamma: [nonNegative, 0.1] },
    });
  }

  protected rate({ epoch, lr }: RateContext): number {
    return lr * this.options.gamma ** this.options.milestones.filter((milestone) => milestone === epoch).length;
  }

  protected override closedForm({ epoch, initialLr }: RateContext): number {
    return initialLr * this.options.gamma ** this.options.milestones.filter((milestone) => milestone <= epoch).length;
  }
}

/** Multiplies the rate by `gamma` at every step. */
export class ExponentialLR extends LRScheduler<{ gamma: number }> {
  constructor(optimizer: Optimizer, options: { gamma: number }) {
    super(optimizer, options, { name: 'ExponentialLR', options: { gamma: [nonNegative] } });
  }

  protected rate({ epoch, lr }: RateContext): number {
    return epoch > 0 ? lr * this.options.gamma : lr;
  }

  protected override closedForm({ epoch, initialLr }: RateContext): number {
    return initialLr * this.options.gamma ** epoch;
  }
}

interface LinearSettings {
  startFactor: number;
  endFactor: number;
  totalIters: number;
}

const aboveZeroToOne = numberRule('a number above 0 and at most 1', (n) => n > 0 && n <= 1);

/** Moves a factor on the rate from `startFactor` (1/3) to `endFactor` (1) over `totalIters` (5) steps. */
export class LinearLR extends LRScheduler<LinearSettings> {
  constructor(optimizer: Optimizer, options?: Partial<LinearSettings>) {
    const schema = { startFactor: [aboveZeroToOne, 1 / 3], endFactor: [fraction, 1], totalIters: [size, 5] } as const;
    super(optimizer, options, { name: 'LinearLR', options: schema });
  }

  protected rate({ epoch, lr }: RateContext): number {
    const { startFactor, endFactor, totalIters } = this.options;
    if (epoch === 0) return lr * startFactor;
    if (epoch > totalIters) return lr;
    const factor = (step: number): number => startFactor * (totalIters - step) + endFactor * step;
    return lr * (factor(epoch) / factor(epoch - 1));
  }

  protected override closedForm({ epoch, initialLr }: RateContext): number {
    const { startFactor, endFactor, totalIters } = this.options;
    return initialLr * (startFactor + (endFactor - startFactor) * Math.min(1, epoch / totalIters));
  }
}

/** Lowers the rate to `etaMin` (default 0) along half a cosine wave of `tMax` steps. Past that, it rises again. */
export class CosineAnnealingLR extends LRScheduler<{ tMax: number; etaMin: number }> {
  constructor(optimizer: Optimizer, options: { tMax: number; etaMin?: number }) {
    super(optimizer, options, { name: 'CosineAnnealingLR', options: { tMax: [size], etaMin: [nonNegative, 0] } });
  }

  protected rate({ epoch, lr, initialLr }: RateContext): number {
    const { tMax, etaMin } = this.options;
    if (epoch === 0) return lr;
    const [before, now] = [cosineFall((epoch - 1) / tMax), cosineFall(epoch / tMax)];
    // At the minimum `before` is 0, so the next rate comes from the initial one.
    if ((epoch - 1) % (2 * tMax) === tMax) return lr + (initialLr - etaMin) * now;
    return etaMin + (lr - etaMin) * (now / before);
  }

  protected override closedForm({ epoch, initialLr }: RateContext): number {
    const { tMax, etaMin } = this.options;
    return etaMin + (initialLr - etaMin) * cosineFall(epoch / tMax);
  }
}

/** Cosine annealing that starts again after `t0` steps, each period `tMult` (default 1) times the last. */
export class CosineAnnealingWarmRestarts extends LRScheduler<{ t0: number; tMult: number; etaMin: number }> {
  constructor(optimizer: Optimizer, options: { t0: number; tMult?: number; etaMin?: number }) {
    const schema = { t0: [size], tMult: [size, 1], etaMin: [nonNegative, 0] } as const;
    super(optimizer, options, { name: 'CosineAnnealingWarmRestarts', options: schema });
  }

  protected rate({ epoch, initialLr }: RateContext): number {
    const { t0, tMult, etaMin } = this.options;
    let [position, period] = [tMult === 1 ? epoch % t0 : epoch, t0];
    while (position >= period) [position, period] = [position - period, period * tMult];
    return etaMin + (initialLr - etaMin) * cosineFall(position / period);
  }
}

type Factor = (epoch: number) => number;

/** Sets the rate to the initial rate times `lrLambda(step)`. An array gives a function for each group. */
export class LambdaLR extends LRScheduler<{ lrLambda: Factor | readonly Factor[] }> {
  constructor(optimizer: Optimizer, options: Factor | { lrLambda: Factor | readonly Factor[] }) {
    const named = typeof options === 'function' ? { lrLambda: options } : options;
    super(optimizer, named, { name: 'LambdaLR', options: { lrLambda: [oneOrEach(callable)] } });
  }

  protected rate({ epoch, initialLr, index }: RateContext): number {
    const factor = forGroup('LambdaLR', 'lrLambda', this.options.lrLambda, this.optimizer, index)(epoch);
    return initialLr * check('LambdaLR', `lrLambda(${epoch})`, factor, nonNegative);
  }
}
