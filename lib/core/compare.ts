// Whether tensors are close, and for tests, where they are not.

import type { DType } from './dtype.js';
import type { HostData } from './host-data.js';
import { describeValue, isPlainObject, onBehalfOf } from './options.js';
import { Tensor } from './tensor.js';

export interface CloseOptions {
  /** Two values are close if they differ by at most `atol + rtol * |expected|`. */
  rtol?: number;
  atol?: number;
  /** Counts NaN as equal to NaN. Off by default. */
  equalNan?: boolean;
}

export interface AssertCloseOptions extends CloseOptions {
  /** On by default. */
  checkDtype?: boolean;
  /** On by default. */
  checkDevice?: boolean;
  /** Takes the place of the message, or as a function, rewrites it. */
  msg?: string | ((message: string) => string);
}

/** What `assertClose` compares: a tensor, data for one, or an array, Map or plain object that holds those. */
export type Comparable = Tensor | HostData | object;

/** `torch.testing.assert_close`'s `rtol` and `atol`. Integers and bools must be equal. */
const TOLERANCES: Partial<Record<DType, [number, number]>> = {
  float16: [1e-3, 1e-5],
  bfloat16: [1.6e-2, 1e-5],
  float32: [1.3e-6, 1e-5],
  float64: [1e-7, 1e-7],
};

function checkValues(op: string, options: AssertCloseOptions | undefined): void {
  for (const [key, value] of Object.entries(options ?? {})) {
    const [holds, needs] = key.endsWith('tol')
      ? [typeof value === 'number' && value >= 0, 'a number of 0 or more']
      : key === 'msg'
        ? [typeof value === 'string' || typeof value === 'function', 'a string or a function']
        : [typeof value === 'boolean', 'true or false'];
    if (!holds && value !== undefined) throw new Error(`${op}: ${key} must be ${needs}, got ${describeValue(value)}`);
  }
}

/** Whether all values are close, after broadcasting. By default `rtol` is 1e-5 and `atol` 1e-8. */
export function allClose(x: Tensor, y: Tensor, options?: CloseOptions): boolean {
  checkValues('allClose', options);
  for (const value of [x, y] as unknown[]) {
    if (!(value instanceof Tensor)) throw new Error(`allClose: needs two tensors, got ${describeValue(value)}`);
  }
  const { rtol = 1e-5, atol = 1e-8, equalNan = false } = options ?? {};
  return onBehalfOf('allClose', () => {
    const close = x.isClose(y, atol, rtol);
    return (equalNan ? close.logicalOr(x.isNaN().logicalAnd(y.isNaN())) : close).all().item() === 1;
  });
}

function positionOf(index: number, shape: number[]): string {
  const position = shape.toReversed().map((size) => {
    const at = index % size;
    index = (index - at) / size;
    return at;
  });
  return shape.length === 0 ? '' : ` at [${position.reverse().join(', ')}]`;
}

const brief = (value: number): number => Number(value.toPrecision(4));

/** Values are compared in float64, or as exact integers. */
function valueMismatch(actual: Tensor, expected: Tensor, rtol: number, atol: number, equalNan?: boolean) {
  const [found, wanted] = [actual.toTypedArray(), expected.toTypedArray()];
  const [absolute, relative] = [0, 0].map(() => ({ size: -1, index: 0 }));
  let count = 0;
  for (let index = 0; index < found.length; index++) {
    const [a, b] = [found[index], wanted[index]];
    const gap = Math.abs(typeof a === 'bigint' && typeof b === 'bigint' ? Number(a - b) : Number(a) - Number(b));
    const scale = Math.abs(Number(b));
    if (a === b || (gap < Infinity && gap <= atol + rtol * scale)) continue;
    if (equalNan && Number.isNaN(a) && Number.isNaN(b)) continue;
    count++;
    // A NaN counts as the greatest, and the first one stays.
    if (!Number.isNaN(absolute.size) && !(gap <= absolute.size)) [absolute.size, absolute.index] = [gap, index];
    const ratio = gap / scale;
    if (!Number.isNaN(relative.size) && !(ratio <= relative.size)) [relative.size, relative.index] = [ratio, index];
  }
  if (count === 0) return undefined;
  const line = (kind: string, { size, index }: typeof absolute, allowed: number): string =>
    `Greatest ${kind} difference: ${brief(size)}${positionOf(index, actual.shape)} (up to ${allowed} allowed), ` +
    `expected ${wanted[index]}, got ${found[index]}`;
  return [
    `${count} of ${found.length} values are not close (${brief((100 * count) / found.length)}%)`,
    line('absolute', absolute, atol),
    line('relative', relative, rtol),
  ].join('\n');
}

