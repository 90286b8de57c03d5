// RMSprop: the settings and the state. The update is one native op, in src/ops/adaptive.rs.
import { flag, fraction, nameArguments, nonNegative } from '../core/rules.js';
import { ops } from '../core/tensor.js';
import type { GroupState, ParamState } from './group-state.js';
import { Optimizer, type OptimizerDefinition } from './optimizer.js';
import { liveSettings, type Params } from './param-group.js';

export interface RMSpropSettings {
  lr: number;
  /** The decay of the running averages. */
  alpha: number;
  eps: number;
  weightDecay: number;
  momentum: number;
  /** Divides by the gradient's standard deviation rather than its root mean square. */
  centered: boolean;
  maximize: boolean;
}

const DEFINITION: OptimizerDefinition<RMSpropSettings> = {
  name: 'RMSprop',
  schema: {
    lr: [nonNegative, 1e-2],
    alpha: [fraction, 0.99],
    eps: [nonNegative, 1e-8],
    weightDecay: [nonNegative, 0],
    momentum: [nonNegative, 0],
    centered: [flag, false],
    maximize: [flag, false],
  },
  columns: { required: ['step', 'squareAvg'], optional: ['gradAvg', 'momentumBuffer'] },
};

/** Divides each gradient by its running root mean square. */
export class RMSprop extends Optimizer<RMSpropSettings, ParamState> {
  constructor(params: Params<RMSpropSettings>, options?: Partial<RMSpropSettings>);
  constructor(params: Params<RMSpropSettings>, lr: number, options?: Partial<RMSpropSettings>);
  constructor(params: Params<RMSpropSettings>, ...args: unknown[]) {
    super(DEFINITION, params, nameArguments('RMSprop', args, ['lr']));
  }

  protected override update(group: RMSpropSettings, state: GroupState): void {
    const numbers = liveSettings(group, ['lr', 'alpha', 'eps', 'weightDecay', 'momentum'], ['weightDecay', 'momentum']);
    const momentum = numbers.at(-1);
    ops.rmspropStep(
      state.params,
      state.column('step'),
      state.column('squareAvg'),
      group.centered ? state.column('gradAvg') : [],
      momentum === 0 ? [] : state.column('momentumBuffer'),
      ...numbers,
      group.maximize,
    );
  }
}
