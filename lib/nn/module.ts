// The base of every layer and model: it finds the parameters, buffers and submodules in an object's fields.
import { Tensor, zeros } from '../core/index.js';
import type { DeviceLike, DType, HookHandle } from '../core/index.js';
import { printable } from '../core/options.js';
import { callable, check, flag, isFloat, isPlainObject, onlySetting, text, type Rule } from '../core/rules.js';
import { ops } from '../core/tensor.js';
import { traceMethods, repeated, tracing } from '../core/tracing.js';
import { blankFor, copyModule, IS_MODULE } from './clone.js';
import { Hooks } from './hooks.js';
import { type ListArguments, listMembers } from './listing.js';
import { copyInto, isPacked, isBuffer, isSaved, Parameter, readTarget } from './parameter.js';
import type { LayerOptions } from './parameter.js';
import { settingsAsTensors, splitSettings } from './saved-settings.js';
import { planLoad } from './state-dict.js';
import type { LoadOptions, LoadResult, StateDict } from './state-dict.js';

/** A module from one tensor to another, which is what `Sequential` chains. */
export interface Layer extends Module {
  forward(input: Tensor): Tensor;
}

type Member = Module | Tensor;

/** `once` lists a shared member under its first key, `every` under each, and `children` stays in one module. */
type Traversal = 'once' | 'every' | 'children';

/**
 * Subclass it and write `forward`. Parameters, buffers and submodules are found in its fields,
 * also inside arrays, Maps, Sets and plain objects.
 */
export abstract class Module {
  #training = true;
  readonly #registered = new Map<string, unknown>();
  #hooks: Hooks | undefined;

  constructor() {
    traceMethods(new.target.prototype);
  }

  /** Whether dropout and batch norm act as in training. Set it with `train()` and `eval()`. */
  get training(): boolean {
    tracing.current?.guardObject(this);
    // An export sees every module in eval mode, and so has none to find or to restore.
    return this.#training && !tracing.exporter;
  }

