// Runs a model while listening where its ops enter the addon. What cannot be exported is refused before it runs, so
// nothing draws a random number or writes to the model.

import { currentSite, isCalledFromLibrary } from '../compile/site.js';
import { noGrad, synchronize, Tensor } from '../core/index.js';
import { callSynchronous } from '../core/options.js';
import { ops } from '../core/tensor.js';
import { type Exporter, type Tracer, tracing } from '../core/tracing.js';
import { OP, Refusal } from './refusal.js';
import { decompose, objectionTo, rewrites, WRITES } from './rules/index.js';
import { type Example, outputsOf } from './signature.js';
import { sizeOf, Slot, type Step, type Trace } from './trace.js';
import { RESHAPES, Variable, VIEWS } from './views.js';

/** They concern gradients, or only check values. */
const IGNORED = new Set(['setGradEnabled', 'setRequiresGrad', 'require']);
const READS = new Set(['item', 'get']);
/** When these have nothing to do, which no size decides, they give their argument back. */
const MAY_DO_NOTHING = new Set(['to', 'dropout']);
/** What a step costs however small its tensors, in elements. */
const STEP_WORK = 2000;

const getterOf = (name: 'shape' | 'size') => Object.getOwnPropertyDescriptor(Tensor.prototype, name)!.get!;

function listening<T>(listener: Listener | undefined, work: () => T): T {
  const outer = { ...tracing };
  tracing.current = tracing.exporter = listener;
  try {
    return work();
  } finally {
    Object.assign(tracing, outer);
  }
}

const unheard = <T>(work: () => T): T => listening(undefined, work);

/** Fills `trace` with a run of `fn` at the trace's sizes. */
export function record(trace: Trace, fn: (...args: unknown[]) => unknown, example: Example): Trace {
  const { args, inputs } = example.at(trace.sizes);
  const listener = new Listener(trace, inputs);
  try {
    const result = noGrad(() => listening(listener, () => callSynchronous(OP, () => fn(...args))));
    trace.outputs = outputsOf(result).map(({ tensor, key }) => ({ slot: listener.slotOf(tensor), key }));
    // A GPU reports a bad index only now.
    synchronize();
  } catch (error) {
    throw listener.refusal ?? error;
  }
  // The model may have caught it, and taken a path that it otherwise would not.
  if (listener.refusal) throw listener.refusal;
  return trace;
}

class Listener implements Tracer, Exporter {
  refusal: Refusal | undefined;
  readonly #trace: Trace;
  readonly #variables = new WeakMap<object, Variable>();

