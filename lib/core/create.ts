// Making tensors, and seeding the random ones.

import { settleArguments, type Signature } from './arguments.js';
import { nativeEffect, ops } from './bridge.js';
import { deviceName } from './device.js';
import { describeValue, onBehalfOf } from './options.js';
import { finish, Tensor, type TensorData, type TensorDataOptions, type TensorOptions } from './tensor.js';
import type { DType } from './dtype.js';

type Shape = readonly number[];

/** For the functions whose overloads put the options in several places, which the build cannot read. */
function signatureOf(name: string, names: string[]): Signature {
  const options = ['dtype', 'device', 'requiresGrad', 'name'];
  return { name, names, keywords: names.map((_, i) => i), required: 1, options, isMethod: false };
}

const ARANGE = signatureOf('arange', ['start', 'end', 'step']);
const EYE = signatureOf('eye', ['n', 'm']);

/** Runs the native op `source`, whose last two arguments are a dtype and a device, on behalf of `op`. */
function make(
  op: string,
  source: string,
  values: unknown[],
  options: TensorOptions | undefined,
  dtype?: DType,
): Tensor {
  return onBehalfOf(op, () =>
    finish(op, ops[source](...values, options?.dtype ?? dtype, deviceName(options?.device)), options),
  );
}

function makeLike(op: string, source: string, like: Tensor, values: unknown[], options?: TensorOptions): Tensor {
  if (!(like instanceof Tensor)) throw new Error(`${op}: needs a tensor, got ${describeValue(like)}`);
  const shape = onBehalfOf(op, () => like.shape);
  return make(op, source, [shape, ...values], { ...options, device: options?.device ?? like.device }, like.dtype);
}

/** Copies a number, nested arrays, a typed array or a tensor. */
export function tensor(data: TensorData, options?: TensorDataOptions): Tensor {
  return new Tensor(data, options);
}

export function full(shape: Shape, fillValue: number | boolean | bigint, options?: TensorOptions): Tensor {
  return make(
    'full',
    'full',
    [shape, fillValue],
    options,
    typeof fillValue === 'boolean' ? 'bool' : typeof fillValue === 'bigint' ? 'int64' : 'float32',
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
export function arange(start: number, end: number, options?: TensorOptions & { step?: number }): Tensor;
export function arange(options: TensorOptions & { start?: number; end: number; step?: number }): Tensor;
export function arange(start: number, end: number, step: number, options?: TensorOptions): Tensor;
export function arange(...values: unknown[]): Tensor {
  const [start, end, step = 1, options] = settleArguments(ARANGE, values);
  const isEndAlone = end === undefined && start === values[0];
  return make(
    'arange',
    'arange',
    isEndAlone ? [0, start, step] : [start === undefined ? 0 : start, end, step],
    options as TensorOptions,
  );
}

/** `steps` evenly spaced values, with both ends. */
export function linspace(start: number, end: number, steps: number, options?: TensorOptions): Tensor {
  return make('linspace', 'linspace', [start, end, steps], options, 'float32');
}

/** Ones on the diagonal, and zeros elsewhere. */
export function eye(n: number, options?: TensorOptions & { m?: number }): Tensor;
export function eye(n: number, m?: number, options?: TensorOptions): Tensor;
export function eye(...values: unknown[]): Tensor {
  const [n, m, options] = settleArguments(EYE, values);
  return make('eye', 'eye', [n, m ?? n], options as TensorOptions, 'float32');
}

export function zerosLike(like: Tensor, options?: TensorOptions): Tensor {
  return makeLike('zerosLike', 'full', like, [0], options);
}

export function onesLike(like: Tensor, options?: TensorOptions): Tensor {
  return makeLike('onesLike', 'full', like, [1], options);
}

export function fullLike(like: Tensor, fillValue: number | boolean | bigint, options?: TensorOptions): Tensor {
  return makeLike('fullLike', 'full', like, [fillValue], options);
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
