// How the library tells `compile` about JS state that a recording depends on. Outside a recording none of it costs anything.

/** @internal */
export interface Tracer {
  /** A native call is about to get these arguments. */
  beforeCall(values: readonly unknown[]): void;
  made(tensor: object): void;
  /** The recording holds only while `object[key]` is `value`. */
  guardField(object: object, key: PropertyKey, value: unknown): void;
  /** The recording holds only while `read` gives what it gives now. `what` names it for errors. */
  guard(what: string, read: () => unknown): void;
  /** The recording holds only while the fields of `object`, and of all that they lead to, stay as they are. */
  guardObject(object: unknown): void;
  /** The next native op takes these numbers, which are read again for each replay. */
  live(source: object, read: () => number[]): number[];
  /** Runs `action` now, and again after each replay. `changes` says whether it may change a field. */
  repeat(action: () => void, changes: (object: object, key?: PropertyKey) => boolean): void;
  /** Throws: `what` cannot be replayed. */
  refuse(op: string, what: string, remedy: string): never;
}

/** @internal What `exportOnnx` hears besides. While it listens, code must take one path whatever a tensor's sizes. */
export interface Exporter {
  /** Stands in for a native op, which `run` runs. */
  op(name: string, args: readonly unknown[], run: () => unknown): unknown;
  /** Gives the array that the caller of `shape` gets. */
  shapeRead(tensor: object, shape: number[]): number[];
  /** `reader` is the running method that hands the size to its caller, if that is not the getter. */
  sizeRead(tensor: object, reader?: () => number): void;
}

/** @internal */
export const tracing: { current: Tracer | undefined; exporter: Exporter | undefined } = {
  current: undefined,
  exporter: undefined,
};

/** @internal Numbers that a scheduler may change between the replays of a compiled step. */
export function live(source: object, read: () => number[]): number[] {
  return tracing.current ? tracing.current.live(source, read) : read();
}

/** @internal Runs `action`, and in a recording has each replay run it too. */
export function repeated(action: () => void, changes: Parameters<Tracer['repeat']>[1]): void {
  if (tracing.current) tracing.current.repeat(action, changes);
  else action();
}

/** @internal For each result of `compile`, the function that it was given. */
export const uncompiled = new WeakMap<object, object>();

const traced = new WeakSet<object>();

/** @internal Has the methods of a module class, and of its bases below `Module`, tell a recording which instance runs. */
export function traceMethods(prototype: object): void {
  const parent = Object.getPrototypeOf(prototype) as object;
  if (traced.has(prototype) || parent === Object.prototype) return;
  traced.add(prototype);
  for (const [name, { value: inner }] of Object.entries(Object.getOwnPropertyDescriptors(prototype))) {
    if (name === 'constructor' || Object.prototype.toString.call(inner) !== '[object Function]') continue;
    const method = function (this: object, ...args: unknown[]): unknown {
      tracing.current?.guardObject(this);
      return inner.apply(this, args);
    };
    Object.defineProperties(method, { name: { value: name }, length: { value: inner.length } });
    Reflect.defineProperty(prototype, name, { value: method });
  }
  traceMethods(parent);
}
