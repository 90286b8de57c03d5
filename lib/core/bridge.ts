// Calls native ops. Arguments cross in one shared Float64Array, which src/node/mailbox.rs reads.

import { getHeapStatistics } from 'node:v8';
import { addCallback, callbacks, collect } from './callbacks.js';
import { ArgumentTag, type NativeOps, Request, ResultKind } from './generated.js';
import { callOp, native, requests } from './native.js';
import { describeValue } from './options.js';
import { tracing } from './tracing.js';

/** @internal */
export let handleOf: (tensor: TensorHandle) => number;
let setHandle: (tensor: TensorHandle, handle: number) => void;
/** @internal Whether it has a handle, unlike a proxy of a tensor or a test runner's clone of one. */
export let isTensor: (value: object) => value is TensorHandle;

/** The part of a tensor that names its slot in the native store. Being private, the handle cannot be copied. */
export class TensorHandle {
  #handle = 0;

  static {
    handleOf = (tensor) => tensor.#handle;
    setHandle = (tensor, handle) => void (tensor.#handle = handle);
    isTensor = (value): value is TensorHandle => #handle in value;
  }
}

/** No op takes arrays nested deeper, and stopping here ends a cyclic one. */
const MAX_LIST_DEPTH = 3;

/** @internal */
export let mailbox = new Float64Array(1024);

/** @internal While a `scope` is open, `made` lists the new tensors. It frees none of those in `kept`. */
export const scopes = { made: undefined as TensorHandle[] | undefined, kept: new WeakSet<TensorHandle>() };

function reserve(cells: number): void {
  if (cells <= mailbox.length) return;
  const larger = new Float64Array(2 * cells);
  larger.set(mailbox);
  native.attachMailbox(larger);
  mailbox = larger;
}

function put(at: number, tag: ArgumentTag, payload: number): number {
  if (at + 3 > mailbox.length) reserve(at + 3);
  mailbox[at] = tag;
  mailbox[at + 1] = payload;
  return at + 2;
}

function putText(at: number, tag: ArgumentTag, text: string): number {
  reserve(at + 2 + text.length);
  at = put(at, tag, text.length);
  for (let i = 0; i < text.length; i++) mailbox[at++] = text.charCodeAt(i);
  return at;
}

/** Writes a value at cell `at`, and returns the next free cell. */
function write(at: number, value: unknown, depth: number): number {
  if (value === undefined || value === null) return put(at, ArgumentTag.Absent, 0);
  if (typeof value === 'object' && isTensor(value)) return put(at, ArgumentTag.Tensor, handleOf(value));
  if (typeof value === 'number') return put(at, ArgumentTag.Number, value);
  if (typeof value === 'boolean') return put(at, ArgumentTag.Boolean, value ? 1 : 0);
  return writeCompound(at, value, depth);
}

function writeCompound(at: number, value: unknown, depth: number): number {
  if (typeof value === 'string') return putText(at, ArgumentTag.Text, value);
  if (Array.isArray(value) && depth < MAX_LIST_DEPTH) {
    at = put(at, ArgumentTag.List, value.length);
    for (let i = 0; i < value.length; i++) at = write(at, value[i], depth + 1);
    return at;
  }
  if (typeof value === 'bigint' && BigInt.asIntN(64, value) === value) {
    at = put(at, ArgumentTag.BigInt, Number(value >> 32n));
    mailbox[at] = Number(value & 0xffffffffn);
    return at + 1;
  }
  if (typeof value !== 'function') return putText(at, ArgumentTag.Other, describeValue(value));
  return put(at, ArgumentTag.Function, addCallback(value as () => unknown));
}

/** @internal */
export function writeArguments(values: readonly unknown[]): void {
  tracing.current?.beforeCall(values);
  let at = 1;
  for (let i = 0; i < values.length; i++) at = write(at, values[i], 0);
  mailbox[0] = values.length;
}

/** @internal */
export function attach<T extends TensorHandle>(tensor: T, handle: number): T {
  setHandle(tensor, handle);
  scopes.made?.push(tensor);
  tracing.current?.made(tensor);
  return tensor;
}

/** @internal */
export function release(tensor: TensorHandle): void {
  native.free(handleOf(tensor));
  setHandle(tensor, 0);
}

/** @internal lib/backend sets `run`, which answers what the addon asks of a registered back end. */
export const backendRequests: { run?: (...details: unknown[]) => unknown } = {};

type OpName = keyof NativeOps<unknown>;

/** @internal The ways of calling the addon that give tensors. `blank` makes an object with no handle yet. */
export function connect<T extends TensorHandle>(blank: () => T) {
  const names = native.opNames();

  /** Makes objects for the tensors that the last native call left waiting. */
  function adoptResults(): (T | null)[] {
    return Array.from({ length: mailbox[0] }, () => {
      const tensor = blank();
      const handle = native.adopt(tensor);
      return handle === 0 ? null : attach(tensor, handle);
    });
  }

  /** `result` exists before the op runs, so that one native call can both compute it and start watching it. */
  function invoke(op: number, values: readonly unknown[], result: T): unknown {
    if (tracing.exporter) return tracing.exporter.op(names[op], values, invoke.bind(undefined, op, values, result));
    writeArguments(values);
    const code: number = callOp(op, result);
    if (code > 0) return attach(result, code);
    if (code === ResultKind.FirstArgument) return values[0];
    if (code === ResultKind.Number) return mailbox[0];
    return code === ResultKind.Tensors ? adoptResults() : null;
  }

  /** Runs an op that makes a new tensor, and has `tensor` stand for it. */
  function construct<Name extends OpName>(tensor: T, name: Name, values: Parameters<NativeOps<T>[Name]>): void {
    invoke(names.indexOf(name), values, tensor);
  }

  requests.handle = (request, ...details) => {
    if (request === Request.Callback) return writeArguments([callbacks.get(details[0] as number)!(...adoptResults())]);
    if (request === Request.Backend) return backendRequests.run?.(...details);
    if (request === Request.Warn) return process.emitWarning(details[0] as string, { type: 'WeftWarning' });
    if (request === Request.HeapBytes) return getHeapStatistics().used_heap_size;
    collect(request === Request.MajorCollection);
  };
  native.attachMailbox(mailbox);

  // Properties that are defined, rather than assigned, stay constants to V8's optimiser however many there are.
  const properties = names.map((name, op) => [name, { value: (...values: unknown[]) => invoke(op, values, blank()) }]);
  const ops = Object.defineProperties({}, Object.fromEntries(properties)) as Readonly<NativeOps<T>>;
  return { ops, adoptResults, construct };
}
