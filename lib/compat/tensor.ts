// Tensors with that package's members and results. They are a subclass, so that the main entry's stay as they are.

import { RESTORE } from '../compile/structure.js';
import { TO_MASK } from '../core/masks.js';
import * as weft from '../index.js';

export type Shape = number[];
export type TensorLike = number | Tensor;

type Adopted<T> = T extends weft.Tensor ? Tensor : T;
type Adopting<T> = {
  [Key in keyof T]: T[Key] extends (...values: infer Values) => infer Result
    ? (...values: Values) => Adopted<Result>
    : Adopted<T[Key]>;
};

interface Members extends Adopting<weft.Tensor> {
  /** A number that stands for this tensor in calls to `native`. */
  readonly _id: number;
  /** `storage` is a copy of the values. */
  readonly data: { readonly storage: Float32Array };
}

export type Tensor = Members & weft.Tensor;

const ids = new WeakMap<weft.Tensor, number>();
let idsGiven = 0;

/** Only leaves that need a gradient can be looked up: a WeakRef holds its target until the program yields. */
const leaves = new Map<number, WeakRef<Tensor>>();
const forgetter = new FinalizationRegistry<number>((id) => leaves.delete(id));

export const leafWithId = (id: number): Tensor | undefined => leaves.get(id)?.deref();

const plain = weft.Tensor.prototype;

/** Floats that a comparison gave. Attention reads them as bools, whereas it adds other floats to its scores. */
const truths = new WeakSet<weft.Tensor>();

class CompatTensor extends weft.Tensor {
  get _id(): number {
    const id = ids.get(this) ?? ++idsGiven;
    ids.set(this, id);
    if (!leaves.has(id) && this.requiresGrad && this.isLeaf) {
      leaves.set(id, new WeakRef(this as weft.Tensor as Tensor));
      forgetter.register(this, id);
    }
    return id;
  }

  get data(): { storage: Float32Array } {
    return { storage: this.toFloat32() };
  }

  get [RESTORE](): (plain: weft.Tensor) => weft.Tensor {
    return truths.has(this) ? adoptTruths : adopt;
  }

  [TO_MASK](floatsAreScores: boolean): weft.Tensor {
    const isMask = floatsAreScores ? truths.has(this) : this.dtype.includes('float');
    return isMask ? plain.to.call(this, 'bool') : this;
  }
}

/** Makes a plain tensor one of this module's. Anything else passes through. */
export function adopt<T>(value: T): Adopted<T> {
  const isPlain = value instanceof weft.Tensor && value.constructor === weft.Tensor;
  return (isPlain ? Object.setPrototypeOf(value, CompatTensor.prototype) : value) as Adopted<T>;
}

function adoptTruths(x: weft.Tensor): Tensor {
  truths.add(x);
  return adopt(x);
}

/** A reduction over all dims has shape `[1]` in that package. */
export const withOneDim = (x: weft.Tensor): Tensor => adopt(x.dims === 0 ? x.reshape([1]) : x);

/** `fn`, with its result adopted. */
export function adopting<Values extends unknown[], Result>(
  fn: (...values: Values) => Result,
): (...values: Values) => Adopted<Result> {
  return function (this: unknown, ...values) {
    return adopt(fn.apply(this, values));
  };
}

function inheritAdopting(heir: object, source: object): void {
  for (const [key, member] of Object.entries(Object.getOwnPropertyDescriptors(source))) {
    if (key === 'constructor') continue;
    if (['grad', 'T', 'mT'].includes(key)) Object.defineProperty(heir, key, { ...member, get: adopting(member.get!) });
    if (typeof member.value === 'function')
      Object.defineProperty(heir, key, { ...member, value: adopting(member.value) });
  }
}

inheritAdopting(CompatTensor.prototype, weft.Tensor.prototype);
inheritAdopting(CompatTensor, weft.Tensor);

type Method = (this: weft.Tensor, ...values: unknown[]) => weft.Tensor;

/** Replaces each of the named methods with what `change` makes of it. */
function override(names: readonly (keyof weft.Tensor)[], change: (inherited: Method) => Method): void {
  for (const name of names) {
    const value = change(CompatTensor.prototype[name] as Method);
    Object.defineProperty(CompatTensor.prototype, name, { value });
  }
}

override(['sum', 'mean', 'max'], (reduce) => {
  return function (...values) {
    const [dim, ...rest] = values;
    // Several dims, `keepdim` and options are the main entry's forms, and have its meaning.
    if (rest.some((value) => value !== undefined) || (dim && typeof dim === 'object'))
      return reduce.apply(this, values);
    return withOneDim(reduce.call(this, dim, typeof dim === 'number'));
  };
});

override(['eq', 'ne', 'lt', 'le', 'gt', 'ge', 'isClose'], (compare) => {
  return function (...values) {
    return adoptTruths(compare.apply(this, values).to('float32'));
  };
});

// A comparison's result is still one when it is rearranged, and the product of two is their logical and.
// prettier-ignore
const REARRANGING = [
  'reshape', 'view', 'permute', 'expand', 'transpose', 'squeeze', 'unsqueeze', 'flatten', 'unflatten', 'contiguous',
  'narrow', 'select', 'slice', 'indexSelect', 'tril', 'triu', 'flip', 'roll', 'tile', 'repeatInterleave', 'clone',
  'detach', 'to',
] as const;
override(REARRANGING, (rearrange) => {
  return function (...values) {
    const result = rearrange.apply(this, values);
    if (truths.has(this) && result.dtype === this.dtype) truths.add(result);
    return result;
  };
});

override(['mul'], (multiply) => {
  return function (...values) {
    const result = multiply.apply(this, values);
    if (truths.has(this) && truths.has(values[0] as weft.Tensor)) truths.add(result);
    return result;
  };
});

// Arithmetic makes scores of it.
override(['add_', 'sub_', 'mul_', 'div_'], (write) => {
  return function (...values) {
    truths.delete(this);
    return write.apply(this, values);
  };
});

override(['clone'], (clone) => {
  return function () {
    return clone.call(this.detach());
  };
});

override(['backward'], (backward) => {
  return function (options) {
    if (this.size === 1) return backward.call(this, options);
    const given = options as Parameters<weft.Tensor['backward']>[0];
    const isOptions = given === undefined || given?.constructor === Object;
    return backward.call(this, isOptions ? { ...given, gradient: given?.gradient ?? weft.onesLike(this) } : given);
  };
});

export const Tensor = CompatTensor as unknown as Adopting<Omit<typeof weft.Tensor, 'prototype'>> &
  (new (data: weft.TensorData, options?: weft.TensorDataOptions) => Tensor);
