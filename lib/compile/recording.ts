// One eager run of a function, with what it did on the JS side. src/compile/recorder.rs notes the rest.

import { handleOf, writeArguments } from '../core/bridge.js';
import { Tensor } from '../core/index.js';
import { native } from '../core/native.js';
import { adoptResults } from '../core/tensor.js';
import { type Tracer, tracing } from '../core/tracing.js';
import { Guards } from './guards.js';
import { currentSite, type Site, withSite } from './site.js';
import { areSame, unflatten, type TreeSpec, flatten, type Flattened } from './structure.js';

/** In the spec of a result, stands for the tensor argument with this number. */
class Argument {
  static readonly #all: Argument[] = [];

  private constructor(readonly index: number) {}

  static numbered(index: number): Argument {
    return (Argument.#all[index] ??= new Argument(index));
  }
}

type Changes = Parameters<Tracer['repeat']>[1];

function untraced<T>(work: () => T): T {
  const tracer = tracing.current;
  tracing.current = undefined;
  try {
    return work();
  } finally {
    tracing.current = tracer;
  }
}

export class Recording implements Tracer {
  /** The native side's number for it. */
  number = 0;
  readonly guards: Guards;
  /** Where each native call came from. */
  readonly sites: (Site | undefined)[] = [];
  resultSpec: TreeSpec = [];
  readonly #liveReaders: (() => number[])[] = [];
  /** The live numbers that this run used. */
  readonly usedNumbers: number[] = [];
  /** JS effects, each with the number of native calls before it. */
  readonly #repeated: { action: () => void; changes: Changes; position: number }[] = [];
  readonly #made = new WeakSet<Tensor>();
  /** Held, so that their handles are not reused. */
  readonly #outside = new Set<Tensor>();

  /** A run that only checks `earlier` reuses its guards and lines, which cost more to find than small ops to run. */
  constructor(readonly earlier?: Recording) {
    this.guards = earlier?.guards ?? new Guards(() => (tracing.current === this ? this.sites.length : undefined));
  }

  /** Runs `fn` on the arguments in `call`. Gives the tensors of its result. Its plan will share memory with that of `sibling`. */
  run(fn: (...args: unknown[]) => unknown, call: Flattened, sibling?: Recording): Tensor[] {
    if (sibling) native.releasePlanMemory(sibling.number);
    writeArguments([call.tensors]);
    native.beginRecording();
    try {
      tracing.current = this;
      const given = adoptResults() as Tensor[];
      given.forEach((tensor, i) => call.tensors[i].name !== undefined && (tensor.name = call.tensors[i].name));
      const values = unflatten(call.spec, given) as unknown[];
      call.spec.forEach((value) => this.guardObject(value));
      const result = fn(...values);
      if (typeof (result as { then?: unknown } | null | undefined)?.then === 'function') {
        this.refuse('compile', 'return a promise', 'Await outside it');
      }
      const after = flatten(values);
      if (!areSame(after.spec, call.spec) || !areSame(after.tensors, given)) {
        this.refuse('compile', 'change an array or object that is an argument', 'Return the new values');
      }
      const { spec, tensors } = flatten(result, (tensor) => {
        if (given.includes(tensor)) return Argument.numbered(given.indexOf(tensor));
        return this.#made.has(tensor) ? undefined : tensor;
      });
      this.resultSpec = spec;
      tracing.current = undefined;
      this.#addSite();
      writeArguments([tensors]);
      this.number = native.finishRecording(this, call.tensors.map(handleOf), given.map(handleOf), sibling?.number);
      return adoptResults() as Tensor[];
    } catch (error) {
      native.abandonRecording();
      const isRefusal = error instanceof Error && error.message.includes('inside compile().');
      throw isRefusal ? withSite(error, this.sites.at(-1)) : error;
    } finally {
      tracing.current = undefined;
      this.guards.restoreGetters();
    }
  }

  /** What the caller gets, from the tensors that a run or a replay made. */
  result(tensors: Tensor[], call: Flattened): unknown {
    if (this.resultSpec.length === 1 && tensors.length === 1) return tensors[0];
    return unflatten(this.resultSpec, tensors, (value) =>
      value instanceof Argument ? call.tensors[value.index] : value,
    );
  }

  liveNumbers(): number[] {
    const numbers: number[] = [];
    for (const read of this.#liveReaders) numbers.push(...read());
    return numbers;
  }

  /** Repeats the JS effects. After a failure, only those that came before the failed call. */
  afterReplay(failedCall = Infinity): void {
    for (const { action, position } of this.#repeated) if (position <= failedCall) action();
  }

  /** Names guarded state that the run itself changed, and that a replay would not. */
  mutatedState(): string | undefined {
    return this.guards.firstChange((object, key) => this.#isRepeatedlyChanged(object, key));
  }

  #isRepeatedlyChanged(object: object, key?: PropertyKey): boolean {
    return untraced(() => this.#repeated.some(({ changes }) => changes(object, key)));
  }

  hasSameEffects(other: Recording): boolean {
    const counts = (recording: Recording) => [recording.#repeated.length, recording.liveNumbers().length];
    return areSame(counts(this), counts(other));
  }

  beforeCall(values: readonly unknown[]): void {
    native.recordCall(this.#addSite());
    this.#noteOutsideTensors(values, 3);
  }

  /** Returns the number of the call. */
  #addSite(): number {
    const known = this.earlier?.sites ?? [];
    return this.sites.push(this.sites.length < known.length ? known[this.sites.length] : this.findSite()) - 1;
  }

  protected findSite(): Site | undefined {
    return currentSite();
  }

  #noteOutsideTensors(values: readonly unknown[], depth: number): void {
    for (const value of values) {
      if (Array.isArray(value) && depth > 0) this.#noteOutsideTensors(value, depth - 1);
      if (!(value instanceof Tensor) || this.#made.has(value) || this.#outside.has(value)) continue;
      this.#outside.add(value);
      native.recordOutsideTensor(handleOf(value));
    }
  }

  made(tensor: Tensor): void {
    this.#made.add(tensor);
  }

  guardField(object: object, key: PropertyKey, value: unknown): void {
    if (this.#isRepeatedlyChanged(object, key)) {
      this.refuse('compile', `read ${String(key)} after stepping a scheduler`, 'Read it outside');
    }
    if (!this.earlier) this.guards.addField(object, key, value);
  }

  guard(what: string, read: () => unknown): void {
    if (this.earlier) return;
    const value = untraced(read);
    this.guards.addCheck(what, () => Object.is(read(), value));
  }

  guardObject(object: unknown): void {
    if (!this.earlier) untraced(() => this.guards.addObject(object));
  }

  live(source: object, read: () => number[]): number[] {
    if (this.#isRepeatedlyChanged(source)) {
      this.refuse('step', 'step an optimizer after its scheduler', 'Call scheduler.step() last, or outside');
    }
    this.#liveReaders.push(read);
    const numbers = untraced(read);
    this.usedNumbers.push(...numbers);
    return numbers;
  }

  repeat(action: () => void, changes: Changes): void {
    untraced(action);
    this.#repeated.push({ action, changes, position: this.sites.length });
  }

  refuse(op: string, what: string, remedy: string): never {
    this.sites.push(currentSite());
    throw new Error(`${op}: cannot ${what} inside compile(). ${remedy}`);
  }
}
