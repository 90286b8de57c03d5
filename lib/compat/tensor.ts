// Tensors with `_id` and `data`. They are a subclass, so that the main entry's tensors gain nothing.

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
}

/** Makes a plain tensor one of this module's. Anything else passes through. */
export function adopt<T>(value: T): Adopted<T> {
  const isPlain = value instanceof weft.Tensor && value.constructor === weft.Tensor;
  return (isPlain ? Object.setPrototypeOf(value, CompatTensor.prototype) : value) as Adopted<T>;
}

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
    if (key === 'grad') Object.defineProperty(heir, key, { ...member, get: adopting(member.get!) });
    if (typeof member.value === 'function')
      Object.defineProperty(heir, key, { ...member, value: adopting(member.value) });
  }
}

inheritAdopting(CompatTensor.prototype, weft.Tensor.prototype);
inheritAdopting(CompatTensor, weft.Tensor);

export const Tensor = CompatTensor as unknown as Adopting<Omit<typeof weft.Tensor, 'prototype'>> &
  (new (data: weft.TensorData, options?: weft.TensorDataOptions) => Tensor);
