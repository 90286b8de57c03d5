// The base of every optimizer, built in or a user's: parameter groups, state, and saving and loading.
import { enableGrad, keep, noGrad } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { anyNumber, callable, check, flag, formatShape, isFloat, isPlainObject, list } from '../core/rules.js';
import { nonNegative, oneOf, onlySetting, optional, readOptions, record, sameShape } from '../core/rules.js';
import { text, unchecked } from '../core/rules.js';
import type { Schema } from '../core/rules.js';
import { ops } from '../core/tensor.js';
import { live, tracing } from '../core/tracing.js';
import { mapTensors } from '../nn/map-tensors.js';
import { conversionCount } from '../nn/parameter.js';
import { columnProblems, copyState, followParam, GroupState } from './group-state.js';
import type { Columns, ParamState } from './group-state.js';
import { listTensors, makeGroup, ruleFor, toArray } from './param-group.js';
import type { BaseSettings, GroupSchema, ParamGroup, ParamGroupOptions, Params } from './param-group.js';
import type { Shards, States } from './shards.js';

export interface OptimizerState<State = ParamState> {
  type: string;
  /** Each group's settings, with its parameters as positions counted across all groups. */
  paramGroups: (Record<string, unknown> & { params: number[] })[];
  /** By position, for the parameters that have had a gradient. */
  state: Record<number, State>;
  /** The shapes of those parameters, where the state's own shapes do not tell them. */
  paramShapes?: Record<number, number[]>;
}

/** An optimizer's name, and the checks that go beyond its defaults. */
export interface OptimizerDefinition<S> {
  name: string;
  schema: Schema<S>;
  /** The state that it takes from `GroupState.column`, which a load then checks. */
  columns?: Columns;
  /** @deprecated State of any name and shape is saved without being declared. */
  state?: unknown;
  /** Throws if settings that are each valid do not go together, or do not suit the parameters. */
  checkGroup?(settings: S, params: readonly Tensor[]): void;
}

function defineByDefaults<S>(name: string, defaults: S): OptimizerDefinition<S> {
  const entries = Object.entries(check(name, 'the defaults', defaults as object, record));
  const rules = entries.map(([key, value]) => [key, [typeof value === 'number' ? anyNumber : unchecked, value]]);
  return { name, schema: { ...Object.fromEntries(rules), lr: [nonNegative, (defaults as BaseSettings).lr] } };
}

/** The optimizers whose rates came from `loadStateDict`, until their next step. */
export const justLoaded = new WeakSet<object>();

/** Updates parameters from their gradients. A subclass writes `update`, or overrides `step`. */
export abstract class Optimizer<S extends BaseSettings = BaseSettings, State extends object = object> {
  /** What it remembers about each parameter that has had a gradient. All of it is saved. */
  readonly state = new Map<Tensor, Partial<State>>();
  readonly #definition: OptimizerDefinition<S>;
  readonly #schema: GroupSchema;
  readonly #groups: ParamGroup<S>[] = [];
  #params: Tensor[] = [];
  #conversionsSeen = conversionCount;
  #shards: Shards | undefined;

  /** `defaults` names every setting, and `options` may replace some. */
  constructor(params: Params<S>, defaults: S, options?: Partial<S>);
  constructor(definition: OptimizerDefinition<S>, params: Params<S>, options?: Partial<S>);
  constructor(first: Params<S> | OptimizerDefinition<S>, second: S | Params<S>, options?: Partial<S>) {
    const isDefined = isPlainObject(first) && 'schema' in first;
    this.#definition = isDefined ? (first as OptimizerDefinition<S>) : defineByDefaults(new.target.name, second as S);
    const { name, schema } = this.#definition;
    const defaults = Object.entries(readOptions(name, options, schema));
    this.#schema = {
      ...Object.fromEntries(defaults.map(([key, value]) => [key, [schema[key as keyof S][0], value]])),
      name: [optional(text)],
      initialLr: [optional(nonNegative)],
    };

