// Making tensors, and seeding the random ones.

import { nativeEffect, ops } from './bridge.js';
import { deviceName } from './device.js';
import { checkOptions, describeValue, onBehalfOf } from './options.js';
import { finish, Tensor, type TensorData, type TensorDataOptions, type TensorOptions } from './tensor.js';
import type { DType } from './dtype.js';

type Shape = readonly number[];

/** Runs the native op `source`, whose last two arguments are a dtype and a device, on behalf of `op`. */
function make(
  op: string,
  source: string,
  values: unknown[],
  options: TensorOptions | undefined,
  dtype?: DType,
): Tensor {
  checkOptions(op, options, ['dtype', 'device', 'requiresGrad', 'name']);
  return onBehalfOf(op, () =>
    finish(op, ops[source](...values, options?.dtype ?? dtype, deviceName(options?.device)), options),
  );
}

function makeLike(op: string, source: string, like: Tensor, values: unknown[], options?: TensorOptions): Tensor {
  if (!(like instanceof Tensor)) throw new Error(`${op}: needs a tensor, got ${describeValue(like)}`);
  checkOptions(op, options, ['dtype', 'device', 'requiresGrad', 'name']);
  const shape = onBehalfOf(op, () => like.shape);
  return make(op, source, [shape, ...values], { ...options, device: options?.device ?? like.device }, like.dtype);
}

/** Copies a number, nested arrays, a typed array or a tensor. */
export function tensor(data: TensorData, options?: TensorDataOptions): Tensor {
  return new Tensor(data, options);
}

export function full(shape: Shape, value: number | boolean | bigint, options?: TensorOptions): Tensor {
  return make(
    'full',
    'full',
    [shape, value],
    options,
    typeof value === 'boolean' ? 'bool' : typeof value === 'bigint' ? 'int64' : 'float32',
  );
}

export function zeros(shape: Shape, options?: TensorOptions): Tensor {
  return make('zeros', 'full', [shape, 0], options, 'float32');
}

export function ones(shape: Shape, options?: TensorOptions): Tensor {
  return make('ones', 'full', [shape, 1], options, 'float32');
}

/** A tensor to be written later. Do not rely on its contents. */
export function empty(shape: Shape, options?: TensorOptions): Tensor {
  return make('empty', 'full', [shape, 0], options, 'float32');
}

/** Uniform in [0, 1). */
export function rand(shape: Shape, options?: TensorOptions): Tensor {
  return make('rand', 'uniform', [shape, 0, 1], options, 'float32');
}

/** Uniform in [low, high). */
export function uniform(shape: Shape, low = 0, high = 1, options?: TensorOptions): Tensor {
  return make('uniform', 'uniform', [shape, low, high], options, 'float32');
}

/** Normal, with mean 0 and variance 1. */
export function randn(shape: Shape, options?: TensorOptions): Tensor {
  return make('randn', 'normal', [shape, 0, 1], options, 'float32');
}

/** Integers in [low, high). */
export function randint(low: number, high: number, shape: Shape, options?: TensorOptions): Tensor {
  return make('randint', 'randint', [low, high, shape], options, 'int64');
}

/** The integers below `n`, shuffled. */
export function randperm(n: number, options?: TensorOptions): Tensor {
  return make('randperm', 'randperm', [n], options, 'int64');
}

/** From `start` up to, but without, `end`. int64 if all the numbers are whole. */
export function arange(end: number, options?: TensorOptions): Tensor;
export function arange(start: number, end: number, options?: TensorOptions): Tensor;
export function arange(start: number, end: number, step: number, options?: TensorOptions): Tensor;
export function arange(...values: (number | TensorOptions | undefined)[]): Tensor {
  const options = values.length > 3 || typeof values.at(-1) === 'object' ? (values.pop() as TensorOptions) : undefined;
  const [first, second, step = 1] = values;
  return make('arange', 'arange', second === undefined ? [0, first, step] : [first, second, step], options);
}

/** `steps` evenly spaced values, with both ends. */
export function linspace(start: number, end: number, steps: number, options?: TensorOptions): Tensor {
  return make('linspace', 'linspace', [start, end, steps], options, 'float32');
}

/** Ones on the diagonal, and zeros elsewhere. */
export function eye(rows: number, options?: TensorOptions): Tensor;
export function eye(rows: number, columns?: number, options?: TensorOptions): Tensor;
export function eye(rows: number, columns?: number | TensorOptions, options?: TensorOptions): Tensor {
  if (typeof columns === 'object') return eye(rows, rows, columns);
  return make('eye', 'eye', [rows, columns ?? rows], options, 'float32');
}

export function zerosLike(like: Tensor, options?: TensorOptions): Tensor {
  return makeLike('zerosLike', 'full', like, [0], options);
}

export function onesLike(like: Tensor, options?: TensorOptions): Tensor {
  return makeLike('onesLike', 'full', like, [1], options);
}

export function fullLike(like: Tensor, value: number | boolean | bigint, options?: TensorOptions): Tensor {
  return makeLike('fullLike', 'full', like, [value], options);
}

export function randLike(like: Tensor, options?: TensorOptions): Tensor {
  return makeLike('randLike', 'uniform', like, [0, 1], options);
}

export function randnLike(like: Tensor, options?: TensorOptions): Tensor {
  return makeLike('randnLike', 'normal', like, [0, 1], options);
}

/** Seeds this thread's generator. One seed gives one stream, on every device and thread count. */
export function manualSeed(seed: number | bigint): void {
  nativeEffect('manualSeed')(seed);
}

/** The generator's state, as a small CPU tensor for `setRngState`. */
export function getRngState(): Tensor {
  return ops.getRngState();
}

export function setRngState(state: Tensor): void {
  nativeEffect('setRngState')(state);
}
