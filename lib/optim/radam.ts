// RAdam and NAdam, two variants of Adam: the settings and the state. Each update is one op in src/ops/adaptive.rs.
import { belowOne, flag, nameArguments, nonNegative } from '../core/rules.js';
import type { Schema } from '../core/rules.js';
import { ops } from '../core/tensor.js';
import type { AdamSettings } from './adam.js';
import type { GroupState, ParamState } from './group-state.js';
import { Optimizer, type OptimizerDefinition } from './optimizer.js';
import { liveSettings, type Params } from './param-group.js';

export interface RAdamSettings extends Omit<AdamSettings, 'amsgrad'> {
  /** Shrinks the parameters directly, as AdamW does. */
  decoupledWeightDecay: boolean;
}

export interface NAdamSettings extends RAdamSettings {
  /** How quickly the momentum rises from half of `beta1` to all of it. */
  momentumDecay: number;
}

const SCHEMA: Schema<RAdamSettings> = {
  lr: [nonNegative, 1e-3],
  beta1: [belowOne, 0.9],
  beta2: [belowOne, 0.999],
  eps: [nonNegative, 1e-8],
  weightDecay: [nonNegative, 0],
  decoupledWeightDecay: [flag, false],
  maximize: [flag, false],
};

const RADAM: OptimizerDefinition<RAdamSettings> = {
  name: 'RAdam',
  schema: SCHEMA,
  columns: { required: ['step', 'expAvg', 'expAvgSq'] },
};

const NADAM: OptimizerDefinition<NAdamSettings> = {
  name: 'NAdam',
  schema: { ...SCHEMA, lr: [nonNegative, 2e-3], momentumDecay: [nonNegative, 4e-3] },
  columns: { required: ['step', 'muProduct', 'expAvg', 'expAvgSq'], shapes: { muProduct: () => [] } },
};

/** Rectified Adam: it damps the early steps, whose second moments are noisy, and so needs no warm-up. */
export class RAdam extends Optimizer<RAdamSettings, ParamState> {
  constructor(params: Params<RAdamSettings>, options?: Partial<RAdamSettings>);
  constructor(params: Params<RAdamSettings>, lr: number, options?: Partial<RAdamSettings>);
  constructor(params: Params<RAdamSettings>, ...args: unknown[]) {
    super(RADAM, params, nameArguments('RAdam', args, ['lr']));
  }

  protected override update(group: RAdamSettings, state: GroupState): void {
    ops.radamStep(
      state.params,
      state.column('step'),
      state.column('expAvg'),
      state.column('expAvgSq'),
      ...liveSettings(group, ['lr', 'beta1', 'beta2', 'eps', 'weightDecay'], ['weightDecay']),
      group.decoupledWeightDecay,
      group.maximize,
    );
  }
}

/** Adam with Nesterov's momentum. */
export class NAdam extends Optimizer<NAdamSettings, ParamState> {
  constructor(params: Params<NAdamSettings>, options?: Partial<NAdamSettings>);
  constructor(params: Params<NAdamSettings>, lr: number, options?: Partial<NAdamSettings>);
  constructor(params: Params<NAdamSettings>, ...args: unknown[]) {
    super(NADAM, params, nameArguments('NAdam', args, ['lr']));
  }

  protected override update(group: NAdamSettings, state: GroupState): void {
    ops.nadamStep(
      state.params,
      state.column('step'),
      state.column('muProduct', 1),
      state.column('expAvg'),
      state.column('expAvgSq'),
      ...liveSettings(group, ['lr', 'beta1', 'beta2', 'eps', 'weightDecay', 'momentumDecay'], ['weightDecay']),
      group.decoupledWeightDecay,
      group.maximize,
    );
  }
}
