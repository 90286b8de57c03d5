// L-BFGS: Newton's method on all the parameters as one vector, with the curvature estimated from the last few steps.
import { cat, enableGrad, noGrad, Tensor, zerosLike } from '../core/index.js';
import { describeValue } from '../core/options.js';
import { flag, nameArguments, nonNegative, oneOf, optional, size } from '../core/rules.js';
import { tracing } from '../core/tracing.js';
import { strongWolfe, type Probe } from './line-search.js';
import { Optimizer, type OptimizerDefinition } from './optimizer.js';
import type { ParamGroupOptions, Params } from './param-group.js';

export interface LBFGSSettings {
  lr: number;
  /** The most iterations in one `step`. */
  maxIter: number;
  /** A `step` ends once it has called the closure this often. By default `1.25 × maxIter`. */
  maxEval?: number;
  /** It also ends when no gradient is larger than this, */
  toleranceGrad: number;
  /** or when the loss or the parameters change by less than this. */
  toleranceChange: number;
  historySize: number;
  lineSearchFn: 'strong_wolfe' | null;
  maximize: boolean;
}

/** A move, the change of gradient that it caused, and the product of the two. */
interface Secant {
  move: Tensor;
  change: Tensor;
  curvature: number;
}

/** All of it is kept under the first parameter. */
interface LBFGSState {
  history: Secant[];
  /** The last iteration's move, and the gradient from before it. */
  last: { move: Tensor; gradient: Tensor };
  /** The iterations and the calls of the closure so far. */
  nIter: number;
  funcEvals: number;
}

/** The loss and its gradient at the present parameters. */
interface Point {
  loss: number;
  gradient: Tensor;
}

const DEFINITION: OptimizerDefinition<LBFGSSettings> = {
  name: 'LBFGS',
  schema: {
    lr: [nonNegative, 1],
    maxIter: [size, 20],
    maxEval: [optional(size)],
    toleranceGrad: [nonNegative, 1e-7],
    toleranceChange: [nonNegative, 1e-9],
    historySize: [size, 100],
    lineSearchFn: [oneOf('strong_wolfe', null), null],
    maximize: [flag, false],
  },
};

/** Below this, a secant would make the estimate of the Hessian singular. */
const LEAST_CURVATURE = 1e-10;

const dot = (a: Tensor, b: Tensor): Tensor => a.mul(b).sum();
const largest = (x: Tensor): number => x.abs().max().item();

/** The two-loop recursion: minus the gradient, times the inverse Hessian that `history` implies. */
function descentDirection(gradient: Tensor, history: readonly Secant[]): Tensor {
  let direction = gradient.neg();
  const newest = history.at(-1);
  if (!newest) return direction;
  const shares = history.toReversed().map(({ move, change, curvature }) => {
    const share = dot(move, direction).div(curvature);
    direction = direction.sub(change.mul(share));
    return share;
  });
  direction = direction.mul(newest.curvature / dot(newest.change, newest.change).item());
  for (const { move, change, curvature } of history) {
    direction = direction.add(move.mul(shares.pop()!.sub(dot(change, direction).div(curvature))));
  }
  return direction;
}

/** The parameters and the loss, as a function of one vector. */
class Objective {
  evaluations = 0;
  /** What the closure gave first. */
  firstResult: unknown;

  constructor(
    readonly params: readonly Tensor[],
    readonly closure: () => unknown,
    readonly maximize: boolean,
  ) {}

  evaluate(): Point {
    const result = enableGrad(this.closure);
    if (this.evaluations++ === 0) this.firstResult = result;
    const loss = result instanceof Tensor && result.size === 1 ? result.item() : result;
    if (typeof loss !== 'number') {
      throw new Error(`LBFGS: the closure must return the loss, as one number, got ${describeValue(result)}`);
    }
    const gradient = this.#joined((param) => param.grad ?? zerosLike(param));
    return this.maximize ? { loss: -loss, gradient: gradient.neg() } : { loss, gradient };
  }

  read(): Tensor {
    return this.#joined((param) => param);
  }

  write(values: Tensor): void {
    const parts = values.split(this.params.map((param) => param.size));
    this.params.forEach((param, i) => param.copy_(parts[i].reshape(param.shape)));
  }

