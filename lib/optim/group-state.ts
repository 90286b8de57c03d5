// What an optimizer remembers about one group's parameters, laid out as the arrays that a native step takes.
import { full, keep } from '../core/index.js';
import type { DeviceLike, DType, Tensor } from '../core/index.js';
import { tracing } from '../core/tracing.js';
import { conversions, copyInto } from '../nn/parameter.js';

/** One parameter's state by name, such as `step` and `expAvg`. */
export type ParamState = Record<string, Tensor>;

/** The shape, dtype and device of the state `name` of `param`. Moments of 16-bit parameters are float32. */
export function stateLayout(name: string, param: Tensor): { shape: number[]; dtype: DType; device: DeviceLike } {
  if (name === 'step') return { shape: [], dtype: 'int64', device: param.device };
  return { shape: param.shape, dtype: param.dtype === 'float64' ? 'float64' : 'float32', device: param.device };
}

/** A parameter gets state when it first has a gradient, so a frozen one costs no memory. */
export class GroupState {
  /** The parameters that have state. */
  params: Tensor[] = [];
  readonly #all: readonly Tensor[];
  #waiting: readonly Tensor[];
  readonly #states = new Map<Tensor, ParamState>();
  readonly #columns = new Map<string, Tensor[]>();
  #conversionsSeen = conversions;

  constructor(params: readonly Tensor[]) {
    this.#all = params;
    this.#waiting = params;
  }

  /** Readies the state for a step. Once every parameter has had a gradient, this is two comparisons. */
  refresh(): void {
    if (this.#conversionsSeen !== conversions) this.#followParams();
    if (this.#waiting.some((param) => param.grad)) {
      for (const param of this.#waiting) if (param.grad) this.#states.set(param, {});
      this.#relist();
    }
    tracing.current?.guardField(this, 'params', this.params);
  }

  /** The state `name` of each of `params`, made and filled with `initial` on first use. */
  column(name: string, initial = 0): Tensor[] {
    let column = this.#columns.get(name);
    if (!column) {
      column = this.params.map((param) => this.#tensor(param, name, initial));
      this.#columns.set(name, column);
    }
    return column;
  }

  get(param: Tensor): ParamState | undefined {
    return this.#states.get(param);
  }

  /** Replaces all state with `saved`, which is parallel to the group. Tensors that exist are overwritten in place. */
  load(saved: readonly (ParamState | undefined)[]): void {
    this.#followParams();
    this.#all.forEach((param, i) => {
      const entries = Object.entries(saved[i] ?? {}).map(([name, source]) => {
        if (!this.#states.has(param)) this.#states.set(param, {});
        const target = this.#tensor(param, name, 0);
        copyInto(target, source);
        return [name, target];
      });
      if (entries.length > 0) this.#states.set(param, Object.fromEntries(entries));
      else this.#states.delete(param);
    });
    this.#relist();
  }

  #tensor(param: Tensor, name: string, initial: number): Tensor {
    const state = this.#states.get(param) as ParamState;
    if (!state[name]) {
      const { shape, ...options } = stateLayout(name, param);
      state[name] = keep(full(shape, initial, options));
    }
    return state[name];
  }

  #followParams(): void {
    for (const [param, state] of this.#states) {
      for (const [name, tensor] of Object.entries(state)) {
        const { device, dtype } = stateLayout(name, param);
        state[name] = keep(tensor.to({ device, dtype }));
      }
    }
    this.#columns.clear();
    this.#conversionsSeen = conversions;
  }

  #relist(): void {
    this.params = this.#all.filter((param) => this.#states.has(param));
    this.#waiting = this.#all.filter((param) => !this.#states.has(param));
    this.#columns.clear();
  }
}
