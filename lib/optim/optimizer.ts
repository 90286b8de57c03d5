// What all optimizers share: parameter groups, checked settings, and saving and loading.
import { nativeEffect } from '../core/bridge.js';
import { Tensor } from '../core/index.js';
import { describeValue } from '../core/options.js';
import { live, tracing } from '../core/tracing.js';
import { Module } from '../nn/module.js';
import { aTensor, check, formatShape, isFloat, isPlainObject, list, nonNegative } from '../nn/rules.js';
import { oneOf, optional, readOptions, record, sameShape, text } from '../nn/rules.js';
import type { Schema } from '../nn/rules.js';
import { GroupState, stateLayout } from './group-state.js';
import type { ParamState } from './group-state.js';

const zeroGrad = nativeEffect('zeroGrad');

export interface BaseSettings {
  lr: number;
}

interface GroupExtras {
  /** A label of your own. */
  name?: string;
  /** The rate that schedules are relative to. The first scheduler sets it. */
  initialLr?: number;
}

/** Parameters that share settings. The settings may be written at any time, and are checked when they are. */
export type ParamGroup<S extends BaseSettings = BaseSettings> = S &
  GroupExtras & { readonly params: readonly Tensor[] };

/** A group as it is given: any setting left out takes the optimizer's. */
export type ParamGroupOptions<S> = Partial<S> & GroupExtras & { params: Iterable<Tensor> | Tensor };

/** What an optimizer is given to train: parameters, or groups of them. */
export type Params<S> = Iterable<Tensor> | Iterable<ParamGroupOptions<S>>;

export interface OptimizerState {
  type: string;
  /** Each group's settings, with its parameters as positions counted across all groups. */
  paramGroups: (Record<string, unknown> & { params: number[] })[];
  /** By position, for the parameters that have had a gradient. */
  state: Record<number, ParamState>;
}

/** What a subclass says about itself. */
export interface Algorithm<S> {
  name: string;
  schema: Schema<S>;
  /** The state that a parameter always has, and then the state that depends on a setting. */
  state: { always: readonly string[]; sometimes: readonly string[] };
  /** Throws if settings that are each valid do not go together, or do not suit the parameters. */
  checkGroup?(settings: S, params: readonly Tensor[]): void;
}

function toArray(owner: string, items: unknown): unknown[] {
  if (items instanceof Tensor) return [items];
  if (typeof items === 'object' && items !== null && Symbol.iterator in items && !(items instanceof Module)) {
    return [...(items as Iterable<unknown>)];
  }
  const got = items instanceof Module ? 'a Module. Pass model.parameters()' : describeValue(items);
  throw new Error(`${owner}: needs a list of parameters, got ${got}`);
}

/** A tensor or any iterable of tensors as an array in which each appears once. */
export function listTensors(owner: string, tensors: unknown): Tensor[] {
  return [...new Set(toArray(owner, tensors))].map((item) => check(owner, 'each parameter', item as Tensor, aTensor));
}

/**
 * A group's numbers, for a native step to take in this order. A compiled step reads them again for each replay,
 * so a scheduler works from outside it. Only whether each of `switches` is 0 is fixed, since that picks the rule.
 */
export function liveSettings<Key extends string>(
  group: Record<NoInfer<Key>, number>,
  keys: readonly Key[],
  switches: readonly NoInfer<Key>[],
): number[] {
  if (tracing.current) for (const key of switches) tracing.current.guard(key, () => group[key] === 0);
  return live(group, () => keys.map((key) => group[key]));
}

/** Updates parameters from their gradients. */
export abstract class Optimizer<S extends BaseSettings = BaseSettings> {
  readonly #algorithm: Algorithm<S>;
  readonly #groupSchema: Schema<S & GroupExtras>;
  readonly #groups: ParamGroup<S>[] = [];
  readonly #states: GroupState[] = [];
  #params: Tensor[] = [];

  protected constructor(algorithm: Algorithm<S>, params: Params<S>, options: Partial<S> | undefined) {
    this.#algorithm = algorithm;
    const { name, schema } = algorithm;
    const defaults = Object.entries(readOptions(name, options, schema));
    this.#groupSchema = {
      ...Object.fromEntries(defaults.map(([key, value]) => [key, [schema[key as keyof S][0], value]])),
      name: [optional(text)],
      initialLr: [optional(nonNegative)],
    } as unknown as Schema<S & GroupExtras>;

