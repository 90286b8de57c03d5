import { nativeEffect } from '../core/bridge.js';
import { flag, nameArguments, nonNegative } from '../nn/rules.js';
import type { GroupState } from './group-state.js';
import { liveSettings, Optimizer } from './optimizer.js';
import type { Algorithm, Params } from './optimizer.js';

const adagradStep = nativeEffect('adagradStep');

export interface AdagradSettings {
  lr: number;
  lrDecay: number;
  weightDecay: number;
  initialAccumulatorValue: number;
  eps: number;
  maximize: boolean;
}

const ALGORITHM: Algorithm<AdagradSettings> = {
  name: 'Adagrad',
  schema: {
    lr: [nonNegative, 1e-2],
    lrDecay: [nonNegative, 0],
    weightDecay: [nonNegative, 0],
    initialAccumulatorValue: [nonNegative, 0],
    eps: [nonNegative, 1e-10],
    maximize: [flag, false],
  },
  state: { always: ['step', 'sum'], sometimes: [] },
};

/** Divides each gradient by the root of the sum of its squares so far. */
export class Adagrad extends Optimizer<AdagradSettings> {
  constructor(params: Params<AdagradSettings>, options?: Partial<AdagradSettings>);
  constructor(params: Params<AdagradSettings>, lr: number, options?: Partial<AdagradSettings>);
  constructor(params: Params<AdagradSettings>, ...args: unknown[]) {
    super(ALGORITHM, params, nameArguments('Adagrad', args, ['lr']));
  }

  protected update(group: AdagradSettings, state: GroupState): void {
    const numbers = liveSettings(group, ['lr', 'lrDecay', 'eps', 'weightDecay'], ['weightDecay']);
    const sums = state.column('sum', group.initialAccumulatorValue);
    adagradStep(state.params, state.column('step'), sums, ...numbers, group.maximize);
  }
}
