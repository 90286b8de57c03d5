// One run of a model as a list of steps, none of which changes a value that an earlier one made.

import { currentSite, type Site } from '../compile/site.js';
import type { DType } from '../core/index.js';
import type { Sizes } from './signature.js';

export interface Form {
  dtype: DType;
  shape: readonly number[];
}

/** What a tensor holds at one moment. Two traces that match number theirs alike. */
export class Slot implements Form {
  constructor(
    readonly id: number,
    readonly dtype: DType,
    readonly shape: readonly number[],
    /** Whether its values depend on an input's. */
    readonly isData: boolean,
  ) {}
}

export interface Step {
  /** A native op; or `input`, `weight` or `constant`; or `positions` or `put`, which a write through a view takes. */
  op: string;
  /** As the op got them, with slots for tensors. */
  args: readonly unknown[];
  results: Slot[];
  site: Site | undefined;
}

export const sizeOf = (shape: readonly number[]): number => shape.reduce((a, b) => a * b, 1);

const holdsData = (arg: unknown): boolean =>
  Array.isArray(arg) ? arg.some(holdsData) : arg instanceof Slot && arg.isData;

export class Trace {
  readonly steps: Step[] = [];
  readonly slots: Slot[] = [];
  outputs: { slot: Slot; key: string | undefined }[] = [];
  /** The slots whose shapes JS has asked for, each with the number of steps before that. */
  readonly measured: { id: number; before: number }[] = [];
  /** For a slot, the dims whose sizes the user's own code has seen, and so may have branched on. */
  readonly exposed = new Map<number, Set<number>>();
  /** Whether it has read values that sizes may have gone into. */
  exposesAll = false;
  /** About how many elements the run computed, and the most that one step did. */
  work = 0;
  largest = 0;

  /** Finding each step's line is slow, and errors need those of one trace only. */
  constructor(
    readonly sizes: Sizes,
    readonly keepsSites: boolean,
  ) {}

  add(op: string, args: readonly unknown[], forms: readonly Form[]): Step {
    const isData = op === 'input' || holdsData(args);
    const results = forms.map(({ dtype, shape }, i) => new Slot(this.slots.length + i, dtype, shape, isData));
    for (const slot of results) this.slots.push(slot);
    this.steps.push({ op, args, results, site: this.keepsSites ? currentSite() : undefined });
    return this.steps.at(-1)!;
  }

  expose({ id, shape }: Slot, dim?: number): void {
    const dims = this.exposed.get(id) ?? new Set();
    for (const each of dim === undefined ? shape.keys() : [dim < 0 ? dim + shape.length : dim]) dims.add(each);
    this.exposed.set(id, dims);
  }
}
