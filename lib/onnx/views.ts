// ONNX has no shared memory. So a write in place makes new values for the tensor and for all that share its memory.

import { Slot, type Step, type Trace } from './trace.js';

/** Their results always share the memory of their first argument. */
export const VIEWS = new Set([
  ...'detach squeeze unsqueeze unflatten transpose permute movedim expand'.split(' '),
  ...'narrow select diagonal slice slidingWindows split chunk unbind'.split(' '),
]);
/** They share it or copy, as its layout has it. That can change with the sizes. */
export const RESHAPES = new Set(['reshape', 'flatten', 'contiguous']);

/** These give a tensor that lies in row-major order, and those if their only tensor does. A reshape never copies one. */
const MAKE_ROW_MAJOR = new Set(['input', 'constant', 'full', 'arange', 'linear', 'contiguous']);
const KEEP_ROW_MAJOR = new Set('clone detach reshape flatten unflatten squeeze unsqueeze add sub mul div'.split(' '));

interface Link {
  base: Variable;
  step: Step;
  /** Which of the step's results the view is. */
  index: number;
  /** False if it may be a copy. */
  isSure: boolean;
}

/** A tensor's place in a trace. */
export class Variable {
  #slot: Slot;
  /** After a write elsewhere in its memory, it is `outdated` if it can be made again from its base, and else `lost`. */
  #state: 'current' | 'outdated' | 'lost' = 'current';
  readonly #trace: Trace;
  readonly #link: Link | undefined;
  /** All that may share its memory, the first owner first. */
  readonly #family: Variable[];
  readonly #isRowMajor: boolean;
  /** Whether the memory is from before the trace, as a parameter's is. */
  readonly isOutside: boolean;

  /** `first` is the step's first argument. An op may give that back though it is no view, which `isSame` says. */
  constructor(trace: Trace, step: Step, index: number, first?: Variable, isSame = false) {
    const { op, args } = step;
    const wasRowMajor = first !== undefined && first.#isRowMajor;
    const isSure = VIEWS.has(op) || (RESHAPES.has(op) && wasRowMajor);
    const base = VIEWS.has(op) || RESHAPES.has(op) || isSame ? first : undefined;
    this.#trace = trace;
    this.#slot = step.results[index];
    this.#link = base && { base, step, index, isSure };
    this.#family = base ? base.#family : [];
    this.#family.push(this);
    this.#isRowMajor = MAKE_ROW_MAJOR.has(op) || (KEEP_ROW_MAJOR.has(op) && wasRowMajor && !(args[1] instanceof Slot));
    this.isOutside = base?.isOutside ?? op === 'weight';
  }

  get isLost(): boolean {
    return this.#state === 'lost';
  }

  /** A slot with its shape, which no write changes. */
  get anySlot(): Slot {
    return this.#slot;
  }

  /** What it holds now. */
  read(): Slot {
    if (this.#state === 'outdated') [this.#slot, this.#state] = [this.#viewOf(this.#link!.base.read()), 'current'];
    return this.#slot;
  }

  write(slot: Slot): void {
    this.#slot = slot;
    const written = this.#sureBases();
    for (const view of written.slice(0, -1)) view.#writeToBase();
    for (const other of this.#family) {
      if (!written.includes(other)) other.#state = other.#sureBases().at(-1) === written.at(-1) ? 'outdated' : 'lost';
    }
  }

  /** Itself, the tensor that it is surely a view of, and so on. */
  #sureBases(): Variable[] {
    return this.#link?.isSure ? [this, ...this.#link.base.#sureBases()] : [this];
  }

  /** The same view of the base's positions tells where each element goes. */
  #writeToBase(): void {
    const { base } = this.#link!;
    const whole = base.read();
    const [positions] = this.#trace.add('positions', [whole], [{ dtype: 'int64', shape: whole.shape }]).results;
    base.#slot = this.#trace.add('put', [whole, this.#viewOf(positions), this.#slot], [whole]).results[0];
  }

  #viewOf(source: Slot): Slot {
    const { step, index } = this.#link!;
    const forms = step.results.map(({ shape }) => ({ dtype: source.dtype, shape }));
    return this.#trace.add(step.op, [source, ...step.args.slice(1)], forms).results[index];
  }
}
