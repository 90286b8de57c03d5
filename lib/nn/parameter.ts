// The two kinds of state that a module holds: parameters, which are trained, and buffers, which are only saved.
import { Device, empty, keep, noGrad, Tensor } from '../core/index.js';
import type { DeviceLike, DType, MoveTarget, TensorData, TensorDataOptions } from '../core/index.js';
import {
  aTensor,
  check,
  flag,
  floatType,
  formatShape,
  nameArguments,
  optional,
  readOptions,
  sameShape,
  unchecked,
} from '../core/rules.js';
import type { Schema } from '../core/rules.js';
import { asPlaceholder, isBuildingPlaceholders } from './placeholders.js';

/** How often any parameter has been moved or converted. An optimizer compares it to know when its state must follow. */
export let conversionCount = 0;

/** A tensor that its module lists in `parameters()`. It copies `data`, and requires a gradient by default. */
export class Parameter extends Tensor {
  constructor(data: TensorData, options: TensorDataOptions = {}) {
    super(data instanceof Tensor ? data.detach() : data, { ...options, requiresGrad: options.requiresGrad ?? true });
  }

  /** The parameter itself. */
  get value(): this {
    return this;
  }

  /** Copies `values` in, without recording a gradient. */
  update(values: Tensor): void {
    check('Parameter.update', 'values', values, aTensor);
    if (!sameShape(values.shape, this.shape)) {
      throw new Error(`Parameter.update: needs shape ${formatShape(this.shape)}, got ${formatShape(values.shape)}`);
    }
    copyInto(this, values);
  }

  /** @internal */
  override convertInPlace(target: MoveTarget): this {
    conversionCount++;
    return super.convertInPlace(target);
  }
}

/** Overwrites `target` with `source`, which may have another dtype and device. */
export function copyInto(target: Tensor, source: Tensor): void {
  noGrad(() => target.copy_(source.to(target.device)));
}

const persistence = new WeakMap<Tensor, boolean>();

/**
 * Marks `tensor` as state that is saved and moved with its module but not trained, and returns it.
 * Update it in place: the mark belongs to this tensor, not to the field. With `persistent: false` it is not saved.
 */
export function buffer<T extends Tensor>(tensor: T, options?: { persistent?: boolean }): T {
  check('buffer', 'the argument', tensor, aTensor);
  if (tensor instanceof Parameter) throw new Error('buffer: needs a plain tensor, got a Parameter. Pass p.detach()');
  persistence.set(tensor, readOptions('buffer', options, { persistent: [flag, true] }).persistent);
  return keep(tensor);
}

const packed = new WeakSet<Tensor>();

/** Marks a part of a packed weight. Training never changes it, and `Module.to` moves it but keeps its dtype. */
export function packedBuffer(tensor: Tensor): Tensor {
  packed.add(tensor);
  return buffer(tensor);
}

export function isPacked(tensor: Tensor): boolean {
  return packed.has(tensor);
}

export function isBuffer(tensor: Tensor): boolean {
  return persistence.has(tensor);
}

export function isSaved(tensor: Tensor): boolean {
  return persistence.get(tensor) !== false;
}

/** Where, and in what precision, a layer makes its parameters. */
export interface LayerOptions {
  device?: DeviceLike;
  dtype?: DType;
}

/** `T` with its defaults filled in. The keys in `Open` have none. */
export type WithDefaults<T, Open extends keyof T = never> = Required<Omit<T, Open | keyof LayerOptions>> &
  Pick<T, Open | (keyof LayerOptions & keyof T)>;

export const LAYER_SCHEMA: Schema<LayerOptions> = { device: [unchecked], dtype: [optional(floatType)] };

/** Reads the arguments of `Module.to`: a device, a dtype, both in that order, or options. */
export function readTarget(target: DeviceLike | DType | LayerOptions, more?: DType | LayerOptions): LayerOptions {
  const isDType = typeof target === 'string' && /^(b?float|u?int|bool)\d*$/.test(target);
  if (typeof target !== 'string' && !(target instanceof Device) && more === undefined) {
    return readOptions<LayerOptions>('Module.to', target ?? null, LAYER_SCHEMA);
  }
  const given = nameArguments<LayerOptions>('Module.to', [target, more], isDType ? ['dtype'] : ['device', 'dtype']);
  return readOptions('Module.to', given, LAYER_SCHEMA);
}

/** A parameter whose values are yet to be set. */
export function emptyParameter(shape: readonly number[], { device, dtype }: LayerOptions): Parameter {
  if (isBuildingPlaceholders()) return asPlaceholder(new Parameter(empty([], { device, dtype })), shape);
  return new Parameter(empty(shape, { device, dtype }));
}
