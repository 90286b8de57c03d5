// The one-cycle policy: the rate rises and then falls far, while momentum does the opposite.
import { belowOne, flag, fraction, oneOf, oneOrEach, optional, positive, size } from '../core/rules.js';
import type { Schema } from '../core/rules.js';
import type { Optimizer } from './optimizer.js';
import { forGroup, LRScheduler } from './scheduler.js';
import type { RateContext } from './scheduler.js';
import { cosineFall } from './schedules.js';

type PerGroup = number | readonly number[];

interface Settings {
  maxLr: PerGroup;
  /** Give this, or `epochs` and `stepsPerEpoch`. */
  totalSteps?: number;
  epochs?: number;
  stepsPerEpoch?: number;
  /** The share of the steps in which the rate rises. */
  pctStart: number;
  annealStrategy: 'cos' | 'linear';
  /** Whether to set the optimizer's `momentum` or `beta1` too. */
  cycleMomentum: boolean;
  baseMomentum: PerGroup;
  maxMomentum: PerGroup;
  /** The first rate is `maxLr / divFactor`. */
  divFactor: number;
  /** The last rate is the first divided by this. */
  finalDivFactor: number;
  /** Falls back to the first rate as fast as it rose, and only then to the last. */
  threePhase: boolean;
}

export type OneCycleOptions = Partial<Settings> & Pick<Settings, 'maxLr'>;

const NAME = 'OneCycleLR';
const SCHEMA: Schema<Settings> = {
  maxLr: [oneOrEach(positive)],
  totalSteps: [optional(size)],
  epochs: [optional(size)],
  stepsPerEpoch: [optional(size)],
  pctStart: [fraction, 0.3],
  annealStrategy: [oneOf('cos', 'linear'), 'cos'],
  cycleMomentum: [flag, true],
  baseMomentum: [oneOrEach(belowOne), 0.85],
  maxMomentum: [oneOrEach(belowOne), 0.95],
  divFactor: [positive, 25],
  finalDivFactor: [positive, 1e4],
  threePhase: [flag, false],
};

/** Warms up to `maxLr` and anneals over a known number of steps. Step it after every batch. */
export class OneCycleLR extends LRScheduler<Settings> {
  constructor(optimizer: Optimizer, options: OneCycleOptions) {
    super(optimizer, options, { name: NAME, options: SCHEMA });
  }

  protected override scheduledKeys(): string[] {
    return [...super.scheduledKeys(), ...(this.options.cycleMomentum ? ['beta1', 'momentum'] : [])];
  }

  protected rate({ epoch, group, index }: RateContext): number {
    const { totalSteps, epochs = NaN, stepsPerEpoch = NaN, pctStart, threePhase, ...options } = this.options;
    const total = totalSteps ?? epochs * stepsPerEpoch;
    if (Number.isNaN(total)) throw new Error(`${NAME}: needs the option totalSteps, or both epochs and stepsPerEpoch`);
    if (epoch > total) throw new Error(`${NAME}: was made for ${total} steps, got step ${epoch}`);

    const [peak, low, high] = (['maxLr', 'baseMomentum', 'maxMomentum'] as const).map((name) =>
      forGroup(NAME, name, options[name], this.optimizer, index),
    );
    const first = peak / options.divFactor;
    const rise = pctStart * total - 1;
    const corners = [
      { step: 0, lr: first, momentum: high },
      { step: rise, lr: peak, momentum: low },
      ...(threePhase ? [{ step: 2 * rise, lr: first, momentum: high }] : []),
      { step: total - 1, lr: first / options.finalDivFactor, momentum: high },
    ];
    let next = 1;
    while (next < corners.length - 1 && epoch > corners[next].step) next++;
    const [from, to] = [corners[next - 1], corners[next]];
    const progress = to.step === from.step ? 1 : (epoch - from.step) / (to.step - from.step);
    const remaining = options.annealStrategy === 'cos' ? cosineFall(progress) : 1 - progress;

    if (options.cycleMomentum) {
      const key = 'beta1' in group ? 'beta1' : 'momentum';
      if (!(key in group))
        throw new Error(`${NAME}: this optimizer has no momentum to cycle. Pass cycleMomentum: false`);
      const momentum = to.momentum + (from.momentum - to.momentum) * remaining;
      // The step after the last overshoots a linear phase. No update uses it, so it need only be valid.
      group[key] = epoch < total ? momentum : to.momentum;
    }
    group.initialLr = first;
    return Math.max(0, to.lr + (from.lr - to.lr) * remaining);
  }
}
