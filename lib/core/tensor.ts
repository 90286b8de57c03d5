// The Tensor class: making one, reading it, and its place in memory and on the tape. ops/ adds its other methods.

import { connect, handleOf, isTensor, mailbox, release, scopes, TensorHandle } from './bridge.js';
import { tieToNode } from './callbacks.js';
import { contentsOf } from './contents.js';
import { type Device, type DeviceLike, deviceName, deviceNumbered } from './device.js';
import { type DType, DTYPES } from './dtype.js';
import { TensorFact } from './generated.js';
import {
  download,
  downloadLater,
  type HostData,
  type NestedArray,
  toNestedArray,
  type TypedArray,
  upload,
} from './host-data.js';
import { type MoveOptions, type MoveTarget, parseMove, parseTarget } from './move-target.js';
import { native } from './native.js';
import { checkOptions, COPY_KEY, describeValue, onBehalfOf, THIS_COPY } from './options.js';
import { tracing } from './tracing.js';

/** What a tensor can be made from. */
export type TensorData = HostData | Tensor;

/** A tensor, which is broadcast, or a plain value. */
export type Operand = Tensor | number | boolean | bigint;

export interface TensorOptions {
  /** By default float32, or the type of the data where that has one. */
  dtype?: DType;
  device?: DeviceLike;
  requiresGrad?: boolean;
  /** A label for printing and pictures. */
  name?: string;
}

export interface TensorDataOptions extends TensorOptions {
  /** Gives the values this shape instead of their own. */
  shape?: readonly number[];
}

/** What `JSON.stringify` writes. `tensor(data, { shape, dtype })` makes the tensor again. */
export interface TensorJson {
  dtype: DType;
  shape: number[];
  data: NestedArray;
}

/** Undoes the registration of a hook. */
export interface HookHandle {
  remove(): void;
}

const BLANK = Symbol('blank');
const names = new WeakMap<Tensor, string | undefined>();

/** @internal A tensor that stands for nothing yet. */
export const blank = (): Tensor => new Tensor(BLANK as never);

/** @internal `ops` has every native op, with the types of its Rust definition. */
export const { ops, adoptResults, construct } = connect(blank);

function describe(tensor: Tensor, op: string): Float64Array {
  if (!native.describe(handleOf(tensor)))
    throw new Error(
      `${op}: needs a live tensor, got one that was freed, or that a compiled function made and did not return`,
    );
  return mailbox;
}

/** @internal Applies the options that every way of making a tensor shares. */
export function applyOptions(op: string, tensor: Tensor, options: TensorOptions | undefined): Tensor {
  if (options?.requiresGrad !== undefined) onBehalfOf(op, () => ops.setRequiresGrad(tensor, options.requiresGrad!));
  if (options?.name === undefined) return tensor;
  if (typeof options.name !== 'string')
    throw new Error(`${op}: name must be a string, got ${describeValue(options.name)}`);
  tensor.name = options.name;
  return tensor;
}

/** An n-dimensional array that can record how it was computed. Its memory is freed automatically. */
export class Tensor extends TensorHandle {
  /** Copies `data`. */
  constructor(data: TensorData, options?: TensorDataOptions) {
    super();
    if ((data as unknown) !== BLANK) this.initialise(data, options);
  }

  private initialise(data: TensorData, options?: TensorDataOptions): void {
    checkOptions('tensor', options, ['shape', 'dtype', 'device', 'requiresGrad', 'name']);
    const [shape, dtype, device] = [options?.shape, options?.dtype, deviceName(options?.device)];
    if (data instanceof Tensor) construct(this, 'copyOf', [shape ? ops.reshape(data, shape) : data, device, dtype]);
    else upload('tensor', this, data, { shape, dtype, device });
    applyOptions('tensor', this, options);
    // A Parameter outlives the scope that it was made in.
    if (this.constructor !== Tensor) scopes.kept.add(this);
  }

  static fromFloat32(data: Float32Array | readonly number[], shape?: readonly number[]): Tensor {
    return new Tensor(data, { shape, dtype: 'float32' });
  }

  /** A label for printing and pictures. */
  get name(): string | undefined {
    return names.get(this);
  }

  set name(name: string | undefined) {
    if (name !== undefined && typeof name !== 'string') {
      throw new Error(`name: must be a string, got ${describeValue(name)}`);
    }
    names.set(this, name);
    native.nameTensor(handleOf(this), name);
  }

  get shape(): number[] {
    const facts = describe(this, 'shape');
    const shape: number[] = [];
    for (let dim = 0; dim < facts[TensorFact.Dims]; dim++) shape.push(facts[TensorFact.Shape + dim]);
    return tracing.exporter ? tracing.exporter.shapeRead(this, shape) : shape;
  }

  /** The number of elements. */
  get size(): number {
    tracing.exporter?.sizeRead(this);
    return describe(this, 'size')[TensorFact.Size];
  }

  /** The number of dims. */
  get dims(): number {
    return describe(this, 'dims')[TensorFact.Dims];
  }

  get dtype(): DType {
    return DTYPES[describe(this, 'dtype')[TensorFact.DType]];
  }

