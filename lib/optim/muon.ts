// Muon, written on public ops: momentum, then an update whose singular values are all pushed towards 1.
import type { Tensor } from '../core/index.js';
import {
  finite,
  flag,
  formatShape,
  fraction,
  listOf,
  nameArguments,
  nonNegative,
  numberRule,
  oneOf,
} from '../core/rules.js';
import type { GroupState, ParamState } from './group-state.js';
import { Optimizer, type OptimizerDefinition } from './optimizer.js';
import type { Params } from './param-group.js';

/** Factors on the learning rate that make up for a matrix's shape. */
const LR_ADJUSTMENTS = {
  original: (rows: number, columns: number) => Math.sqrt(Math.max(1, rows / columns)),
  match_rms_adamw: (rows: number, columns: number) => 0.2 * Math.sqrt(Math.max(rows, columns)),
  spectral_unclamped: (rows: number, columns: number) => Math.sqrt(rows / columns),
};

export interface MuonSettings {
  lr: number;
  weightDecay: number;
  momentum: number;
  nesterov: boolean;
  /** The coefficients of the Newton-Schulz polynomial. */
  nsCoefficients: readonly [number, number, number];
  eps: number;
  nsSteps: number;
  adjustLrFn: keyof typeof LR_ADJUSTMENTS;
}

const DEFINITION: OptimizerDefinition<MuonSettings> = {
  name: 'Muon',
  schema: {
    lr: [nonNegative, 1e-3],
    weightDecay: [nonNegative, 0.1],
    momentum: [fraction, 0.95],
    nesterov: [flag, true],
    nsCoefficients: [listOf(finite, 3), [3.4445, -4.775, 2.0315]],
    eps: [nonNegative, 1e-7],
    nsSteps: [numberRule('a whole number from 0 to 99', (n) => Number.isInteger(n) && n >= 0 && n < 100), 5],
    adjustLrFn: [oneOf(...Object.keys(LR_ADJUSTMENTS)), 'original'],
  },
  columns: { required: ['momentumBuffer'] },
  checkGroup(_, params) {
    const other = params.find((param) => param.dims !== 2);
    if (other)
      throw new Error(`Muon: trains matrices only, got shape ${formatShape(other.shape)}. Give the rest to AdamW`);
  },
};

/** PyTorch iterates in bfloat16, rounding once after each product-and-sum. Rounding alike gives its numbers. */
function rounded(x: Tensor): Tensor {
  return x.to('bfloat16').to('float32');
}

/** Newton-Schulz iteration: close to `U·Vᵀ`, where `matrix = U·S·Vᵀ`, from matrix products alone. */
function orthogonalise(matrix: Tensor, { nsCoefficients: [a, b, c], nsSteps, eps }: MuonSettings): Tensor {
  // On a wide matrix, the Gram matrix is the smaller of the two.
  const isTall = matrix.shape[0] > matrix.shape[1];
  let x = rounded(isTall ? matrix.transpose(0, 1) : matrix);
  x = rounded(x.div(rounded(x.norm().clamp(eps))));
  for (let step = 0; step < nsSteps; step++) {
    const gram = rounded(x.matmul(x.transpose(0, 1)));
    const polynomial = rounded(gram.mul(b).add(gram.matmul(gram).mul(c)));
    x = rounded(x.mul(a).add(polynomial.matmul(x)));
  }
  return isTall ? x.transpose(0, 1) : x;
}

/** Muon, for the weight matrices of hidden layers. Train biases, norms and embeddings with AdamW beside it. */
export class Muon extends Optimizer<MuonSettings, ParamState> {
  constructor(params: Params<MuonSettings>, options?: Partial<MuonSettings>);
  constructor(params: Params<MuonSettings>, lr: number, options?: Partial<MuonSettings>);
  constructor(params: Params<MuonSettings>, ...args: unknown[]) {
    super(DEFINITION, params, nameArguments('Muon', args, ['lr']));
  }

  protected override update(group: MuonSettings, state: GroupState): void {
    state.column('momentumBuffer').forEach((average, i) => {
      const param = state.params[i];
      const grad = param.grad?.to(average.dtype);
      if (!grad) return;
      const scalar = (read: () => number) => this.scalar(read, param);
      const gain = scalar(() => 1 - group.momentum);
      average.copy_(average.lerp(grad, gain));
      const momentum = group.nesterov && scalar(() => group.momentum);
      const direction = orthogonalise(momentum ? grad.lerp(average, momentum) : average, group);
      const adjustment = LR_ADJUSTMENTS[group.adjustLrFn](param.shape[0], param.shape[1]);
      const decayed = param.to(average.dtype).mul(scalar(() => 1 - group.lr * group.weightDecay));
      param.copy_(decayed.sub(direction.to(average.dtype).mul(scalar(() => group.lr * adjustment))));
    });
  }
}
