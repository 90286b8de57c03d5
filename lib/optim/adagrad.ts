// Adagrad: the settings and the state. The update is one native op, in src/ops/adaptive.rs.
import { flag, nameArguments, nonNegative } from '../core/rules.js';
import { ops } from '../core/tensor.js';
import type { GroupState, ParamState } from './group-state.js';
import { Optimizer, type OptimizerDefinition } from './optimizer.js';
import { liveSettings, type Params } from './param-group.js';

export interface AdagradSettings {
  lr: number;
  lrDecay: number;
  weightDecay: number;
  initialAccumulatorValue: number;
  eps: number;
  maximize: boolean;
}

const DEFINITION: OptimizerDefinition<AdagradSettings> = {
  name: 'Adagrad',
  schema: {
    lr: [nonNegative, 1e-2],
    lrDecay: [nonNegative, 0],
    weightDecay: [nonNegative, 0],
    initialAccumulatorValue: [nonNegative, 0],
    eps: [nonNegative, 1e-10],
    maximize: [flag, false],
  },
  columns: { required: ['step', 'sum'] },
};

/** Divides each gradient by the root of the sum of its squares so far. */
export class Adagrad extends Optimizer<AdagradSettings, ParamState> {
  constructor(params: Params<AdagradSettings>, options?: Partial<AdagradSettings>);
  constructor(params: Params<AdagradSettings>, lr: number, options?: Partial<AdagradSettings>);
  constructor(params: Params<AdagradSettings>, ...args: unknown[]) {
    super(DEFINITION, params, nameArguments('Adagrad', args, ['lr']));
  }

  protected override update(group: AdagradSettings, state: GroupState): void {
    const numbers = liveSettings(group, ['lr', 'lrDecay', 'eps', 'weightDecay'], ['weightDecay']);
    const sums = state.column('sum', group.initialAccumulatorValue);
    ops.adagradStep(state.params, state.column('step'), sums, ...numbers, group.maximize);
  }
}
