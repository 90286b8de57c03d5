// Making tensors, and seeding the random ones.

import { bindArguments, type Signature } from '../arguments.js';
import { deviceName } from '../device.js';
import type { DType } from '../dtype.js';
import { describeValue, onBehalfOf } from '../options.js';
import { applyOptions, ops, Tensor, type TensorData, type TensorDataOptions, type TensorOptions } from '../tensor.js';

type Shape = readonly number[];

/** `arange` and `eye` take a rest parameter, so the build adds no check to them, and they bind their own arguments. */
function signatureOf(name: string, names: string[]): Signature {
  const options = ['dtype', 'device', 'requiresGrad', 'name'];
  return { name, names, keywords: names.map((_, i) => i), required: 1, options, isMethod: false };
}

const ARANGE = signatureOf('arange', ['start', 'end', 'step']);
const EYE = signatureOf('eye', ['n', 'm']);

/** The last two arguments of every native op that makes a tensor. */
type Placement<D = DType> = [dtype: DType | D, device: string | undefined];

/** Runs `source` on behalf of `op`. `dtype` is the default. */
function make<D extends DType | undefined>(
  op: string,
  options: TensorOptions | undefined,
  dtype: D,
  source: (...at: Placement<D>) => Tensor,
): Tensor {
  return onBehalfOf(op, () => applyOptions(op, source(options?.dtype ?? dtype, deviceName(options?.device)), options));
}

function makeLike(
  op: string,
  like: Tensor,
  options: TensorOptions | undefined,
  source: (...at: Placement) => Tensor,
): Tensor {
  if (!(like instanceof Tensor)) throw new Error(`${op}: needs a tensor, got ${describeValue(like)}`);
  return onBehalfOf(op, () => make(op, { ...options, device: options?.device ?? like.device }, like.dtype, source));
}

/** Copies a number, nested arrays, a typed array or a tensor. */
export function tensor(data: TensorData, options?: TensorDataOptions): Tensor {
  return new Tensor(data, options);
}

export function full(shape: Shape, fillValue: number | boolean | bigint, options?: TensorOptions): Tensor {
  const dtype = typeof fillValue === 'boolean' ? 'bool' : typeof fillValue === 'bigint' ? 'int64' : 'float32';
  return make('full', options, dtype, (...at) => ops.full(shape, fillValue, ...at));
}

export function zeros(shape: Shape, options?: TensorOptions): Tensor {
  return make('zeros', options, 'float32', (...at) => ops.full(shape, 0, ...at));
}

export function ones(shape: Shape, options?: TensorOptions): Tensor {
  return make('ones', options, 'float32', (...at) => ops.full(shape, 1, ...at));
}

/** A tensor to be written later. Do not rely on its contents. */
export function empty(shape: Shape, options?: TensorOptions): Tensor {
  return make('empty', options, 'float32', (...at) => ops.full(shape, 0, ...at));
}

/** Uniform in [0, 1). */
export function rand(shape: Shape, options?: TensorOptions): Tensor {
  return make('rand', options, 'float32', (...at) => ops.uniform(shape, 0, 1, ...at));
}

/** Uniform in [low, high). */
export function uniform(shape: Shape, low = 0, high = 1, options?: TensorOptions): Tensor {
  return make('uniform', options, 'float32', (...at) => ops.uniform(shape, low, high, ...at));
}

/** Normal, with mean 0 and variance 1. */
export function randn(shape: Shape, options?: TensorOptions): Tensor {
  return make('randn', options, 'float32', (...at) => ops.normal(shape, 0, 1, ...at));
}

/** Integers in [low, high). */
export function randint(low: number, high: number, shape: Shape, options?: TensorOptions): Tensor {
  return make('randint', options, 'int64', (...at) => ops.randint(low, high, shape, ...at));
}

/** The integers below `n`, shuffled. */
export function randperm(n: number, options?: TensorOptions): Tensor {
  return make('randperm', options, 'int64', (...at) => ops.randperm(n, ...at));
}

/** From `start` up to, but without, `end`. int64 if all the numbers are whole. */
export function arange(end: number, options?: TensorOptions): Tensor;
export function arange(start: number, end: number, options?: TensorOptions & { step?: number }): Tensor;
export function arange(options: TensorOptions & { start?: number; end: number; step?: number }): Tensor;
export function arange(start: number, end: number, step: number, options?: TensorOptions): Tensor;
export function arange(...values: unknown[]): Tensor {
  const [first, second, step = 1, options] = bindArguments(ARANGE, values) as [
    number?,
    number?,
    number?,
    TensorOptions?,
  ];
  const [start = 0, end] = second === undefined && first === values[0] ? [0, first] : [first, second];
  return make('arange', options, undefined, (...at) => ops.arange(start, end!, step, ...at));
}

/** `steps` evenly spaced values, with both ends. */
export function linspace(start: number, end: number, steps: number, options?: TensorOptions): Tensor {
  return make('linspace', options, 'float32', (...at) => ops.linspace(start, end, steps, ...at));
}

/** Ones on the diagonal, and zeros elsewhere. */
export function eye(n: number, options?: TensorOptions & { m?: number }): Tensor;
export function eye(n: number, m?: number, options?: TensorOptions): Tensor;
export function eye(...values: unknown[]): Tensor {
  const [n, m, options] = bindArguments(EYE, values) as [number, number?, TensorOptions?];
  return make('eye', options, 'float32', (...at) => ops.eye(n, m ?? n, ...at));
}

/** A tensor to be written later. Do not rely on its contents. */
export function emptyLike(like: Tensor, options?: TensorOptions): Tensor {
  return makeLike('emptyLike', like, options, (...at) => ops.full(like.shape, 0, ...at));
}

export function zerosLike(like: Tensor, options?: TensorOptions): Tensor {
  return makeLike('zerosLike', like, options, (...at) => ops.full(like.shape, 0, ...at));
}

export function onesLike(like: Tensor, options?: TensorOptions): Tensor {
  return makeLike('onesLike', like, options, (...at) => ops.full(like.shape, 1, ...at));
}

export function fullLike(like: Tensor, fillValue: number | boolean | bigint, options?: TensorOptions): Tensor {
  return makeLike('fullLike', like, options, (...at) => ops.full(like.shape, fillValue, ...at));
}

export function randLike(like: Tensor, options?: TensorOptions): Tensor {
  return makeLike('randLike', like, options, (...at) => ops.laidOutLike(ops.uniform(like.shape, 0, 1, ...at), like));
}

export function randnLike(like: Tensor, options?: TensorOptions): Tensor {
  return makeLike('randnLike', like, options, (...at) => ops.laidOutLike(ops.normal(like.shape, 0, 1, ...at), like));
}

/** Seeds this thread's generator. One seed gives one stream, on every device and thread count. */
export function manualSeed(seed: number | bigint): void {
  ops.manualSeed(seed);
}

/** The generator's state, as a small CPU tensor for `setRngState`. */
export function getRngState(): Tensor {
  return ops.getRngState();
}

export function setRngState(state: Tensor): void {
  ops.setRngState(state);
}
