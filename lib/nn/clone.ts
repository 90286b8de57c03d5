// A deep copy of a module, like Python's `copy.deepcopy`. What the original shares within itself, the copy does too.
import { keep, Tensor } from '../core/index.js';
import { reachableFrom } from '../core/memory.js';
import { isPlainObject } from '../core/options.js';
import { uncompiled } from '../core/tracing.js';
import { buffer, isBuffer, isPacked, isSaved, packedBuffer, Parameter } from './parameter.js';
import { copySettings } from './saved-settings.js';

/** Each object met so far, with its copy. It lasts through the `clone()` calls of nested modules. */
let copies: Map<object, unknown> | undefined;

/** For modules with private members: new modules, made by their constructors, that are to become their copies. */
const twins = new WeakMap<object, object>();

interface Tree {
  namedModules(): [string, object][];
}

/**
 * Runs `clone` for a class whose private members follow from its constructor's arguments. `twin` was made from the
 * same ones, and each module in it takes over the fields of the module that `original` has under its key.
 */
export function withTwin<M extends Tree>(original: M, twin: Tree, clone: () => M): M {
  // A module that is left out of the keys has its parent's, so a key may have several.
  const unused = new Map<string, object[]>();
  for (const [key, other] of twin.namedModules()) unused.set(key, [...(unused.get(key) ?? []), other]);
  const modules = original.namedModules();
  for (const [key, module] of modules) {
    const other = unused.get(key)?.shift();
    if (other && other !== module && module instanceof other.constructor) twins.set(module, other);
  }
  try {
    return clone();
  } finally {
    for (const [, module] of modules) twins.delete(module);
  }
}

/** An instance of `module`'s class to copy its fields to. `base` is the one class whose private members are seen to. */
export function blankFor<M extends object>(module: M, base: abstract new () => object): M {
  const twin = twins.get(module);
  refusePrivateMembers(module, twin?.constructor ?? base);
  if (twin) return Object.setPrototypeOf(twin, Object.getPrototypeOf(module));
  return Reflect.construct(base, [], module.constructor) as M;
}

type Registered = Map<string, unknown>;

/** Fills `blank` with copies of the module's fields, and of its registered members. */
export function copyModule(module: object, blank: object, from: Registered, registered: Registered): void {
  const outer = copies;
  copies ??= new Map();
  try {
    copyFields(module, blank);
    registered.clear();
    for (const [name, member] of from) registered.set(name, copyValue(member));
    copySettings(module, blank);
  } finally {
    copies = outer;
  }
}

/** The copy of anything that a module holds. */
function copyValue<T>(value: T): T {
  if (typeof value !== 'object' || value === null) return value;
  if (!copies!.has(value)) copies!.set(value, copyObject(value));
  return copies!.get(value) as T;
}

/** Set on `Module.prototype`, which this file cannot import. */
export const IS_MODULE = Symbol('module');

function copyObject(object: object): unknown {
  if (object instanceof Tensor) return copyTensor(object);
  if (IS_MODULE in object) return (object as unknown as { clone(): unknown }).clone();
  if (ArrayBuffer.isView(object)) return structuredClone(object);
  if (object instanceof Map || object instanceof Set) {
    const copy = object instanceof Map ? new Map() : new Set();
    copyFields(object, Object.setPrototypeOf(copy, Object.getPrototypeOf(object)));
    for (const [key, item] of object.entries()) {
      if (copy instanceof Map) copy.set(copyValue(key), copyValue(item));
      else copy.add(copyValue(item));
    }
    return copy;
  }
  if (Array.isArray(object)) return copyFields(object, []);
  // An object of another class, such as a tokenizer or a stream, is shared unless it is part of the network.
  if (!isPlainObject(object) && !holdsTensors(object)) return object;
  refusePrivateMembers(object, Object);
  return copyFields(object, Object.create(Object.getPrototypeOf(object)));
}

function holdsTensors(object: object): boolean {
  return [...reachableFrom(object)].some((value) => value instanceof Tensor);
}

function copyTensor(tensor: Tensor): Tensor {
  const { device, name, requiresGrad } = tensor;
  const copy = tensor instanceof Parameter ? new Parameter(tensor, { device }) : keep(tensor.detach().clone());
  if (isPacked(tensor)) packedBuffer(copy);
  if (isBuffer(tensor)) buffer(copy, { persistent: isSaved(tensor) });
  if (name !== undefined) copy.name = name;
  return copyFields(tensor, copy.setRequiresGrad(requiresGrad && tensor.isLeaf));
}

function copyFields<T extends object>(object: object, copy: T): T {
  copies!.set(object, copy);
  for (const key of Reflect.ownKeys(object)) {
    const field = Object.getOwnPropertyDescriptor(object, key)!;
    const obstacle = obstacleIn(field.value);
    if (obstacle) {
      throw new Error(`clone: the field '${String(key)}' of ${object.constructor?.name ?? 'an object'} is ${obstacle}`);
    }
    Object.defineProperty(copy, key, 'value' in field ? { ...field, value: copyValue(field.value) } : field);
  }
  return copy;
}

/** What `value` is, if a copy that held it would quietly go wrong. */
function obstacleIn(value: unknown): string | undefined {
  if (isBoundToItsMaker(value)) return 'a function tied to `this`, so it would run the original. Make it a method';
  if (value instanceof Tensor && !value.isLeaf) {
    return 'computed from parameters, and a copy would not follow them. Compute it in forward, or detach() it';
  }
  const isOptimizer = typeof value === 'object' && value !== null && 'addParamGroup' in value;
  return isOptimizer ? 'an optimizer, which would step the original. Keep it outside the module' : undefined;
}

/** An arrow function that uses `this`, or the result of `bind`, compiled or not. */
function isBoundToItsMaker(value: unknown): boolean {
  if (typeof value !== 'function') return false;
  if (uncompiled.has(value)) return isBoundToItsMaker(uncompiled.get(value));
  const source = codeOf(value);
  return value.name.startsWith('bound ') || (/^(async\s*)?(\(|[\w$]+\s*=>)/.test(source) && /\bthis\b/.test(source));
}

/** Only its constructor can give an object those of the classes below `base`, and only their source shows them. */
function refusePrivateMembers(object: object, base: unknown): void {
  let owner: object | null = Object.getPrototypeOf(object);
  for (; owner && owner.constructor !== base; owner = Object.getPrototypeOf(owner)) {
    const member = /\bthis\.(#[\w$]+)/.exec(codeOf(owner.constructor))?.[1];
    if (!member) continue;
    const remedy = 'Make it an ordinary member, or override clone()';
    throw new Error(
      `clone: JavaScript cannot copy ${owner.constructor.name}'s ${member}, since it is private. ${remedy}`,
    );
  }
}

/** A function's source, without its comments and its plain strings. */
function codeOf(fn: unknown): string {
  return String(fn).replace(/\/\*[^]*?\*\/|\/\/.*|'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*"/g, '');
}