  constructor(trace: Trace, inputs: Tensor[]) {
    this.#trace = trace;
    inputs.forEach((tensor, index) => this.#introduce(tensor, 'input', [index]));
  }

  op(name: string, args: readonly unknown[], run: () => unknown): unknown {
    if (READS.has(name)) this.beforeCall(args);
    if (READS.has(name) || IGNORED.has(name)) return unheard(run);
    // Its forward has run already, as ordinary ops.
    if (name === 'customOp') return ops.detach(args[0] as Tensor);
    const objection = objectionTo(name, args);
    if (objection !== undefined) this.#refuse(`cannot export ${name}${objection}`);
    if (rewrites.has(name)) return rewrites.get(name)!(...args);
    const first = args[0] instanceof Tensor ? this.#variableOf(args[0]) : undefined;
    if (WRITES.has(name) && first?.isOutside) {
      const remedy = 'A graph keeps nothing between runs: pass state in, and return it';
      this.#refuse(`cannot export ${name} on a tensor that outlives the call`, remedy);
    }

    const result = unheard(run);
    const isSame = result === args[0];
    if (isSame && MAY_DO_NOTHING.has(name)) return result;
    const decomposed = decompose(name, args, result);
    if (decomposed) return decomposed;
    // Whether an op gives its argument back can depend on sizes, and the trace must not.
    const given = isSame && !WRITES.has(name) ? unheard(() => ops.detach(result as Tensor)) : result;
    const tensors = [given].flat() as Tensor[];
    const step = this.#add(name, this.#withSlots(args), tensors);
    if (WRITES.has(name)) first!.write(step.results[0]);
    else tensors.forEach((tensor, i) => this.#variables.set(tensor, new Variable(this.#trace, step, i, first, isSame)));
    this.#exposeHiddenBranches(step);
    return given;
  }

  slotOf(tensor: Tensor): Slot {
    const variable = this.#variableOf(tensor);
    if (!variable.isLost) return variable.read();
    const remedy = 'Whether the two share memory depends on their layout. Use an op that is not in place';
    return this.#refuse('cannot export a tensor that is used after a write in place to a reshape of it', remedy);
  }

  shapeRead(tensor: object, shape: number[]): number[] {
    const slot = this.#measure(tensor);
    if (!slot || isCalledFromLibrary(getterOf('shape'))) return shape;
    return new Proxy(shape, {
      get: (target, key) => {
        if (typeof key === 'string' && /^\d+$/.test(key)) this.#trace.expose(slot, Number(key));
        return Reflect.get(target, key) as unknown;
      },
    });
  }

  sizeRead(tensor: object, reader: () => number = getterOf('size')): void {
    const slot = this.#measure(tensor);
    if (slot && !isCalledFromLibrary(reader)) this.#trace.expose(slot);
  }

  /** A native call that is no op, so it reads the tensors that it gets. */
  beforeCall(values: readonly unknown[]): void {
    for (const value of values.flat()) {
      if (!(value instanceof Tensor) || !this.#variables.has(value)) continue;
      if (this.slotOf(value).isData) {
        const remedy = "The graph would keep the example's values. Compute with tensors, and choose with where()";
        this.#refuse('cannot export a read of values that depend on an input, as by item() or toArray()', remedy);
      }
      this.#trace.exposesAll ||= !this.#variables.get(value)!.isOutside;
    }
  }

  /** A tensor that no op made, so it came from the host. */
  made(object: object): void {
    const tensor = object as Tensor;
    this.#introduce(tensor, 'constant', [unheard(() => tensor.toTypedArray()), String(unheard(() => tensor.shape))]);
  }

  refuse(op: string, what: string): never {
    return this.#refuse(`cannot export ${op}: a graph cannot ${what}`);
  }

  // A graph is never replayed against JS state, so it needs no guards.
  guardField(): void {}
  guard(): void {}
  guardObject(): void {}

  live(_source: object, read: () => number[]): number[] {
    return read();
  }

  repeat(action: () => void): void {
    action();
  }

  #refuse(reason: string, remedy?: string): never {
    throw (this.refusal ??= new Refusal(reason, currentSite(), remedy));
  }

  #add(op: string, args: readonly unknown[], tensors: Tensor[]): Step {
    const forms = unheard(() => tensors.map(({ dtype, shape }) => ({ dtype, shape })));
    if (forms.some(({ dtype }) => dtype === 'bfloat16')) {
      this.#refuse(
        'cannot export bfloat16, in which ONNX runtimes do not compute',
        "Convert the model with to('float32')",
      );
    }
    const step = this.#trace.add(op, args, forms);
    const made = op === 'weight' || VIEWS.has(op) ? 0 : sizeOf(forms[0]?.shape ?? []);
    this.#trace.largest = Math.max(this.#trace.largest, made);
    this.#trace.work += STEP_WORK + (RESHAPES.has(op) ? 0 : made) + scoresIn(step);
    return step;
  }

  #introduce(tensor: Tensor, op: 'input' | 'weight' | 'constant', args: unknown[]): Variable {
    const variable = new Variable(this.#trace, this.#add(op, args, [tensor]), 0);
    this.#variables.set(tensor, variable);
    return variable;
  }

  #variableOf(tensor: Tensor): Variable {
    return this.#variables.get(tensor) ?? this.#introduce(tensor, 'weight', [tensor]);
  }

  #withSlots(args: readonly unknown[]): unknown[] {
    return Array.from(args, (arg) =>
      arg instanceof Tensor ? this.slotOf(arg) : Array.isArray(arg) ? this.#withSlots(arg) : (arg ?? undefined),
    );
  }

  #measure(tensor: object): Slot | undefined {
    const slot = this.#variables.get(tensor)?.anySlot;
    if (slot) this.#trace.measured.push({ id: slot.id, before: this.#trace.steps.length });
    return slot;
  }

  /** A count of pieces tells a size, and a slice acts otherwise on each side of its bounds. */
  #exposeHiddenBranches({ op, args }: Step): void {
    const [x, dim] = [args[0] as Slot, args.at(-1)];
    if (['split', 'chunk', 'unbind'].includes(op) && typeof dim === 'number') this.#trace.expose(x, dim);
    if (op !== 'slice') return;
    const isFar = (bound: unknown): boolean => Number.isFinite(bound) && Math.abs(bound as number) > 2;
    (args[1] as unknown[]).forEach((range, i) => Array.isArray(range) && range.some(isFar) && this.#trace.expose(x, i));
  }
}

/** Attention computes far more than it gives. */
function scoresIn({ op, args }: Step): number {
  const [query, key] = args as Slot[];
  return op === 'scaledDotProductAttention' ? sizeOf(query.shape.slice(0, -1)) * key.shape.at(-2)! : 0;
}
