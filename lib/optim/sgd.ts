// SGD: the settings and the state. The update is one native op, in src/ops/optimizer.rs.
import { flag, fraction, nameArguments, nonNegative } from '../core/rules.js';
import { ops } from '../core/tensor.js';
import type { GroupState, ParamState } from './group-state.js';
import { Optimizer, type OptimizerDefinition } from './optimizer.js';
import { liveSettings, type Params } from './param-group.js';

export interface SGDSettings {
  lr: number;
  momentum: number;
  dampening: number;
  weightDecay: number;
  nesterov: boolean;
  maximize: boolean;
}

const DEFINITION: OptimizerDefinition<SGDSettings> = {
  name: 'SGD',
  schema: {
    lr: [nonNegative, 1e-3],
    momentum: [nonNegative, 0],
    dampening: [fraction, 0],
    weightDecay: [nonNegative, 0],
    nesterov: [flag, false],
    maximize: [flag, false],
  },
  columns: { required: ['step'], optional: ['momentumBuffer'] },
  checkGroup({ nesterov, momentum, dampening }) {
    if (nesterov && (momentum === 0 || dampening !== 0)) {
      throw new Error(
        `SGD: nesterov needs momentum and no dampening, got momentum ${momentum} and dampening ${dampening}`,
      );
    }
  },
};

/** Stochastic gradient descent, with optional momentum. */
export class SGD extends Optimizer<SGDSettings, ParamState> {
  constructor(params: Params<SGDSettings>, options?: Partial<SGDSettings>);
  constructor(params: Params<SGDSettings>, lr: number, options?: Partial<SGDSettings>);
  constructor(params: Params<SGDSettings>, ...args: unknown[]) {
    super(DEFINITION, params, nameArguments('SGD', args, ['lr']));
  }

  protected override update(group: SGDSettings, state: GroupState): void {
    const numbers = liveSettings(group, ['lr', 'momentum', 'dampening', 'weightDecay'], ['momentum', 'weightDecay']);
    const [, momentum] = numbers;
    const buffers = momentum === 0 ? [] : state.column('momentumBuffer');
    ops.sgdStep(state.params, state.column('step'), buffers, ...numbers, group.nesterov, group.maximize);
  }
}
