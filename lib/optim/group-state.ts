// What an optimizer remembers about each parameter, and the view of it that `update` gets for one group.
import { full, keep, Tensor } from '../core/index.js';
import type { DeviceLike, DType } from '../core/index.js';
import { describeValue } from '../core/options.js';
import { formatShape, sameShape } from '../core/rules.js';
import { mapTensors } from '../nn/map-tensors.js';
import { copyInto } from '../nn/parameter.js';

/** One parameter's state by name. An optimizer may declare another type, with numbers, arrays and plain objects. */
export type ParamState = Record<string, Tensor>;

/** The names of the state that comes from `column`: those that a parameter always has, and those that it may have. */
export interface Columns {
  required: readonly string[];
  optional?: readonly string[];
  /** For those that do not have the parameter's shape, theirs from it. */
  shapes?: Record<string, (shape: number[]) => number[]>;
}

function isColumn(name: string, columns: Columns | undefined): boolean {
  return columns !== undefined && (columns.required.includes(name) || columns.optional?.includes(name) === true);
}

/** Moments of 16-bit parameters are float32. */
function columnLayout(
  name: string,
  param: Tensor,
  columns: Columns | undefined,
): { shape: number[]; dtype: DType; device: DeviceLike } {
  if (name === 'step') return { shape: [], dtype: 'int64', device: param.device };
  const shape = columns?.shapes?.[name]?.(param.shape) ?? param.shape;
  return { shape, dtype: param.dtype === 'float64' ? 'float64' : 'float32', device: param.device };
}

/** The state of one group's parameters, for the length of one `update`. */
export class GroupState<State extends object = ParamState> {
  /** The parameters that have a gradient or have had one, so that a frozen one costs no memory. */
  readonly params: Tensor[];
  /** @internal The states that `get` has handed out. */
  readonly handedOut: object[] = [];
  readonly #states: Map<Tensor, Partial<State>>;
  readonly #columns: Columns | undefined;

  /** @internal */
  constructor(params: readonly Tensor[], states: Map<Tensor, Partial<State>>, columns?: Columns) {
    for (const param of params) if (!states.has(param) && param.grad) states.set(param, {});
    this.params = params.filter((param) => states.has(param));
    this.#states = states;
    this.#columns = columns;
  }

  /** The state of one of `params`, to read and to add to. It starts empty. */
  get(param: Tensor): Partial<State> {
    const state = this.#states.get(param);
    if (!state) throw new Error(`state.get: needs one of state.params, got ${describeValue(param)} that is not`);
    this.handedOut.push(state);
    return state;
  }

  /** The tensor `name` of each of `params`, made on first use: like the parameter, or for `'step'` an int64 count. */
  column(name: string, initial = 0): Tensor[] {
    return this.params.map((param) => this.entry(param, name, initial));
  }

  /** @internal One parameter's tensor in a column. */
  entry(param: Tensor, name: string, initial = 0): Tensor {
    const state = this.#states.get(param) as ParamState;
    if (state[name]) return state[name];
    const { shape, ...options } = columnLayout(name, param, this.#columns);
    return (state[name] = keep(full(shape, initial, options)));
  }
}

/** Moves `state` to the device of `param`, and its columns to the dtype that suits `param`. */
export function followParam(state: ParamState, param: Tensor, columns: Columns | undefined): void {
  for (const [name, value] of Object.entries(state)) {
    const dtype = isColumn(name, columns) ? columnLayout(name, param, columns).dtype : undefined;
    state[name] = mapTensors(value, (tensor) => keep(tensor.to({ device: param.device, dtype })));
  }
}

/** Makes `state` a copy of `saved`. A tensor that fits is overwritten in place, so a compiled step keeps its plan. */
export function copyState(state: ParamState, saved: ParamState, param: Tensor): void {
  for (const name of Object.keys(state)) if (!Object.hasOwn(saved, name)) delete state[name];
  for (const [name, source] of Object.entries(saved)) {
    const old = state[name];
    const areTensors = old instanceof Tensor && source instanceof Tensor;
    if (areTensors && old.dtype === source.dtype && sameShape(old.shape, source.shape)) copyInto(old, source);
    else state[name] = mapTensors(source, (tensor) => tensor.detach().to(param.device).clone());
  }
}

/** What is wrong with the columns in the saved `state` of `param`. */
export function columnProblems(state: ParamState, param: Tensor, columns: Columns, owner: string): string[] {
  const names = [...columns.required, ...(columns.optional ?? []).filter((name) => name in state)];
  return names.flatMap((name) => {
    const [value, { shape }] = [state[name], columnLayout(name, param, columns)];
    if (!(value instanceof Tensor)) return `${name} of ${owner} must be a tensor, got ${describeValue(value)}`;
    if (sameShape(value.shape, shape)) return [];
    return `${name} of ${owner} needs ${formatShape(shape)}, got ${formatShape(value.shape)}`;
  });
}