    const items = toArray(name, isDefined ? second : first);
    for (const group of items.some(isPlainObject) ? items : [{ params: items }]) {
      this.addParamGroup(group as ParamGroupOptions<S>);
    }
    if (this.#params.length === 0) {
      throw new Error(
        `${name}: got no parameters. A module's tensors are trained only if made with new Parameter(...)`,
      );
    }
    if (this.step !== Optimizer.prototype.step) this.#wrapOwnStep();
  }

  /** Updates the parameters of one group that have a gradient. It runs inside `noGrad`. */
  protected update(group: S, state: GroupState<State>): void;
  protected update(): void {
    throw new Error(`${this.#definition.name}: needs a method update(group, state), or its own step()`);
  }

  /** A number as a 0-d tensor on the device of `like`. A compiled step calls `read` again for each replay. */
  protected scalar(read: () => number, like: Tensor): Tensor {
    const numbers = live(this, () => [check(this.#definition.name, 'a scalar', read(), anyNumber)]);
    return ops.liveScalar(numbers[0], String(like.device));
  }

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
    for (const group of this.#groups as BaseSettings[]) group.lr = lr;
  }

  /** Starts training more parameters. */
  addParamGroup(group: ParamGroupOptions<S>): void {
    const { name } = this.#definition;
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
    this.#groups.push(makeGroup(name, this.#readGroup(options, params), this.#schema, params));
    this.#params = this.#params.concat(params);
    this.#shards?.add(params);
  }

  /** @internal See `shardOptimizer`. */
  shard(makeShards: (first: Tensor) => Shards | undefined): void {
    if (this.step !== Optimizer.prototype.step) {
      throw new Error(
        `shardOptimizer: needs an optimizer with an update(), got ${this.#definition.name}, which has its own step()`,
      );
    }
    if (this.#shards) return;
    this.#shards = makeShards(this.#params[0]);
    this.#shards?.add(this.#params);
    for (const param of this.#params) if (!this.#owns(param)) this.state.delete(param);
  }

  /**
   * Copies a sharded optimizer's whole state to rank `to`, by default 0, where `stateDict()` then works until the next
   * step. Every rank must call it. Without `shardOptimizer` it does nothing.
   */
  consolidateStateDict(to = 0): void {
    this.#shards?.consolidate(this.state as States, to);
  }

  /** Sets every parameter's `grad` to null, or with `setToNone: false` fills those that exist with zeros. */
  zeroGrad(options?: boolean | { setToNone?: boolean }): void {
    this.#guardGroups();
    if (options === undefined || onlySetting('zeroGrad', options, 'setToNone', flag, true)) ops.zeroGrad(this.#params);
    else for (const param of this.#params) param.grad &&= param.grad.detach().zero_();
  }

  /** Updates every parameter that has a gradient. A `closure` runs first, to compute them, and its loss is returned. */
  step(): void;
  step<Loss>(closure: () => Loss): Loss;
  step(closure?: () => unknown): unknown {
    check('step', 'the closure', closure, optional(callable));
    const loss = closure && enableGrad(closure);
    this.#beforeStep();
    noGrad(() => {
      for (const group of this.#groups) {
        const state = new GroupState(
          this.#shards ? group.params.filter(this.#owns) : group.params,
          this.state,
          this.#definition.columns,
        );
        try {
          if (state.params.length > 0) this.update(group, state);
        } finally {
          mapTensors(state.handedOut, keep);
        }
      }
      this.#shards?.share();
    });
    return loss;
  }

  /** The settings and the state. Its tensors share memory with the optimizer. */
  stateDict(): OptimizerState {
    const { name: type, columns } = this.#definition;
    const [state, paramShapes]: [OptimizerState['state'], Record<number, number[]>] = [{}, {}];
    const states = this.#shards?.consolidated(`${type}.stateDict`) ?? (this.state as States);
    let position = 0;
    const paramGroups = this.#groups.map(({ params, ...settings }) => {
      const positions = params.map((param) => {
        const own = states.get(param);
        if (own && Object.keys(own).length > 0) [state[position], paramShapes[position]] = [own, param.shape];
        return position++;
      });
      return { ...Object.fromEntries(Object.entries(settings).filter(([, v]) => v !== undefined)), params: positions };
    });
    return mapTensors({ type, paramGroups, state, ...(!columns && { paramShapes }) }, (tensor) => tensor);
  }

  /** Throws what `loadStateDict` would, and changes nothing. */
  checkStateDict(state: OptimizerState): void {
    this.#planLoad(state);
  }

  /** Restores settings and state, matching parameters by position. If any of it does not fit, nothing changes. */
  loadStateDict(state: OptimizerState): void {
    this.#planLoad(state).forEach(({ settings, states }, i) => {
      this.#groups[i].params.forEach((param, j) => {
        const saved = states[j];
        if (!saved || !this.#owns(param)) return this.state.delete(param);
        if (!this.state.has(param)) this.state.set(param, {});
        copyState(this.state.get(param) as ParamState, saved, param);
      });
      Object.assign(this.#groups[i], settings);
    });
    this.#followParams();
    this.#shards?.forget();
    justLoaded.add(this);
  }

  readonly #owns = (param: Tensor): boolean => this.#shards?.owns(param) ?? true;

  /** Gives a subclass's own `step` the care for state that `update` gets. */
  #wrapOwnStep(): void {
    const value = (...args: unknown[]): unknown => {
      this.#beforeStep();
      try {
        return Object.getPrototypeOf(this).step.apply(this, args);
      } finally {
        mapTensors([...this.state.values()], keep);
      }
    };
    Object.defineProperty(this, 'step', { value, writable: true, configurable: true });
  }

  #beforeStep(): void {
    justLoaded.delete(this);
    if (this.#conversionsSeen !== conversionCount) this.#followParams();
    if (!tracing.current) return;
    tracing.current.guard('whether an optimizer is sharded', () => this.#shards);
    this.#guardGroups();
    for (const object of [this, ...this.state.values()]) tracing.current.guardObject(object);
  }

  #followParams(): void {
    for (const [param, state] of this.state) followParam(state as ParamState, param, this.#definition.columns);
    this.#conversionsSeen = conversionCount;
  }

  #guardGroups(): void {
    tracing.current?.guardField(this.#groups, 'length', this.#groups.length);
  }

  #readGroup(options: object, params: readonly Tensor[]): S {
    const { name } = this.#definition;
    const given = Object.keys(options).map((key) => [key, this.#schema[key] ?? [ruleFor(name, key, this.#schema)]]);
    const settings = readOptions<S>(name, options, { ...this.#schema, ...Object.fromEntries(given) });
    this.#definition.checkGroup?.(settings, params);
    return settings;
  }

  #planLoad(saved: OptimizerState): { settings: S; states: (ParamState | undefined)[] }[] {
    const { name, columns } = this.#definition;
    const op = `${name}.loadStateDict`;
    check(op, 'the state', saved, record);
    check(op, "the state's type", saved.type, oneOf(name));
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
        const [state, shape, owner] = [saved.state[position], saved.paramShapes?.[position], `parameter ${position}`];
        if (state === undefined) return undefined;
        check(op, `the state of ${owner}`, state, record);
        if (columns) problems.push(...columnProblems(state, params[j], columns, owner));
        if (shape && !sameShape(shape, params[j].shape)) {
          problems.push(`${owner} is ${formatShape(params[j].shape)}, and its state is for ${formatShape(shape)}`);
        }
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
}
