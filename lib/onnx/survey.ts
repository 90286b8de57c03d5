// Traces a model at many sizes of its dynamic axes. JS numbers carry no history, so only that can show which of a
// trace's numbers are sizes, and whether the code branches on one.
//
// Weft's own layers take one path at every size, so a few sizes do for them. Code of the user's that sees a size is
// tried at many more, and the graph refuses sizes above the largest of those.

import { checkMatch, describeSizes } from './compare.js';
import { record } from './listener.js';
import { Refusal } from './refusal.js';
import type { Example, Sizes } from './signature.js';
import { Trace } from './trace.js';

/** Two sizes fix a line, and a third tests it. */
const FEWEST_SIZES = 3;

/** How far an axis doubles: to `least` at any cost, and on to `most` while a run computes at most `work` elements. */
const REACH = {
  hidden: { least: 0, most: 1024, work: 2 ** 21 },
  exposed: { least: 64, most: 65536, work: 2 ** 30 },
};
/** Nor does it double to a tensor of more elements, or do several axes grow together to more work. */
const [LARGEST_TENSOR, JOINT_WORK] = [2 ** 26, 2 ** 27];
type Reach = (typeof REACH)['hidden'];

/** Sizes at which code is likely to change course. The first few are tried at any cost, and the rest within a budget. */
const SWEEP = [...Array.from({ length: 65 }, (_, i) => i + 1), 96, 100, 127, 128, 129, 200, 256, 500, 512, 1000, 1024];
const [SWEPT_ALWAYS, SWEEP_WORK] = [8, 2 ** 26];

/** The traces along one axis, by its size, while the others are small. */
type Line = Map<number, Trace>;

const largestIn = (line: Line): number => Math.max(...line.keys());

export class Survey {
  /** They all match, and the first is at the example's sizes. */
  readonly traces: Trace[];
  /** The largest size that the graph may accept, for the axes that need one. */
  readonly limits = new Map<string, number>();
  /** The axes whose limit is only what was affordable to try. */
  readonly cutShort: string[] = [];
  readonly #fn: (...args: unknown[]) => unknown;
  readonly #example: Example;
  /** Each outcome so far. A model may throw at a size that it does not take. */
  readonly #outcomes = new Map<string, Trace | { error: unknown }>();
  /** Small sizes that the model takes. */
  readonly #base: Map<string, number>;

