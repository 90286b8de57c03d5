// Adafactor, written on public ops. A matrix's second moments are kept as one mean for each row and each column.
import type { Tensor } from '../core/index.js';
import { floatLimits } from '../core/float-limits.js';
import { flag, nameArguments, nonNegative, numberRule } from '../core/rules.js';
import type { GroupState, ParamState } from './group-state.js';
import { Optimizer, type OptimizerDefinition } from './optimizer.js';
import type { Params } from './param-group.js';

export interface AdafactorSettings {
  /** The largest step, as a share of the parameter's root mean square. */
  lr: number;
  /** At step `t`, the new squares get the weight `t ** beta2Decay`. */
  beta2Decay: number;
  /** Floors for the gradient's size (null is the dtype's epsilon) and for the parameter's. */
  eps: readonly [number | null, number];
  /** An update whose root mean square is above this is scaled down to it. */
  d: number;
  weightDecay: number;
  maximize: boolean;
}

const DEFINITION: OptimizerDefinition<AdafactorSettings> = {
  name: 'Adafactor',
  schema: {
    lr: [nonNegative, 1e-2],
    beta2Decay: [numberRule('a number of 0 or less', (n) => n <= 0), -0.8],
    eps: [
      {
        needs: 'two numbers of 0 or more, of which the first may be null',
        accepts: (v) => Array.isArray(v) && v.length === 2 && [v[0] ?? 0, v[1]].every(nonNegative.accepts),
      },
      [null, 1e-3],
    ],
    d: [numberRule('a number of 1 or more', (n) => n >= 1), 1],
    weightDecay: [nonNegative, 0],
    maximize: [flag, false],
  },
  columns: {
    required: ['step'],
    optional: ['rowVar', 'colVar', 'variance'],
    shapes: {
      rowVar: (shape) => [...shape.slice(0, -1), 1],
      colVar: (shape) => [...shape.slice(0, -2), 1, ...shape.slice(-1)],
    },
  },
};

const rootMeanSquare = (x: Tensor): Tensor => x.square().mean().sqrt();

/** Adaptive steps in little memory: the state of an `n × m` matrix is `n + m` numbers. */
export class Adafactor extends Optimizer<AdafactorSettings, ParamState> {
  constructor(params: Params<AdafactorSettings>, options?: Partial<AdafactorSettings>);
  constructor(params: Params<AdafactorSettings>, lr: number, options?: Partial<AdafactorSettings>);
  constructor(params: Params<AdafactorSettings>, ...args: unknown[]) {
    super(DEFINITION, params, nameArguments('Adafactor', args, ['lr']));
  }

  protected override update(group: AdafactorSettings, state: GroupState): void {
    for (const param of state.params) {
      const dtype = param.dtype === 'float64' ? 'float64' : 'float32';
      const grad = param.grad?.to(dtype);
      if (!grad) continue;
      const step = state.entry(param, 'step').add_(1).to(dtype);
      const gain = step.pow(group.beta2Decay);
      const average = (name: string, squares: Tensor): Tensor => {
        const old = state.entry(param, name);
        return old.copy_(old.lerp(squares, gain));
      };

      const [floor, squares] = [group.eps[0] ?? floatLimits(param.dtype).eps, grad.square()];
      let variance: Tensor;
      if (param.dims < 2) variance = average('variance', squares);
      else {
        const rows = average('rowVar', squares.mean(-1, true));
        variance = rows.div(rows.mean(-2, true).clamp(floor)).mul(average('colVar', squares.mean(-2, true)));
      }
      const direction = grad.mul(variance.clamp(floor ** 2).rsqrt());

      const [values, lr] = [param.to(dtype), this.scalar(() => group.lr, param).to(dtype)];
      const size = rootMeanSquare(values).clamp(group.eps[1]).mul(step.rsqrt().minimum(lr));
      const rate = size.div(rootMeanSquare(direction).div(group.d).clamp(1));
      const decayed = values.mul(this.scalar(() => 1 - group.lr * group.weightDecay, param));
      param.copy_(decayed.add(direction.mul(group.maximize ? rate : rate.neg())));
    }
  }
}
