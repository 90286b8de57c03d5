// Loss scaling for float16, whose small gradients would otherwise round to zero.
import { nativeEffect } from '../core/bridge.js';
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
} from '../nn/rules.js';
import type { Schema } from '../nn/rules.js';
import { gradNorm } from './clip.js';
import type { Optimizer } from './optimizer.js';
import { anOptimizer } from './scheduler.js';

const scaleGrads = nativeEffect('scaleGrads');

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
  #state: GradScalerState;
  /** The optimizers unscaled since the last `update()`. */
  readonly #unscaled = new Map<Optimizer, { isFinite: boolean; stepped: boolean }>();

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
    return this.enabled ? this.#state.scale : 1;
  }

  /** The loss times the current scale. */
  scale(loss: Tensor): Tensor {
    check('GradScaler.scale', 'the loss', loss, aTensor);
    if (!this.enabled) return loss;
    // The default scale is itself past the largest float16.
    return (loss.dtype === 'float16' ? loss.to('float32') : loss).mul(this.#state.scale);
  }

  /** Divides the gradients by the scale. `step` does it for you; call it first if you clip. */
  unscale_(optimizer: Optimizer): void {
    const op = 'GradScaler.unscale_';
    check(op, 'the argument', optimizer, anOptimizer);
    if (!this.enabled) return;
    if (this.#unscaled.has(optimizer))
      throw new Error(`${op}: these gradients are already unscaled. Call update() first`);
    const params = optimizer.paramGroups.flatMap((group) => group.params).filter((param) => param.grad);
    if (params.length === 0) throw new Error(`${op}: no parameter has a gradient. Call scale(loss).backward() first`);
    if (params.some((param) => param.dtype === 'float16')) {
      throw new Error(`${op}: float16 gradients would vanish again. Keep parameters in float32 and use autocast`);
    }
    scaleGrads(params, 1 / this.#state.scale);
    this.#unscaled.set(optimizer, { isFinite: Number.isFinite(gradNorm(params, Infinity).item()), stepped: false });
  }

  /** Steps the optimizer unless a gradient is NaN or infinite, and returns whether it did. */
  step(optimizer: Optimizer): boolean {
    check('GradScaler.step', 'the argument', optimizer, anOptimizer);
    if (!this.#unscaled.has(optimizer)) this.unscale_(optimizer);
    const status = this.#unscaled.get(optimizer) ?? { isFinite: true, stepped: false };
    if (status.stepped) throw new Error('GradScaler.step: this optimizer has already stepped. Call update() first');
    if (status.isFinite) optimizer.step();
    status.stepped = true;
    return status.isFinite;
  }

  /** Ends an iteration: shrinks the scale after an overflow, grows it after a run without one, or sets `newScale`. */
  update(newScale?: number): void {
    if (!this.enabled) return;
    const state = this.#state;
    if (newScale !== undefined) {
      state.scale = Math.fround(check('GradScaler.update', 'newScale', newScale, positive));
    } else if (this.#unscaled.size === 0) {
      throw new Error('GradScaler.update: no optimizer has stepped since the last update. Call step(optimizer) first');
    } else if ([...this.#unscaled.values()].some((status) => !status.isFinite)) {
      state.scale = Math.fround(state.scale * state.backoffFactor);
      state.growthTracker = 0;
    } else if (++state.growthTracker >= state.growthInterval) {
      const grown = Math.fround(state.scale * state.growthFactor);
      if (Number.isFinite(grown)) state.scale = grown;
      state.growthTracker = 0;
    }
    this.#unscaled.clear();
  }

  stateDict(): GradScalerState {
    return { ...this.#state };
  }

  /** Throws what `loadStateDict` would, and changes nothing. */
  checkStateDict(state: GradScalerState): void {
    readState(state);
  }

  loadStateDict(state: GradScalerState): void {
    this.#state = readState(state);
    this.#unscaled.clear();
  }
}

function readState(state: GradScalerState): GradScalerState {
  const op = 'GradScaler.loadStateDict';
  const schema: Schema<GradScalerState> = { ...POLICY, scale: [nonNegative], growthTracker: [count] };
  return readOptions(op, check(op, 'the state', state, record), schema);
}