  set training(on: boolean) {
    tracing.current?.guardObject(this);
    repeated(
      () => (this.#training = on),
      (object, key) => object === this && key === 'training',
    );
  }

  abstract forward(...inputs: never[]): unknown;

  /** Makes `value` part of this module under `name`, and returns it. Only a `#private` field needs this. */
  register<T>(name: string, value: T): T {
    check('register', 'name', name, text);
    if (value instanceof Tensor && !isState(value)) {
      throw new Error(`register: '${name}' is a plain tensor. Wrap it in new Parameter(...) or buffer(...)`);
    }
    this.#registered.set(name, value);
    return value;
  }

  /** The key under which a field is saved. Override it to match a file; `''` leaves the field out of the path. */
  protected stateKey(field: string): string {
    return field;
  }

  /** The settings that `toString()` shows after the class name. */
  protected extraRepr(): string {
    return '';
  }

  /** Every parameter, frozen ones too. A shared one is listed once. `recurse: false` leaves out the submodules'. */
  parameters(recurse: boolean | { recurse?: boolean } = true): Parameter[] {
    const all = recurse === true || onlySetting('parameters', recurse, 'recurse', flag, true);
    return (all ? this.namedParameters() : this.namedParameters('', false)).map(([, parameter]) => parameter);
  }

  /** `parameters()` as `[key, parameter]` pairs. */
  namedParameters(...args: ListArguments): [string, Parameter][] {
    return listMembers('namedParameters', args, (traversal) =>
      this.#find(traversal, (member) => member instanceof Parameter),
    );
  }

  /** Every tensor marked with `buffer()`. */
  buffers(recurse: boolean | { recurse?: boolean } = true): Tensor[] {
    const all = recurse === true || onlySetting('buffers', recurse, 'recurse', flag, true);
    return (all ? this.namedBuffers() : this.namedBuffers('', false)).map(([, tensor]) => tensor);
  }

  /** `buffers()` as `[key, buffer]` pairs. */
  namedBuffers(...args: ListArguments): [string, Tensor][] {
    const wanted = (member: Member): member is Tensor => member instanceof Tensor && isBuffer(member);
    return listMembers('namedBuffers', args, (traversal) => this.#find(traversal, wanted));
  }

  /** The modules that this one holds directly. */
  children(): Module[] {
    return this.namedChildren().map(([, child]) => child);
  }

  /** `children()` as `[key, module]` pairs. */
  namedChildren(): [string, Module][] {
    return this.#find('children', (member) => member instanceof Module);
  }

  /** This module and all below it, parents first. */
  modules(): Module[] {
    return this.namedModules().map(([, module]) => module);
  }

  /** `modules()` as `[key, module]` pairs. This module's key is `''`. */
  namedModules(): [string, Module][] {
    return [['', this], ...this.#find('once', (member) => member instanceof Module)];
  }

  /** Calls `fn` on this module and all below it, children first. */
  apply(fn: (module: Module) => void): this {
    check('apply', 'the argument', fn, callable);
    const seen = new Set<Module>();
    const visit = (module: Module): void => {
      if (seen.has(module)) return;
      seen.add(module);
      module.children().forEach(visit);
      fn(module);
    };
    visit(this);
    return this;
  }

  /** Sets `training` here and below. A subclass may override it, say to keep its batch norms in eval mode. */
  train(mode = true): this {
    this.training = check('train', 'mode', mode, flag);
    // Each child's own `train` is called, since a subclass may override it.
    inTrainCall.add(this);
    try {
      for (const child of this.children()) if (!inTrainCall.has(child)) child.train(mode);
    } finally {
      inTrainCall.delete(this);
    }
    return this;
  }

  /** `train(false)`. */
  eval(): this {
    return this.train(false);
  }

  /** Sets `requiresGrad` on every parameter. */
  requiresGrad_(requiresGrad = true): this {
    check('requiresGrad_', 'the argument', requiresGrad, flag);
    for (const parameter of this.parameters()) parameter.setRequiresGrad(requiresGrad);
    return this;
  }

  /** Stops training this module. Its gradients are dropped too, so that no optimizer applies them again. */
  freeze(): this {
    this.zeroGrad();
    return this.requiresGrad_(false);
  }

  /** Undoes `freeze()`. */
  unfreeze(): this {
    return this.requiresGrad_(true);
  }

  /** Sets every parameter's `grad` to null, or with `setToNone: false` fills it with zeros. */
  zeroGrad(setToNone: boolean | { setToNone?: boolean } = true): void {
    if (setToNone === true || onlySetting('zeroGrad', setToNone, 'setToNone', flag, true))
      ops.zeroGrad(this.parameters());
    else for (const parameter of this.parameters()) parameter.grad &&= parameter.grad.detach().zero_();
  }

  /** Moves or converts parameters and buffers in place. A dtype applies to the floating-point ones only. */
  to(target: DeviceLike | DType | LayerOptions, more?: DType | LayerOptions): this {
    const { device, dtype } = readTarget(target, more);
    // An unavailable device or dtype throws here, before any tensor has moved.
    zeros([1], { device, dtype });
    for (const [, tensor] of this.#find('once', (member) => member instanceof Tensor)) {
      tensor.convertInPlace({ device, dtype: isFloat(tensor) && !isPacked(tensor) ? dtype : undefined });
    }
    return this;
  }

  /** A deep copy, with its own parameters and buffers but no gradients. Tied weights stay tied, and hooks are kept. */
  clone<Copy extends this>(): Copy;
  // TypeScript ignores the type parameters of overloads, so with two of them an override may return its own class.
  clone<Copy extends this>(): Copy;
  clone(): this {
    const copy = blankFor(this, Module);
    const fill = () => copyModule(this, copy, this.#registered, copy.#registered);
    if (this.#hooks) this.#hooks.suspended(fill);
    else fill();
    [copy.#training, copy.#hooks] = [this.#training, this.#hooks?.copyFor(copy)];
    return copy;
  }

  /** Parameters and buffers by key, a shared one under each of its keys. They share memory with the module. */
  stateDict(): StateDict {
    const detached = new Map<Tensor, Tensor>();
    const entries = [...this.savedTensors()].map(([key, tensor]) => {
      if (!detached.has(tensor)) detached.set(tensor, tensor.detach());
      return [key, detached.get(tensor)];
    });
    return Object.fromEntries([...entries, ...settingsAsTensors(this.namedModules())]);
  }

  /** Throws what `loadStateDict` would, and changes nothing. */
  checkStateDict(state: StateDict, options?: LoadOptions): void {
    planLoad(this.savedTensors(), splitSettings(this.namedModules(), state)[0], options);
  }

  /** Copies `state` in, converting dtype and device. If any of it does not fit, it throws and changes nothing. */
  loadStateDict(state: StateDict, options?: LoadOptions): LoadResult {
    const [weights, applySettings] = splitSettings(this.namedModules(), state);
    const { sources, missingKeys, unexpectedKeys } = planLoad(this.savedTensors(), weights, options);
    for (const [target, [, source]] of sources) copyInto(target, source);
    applySettings();
    return { missingKeys, unexpectedKeys };
  }

  /** Runs `hook` after each `forward` of this instance. What it returns, if anything, replaces the output. */
  registerForwardHook<M extends Module>(
    this: M,
    hook: (module: M, inputs: Inputs<M>, output: Output<M>) => Output<M> | void,
  ): HookHandle {
    return (this.#hooks ??= new Hooks(this)).add('after', check('registerForwardHook', 'hook', hook, callable));
  }

  /** Runs `hook` before each `forward` of this instance. What it returns, if anything, replaces the inputs. */
  registerForwardPreHook<M extends Module>(
    this: M,
    hook: (module: M, inputs: Inputs<M>) => [...Inputs<M>] | void,
  ): HookHandle {
    return (this.#hooks ??= new Hooks(this)).add('before', check('registerForwardPreHook', 'hook', hook, callable));
  }

  /** The tree of submodules, as text. */
  toString(): string {
    const shown = new Set<Module>();
    const show = (module: Module, indent: string): string => {
      const name = printable(module.constructor.name);
      if (shown.has(module)) return `${name}(shared)`;
      shown.add(module);
      const lines = module
        .namedChildren()
        .map(([key, child]) => `\n${indent}  (${printable(key)}): ${show(child, `${indent}  `)}`);
      return `${name}(${module.extraRepr()}${lines.join('')}${lines.length > 0 ? `\n${indent}` : ''})`;
    };
    return show(this, '');
  }

  [Symbol.for('nodejs.util.inspect.custom')](): string {
    return this.toString();
  }

  /** @internal The tensors behind `stateDict()`. */
  savedTensors(): Map<string, Tensor> {
    const tensors = new Map<string, Tensor>();
    for (const [key, tensor] of this.#find('every', (member) => member instanceof Tensor)) {
      if (!isSaved(tensor)) continue;
      if ((tensors.get(key) ?? tensor) !== tensor) throw new Error(`stateDict: two tensors have the key '${key}'`);
      tensors.set(key, tensor);
    }
    return tensors;
  }

  /** Walks the fields, depth first, and lists the members that are `wanted`. */
  #find<T extends Member>(traversal: Traversal, wanted: (member: Member) => member is T): [string, T][] {
    const found: [string, T][] = [];
    // With `every` this holds only the path from the root, which is enough to end a cycle.
    const seen = new Set<object>();

    const visit = (value: unknown, parent: string, name: unknown): void => {
      if (typeof value !== 'object' || value === null || seen.has(value)) return;
      const key = parent && name !== '' ? `${parent}.${String(name)}` : parent || String(name);
      seen.add(value);
      if (value instanceof Tensor) {
        if (isState(value) && wanted(value)) found.push([key, value]);
      } else if (value instanceof Module) {
        if (value !== this && wanted(value)) found.push([key, value]);
        if (value === this || traversal !== 'children') {
          for (const field of Object.keys(value)) visit(Reflect.get(value, field), key, value.stateKey(field));
          for (const [field, member] of value.#registered) visit(member, key, field);
        }
      } else if (Array.isArray(value) || value instanceof Map) {
        value.forEach((item: unknown, index: unknown) => visit(item, key, index));
      } else if (value instanceof Set) {
        [...value].forEach((item, index) => visit(item, key, index));
      } else if (isPlainObject(value)) {
        for (const field of Object.keys(value)) visit(value[field], key, field);
      }
      if (traversal === 'every') seen.delete(value);
    };

    visit(this, '', '');
    return found;
  }
}

Object.defineProperty(Module.prototype, IS_MODULE, { value: true });

export const aModule: Rule = { needs: 'a Module', accepts: (value) => value instanceof Module };

/** A plain `Module`'s inputs are unknown, though it declares `never[]` so that any signature may override it. */
type Inputs<M extends Module> = Parameters<M['forward']> extends never[] ? unknown[] : Parameters<M['forward']>;
type Output<M extends Module> = ReturnType<M['forward']>;

/** The modules whose `train()` is running. Skipping them keeps modules that hold each other from recursing forever. */
const inTrainCall = new Set<Module>();

function isState(tensor: Tensor): boolean {
  return tensor instanceof Parameter || isBuffer(tensor);
}