    const items = toArray(name, params);
    for (const group of items.some(isPlainObject) ? items : [{ params: items }]) {
      this.addParamGroup(group as ParamGroupOptions<S>);
    }
    if (this.#params.length === 0) {
      throw new Error(
        `${name}: got no parameters. A module's tensors are trained only if made with new Parameter(...)`,
      );
    }
  }

  /** Updates the parameters of one group that have a gradient. */
  protected abstract update(group: S, state: GroupState): void;

  /** The groups, in the order given. Parameters given without a group form one. */
  get paramGroups(): readonly ParamGroup<S>[] {
    this.#guardGroups();
    return this.#groups;
  }

  /** The first group's learning rate. Writing it sets every group's. */
  get lr(): number {
    return this.#groups[0].lr;
  }

  set lr(lr: number) {
    for (const group of this.#groups) group.lr = lr;
  }

  /** Starts training more parameters. */
  addParamGroup(group: ParamGroupOptions<S>): void {
    const { name } = this.#algorithm;
    const { params: given, ...options } = check(name, 'each parameter group', group, record);
    const params = listTensors(name, given);
    const taken = new Set(this.#params);
    for (const param of params) {
      if (!isFloat(param)) throw new Error(`${name}: parameters must be floating-point, got ${param.dtype}`);
      if (taken.has(param)) {
        throw new Error(
          `${name}: a parameter of shape ${formatShape(param.shape)} is in two groups. It may be in only one`,
        );
      }
    }
    const settings = this.#readGroup(options, params);
    this.#groups.push(guarded(name, settings, this.#groupSchema, params));
    this.#states.push(new GroupState(params));
    this.#params = this.#params.concat(params);
  }

  /** Sets every parameter's `grad` to null. */
  zeroGrad(): void {
    this.#guardGroups();
    zeroGrad(this.#params);
  }

  /** Updates every parameter that has a gradient. */
  step(): void {
    this.#guardGroups();
    for (let i = 0; i < this.#groups.length; i++) {
      const state = this.#states[i];
      state.refresh();
      if (state.params.length > 0) this.update(this.#groups[i], state);
    }
  }

  /** The settings and the state. Its tensors share memory with the optimizer. */
  stateDict(): OptimizerState {
    const state: OptimizerState['state'] = {};
    let position = 0;
    const paramGroups = this.#groups.map(({ params, ...settings }, i) => {
      const positions = params.map((param) => {
        const own = this.#states[i].get(param);
        if (own) state[position] = { ...own };
        return position++;
      });
      return { ...Object.fromEntries(Object.entries(settings).filter(([, v]) => v !== undefined)), params: positions };
    });
    return { type: this.#algorithm.name, paramGroups, state };
  }

  /** Throws what `loadStateDict` would, and changes nothing. */
  checkStateDict(state: OptimizerState): void {
    this.#planLoad(state);
  }

  /** Restores settings and state, matching parameters by position. If any of it does not fit, nothing changes. */
  loadStateDict(state: OptimizerState): void {
    this.#planLoad(state).forEach(({ settings, states }, i) => {
      this.#states[i].load(states);
      Object.assign(this.#groups[i], settings);
    });
  }

  #guardGroups(): void {
    tracing.current?.guardField(this.#groups, 'length', this.#groups.length);
  }

  #readGroup(options: object, params: readonly Tensor[]): S & GroupExtras {
    const settings = readOptions(this.#algorithm.name, options, this.#groupSchema);
    this.#algorithm.checkGroup?.(settings, params);
    return settings;
  }

  #planLoad(saved: OptimizerState): { settings: S; states: (ParamState | undefined)[] }[] {
    const op = `${this.#algorithm.name}.loadStateDict`;
    check(op, 'the state', saved, record);
    check(op, "the state's type", saved.type, oneOf(this.#algorithm.name));
    check(op, 'state', saved.state, record);
    const sizes = check(op, 'paramGroups', saved.paramGroups, list).map(
      (group) => check(op, "each group's params", group?.params, list).length,
    );
    const ownSizes = this.#groups.map((group) => group.params.length);
    if (!sameShape(sizes, ownSizes)) {
      throw new Error(`${op}: needs groups of ${formatShape(ownSizes)} parameters, got ${formatShape(sizes)}`);
    }

    const problems: string[] = [];
    const plan = saved.paramGroups.map(({ params: positions, ...options }, i) => {
      const { params } = this.#groups[i];
      const states = positions.map((position, j) => {
        const state = saved.state[position];
        if (state !== undefined) problems.push(...this.#misfits(op, state, params[j], position));
        return state;
      });
      return { settings: this.#readGroup(options, params), states };
    });
    if (problems.length > 0) {
      throw new Error(
        `${op}: the state does not fit the parameters, so nothing was loaded.\n  ${problems.join('\n  ')}`,
      );
    }
    return plan;
  }

  #misfits(op: string, state: ParamState, param: Tensor, position: number): string[] {
    const { always, sometimes } = this.#algorithm.state;
    const names = Object.keys(check(op, `the state of parameter ${position}`, state, record));
    return [...new Set([...always, ...names])].flatMap((name) => {
      const [label, value, { shape }] = [`${name} of parameter ${position}`, state[name], stateLayout(name, param)];
      if (!always.includes(name) && !sometimes.includes(name)) return `${label} is unexpected`;
      if (!(value instanceof Tensor)) return `${label} must be a tensor, got ${describeValue(value)}`;
      return sameShape(value.shape, shape)
        ? []
        : `${label} needs ${formatShape(shape)}, got ${formatShape(value.shape)}`;
    });
  }
}

/** A group whose settings are checked as they are written, so that `step()` need not check them. */
function guarded<T extends object>(
  owner: string,
  settings: T,
  schema: Schema<T>,
  params: Tensor[],
): T & { params: Tensor[] } {
  const group = Object.defineProperty({}, 'params', { value: Object.freeze([...params]), enumerable: true });
  for (const key of Object.keys(schema) as (keyof T & string)[]) {
    let value = settings[key];
    Object.defineProperty(group, key, {
      enumerable: true,
      get: () => {
        tracing.current?.guardField(group, key, value);
        return value;
      },
      set: (next: typeof value) => {
        tracing.current?.refuse(owner, `set ${key}`, 'Set it before the call');
        value = check(owner, key, next, schema[key][0]);
      },
    });
  }
  // A misspelt setting would otherwise be accepted and ignored.
  return Object.preventExtensions(group) as T & { params: Tensor[] };
}