  #joined(partOf: (param: Tensor) => Tensor): Tensor {
    const joined = cat(this.params.map((param) => partOf(param).reshape(-1)));
    return joined.dtype === 'float64' ? joined : joined.to('float32');
  }
}

/** For smooth losses on a whole data set. Each `step(closure)` runs many iterations, and calls `closure` for each. */
export class LBFGS extends Optimizer<LBFGSSettings, LBFGSState> {
  constructor(params: Params<LBFGSSettings>, options?: Partial<LBFGSSettings>);
  constructor(params: Params<LBFGSSettings>, lr: number, options?: Partial<LBFGSSettings>);
  constructor(params: Params<LBFGSSettings>, ...args: unknown[]) {
    super(DEFINITION, params, nameArguments('LBFGS', args, ['lr']));
  }

  override addParamGroup(group: ParamGroupOptions<LBFGSSettings>): void {
    if (this.paramGroups.length > 0) throw new Error('LBFGS: takes one group, since it steps all parameters together');
    super.addParamGroup(group);
  }

  /** `closure` clears the gradients, computes the loss, calls `backward` and returns the loss. This returns its first. */
  override step(): never;
  override step<Loss>(closure: () => Loss): Loss;
  override step(closure?: () => unknown): unknown {
    tracing.current?.refuse('LBFGS', 'take a step', 'It branches on the loss, so compile its closure instead');
    if (typeof closure !== 'function') {
      throw new Error(`LBFGS: step needs a closure that computes the loss again, got ${describeValue(closure)}`);
    }
    const [group] = this.paramGroups;
    const objective = new Objective(group.params, closure, group.maximize);
    const state = this.state.get(group.params[0]) ?? {};
    this.state.set(group.params[0], state);
    noGrad(() => iterate(objective, state, group));
    state.funcEvals = (state.funcEvals ?? 0) + objective.evaluations;
    return objective.firstResult;
  }
}

function iterate(objective: Objective, state: Partial<LBFGSState>, settings: LBFGSSettings): void {
  const { lr, maxIter, maxEval = Math.floor(1.25 * maxIter), toleranceGrad, toleranceChange } = settings;
  let point = objective.evaluate();
  if (state.last && state.last.move.size !== point.gradient.size) {
    throw new Error(
      `LBFGS: its state is for ${state.last.move.size} numbers, got parameters of ${point.gradient.size}`,
    );
  }
  for (let iteration = 1; !(largest(point.gradient) <= toleranceGrad); iteration++) {
    const { loss, gradient } = point;
    const direction = descentDirection(gradient, remember(state, gradient, settings.historySize));
    const slope = dot(gradient, direction).item();
    // The first direction has the gradient's scale, which says nothing about a good step.
    let step = state.last ? lr : lr * Math.min(1, 1 / gradient.abs().sum().item());
    state.nIter = (state.nIter ?? 0) + 1;
    state.last = { move: direction.mul(step), gradient };
    if (slope > -toleranceChange) return;

    const start = objective.read();
    if (settings.lineSearchFn) {
      const probe = (step: number): Point & Probe => {
        objective.write(start.add(direction.mul(step)));
        const found = objective.evaluate();
        return { ...found, step, slope: dot(found.gradient, direction).item() };
      };
      const limits = {
        firstStep: step,
        retries: maxEval - objective.evaluations,
        resolution: 1e-9 / largest(direction),
      };
      ({ step, ...point } = strongWolfe(probe, { ...point, step: 0, slope }, limits));
      state.last.move = direction.mul(step);
    }
    objective.write(start.add(state.last.move));
    if (iteration === maxIter) return;
    if (!settings.lineSearchFn) point = objective.evaluate();
    const hasSettled = largest(state.last.move) <= toleranceChange || Math.abs(point.loss - loss) < toleranceChange;
    if (hasSettled || objective.evaluations >= maxEval) return;
  }
}

/** Adds what the last move showed to the history, and gives that. */
function remember(state: Partial<LBFGSState>, gradient: Tensor, historySize: number): Secant[] {
  const history = state.history ?? [];
  if (!state.last) return history;
  const [move, change] = [state.last.move, gradient.sub(state.last.gradient)];
  const curvature = dot(move, change).item();
  if (curvature > LEAST_CURVATURE) history.push({ move, change, curvature });
  return (state.history = history.slice(-historySize));
}
