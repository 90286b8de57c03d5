// PyTorch's `nn.init`: each function fills a tensor in place, records no gradient, and returns the tensor.
import { eye, noGrad, rand, randn, tensor as makeTensor } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { anyNumber, aTensor, check, finite, formatShape, isFloat, nonNegative } from '../core/rules.js';
import { oneOf, positive, readOptions } from '../core/rules.js';
import { copyInto } from './parameter.js';
import { isBuildingPlaceholders, postponeInit } from './placeholders.js';

const GAINS = {
  linear: 1,
  conv1d: 1,
  conv2d: 1,
  conv3d: 1,
  conv_transpose1d: 1,
  conv_transpose2d: 1,
  conv_transpose3d: 1,
  sigmoid: 1,
  tanh: 5 / 3,
  relu: Math.SQRT2,
  selu: 3 / 4,
};
export type Nonlinearity = keyof typeof GAINS | 'leaky_relu';
const nonlinearities = oneOf(...Object.keys(GAINS), 'leaky_relu');

export interface KaimingOptions {
  /** The negative slope, for `'leaky_relu'`. Default 0. */
  a?: number;
  mode?: 'fan_in' | 'fan_out';
  nonlinearity?: Nonlinearity;
}

/** The factor on the weights' standard deviation that keeps the variance steady through `nonlinearity`. */
export function calculateGain(nonlinearity: Nonlinearity, negativeSlope = 0.01): number {
  check('init.calculateGain', 'nonlinearity', nonlinearity, nonlinearities);
  check('init.calculateGain', 'negativeSlope', negativeSlope, finite);
  return nonlinearity === 'leaky_relu' ? Math.sqrt(2 / (1 + negativeSlope ** 2)) : GAINS[nonlinearity];
}

function write<T extends Tensor>(op: string, tensor: T, fill: () => unknown): T {
  check(op, 'the first argument', tensor, aTensor);
  if (isBuildingPlaceholders()) postponeInit(tensor, fill);
  else noGrad(fill);
  return tensor;
}

/** Fills with one value. */
export function constant_<T extends Tensor>(tensor: T, val: number): T {
  return write('init.constant_', tensor, () => tensor.fill_(val));
}

/** Fills with zeros. */
export function zeros_<T extends Tensor>(tensor: T): T {
  return write('init.zeros_', tensor, () => tensor.fill_(0));
}

/** Fills with ones. */
export function ones_<T extends Tensor>(tensor: T): T {
  return write('init.ones_', tensor, () => tensor.fill_(1));
}

/** Draws uniformly from `[a, b)`. */
export function uniform_<T extends Tensor>(tensor: T, a = 0, b = 1): T {
  return write('init.uniform_', tensor, () => tensor.uniform_(a, b));
}

/** Draws from a normal distribution. */
export function normal_<T extends Tensor>(tensor: T, mean = 0, std = 1): T {
  return write('init.normal_', tensor, () => tensor.normal_(mean, std));
}

/** Fills a matrix with the identity. */
export function eye_<T extends Tensor>(tensor: T): T {
  return write('init.eye_', tensor, () => {
    if (tensor.dims !== 2) throw new Error(`init.eye_: needs a matrix, got shape ${formatShape(tensor.shape)}`);
    copyInto(tensor, eye(tensor.shape[0], tensor.shape[1]));
  });
}

/** Draws from a normal distribution cut to `[a, b]`. The bounds are values, not counts of `std`. */
export function truncNormal_<T extends Tensor>(tensor: T, mean = 0, std = 1, a = -2, b = 2): T {
  const op = 'init.truncNormal_';
  check(op, 'mean', mean, finite);
  check(op, 'std', std, positive);
  if (check(op, 'a', a, anyNumber) >= check(op, 'b', b, anyNumber)) {
    throw new Error(`${op}: a must be below b, got ${a} and ${b}`);
  }
  return write(op, tensor, () => {
    checkFloat(op, tensor);
    if (tensor.size === 0) return;
    const propose = standardProposal(tensor, (a - mean) / std, (b - mean) / std);
    let [values, accepted] = propose();
    while (!accepted.all().item()) {
      const [more, alsoAccepted] = propose();
      values = values.where(accepted, more);
      accepted = accepted.logicalOr(alsoAccepted);
    }
    tensor.copy_(values.mul(std).add(mean).clamp(a, b));
  });
}