  constructor(fn: (...args: unknown[]) => unknown, example: Example) {
    [this.#fn, this.#example, this.#base] = [fn, example, new Map(example.sizes)];
    // A first run may fill caches, which later ones only read.
    record(new Trace(example.sizes, false), fn, example);
    this.traces = [record(new Trace(example.sizes, true), fn, example)];
    // With no axes, one more run at the same sizes shows what changes from call to call.
    if (example.sizes.size === 0) this.#try(example.sizes);
    else this.#outcomes.set(describeSizes(example.sizes), this.traces[0]);

    for (const [axis, size] of example.sizes) {
      const small = [2, 3, 4, 8, 16, 32, 64].find((less) => less < size && this.#try(this.#along(axis, less)));
      this.#base.set(axis, small ?? size);
    }
    const lines = new Map([...example.sizes.keys()].map((axis) => [axis, this.#explore(axis)]));
    this.#varyTogether(lines);
  }

  #along(axis: string, size: number): Sizes {
    return new Map(this.#base).set(axis, size);
  }

  #try(sizes: Sizes): Trace | undefined {
    const isAllowed = ([axis, size]: [string, number]): boolean =>
      Number.isInteger(size) && size >= 1 && size <= (this.#example.maxSizes.get(axis) ?? Infinity);
    if (![...sizes].every(isAllowed)) return undefined;
    const key = describeSizes(sizes);
    if (!this.#outcomes.has(key)) this.#outcomes.set(key, this.#run(sizes));
    const outcome = this.#outcomes.get(key);
    return outcome instanceof Trace ? outcome : undefined;
  }

  #run(sizes: Sizes): Trace | { error: unknown } {
    const trace = new Trace(sizes, false);
    try {
      record(trace, this.#fn, this.#example);
    } catch (error) {
      if (error instanceof Refusal) throw error;
      return { error };
    }
    checkMatch(this.traces[0], trace);
    this.traces.push(trace);
    return trace;
  }

  #extend(axis: string, line: Line, size: number): Trace | undefined {
    const trace = this.#try(this.#along(axis, size));
    if (trace) line.set(size, trace);
    return trace;
  }

  #explore(axis: string): Line {
    const line: Line = new Map();
    const [size, most] = [this.#example.sizes.get(axis)!, this.#example.maxSizes.get(axis)];
    for (const other of [this.#base.get(axis)!, 1, 2, 3, 5, size, size + 1]) this.#extend(axis, line, other);
    for (const other of [size - 1, 2 * size, size / 2, 3 * size, 4 * size]) {
      if (line.size <= FEWEST_SIZES) this.#extend(axis, line, other);
    }
    if (line.size < Math.min(FEWEST_SIZES, most ?? Infinity)) {
      const failed = [size + 1, size - 1, 1, 2].find((other) => this.#hasFailed(axis, other));
      throw this.#failure(`the axis '${axis}' cannot be dynamic`, axis, failed);
    }
    this.#grow(axis, line, REACH.hidden);
    if (most !== undefined && !this.#extend(axis, line, most))
      throw this.#failure(`maxSizes.${axis} is too large`, axis, most);

    const isExposed = this.#isExposed(line);
    if (isExposed) this.#sweep(axis, line);
    if (isExposed && most === undefined) {
      const tooLarge = this.#grow(axis, line, REACH.exposed);
      if (tooLarge !== undefined) this.#closeIn(axis, line, tooLarge);
      else if (largestIn(line) < REACH.exposed.most) this.cutShort.push(axis);
    }
    if (isExposed || most !== undefined) this.limits.set(axis, Math.max(largestIn(line), size));
    return line;
  }

  #hasFailed(axis: string, size: number): boolean {
    return 'error' in (this.#outcomes.get(describeSizes(this.#along(axis, size))) ?? {});
  }

  #failure(what: string, axis: string, size: number | undefined): Refusal {
    if (size === undefined) return new Refusal(what);
    const sizes = describeSizes(this.#along(axis, size));
    const { error } = this.#outcomes.get(sizes) as { error: unknown };
    const reason = error instanceof Error ? error.message : String(error);
    return Object.assign(new Refusal(`${what}. At ${sizes} the model throws: ${reason}`), { cause: error });
  }

  /** Whether the user's code has seen a size that changes along the line. */
  #isExposed(line: Line): boolean {
    const traces = [...line.values()];
    const varies = (id: number, dim: number): boolean =>
      new Set(traces.map(({ slots }) => slots[id].shape[dim])).size > 1;
    return this.traces.some(
      ({ exposed, exposesAll }) =>
        exposesAll || [...exposed].some(([id, dims]) => [...dims].some((dim) => varies(id, dim))),
    );
  }

  #sweep(axis: string, line: Line): void {
    let work = 0;
    for (const size of SWEEP) {
      if (size > SWEPT_ALWAYS && work > SWEEP_WORK) return;
      work += this.#extend(axis, line, size)?.work ?? 0;
    }
  }

  /** Doubles the axis. Gives the size at which the model threw, if it did. */
  #grow(axis: string, line: Line, { least, most, work }: Reach): number | undefined {
    // Attention takes four times the work at twice the length.
    const isCheap = (trace: Trace): boolean => 4 * trace.work <= work && 2 * trace.largest <= LARGEST_TENSOR;
    const mayGrow = (size: number): boolean => size < least || (size < most && isCheap(line.get(size)!));
    for (let size = largestIn(line); mayGrow(size); size = largestIn(line)) {
      // A model may take only multiples of some size.
      const next = [2 ** Math.floor(Math.log2(2 * size)), 2 * size];
      if (!next.some((larger) => this.#extend(axis, line, larger))) return 2 * size;
    }
    return undefined;
  }

  /** Finds the model's own limit, such as the length of a table of positions. */
  #closeIn(axis: string, line: Line, tooLarge: number): void {
    for (let high = tooLarge; high > largestIn(line) + 1;) {
      const middle = Math.floor((largestIn(line) + high) / 2);
      if (!this.#extend(axis, line, middle)) high = middle;
    }
  }

  /** A number or a branch may depend on several axes at once. */
  #varyTogether(lines: Map<string, Line>): void {
    if (lines.size < 2) return;
    const taken = [...lines].map(([axis, line]) => [axis, [...line.keys()].sort((a, b) => a - b)] as const);
    const choosing = (choose: (sizes: number[], index: number) => number): Trace | undefined =>
      this.#try(new Map(taken.map(([axis, sizes], index) => [axis, choose(sizes, index)])));
    choosing((sizes) => sizes[0]);
    for (const shift of [1, 2]) choosing((sizes, index) => sizes[(shift * index + 2) % Math.min(sizes.length, 4)]);
    if (this.limits.size === 0) return;
    for (let bound = 4; bound <= REACH.exposed.most; bound *= 2) {
      const trace = choosing((sizes) => sizes.findLast((size) => size <= bound) ?? sizes[0]);
      if (trace && 2 ** (lines.size + 1) * trace.work > JOINT_WORK) return;
    }
  }
}
