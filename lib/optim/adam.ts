// Adam and AdamW: the settings and the state. The update is one native op, in src/ops/adaptive.rs.
import { belowOne, flag, nameArguments, nonNegative } from '../core/rules.js';
import { ops } from '../core/tensor.js';
import type { GroupState, ParamState } from './group-state.js';
import { Optimizer, type OptimizerDefinition } from './optimizer.js';
import { liveSettings, type Params } from './param-group.js';

export interface AdamSettings {
  lr: number;
  beta1: number;
  beta2: number;
  eps: number;
  weightDecay: number;
  /** Divides by the largest second moment so far. */
  amsgrad: boolean;
  maximize: boolean;
}

type AdamArguments =
  | [options?: Partial<AdamSettings>]
  | [lr: number, options: Partial<AdamSettings>]
  | [lr?: number, beta1?: number, beta2?: number, eps?: number, weightDecay?: number];

const IN_ORDER = ['lr', 'beta1', 'beta2', 'eps', 'weightDecay'] as const;

function define(name: string, weightDecay: number): OptimizerDefinition<AdamSettings> {
  return {
    name,
    schema: {
      lr: [nonNegative, 1e-3],
      beta1: [belowOne, 0.9],
      beta2: [belowOne, 0.999],
      eps: [nonNegative, 1e-8],
      weightDecay: [nonNegative, weightDecay],
      amsgrad: [flag, false],
      maximize: [flag, false],
    },
    columns: { required: ['step', 'expAvg', 'expAvgSq'], optional: ['maxExpAvgSq'] },
  };
}

function step(group: AdamSettings, state: GroupState, decoupled: boolean): void {
  ops.adamStep(
    state.params,
    state.column('step'),
    state.column('expAvg'),
    state.column('expAvgSq'),
    group.amsgrad ? state.column('maxExpAvgSq') : [],
    ...liveSettings(group, IN_ORDER, ['weightDecay']),
    decoupled,
    group.maximize,
  );
}

/** Adam. Its `weightDecay` is added to the gradient. */
export class Adam extends Optimizer<AdamSettings, ParamState> {
  constructor(params: Params<AdamSettings>, ...args: AdamArguments) {
    super(define('Adam', 0), params, nameArguments('Adam', args, IN_ORDER));
  }

  protected override update(group: AdamSettings, state: GroupState): void {
    step(group, state, false);
  }
}

/** Adam whose `weightDecay` (default 0.01) shrinks the parameters directly. */
export class AdamW extends Optimizer<AdamSettings, ParamState> {
  constructor(params: Params<AdamSettings>, ...args: AdamArguments) {
    super(define('AdamW', 0.01), params, nameArguments('AdamW', args, IN_ORDER));
  }

  protected override update(group: AdamSettings, state: GroupState): void {
    step(group, state, true);
  }
}
