// Loss scaling for float16, whose small gradients would otherwise round to zero.
import { full, keep, noGrad, where } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import {
  aTensor,
  check,
  count,
  flag,
  nonNegative,
  numberRule,
  positive,
  readOptions,
  record,
  size,
} from '../core/rules.js';
import type { Schema } from '../core/rules.js';
import { ops } from '../core/tensor.js';
import { tracing } from '../core/tracing.js';
import type { Optimizer } from './optimizer.js';
import { anOptimizer } from './scheduler.js';

interface Policy {
  /** Multiplies the scale after `growthInterval` steps in a row with finite gradients. */
  growthFactor: number;
  /** Multiplies the scale after a step with gradients that are not finite. */
  backoffFactor: number;
  growthInterval: number;
}

export interface GradScalerOptions extends Partial<Policy> {
  initScale?: number;
  /** When false, it scales nothing and always steps, so one loop serves every precision. */
  enabled?: boolean;
}

export interface GradScalerState extends Policy {
  scale: number;
  /** Finite steps since the scale last changed. */
  growthTracker: number;
}

const POLICY: Schema<Policy> = {
  growthFactor: [numberRule('a number above 1', (n) => n > 1), 2],
  backoffFactor: [numberRule('a number between 0 and 1', (n) => n > 0 && n < 1), 0.5],
  growthInterval: [size, 2000],
};

/** Each iteration: `scaler.scale(loss).backward(); scaler.step(optimizer); scaler.update();` */
export class GradScaler {
  readonly enabled: boolean;
  /** The state when it was made or loaded. Its scale and tracker move on in `#tensors`. */
  #state: GradScalerState;
  /** On the device, so that a compiled step need not read them. */
  #tensors: { scale: Tensor; growthTracker: Tensor } | undefined;
  /** The optimizers unscaled since the last `update()`. */
  readonly #unscaled = new Map<Optimizer, { isFinite: Tensor; stepped: boolean }>();

  constructor(options?: GradScalerOptions) {
    const { initScale, enabled, ...policy } = readOptions<Required<GradScalerOptions>>('GradScaler', options, {
      initScale: [positive, 2 ** 16],
      ...POLICY,
      enabled: [flag, true],
    });
    this.enabled = enabled;
    this.#state = { ...policy, scale: Math.fround(initScale), growthTracker: 0 };
  }

  /** The factor that `scale` applies. */
  getScale(): number {
    return this.enabled ? this.stateDict().scale : 1;
  }

  /** The loss times the current scale. */
  scale(loss: Tensor): Tensor {
    check('GradScaler.scale', 'the loss', loss, aTensor);
    if (!this.enabled) return loss;
    // The default scale is itself past the largest float16.
    return (loss.dtype === 'float16' ? loss.to('float32') : loss).mul(this.#tensorsOn(loss).scale);
  }

  /** Divides the gradients by the scale. `step` does it for you; call it first if you clip. */
  unscale_(optimizer: Optimizer): void {
    const op = 'GradScaler.unscale_';
    check(op, 'the argument', optimizer, anOptimizer);
    if (!this.enabled) return;
    if (this.#unscaled.size === 0) {
      tracing.current?.guard('a GradScaler without calling its update()', () => this.#unscaled.size);
    }
    if (this.#unscaled.has(optimizer))
      throw new Error(`${op}: these gradients are already unscaled. Call update() first`);
    const params = optimizer.paramGroups.flatMap((group) => group.params).filter((param) => param.grad);
    if (params.length === 0) throw new Error(`${op}: no parameter has a gradient. Call scale(loss).backward() first`);
    if (params.some((param) => param.dtype === 'float16')) {
      throw new Error(`${op}: float16 gradients would vanish again. Keep parameters in float32 and use autocast`);
    }
    ops.scaleGrads(params, this.#tensorsOn(params[0]).scale.reciprocal());
    this.#unscaled.set(optimizer, { isFinite: keep(ops.gradNorm(params, Infinity).isFinite()), stepped: false });
  }

  /**
   * Steps the optimizer unless a gradient is NaN or infinite, and returns whether it did.
   * Inside `compile` the device decides without telling, and this returns true.
   */
  step(optimizer: Optimizer): boolean {
    check('GradScaler.step', 'the argument', optimizer, anOptimizer);
    if (!this.#unscaled.has(optimizer)) this.unscale_(optimizer);
    const status = this.#unscaled.get(optimizer);
    if (status?.stepped) throw new Error('GradScaler.step: this optimizer has already stepped. Call update() first');
    const steps = !status || tracing.current !== undefined || status.isFinite.item() === 1;
    ops.writeOnlyIf(status?.isFinite);
    try {
      if (steps) optimizer.step();
    } finally {
      ops.writeOnlyIf(undefined);
    }
    if (status) status.stepped = true;
    return steps;
  }

  /** Ends an iteration: shrinks the scale after an overflow, grows it after a run without one, or sets `newScale`. */
  update(newScale?: number): void {
    if (!this.enabled) return;
    if (newScale !== undefined) {
      const scale = Math.fround(check('GradScaler.update', 'newScale', newScale, positive));
      if (this.#tensors) this.#tensors.scale.fill_(scale);
      else this.#state.scale = scale;
    } else if (this.#unscaled.size === 0) {
      throw new Error('GradScaler.update: no optimizer has stepped since the last update. Call step(optimizer) first');
    } else {
      const flags = [...this.#unscaled.values()].map((status) => status.isFinite);
      noGrad(() => this.#adapt(flags.reduce((all, flag) => all.logicalAnd(flag.to(all.device)))));
    }
    this.#unscaled.clear();
  }

  #adapt(isFinite: Tensor): void {
    const { growthFactor, backoffFactor, growthInterval } = this.#state;
    const { scale, growthTracker } = this.#tensorsOn(isFinite);
    const [run, grown] = [growthTracker.add(1).mul(isFinite), scale.mul(growthFactor)];
    const isDue = run.ge(growthInterval);
    scale.copy_(where(isFinite, where(isDue.logicalAnd(grown.isFinite()), grown, scale), scale.mul(backoffFactor)));
    growthTracker.copy_(where(isDue, 0, run));
  }

  /** The scale and the tracker, on the device of `tensor`. */
  #tensorsOn({ device }: Tensor): { scale: Tensor; growthTracker: Tensor } {
    const { scale, growthTracker } = (this.#tensors ??= {
      scale: keep(full([], this.#state.scale, { device })),
      growthTracker: keep(full([], this.#state.growthTracker, { device, dtype: 'int64' })),
    });
    [scale, growthTracker].forEach((tensor) => tensor.hotSwapDevice(device));
    tracing.current?.guard("a GradScaler's state", () => this.#tensors);
    return this.#tensors;
  }

  stateDict(): GradScalerState {
    const moved = this.#tensors && {
      scale: this.#tensors.scale.item(),
      growthTracker: this.#tensors.growthTracker.item(),
    };
    return { ...this.#state, ...moved };
  }

  /** Throws what `loadStateDict` would, and changes nothing. */
  checkStateDict(state: GradScalerState): void {
    readState(state);
  }

  loadStateDict(state: GradScalerState): void {
    this.#state = readState(state);
    this.#tensors = undefined;
    this.#unscaled.clear();
  }
}

function readState(state: GradScalerState): GradScalerState {
  const op = 'GradScaler.loadStateDict';
  const schema: Schema<GradScalerState> = { ...POLICY, scale: [nonNegative], growthTracker: [count] };
  return readOptions(op, check(op, 'the state', state, record), schema);
}
