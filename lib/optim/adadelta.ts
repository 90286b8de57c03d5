// Adadelta: the settings and the state. The update is one native op, in src/ops/adaptive.rs.
import { flag, fraction, nameArguments, nonNegative } from '../core/rules.js';
import { ops } from '../core/tensor.js';
import type { GroupState, ParamState } from './group-state.js';
import { Optimizer, type OptimizerDefinition } from './optimizer.js';
import { liveSettings, type Params } from './param-group.js';

export interface AdadeltaSettings {
  lr: number;
  /** The decay of the running averages. */
  rho: number;
  eps: number;
  weightDecay: number;
  maximize: boolean;
}

const DEFINITION: OptimizerDefinition<AdadeltaSettings> = {
  name: 'Adadelta',
  schema: {
    lr: [nonNegative, 1],
    rho: [fraction, 0.9],
    eps: [nonNegative, 1e-6],
    weightDecay: [nonNegative, 0],
    maximize: [flag, false],
  },
  columns: { required: ['step', 'squareAvg', 'accDelta'] },
};

/** Scales each gradient by the size of its recent steps over the size of its recent gradients. */
export class Adadelta extends Optimizer<AdadeltaSettings, ParamState> {
  constructor(params: Params<AdadeltaSettings>, options?: Partial<AdadeltaSettings>);
  constructor(params: Params<AdadeltaSettings>, lr: number, options?: Partial<AdadeltaSettings>);
  constructor(params: Params<AdadeltaSettings>, ...args: unknown[]) {
    super(DEFINITION, params, nameArguments('Adadelta', args, ['lr']));
  }

  protected override update(group: AdadeltaSettings, state: GroupState): void {
    const numbers = liveSettings(group, ['lr', 'rho', 'eps', 'weightDecay'], ['weightDecay']);
    const [steps, squares, moves] = ['step', 'squareAvg', 'accDelta'].map((name) => state.column(name));
    ops.adadeltaStep(state.params, steps, squares, moves, ...numbers, group.maximize);
  }
}
