// The bases of every scheduler, built in or a user's: options, progress, and saving and loading both.
import { Tensor } from '../core/index.js';
import { check, isPlainObject, listOf, nonNegative, oneOf, optional, readOptions, record } from '../core/rules.js';
import type { Rule, Schema } from '../core/rules.js';
import { repeated, tracing } from '../core/tracing.js';
import { mapTensors } from '../nn/map-tensors.js';
import { justLoaded, Optimizer } from './optimizer.js';
import type { ParamGroup } from './param-group.js';

export const anOptimizer: Rule = { needs: 'an optimizer', accepts: (value) => value instanceof Optimizer };

type Fields = Record<string, unknown>;

export interface SchedulerState {
  type: string;
  options: Fields;
  /** `lastEpoch`, and the subclass's own fields. */
  progress: Fields;
  /** The settings that it schedules, for each group. */
  groups?: Fields[];
}

/** A scheduler's name, and the rule and default of each option and of each field that a load should check. */
export interface SchedulerDefinition<Options> {
  name: string;
  options: Schema<Options>;
  fields?: Record<string, Rule>;
}

/** Whether a checkpoint can hold `value`. Functions and class instances are code, and stay as they were given. */
function isData(value: unknown): boolean {
  if (Array.isArray(value) || isPlainObject(value)) return Object.values(value).every(isData);
  return value instanceof Tensor || value === null || !['object', 'function', 'symbol'].includes(typeof value);
}

function copyData(object: object): Fields {
  const data = Object.entries(object).filter(([, value]) => value !== undefined && isData(value));
  return mapTensors(Object.fromEntries(data), (tensor) => tensor.detach().clone());
}

/** Sets an optimizer's settings as training goes on. A subclass writes `update`, and its fields are saved. */
export abstract class Scheduler<Options extends object = object, Args extends unknown[] = []> {
  readonly #definition: SchedulerDefinition<Options> | undefined;
  readonly #name: string;
  #options: Options;
  #lastEpoch = 0;