/** A JS value has no dtype or device of its own, so it takes the tolerance of the tensor beside it. */
function tensorMismatch(actual: unknown, expected: unknown, options: AssertCloseOptions): string | undefined {
  const given = [actual, expected].filter((value) => value instanceof Tensor);
  const isExact = (value: unknown): boolean => typeof [value].flat(64)[0] === 'bigint' || ArrayBuffer.isView(value);
  const [x, y] = [actual, expected].map((value) =>
    value instanceof Tensor
      ? value
      : new Tensor(value as HostData, { dtype: isExact(value) ? undefined : 'float64', device: 'cpu' }),
  );
  if (String(x.shape) !== String(y.shape)) return `expected shape [${y.shape.join(', ')}], got [${x.shape.join(', ')}]`;
  if (given.length === 2) {
    const [found, wanted] = [String(x.device), String(y.device)];
    if (options.checkDevice !== false && found !== wanted) return `expected device ${wanted}, got ${found}`;
    if (options.checkDtype !== false && x.dtype !== y.dtype) return `expected dtype ${y.dtype}, got ${x.dtype}`;
  }
  const tolerances = (given.length > 0 ? given : [x, y]).map(({ dtype }) => TOLERANCES[dtype] ?? [0, 0]);
  const [rtol, atol] = [0, 1].map((which) => Math.max(...tolerances.map((pair) => pair[which])));
  return valueMismatch(x, y, options.rtol ?? rtol, options.atol ?? atol, options.equalNan);
}

function entriesOf(value: unknown): Map<unknown, unknown> | undefined {
  if (value instanceof Map) return value;
  if (Array.isArray(value)) return new Map(value.entries());
  return isPlainObject(value) ? new Map(Object.entries(value)) : undefined;
}

function firstMismatch(actual: unknown, expected: unknown, options: AssertCloseOptions, path: string): string | void {
  const here = (problem: string | undefined) => problem && (path ? `in ${path}, ${problem}` : problem);
  // Beside its numbers, a state dict may hold names and unset settings.
  if (path && [actual, expected].some((value) => typeof value === 'string' || value === null || value === undefined)) {
    return actual === expected ? undefined : here(`expected ${describeValue(expected)}, got ${describeValue(actual)}`);
  }
  const [found, wanted] = [entriesOf(actual), entriesOf(expected)];
  if (!found || !wanted) return here(tensorMismatch(actual, expected, options));
  const isList = Array.isArray(expected);
  if (isList !== Array.isArray(actual) || (isList && found.size !== wanted.size)) {
    return here(`expected ${describeValue(expected)}, got ${describeValue(actual)}`);
  }
  for (const key of found.keys()) if (!wanted.has(key)) return here(`got a key ${describeValue(key)} too many`);
  for (const [key, value] of wanted) {
    if (!found.has(key)) return here(`expected a key ${describeValue(key)}, got none`);
    const problem = firstMismatch(found.get(key), value, options, `${path}[${describeValue(key)}]`);
    if (problem) return problem;
  }
}

/**
 * Throws unless the shapes, dtypes and devices are the same and the values close, by default within a tolerance that
 * suits the dtype. It goes into arrays, Maps and plain objects, such as state dicts.
 */
export function assertClose(actual: Comparable, expected: Comparable, options: AssertCloseOptions = {}): void {
  checkValues('assertClose', options);
  const { rtol, atol, msg } = options;
  if ((rtol === undefined) !== (atol === undefined)) {
    throw new Error(
      `assertClose: needs both rtol and atol or neither, got only ${rtol === undefined ? 'atol' : 'rtol'}`,
    );
  }
  const problem = onBehalfOf('assertClose', () => firstMismatch(actual, expected, options, ''));
  if (!problem) return;
  const message = `assertClose: ${problem}`;
  throw new Error(typeof msg === 'function' ? msg(message) : (msg ?? message));
}
