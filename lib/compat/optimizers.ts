// That package's optimizers and loss scaler, which follow a parameter whose tensor is replaced.

import * as weft from '../index.js';
import type { Parameter } from './module.js';
import { adopt, type Tensor } from './tensor.js';

/** Clips the gradients to `maxNorm`, unless that is 0, and gives their norm from before. */
export function clip(tensors: readonly weft.Tensor[], maxNorm: number): number {
  return weft.clipGradNorm(tensors, maxNorm > 0 ? maxNorm : Infinity).item();
}

export class Optimizer {
  constructor(public parameters: Parameter[]) {}

  /** The tensors that the parameters hold now. */
  protected get tensors(): Tensor[] {
    return [...new Set(this.parameters.map((parameter) => parameter.value))];
  }

  zeroGrad(): void {
    for (const tensor of this.tensors) tensor.grad = null;
  }
}

export class SGD extends Optimizer {
  constructor(
    parameters: Parameter[],
    public lr = 1,
  ) {
    super(parameters);
  }

  step(): void {
    new weft.SGD(this.tensors, this.lr).step();
  }
}

export interface AdamOptions {
  lr?: number;
  beta1?: number;
  beta2?: number;
  eps?: number;
  weightDecay?: number;
}

/** Weft's `AdamW`, with one step count for all parameters. */
export class Adam extends Optimizer {
  lr: number;
  beta1: number;
  beta2: number;
  eps: number;
  weightDecay: number;
  /** The steps taken, which sets the bias correction. */
  t = 0;
  #inner: weft.AdamW | undefined;
  /** The count that every parameter's state holds, if they all hold one. */
  #countInState: number | undefined;

  constructor(parameters: Parameter[], options: AdamOptions = {}) {
    super(parameters);
    const { lr = 6e-4, beta1 = 0.9, beta2 = 0.95, eps = 1e-8, weightDecay = 0 } = options;
    [this.lr, this.beta1, this.beta2, this.eps, this.weightDecay] = [lr, beta1, beta2, eps, weightDecay];
  }

  /** Clips the gradients to `maxNorm`, unless that is 0, and updates the parameters. Returns the norm from before. */
  step(maxNorm = 0): number {
    const { tensors, lr, beta1, beta2, eps, weightDecay } = this;
    const norm = clip(tensors, maxNorm);
    const inner = this.#over(tensors);
    Object.assign(inner.paramGroups[0], { lr, beta1, beta2, eps, weightDecay });
    if (this.#countInState !== this.t) this.#writeCount(inner, tensors);
    inner.step();
    this.t++;
    this.#countInState = tensors.every((tensor) => tensor.grad) ? this.t : undefined;
    return norm;
  }

  /** When a parameter's tensor has been replaced, its moments carry over if the shape is the same. */
  #over(tensors: Tensor[]): weft.AdamW {
    const before = this.#inner?.paramGroups[0].params ?? [];
    if (this.#inner && before.length === tensors.length && before.every((old, i) => old === tensors[i]))
      return this.#inner;
    const next = new weft.AdamW(tensors);
    const fitting = Object.entries(this.#inner?.stateDict().state ?? {}).filter(
      ([position, { expAvg }]) => String(expAvg.shape) === String(tensors[Number(position)]?.shape),
    );
    next.loadStateDict({ ...next.stateDict(), state: Object.fromEntries(fitting) });
    this.#countInState = undefined;
    return (this.#inner = next);
  }

  #writeCount(inner: weft.AdamW, tensors: Tensor[]): void {
    const saved = inner.stateDict();
    const known = Object.keys(saved.state).length;
    tensors.forEach((tensor, position) => {
      if (!tensor.grad) return;
      const zeros = (): weft.Tensor => weft.zerosLike(tensor);
      saved.state[position] ??= { step: weft.zeros([], { dtype: 'int64' }), expAvg: zeros(), expAvgSq: zeros() };
      saved.state[position].step.fill_(this.t);
    });
    if (Object.keys(saved.state).length > known) inner.loadStateDict(saved);
  }
}

export class GradScaler {
  readonly #inner: weft.GradScaler;

  constructor(options?: Omit<weft.GradScalerOptions, 'enabled'>) {
    this.#inner = new weft.GradScaler(options);
  }

  getScale(): number {
    return this.#inner.getScale();
  }

  scaleLoss(loss: Tensor): Tensor {
    return adopt(this.#inner.scale(loss));
  }

  /** Steps on the unscaled gradients and adjusts the scale. If one is not finite, it drops them all instead. */
  unscaleAndStep(optimizer: Adam | SGD, maxNorm = 0): { gradNorm: number; skipped: boolean } {
    const tensors = optimizer.parameters.map((parameter) => parameter.value);
    // Weft's scaler finds the gradients through an optimizer.
    this.#inner.unscale_(new weft.SGD(tensors, 0));
    this.#inner.update();
    const gradNorm = clip(tensors, maxNorm);
    const skipped = !Number.isFinite(gradNorm);
    if (skipped) optimizer.zeroGrad();
    else optimizer.step();
    return { gradNorm, skipped };
  }
}
