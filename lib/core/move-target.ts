// Reads the arguments of `to`, which has as many forms as PyTorch's.

import { TensorHandle } from './bridge.js';
import { type DeviceLike, deviceName } from './device.js';
import { type DType, isDType } from './dtype.js';
import { checkOptions, describeValue } from './options.js';

/** A device, a dtype, or both. */
export type MoveTarget = DeviceLike | DType | { device?: DeviceLike; dtype?: DType; nonBlocking?: boolean };

export interface MoveOptions {
  dtype?: DType;
  /** Changes nothing: work is always queued, and reading a tensor waits for it. */
  nonBlocking?: boolean;
  /** Gives a copy even if nothing changes. */
  copy?: boolean;
}

/** Gives the device's name and the dtype. */
export function parseTarget(op: string, target: MoveTarget): [string | undefined, DType | undefined] {
  if (isDType(target)) return [undefined, target];
  const name = deviceName(target as DeviceLike);
  if (typeof name === 'string') {
    if (/^(b?float|u?int|half|double|long)\d*$/.test(name)) return [undefined, name as DType];
    return [name, undefined];
  }
  if (!(target instanceof TensorHandle))
    checkOptions(op, target ?? null, ['device', 'dtype', 'nonBlocking', ...(op === 'to' ? ['copy'] : [])]);
  const { device, dtype } = target as { device?: DeviceLike; dtype?: DType };
  return [deviceName(device), dtype];
}

/** After the target may come a dtype, and then options, or PyTorch's `nonBlocking` and `copy` as booleans. */
export function parseMove([target, ...rest]: unknown[]): { device?: string; dtype?: DType; copy?: boolean } {
  const [device, first] = parseTarget('to', target as MoveTarget);
  const second = typeof rest[0] === 'string' || rest[0] === undefined ? (rest.shift() as DType) : undefined;
  const isPositional = typeof rest[0] === 'boolean';
  const options = (isPositional ? { nonBlocking: rest.shift(), copy: rest.shift() } : rest.shift()) as MoveOptions;
  checkOptions('to', options, ['dtype', 'nonBlocking', 'copy']);
  const surplus = rest.find((value) => value !== undefined);
  if (surplus !== undefined) throw new Error(`to: takes nothing after its options, got ${describeValue(surplus)}`);
  const dtypes = [first, second, options?.dtype].filter((dtype) => dtype !== undefined);
  if (dtypes.length > 1) throw new Error(`to: needs one dtype, got ${dtypes.map(describeValue).join(' and ')}`);
  const copy = options?.copy ?? (target as MoveOptions).copy;
  if (copy !== undefined && typeof copy !== 'boolean') {
    throw new Error(`to: copy must be true or false, got ${describeValue(copy)}`);
  }
  return { device, dtype: dtypes[0], copy };
}