  constructor(
    readonly optimizer: Optimizer,
    options?: Partial<Options>,
    definition?: SchedulerDefinition<Options>,
  ) {
    [this.#definition, this.#name] = [definition, definition?.name ?? new.target.name];
    check(this.#name, 'the first argument', optimizer, anOptimizer);
    this.#options = this.#readOptions(this.#name, options);
  }

  /** Does the work of `step`, with its arguments. `lastEpoch` already counts this step. */
  protected abstract update(...args: Args): void;

  /** The keys of a group that it writes. They are saved with it. */
  protected scheduledKeys(): string[] {
    return ['lr', 'initialLr'];
  }

  /** Sets the rates that belong to `lastEpoch`, where they follow from it. */
  protected recomputeRates(): void {}

  protected get options(): Options {
    return this.#options;
  }

  /** How many times it has stepped. */
  get lastEpoch(): number {
    tracing.current?.guardField(this, 'lastEpoch', this.#lastEpoch);
    return this.#lastEpoch;
  }

  protected set lastEpoch(epoch: number) {
    this.#lastEpoch = check(this.#name, 'epoch', epoch, nonNegative);
  }

  /** Moves on by one epoch, or one batch: the unit is however often you call it. Call it after the optimizer's. */
  step(...args: Args): void {
    if (args.some((arg) => arg !== undefined)) {
      tracing.current?.refuse(`${this.#name}.step`, 'take a metric or an epoch', 'Step it outside');
    }
    const advance = (): void => {
      const before = this.#lastEpoch++;
      try {
        this.update(...args);
      } catch (error) {
        this.#lastEpoch = before;
        throw error;
      }
    };
    const { optimizer } = this;
    repeated(advance, (object) => [this, optimizer, ...optimizer.paramGroups].includes(object as Optimizer));
  }

  /** Each group's learning rate. */
  getLastLr(): number[] {
    return this.optimizer.paramGroups.map((group) => group.lr);
  }

  /** Its options, its progress, and the rates that it has reached. */
  stateDict(): SchedulerState {
    const keys = this.scheduledKeys();
    return {
      type: this.#name,
      options: copyData(this.#options),
      progress: { lastEpoch: this.#lastEpoch, ...copyData(this) },
      groups: this.optimizer.paramGroups.map((group) => copyData(Object.fromEntries(keys.map((k) => [k, group[k]])))),
    };
  }

  /** Throws what `loadStateDict` would, and changes nothing. */
  checkStateDict(state: SchedulerState): void {
    this.#checkedOptions(state);
  }

  /** Restores the scheduler, and sets the optimizer's rates to match. */
  loadStateDict(state: SchedulerState): void {
    this.#options = this.#checkedOptions(state);
    for (const key of Object.keys(this.#definition?.fields ?? {})) Reflect.set(this, key, undefined);
    Object.assign(this, copyData(state.progress));
    state.groups?.forEach((saved, i) => Object.assign(this.optimizer.paramGroups[i], copyData(saved)));
    // Some checkpoints hold the rates only in the optimizer's state, which is exact where a formula may not be.
    if (!state.groups && !justLoaded.has(this.optimizer)) this.recomputeRates();
  }

  #readOptions(op: string, options: Partial<Options> | undefined): Options {
    if (this.#definition) return readOptions(op, options, this.#definition.options);
    return { ...check(op, 'the options', options, optional(record)) } as Options;
  }

  #checkedOptions(state: SchedulerState): Options {
    const op = `${this.#name}.loadStateDict`;
    check(op, 'the state', state, record);
    check(op, "the state's type", state.type, oneOf(this.#name));
    check(op, 'progress', state.progress, record);
    const fields = Object.entries({ lastEpoch: nonNegative, ...this.#definition?.fields });
    for (const [key, rule] of fields) check(op, key, state.progress[key], rule);
    check(op, 'groups', state.groups, optional(listOf(record, this.optimizer.paramGroups.length)));
    for (const { lr } of state.groups ?? []) check(op, 'lr', lr, optional(nonNegative));
    const code = Object.fromEntries(Object.entries(this.#options).filter(([, value]) => !isData(value)));
    return this.#readOptions(op, { ...copyData(check(op, 'options', state.options, record)), ...code } as Options);
  }
}

/** What a schedule knows when it picks one group's rate. */
export interface RateContext {
  epoch: number;
  /** The group's rate until now. Schedules that build on it can be stacked, and respect a rate set by hand. */
  lr: number;
  initialLr: number;
  group: ParamGroup;
  index: number;
}

/** A scheduler whose rates depend on the step count alone. `step(epoch)` jumps to that epoch. */
export abstract class LRScheduler<Options extends object = object> extends Scheduler<Options, [epoch?: number]> {
  constructor(optimizer: Optimizer, options?: Partial<Options>, definition?: SchedulerDefinition<Options>) {
    super(optimizer, options, definition);
    this.#setRates(false);
  }

  /** A group's rate at `epoch`. It first runs during construction, so it may read `options` but no other field. */
  protected abstract rate(context: RateContext): number;

  /** The rate after a jump to `epoch`. Override it if `rate` builds on `lr`. */
  protected closedForm(context: RateContext): number {
    return this.rate(context);
  }

  /** Moves on by one epoch or batch, or jumps to `epoch`. Call it after the optimizer's. */
  override step(epoch?: number): void {
    super.step(epoch);
  }

  /** Starts again from each group's initial rate. */
  restart(): void {
    for (const group of this.optimizer.paramGroups) group.lr = group.initialLr ?? group.lr;
    this.lastEpoch = 0;
    this.#setRates(false);
  }

  protected update(epoch?: number): void {
    if (epoch !== undefined) this.lastEpoch = epoch;
    this.#setRates(epoch !== undefined);
  }

  protected override recomputeRates(): void {
    this.#setRates(true);
  }

  #setRates(isJump: boolean): void {
    const [groups, epoch] = [this.optimizer.paramGroups, this.lastEpoch];
    const rates = groups.map((group, index) => {
      const context = { epoch, lr: group.lr, initialLr: (group.initialLr ??= group.lr), group, index };
      return isJump ? this.closedForm(context) : this.rate(context);
    });
    for (const rate of rates) check(this.constructor.name, `the rate at step ${epoch}`, rate, nonNegative);
    groups.forEach((group, index) => (group.lr = rates[index]));
  }
}

/** An option's value for one group, where it may be one value for all groups or an array with one for each. */
export function forGroup<T>(
  owner: string,
  name: string,
  value: T | readonly T[],
  optimizer: Optimizer,
  index: number,
): T {
  if (!Array.isArray(value)) return value as T;
  const groups = optimizer.paramGroups.length;
  if (value.length === groups) return value[index];
  throw new Error(`${owner}: ${name} needs one entry for each of the ${groups} parameter groups, got ${value.length}`);
}
