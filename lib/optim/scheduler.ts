// What all learning-rate schedulers share: their options, their progress, and saving and loading both.
import { repeated, tracing } from '../core/tracing.js';
import { check, nonNegative, oneOf, readOptions, record } from '../nn/rules.js';
import type { Rule, Schema } from '../nn/rules.js';
import { Optimizer } from './optimizer.js';
import type { ParamGroup } from './optimizer.js';

export const anOptimizer: Rule = { needs: 'an optimizer', accepts: (value) => value instanceof Optimizer };

export interface SchedulerState {
  type: string;
  options: Record<string, unknown>;
  progress: Record<string, unknown>;
}

export interface Progress {
  lastEpoch: number;
}

export const PROGRESS: Schema<Progress> = { lastEpoch: [nonNegative, 0] };

/** What a subclass says about itself. */
export interface Kind<Options, P> {
  name: string;
  options: Schema<Options>;
  /** The defaults are where it starts. */
  progress: Schema<P>;
  /** Options that are code, and so are not saved. */
  unsaved?: readonly (keyof Options)[];
}

/** Sets an optimizer's learning rates as training goes on. */
export abstract class Scheduler<Options extends object = object, P extends Progress = Progress> {
  protected options: Options;
  protected progress: P;
  readonly #kind: Kind<Options, P>;

  protected constructor(
    kind: Kind<Options, P>,
    readonly optimizer: Optimizer,
    options: Partial<Options> | undefined,
  ) {
    check(kind.name, 'the first argument', optimizer, anOptimizer);
    this.#kind = kind;
    this.options = readOptions(kind.name, options, kind.options);
    this.progress = readOptions(kind.name, undefined, kind.progress);
  }

  /** How many times it has stepped. */
  get lastEpoch(): number {
    tracing.current?.guardField(this, 'lastEpoch', this.progress.lastEpoch);
    return this.progress.lastEpoch;
  }

  /** Each group's learning rate. */
  getLastLr(): number[] {
    return this.optimizer.paramGroups.map((group) => group.lr);
  }

  /** Its options and its progress. The rates themselves are in the optimizer's state. */
  stateDict(): SchedulerState {
    const { name, unsaved = [] } = this.#kind;
    const saved = Object.entries(this.options).filter(
      ([key, v]) => v !== undefined && !unsaved.includes(key as keyof Options),
    );
    return structuredClone({
      type: name,
      options: Object.fromEntries(saved),
      progress: { ...(this.progress as object) },
    });
  }

  /** Throws what `loadStateDict` would, and changes nothing. */
  checkStateDict(state: SchedulerState): void {
    this.#read(state);
  }

  loadStateDict(state: SchedulerState): void {
    [this.options, this.progress] = this.#read(state);
  }

  /** Runs `step`. A compiled function that calls this runs it again after each replay. */
  protected repeatedly(step: () => void): void {
    repeated(step, (object) => object === this || this.optimizer.paramGroups.includes(object as ParamGroup));
  }

  #read(state: SchedulerState): [Options, P] {
    const { name, options, progress, unsaved = [] } = this.#kind;
    const op = `${name}.loadStateDict`;
    check(op, 'the state', state, record);
    check(op, "the state's type", state.type, oneOf(name));
    check(op, 'lastEpoch', check(op, 'progress', state.progress, record).lastEpoch, nonNegative);
    const kept = Object.fromEntries(unsaved.map((key) => [key, this.options[key]]));
    return [
      readOptions(op, { ...check(op, 'options', state.options, record), ...kept } as Partial<Options>, options),
      readOptions(op, state.progress as Partial<P>, progress),
    ];
  }
}

/** What a schedule knows when it picks one group's rate. */
export interface Moment {
  epoch: number;
  /** The group's rate until now. Schedules that build on it can be stacked, and respect a rate set by hand. */
  lr: number;
  initialLr: number;
  group: ParamGroup;
  index: number;
}

/** A scheduler whose rates depend on the step count alone. Call `step()` after the optimizer's. */
export abstract class LRScheduler<Options extends object = object> extends Scheduler<Options> {
  protected constructor(
    kind: Omit<Kind<Options, Progress>, 'progress'>,
    optimizer: Optimizer,
    options: Partial<Options> | undefined,
  ) {
    super({ ...kind, progress: PROGRESS }, optimizer, options);
    this.moveTo(0);
  }

  /** A group's rate at `epoch`. It first runs during construction, so it may read `options` but no other field. */
  protected abstract rate(moment: Moment): number;

  /** Moves on by one epoch, or one batch: the unit is however often you call it. */
  step(): void {
    this.repeatedly(() => this.moveTo(this.lastEpoch + 1));
  }

  /** Starts again from each group's initial rate. */
  restart(): void {
    for (const group of this.optimizer.paramGroups) group.lr = group.initialLr ?? group.lr;
    this.moveTo(0);
  }

  protected moveTo(epoch: number): void {
    const groups = this.optimizer.paramGroups;
    const rates = groups.map((group, index) => {
      group.initialLr ??= group.lr;
      return this.rate({ epoch, lr: group.lr, initialLr: group.initialLr, group, index });
    });
    for (const rate of rates) check(this.constructor.name, `the rate at step ${epoch}`, rate, nonNegative);
    groups.forEach((group, index) => (group.lr = rates[index]));
    this.progress.lastEpoch = epoch;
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
