// One eager run of a function, with what it did on the JS side. src/compile/recorder.rs notes the rest.

import { adoptResults, handleOf, writeArguments } from '../core/bridge.js';
import { Tensor } from '../core/index.js';
import { native } from '../core/native.js';
import { type Tracer, tracing } from '../core/tracing.js';
import { Guards } from './guards.js';
import { currentSite, type Site, withSite } from './site.js';
import { areSame, join, type Outline, split, type Split } from './structure.js';

/** In the outline of a result, stands for the tensor argument with this number. */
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
  readonly guards = new Guards();
  /** Where each native call came from. */
  readonly sites: (Site | undefined)[] = [];
  resultOutline: Outline = [];
  readonly #liveReaders: (() => number[])[] = [];
  readonly #repeated: { action: () => void; changes: Changes }[] = [];
  readonly #made = new WeakSet<Tensor>();
  /** Held, so that their handles stay theirs. */
  readonly #outside = new Set<Tensor>();

  /** Runs `fn` on the arguments in `call`. Gives the tensors of its result. */
  run(fn: (...args: unknown[]) => unknown, call: Split): Tensor[] {
    writeArguments([call.tensors]);
    native.beginRecording();
    try {
      tracing.current = this;
      const given = adoptResults() as Tensor[];
      given.forEach((tensor, i) => call.tensors[i].name !== undefined && (tensor.name = call.tensors[i].name));
      const values = join(call.outline, given) as unknown[];
      const result = fn(...values);
      if (typeof (result as { then?: unknown } | null | undefined)?.then === 'function') {
        this.refuse('compile', 'return a promise', 'Await outside it');
      }
      const after = split(values);
      if (!areSame(after.outline, call.outline) || !areSame(after.tensors, given)) {
        this.refuse('compile', 'change an array or object that is an argument', 'Return the new values');
      }
      const { outline, tensors } = split(result, (tensor) => {
        if (given.includes(tensor)) return Argument.numbered(given.indexOf(tensor));
        return this.#made.has(tensor) ? undefined : tensor;
      });
      this.resultOutline = outline;
      tracing.current = undefined;
      this.sites.push(currentSite());
      writeArguments([tensors]);
      this.number = native.finishRecording(this, call.tensors.map(handleOf), given.map(handleOf));
      return adoptResults() as Tensor[];
    } catch (error) {
      native.abandonRecording();
      const isRefusal = error instanceof Error && error.message.includes('inside compile().');
      throw isRefusal ? withSite(error, this.sites.at(-1)) : error;
    } finally {
      tracing.current = undefined;
    }
  }

  /** What the caller gets, from the tensors that a run or a replay made. */
  result(tensors: Tensor[], call: Split): unknown {
    if (this.resultOutline.length === 1 && tensors.length === 1) return tensors[0];
    return join(this.resultOutline, tensors, (value) =>
      value instanceof Argument ? call.tensors[value.index] : value,
    );
  }

  liveNumbers(): number[] {
    const numbers: number[] = [];
    for (const read of this.#liveReaders) numbers.push(...read());
    return numbers;
  }

  afterReplay(): void {
    for (const { action } of this.#repeated) action();
  }

  /** Names guarded state that the run itself changed, and that a replay would not. */
  ownChange(): string | undefined {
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
    native.recordCall(this.sites.push(currentSite()) - 1);
    for (const value of values.flat(3)) {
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
    this.guards.addField(object, key, value);
  }

  guard(what: string, read: () => unknown): void {
    const value = untraced(read);
    this.guards.addCheck(what, () => Object.is(read(), value));
  }

  guardModule(module: object): void {
    untraced(() => this.guards.addFieldsOf(module));
  }

  live(source: object, read: () => number[]): number[] {
    if (this.#isRepeatedlyChanged(source)) {
      this.refuse('step', 'step an optimizer after its scheduler', 'Call scheduler.step() last, or outside');
    }
    this.#liveReaders.push(read);
    return untraced(read);
  }

  repeat(action: () => void, changes: Changes): void {
    untraced(action);
    this.#repeated.push({ action, changes });
  }

  refuse(op: string, what: string, remedy: string): never {
    this.sites.push(currentSite());
    throw new Error(`${op}: cannot ${what} inside compile(). ${remedy}`);
  }
}
