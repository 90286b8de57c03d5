// Turns what users pass for parameters and outcomes into tensors that go together.
import { full, rand, randn, tensor, Tensor } from '../core/index.js';
import type { DType } from '../core/index.js';
import { onBehalfOf } from '../core/options.js';
import { check, formatShape, isFloat, sameShape } from '../core/rules.js';
import type { Rule } from '../core/rules.js';

type Numbers = readonly (number | Numbers)[];

/** Numbers take the dtype and the device of the tensors beside them. */
export type Values = Tensor | number | Numbers;

export type Shape = readonly number[];

const someValues: Rule = {
  needs: 'a tensor, a number or an array of numbers',
  accepts: (value) => value instanceof Tensor || typeof value === 'number' || Array.isArray(value),
};

/** The `given` values as float tensors, in order. */
export function asFloats(owner: string, given: Record<string, Values>, like?: Tensor): Tensor[] {
  const all = Object.entries(given).map(([name, values]) => check(owner, name, values, someValues));
  const tensors = [like, ...all].filter((values) => values instanceof Tensor);
  const placement = { dtype: tensors.find(isFloat)?.dtype ?? 'float32', device: tensors[0]?.device };
  return all.map((values) => {
    if (values instanceof Tensor) return isFloat(values) ? values : values.to(placement.dtype);
    return onBehalfOf(owner, () =>
      typeof values === 'number' ? full([], values, placement) : tensor(values, placement),
    );
  });
}

export function broadcastShapes(owner: string, ...shapes: Shape[]): number[] {
  const dims = Math.max(...shapes.map((shape) => shape.length));
  return Array.from({ length: dims }, (_, dim) => {
    const [length = 1, other] = new Set(shapes.map((shape) => shape.at(dim - dims) ?? 1).filter((n) => n !== 1));
    if (other === undefined) return length;
    throw new Error(`${owner}: needs shapes that broadcast, got ${shapes.map(formatShape).join(' and ')}`);
  });
}

export function expanded(x: Tensor, shape: Shape): Tensor {
  return sameShape(x.shape, shape) ? x : x.expand(shape);
}

/** `asFloats`, all of one shape. */
export function broadcastAll(owner: string, given: Record<string, Values>): Tensor[] {
  const tensors = asFloats(owner, given);
  const shape = broadcastShapes(owner, ...tensors.map((x) => x.shape));
  return tensors.map((x) => expanded(x, shape));
}

/** Samplers work in this dtype. 16 bits are too few for the tails. */
export const workingType = ({ dtype }: Tensor): DType => (dtype === 'float64' ? dtype : 'float32');

export const uniformNoise = (shape: Shape, like: Tensor): Tensor =>
  rand(shape, { dtype: workingType(like), device: like.device });

export const normalNoise = (shape: Shape, like: Tensor): Tensor =>
  randn(shape, { dtype: workingType(like), device: like.device });

/** Horner's rule, for two or more coefficients from the constant up. */
export function polynomial(x: Tensor, coefficients: readonly number[]): Tensor {
  const [highest, next, ...rest] = coefficients.toReversed();
  return rest.reduce((sum, coefficient) => sum.mul(x).add(coefficient), x.mul(highest).add(next));
}