  get device(): Device {
    return deviceNumbered(describe(this, 'device')[TensorFact.Device]);
  }

  /** The value of a tensor of one element. A bool reads as 1 or 0. */
  item(): number {
    return ops.item(this);
  }

  /** The value at one position. */
  get(index: number | readonly number[]): number {
    return ops.get(this, index);
  }

  /** Nested arrays of numbers, or of booleans. `toArray<number[][]>()` tells the compiler which, unchecked. */
  toArray<T extends NestedArray = NestedArray>(): T {
    describe(this, 'toArray');
    return toNestedArray(this, this.shape, this.dtype) as T;
  }

  /** A flat copy in row-major order. int64 gives a `BigInt64Array`, bool a `Uint8Array`, 16-bit floats a `Float32Array`. */
  toTypedArray(): TypedArray {
    const size = describe(this, 'toTypedArray')[TensorFact.Size];
    return download('toTypedArray', this, this.dtype, size);
  }

  /** What `toTypedArray` would give now. It waits for a GPU without blocking the event loop. */
  async read(): Promise<TypedArray> {
    const size = describe(this, 'read')[TensorFact.Size];
    if (this.device.type === 'cpu') return download('read', this, this.dtype, size);
    return downloadLater(this, this.dtype, size);
  }

  toFloat32(): Float32Array {
    return download('toFloat32', this, 'float32', describe(this, 'toFloat32')[TensorFact.Size]) as Float32Array;
  }

  toJSON(): TensorJson {
    return onBehalfOf('toJSON', () => ({ dtype: this.dtype, shape: this.shape, data: this.toArray() }));
  }

  /** Makes node:assert, Jest and Vitest compare dtypes, shapes and values. */
  get [Symbol.toStringTag](): string {
    return isTensor(this) ? contentsOf(this) : 'Tensor';
  }

  /** This tensor on another device or with another dtype, or with those of a tensor; itself if nothing changes. */
  to(device: DeviceLike, dtype: DType | undefined, options?: MoveOptions): Tensor;
  to(target: MoveTarget | Tensor, options?: MoveOptions): Tensor;
  to(...given: unknown[]): Tensor {
    const { device, dtype, copy } = parseMove(given);
    const moved = ops.to(this, device, dtype);
    return copy && moved === this ? this.clone() : moved;
  }

  /** Moves this very tensor, keeping its identity and its gradient. */
  hotSwapDevice(device: DeviceLike): this {
    return this.convertInPlace({ device });
  }

  /** @internal */
  convertInPlace(target: MoveTarget): this {
    ops.hotSwapDevice(this, ...parseTarget('hotSwapDevice', target));
    return this;
  }

  /** A copy that passes gradients back. */
  clone(): Tensor {
    return ops.clone(this);
  }

  /** The same memory, off the tape. */
  detach(): Tensor {
    return ops.detach(this);
  }

  get requiresGrad(): boolean {
    return describe(this, 'requiresGrad')[TensorFact.RequiresGrad] === 1;
  }

  set requiresGrad(required: boolean) {
    ops.setRequiresGrad(this, required);
  }

  setRequiresGrad(required = true): this {
    ops.setRequiresGrad(this, required);
    return this;
  }

  /** Whether no recorded op made it. */
  get isLeaf(): boolean {
    return describe(this, 'isLeaf')[TensorFact.IsLeaf] === 1;
  }

  /** The gradient that `backward` has accumulated, for a leaf or after `retainGrad`. */
  get grad(): Tensor | null {
    return ops.getGrad(this);
  }

  set grad(gradient: Tensor | null) {
    ops.setGrad(this, gradient);
  }

  /** Has `backward` fill this tensor's `grad`, although it is not a leaf. */
  retainGrad(): this {
    ops.retainGrad(this);
    return this;
  }

  /** Calls `hook` with this tensor's gradient in each backward pass. A tensor that it returns replaces the gradient. */
  registerHook(hook: (grad: Tensor) => Tensor | null | void): HookHandle {
    // A function of its own is tied to the node, since the same hook may serve other tensors.
    const callback = typeof hook === 'function' ? hook.bind(undefined) : hook;
    const key = ops.registerHook(this, callback);
    if (!this.isLeaf) tieToNode(callback, handleOf(this));
    return { remove: () => ops.removeHook(key) };
  }

  /** Adds this tensor's gradient to the `grad` of each leaf that it depends on. One that is not a scalar needs `gradient`. */
  backward(options?: { gradient?: Tensor; retainGraph?: boolean }): void {
    ops.backward(this, options?.gradient, options?.retainGraph ?? false);
  }

  /** Lets go of the memory now rather than at the next collection. Using the tensor afterwards throws. */
  free(): void {
    release(this);
  }

  [Symbol.dispose](): void {
    release(this);
  }
}

Object.defineProperty(Tensor.prototype, COPY_KEY, { value: THIS_COPY });

/** @internal Gives every tensor the methods of a class in ops/, whose file also declares that for the types. */
export function addMethods(family: { prototype: object }): void {
  const methods = Object.getOwnPropertyDescriptors(family.prototype);
  Reflect.deleteProperty(methods, 'constructor');
  Object.defineProperties(Tensor.prototype, methods);
}