/** One round of rejection sampling from a standard normal on `[low, high]`: candidates, and which to keep. */
function standardProposal(like: Tensor, low: number, high: number): () => [Tensor, Tensor] {
  const options = { device: like.device, dtype: like.dtype === 'float64' ? like.dtype : 'float32' } as const;
  if (low <= 0 && high >= 0 && high - low >= 2) {
    return () => {
      const values = randn(like.shape, options);
      return [values, values.ge(low).logicalAnd(values.le(high))];
    };
  }
  // A narrow or far range would reject nearly every normal draw, so draw uniformly where the density is within e^-20
  // of its peak and keep each candidate in proportion to the density.
  const peak = Math.min(Math.max(0, low), high);
  const reach = Math.sqrt(peak ** 2 + 40);
  const [from, to] = [Math.max(low, -reach) - peak, Math.min(high, reach) - peak];
  return () => {
    const offsets = rand(like.shape, options)
      .mul(to - from)
      .add(from);
    const density = offsets
      .mul(offsets.add(2 * peak))
      .mul(-0.5)
      .exp();
    return [offsets.add(peak), rand(like.shape, options).lt(density)];
  };
}

function checkFloat(op: string, tensor: Tensor): void {
  if (!isFloat(tensor)) throw new Error(`${op}: needs a floating-point tensor, got ${tensor.dtype}`);
}

/** How many inputs feed each output, and how many outputs each input feeds, for a weight `[out, in, ...kernel]`. */
function fans(op: string, tensor: Tensor): { fan_in: number; fan_out: number } {
  const [outputs, inputs, ...kernel] = check(op, 'the first argument', tensor, aTensor).shape;
  if (inputs === undefined) throw new Error(`${op}: needs 2 dims or more, got shape ${formatShape(tensor.shape)}`);
  const area = kernel.reduce((a, b) => a * b, 1);
  return { fan_in: inputs * area, fan_out: outputs * area };
}

function xavierStd(op: string, tensor: Tensor, gain: number): number {
  const { fan_in, fan_out } = fans(op, tensor);
  return check(op, 'gain', gain, nonNegative) * Math.sqrt(2 / Math.max(1, fan_in + fan_out));
}

function kaimingStd(op: string, tensor: Tensor, options?: KaimingOptions): number {
  const { a, mode, nonlinearity } = readOptions<Required<KaimingOptions>>(op, options, {
    a: [finite, 0],
    mode: [oneOf('fan_in', 'fan_out'), 'fan_in'],
    nonlinearity: [nonlinearities, 'leaky_relu'],
  });
  return calculateGain(nonlinearity, a) / Math.sqrt(Math.max(1, fans(op, tensor)[mode]));
}

function uniformWithStd<T extends Tensor>(tensor: T, std: number): T {
  return uniform_(tensor, -Math.sqrt(3) * std, Math.sqrt(3) * std);
}

/** Glorot initialisation, drawn from a uniform distribution. */
export function xavierUniform_<T extends Tensor>(tensor: T, gain = 1): T {
  return uniformWithStd(tensor, xavierStd('init.xavierUniform_', tensor, gain));
}

/** Glorot initialisation, drawn from a normal distribution. */
export function xavierNormal_<T extends Tensor>(tensor: T, gain = 1): T {
  return normal_(tensor, 0, xavierStd('init.xavierNormal_', tensor, gain));
}

/** He initialisation, drawn from a uniform distribution. */
export function kaimingUniform_<T extends Tensor>(tensor: T, options?: KaimingOptions): T {
  return uniformWithStd(tensor, kaimingStd('init.kaimingUniform_', tensor, options));
}

/** He initialisation, drawn from a normal distribution. */
export function kaimingNormal_<T extends Tensor>(tensor: T, options?: KaimingOptions): T {
  return normal_(tensor, 0, kaimingStd('init.kaimingNormal_', tensor, options));
}

/** Fills with a random matrix whose rows, or columns if they are fewer, are orthogonal and of length `gain`. */
export function orthogonal_<T extends Tensor>(tensor: T, gain = 1): T {
  const op = 'init.orthogonal_';
  const columns = fans(op, tensor).fan_in;
  check(op, 'gain', gain, finite);
  checkFloat(op, tensor);
  if (tensor.size === 0) return tensor;
  const rows = tensor.shape[0];
  const shape = [Math.min(rows, columns), Math.max(rows, columns)];
  const options = { dtype: 'float64', device: 'cpu' } as const;
  const values = randn(shape, options).toTypedArray() as Float64Array;
  orthonormaliseRows(values, shape[1]);
  const matrix = makeTensor(values, { shape, ...options }).mul(gain);
  copyInto(tensor, (rows > columns ? matrix.transpose(0, 1) : matrix).reshape(tensor.shape).to(tensor.dtype));
  return tensor;
}

/** Modified Gram-Schmidt. */
function orthonormaliseRows(values: Float64Array, width: number): void {
  const dot = (a: number, b: number): number => {
    let sum = 0;
    for (let i = 0; i < width; i++) sum += values[a + i] * values[b + i];
    return sum;
  };
  for (let row = 0; row < values.length; row += width) {
    for (let earlier = 0; earlier < row; earlier += width) {
      const overlap = dot(row, earlier);
      for (let i = 0; i < width; i++) values[row + i] -= overlap * values[earlier + i];
    }
    const length = Math.sqrt(dot(row, row));
    for (let i = 0; i < width; i++) values[row + i] /= length;
  }
}
