import { Tensor } from '../core/index.js';
import { isPlainObject } from '../core/rules.js';

/** A copy of `value`, through arrays and plain objects, with each tensor replaced. */
export function mapTensors<T>(value: T, replace: (tensor: Tensor) => unknown): T {
  if (value instanceof Tensor) return replace(value) as T;
  if (Array.isArray(value)) return value.map((item) => mapTensors(item, replace)) as T;
  if (!isPlainObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, mapTensors(item, replace)])) as T;
}
