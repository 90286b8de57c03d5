// Weight norm and spectral norm. Each replaces a parameter by a getter, which computes it from new parameters.
import { noGrad, normalize, randn } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { check, either, integer, nameArguments, nonNegative, oneOf, optional } from '../core/rules.js';
import { readOptions, size, text } from '../core/rules.js';
import { ConvTranspose } from './conv.js';
import { aModule, type Module } from './module.js';
import { buffer, Parameter } from './parameter.js';

export interface WeightNormOptions {
  /** The field that holds the parameter. Default `'weight'`. */
  name?: string;
  /** Each slice along this dim has its own length. Default 0. Null or -1 gives the whole tensor one. */
  dim?: number | null;
}

export interface SpectralNormOptions {
  name?: string;
  /** For each use in training mode. Default 1. */
  nPowerIterations?: number;
  eps?: number;
  /** The dim of the outputs. Default 0, or 1 in a transposed convolution. */
  dim?: number;
}

export type NormArguments<Options> = [options?: Options] | [name: string, options?: Options];

/** PyTorch has both in `nn.utils`, and again in `nn.utils.parametrizations`, which saves them under other keys. */
type Flavour = 'utils' | 'parametrizations';

type Fields = Record<string, unknown>;
type Compute = (parts: Tensor[], isTraining: boolean) => Tensor;

/** For each getter, which a clone shares too: the fields that it reads, and what it does with them. */
const derivations = new WeakMap<object, { flavour: Flavour; keys: string[]; compute: Compute }>();

function holderOf(module: Module, name: string, flavour: Flavour): Fields {
  const fields = module as unknown as Record<string, Record<string, Fields>>;
  return flavour === 'utils' ? fields : ((fields.parametrizations ??= {})[module['stateKey'](name)] ??= {});
}

function derive(module: Module, name: string, flavour: Flavour, parts: Record<string, Tensor>, compute: Compute): void {
  const keys = Object.keys(parts);
  function get(this: Module): Tensor {
    const holder = holderOf(this, name, flavour);
    return compute(
      keys.map((key) => holder[key] as Tensor),
      this.training,
    );
  }
  derivations.set(get, { flavour, keys, compute });
  // A recurrent layer's parameters are registered too.
  module.register(name, undefined);
  Object.defineProperty(module, name, { get, enumerable: false, configurable: true });
  Object.assign(holderOf(module, name, flavour), parts);
}

/** Makes the computed tensor an ordinary parameter again, with its present values. */
function settle<M extends Module>(op: string, module: M, name: string): M {
  const getter = Object.getOwnPropertyDescriptor(
    check(op, 'the module', module, aModule),
    check(op, 'name', name, text),
  )?.get;
  const derivation = getter && derivations.get(getter);
  if (!derivation) throw new Error(`${op}: needs a normalised '${name}' in this ${module.constructor.name}, got none`);
  const { flavour, keys, compute } = derivation;
  const holder = holderOf(module, name, flavour);
  const parts = keys.map((key) => holder[key] as Tensor);
  const value = like(parts[0], compute(parts, false));
  for (const key of keys) delete holder[key];
  return Object.defineProperty(module, name, { value, enumerable: true, writable: true, configurable: true });
}

function parameterOf(op: string, module: Module, name: string): Parameter {
  const field = Object.getOwnPropertyDescriptor(check(op, 'the module', module, aModule), name);
  if (field?.value instanceof Parameter) return field.value;
  const got = field?.get && derivations.has(field.get) ? 'one that is normalised already' : 'none';
  throw new Error(`${op}: needs a parameter '${name}' in this ${module.constructor.name}, got ${got}`);
}

function like({ device, requiresGrad }: Tensor, values: Tensor): Parameter {
  return new Parameter(values, { device, requiresGrad });
}

function checkDim(op: string, dim: number, { dims }: Tensor): number {
  if (dim >= -dims && dim < dims) return (dim + dims) % dims;
  throw new Error(`${op}: dim must be one of the weight's ${dims} dims, got ${dim}`);
}

/** A row for each slice along `dim`, with the other dims in their order. */
function asMatrix(weight: Tensor, dim: number): Tensor {
  const others = [...weight.shape.keys()].filter((other) => other !== dim);
  return weight.permute([dim, ...others]).reshape([weight.shape[dim], -1]);
}

export function applyWeightNorm<M extends Module>(
  flavour: Flavour,
  module: M,
  args: NormArguments<WeightNormOptions>,
): M {
  const op = 'weightNorm';
  const { name, dim } = readOptions<Required<WeightNormOptions>>(op, nameArguments(op, args, ['name', 'dim']), {
    name: [text, 'weight'],
    dim: [either(integer, oneOf(null)), 0],
  });
  const weight = parameterOf(op, module, name);
  const kept = dim === null || dim === -1 ? undefined : checkDim(op, dim, weight);
  const lengthOf = (v: Tensor): Tensor => {
    if (kept === undefined) return v.norm();
    return asMatrix(v, kept)
      .norm(2, 1)
      .reshape(v.shape.map((length, i) => (i === kept ? length : 1)));
  };
  const key = module['stateKey'](name);
  const [g, v] = flavour === 'utils' ? [`${key}_g`, `${key}_v`] : ['original0', 'original1'];
  const parts = { [g]: like(weight, lengthOf(weight.detach())), [v]: like(weight, weight) };
  derive(module, name, flavour, parts, ([length, direction]) => direction.mul(length.div(lengthOf(direction))));
  return module;
}

/** The newer flavour starts from this many rounds of the power method. */
const WARM_UP = 15;

export function applySpectralNorm<M extends Module>(
  flavour: Flavour,
  module: M,
  args: NormArguments<SpectralNormOptions>,
): M {
  const op = 'spectralNorm';
  const options = nameArguments<SpectralNormOptions>(op, args, ['name', 'nPowerIterations', 'eps', 'dim']);
  const { name, nPowerIterations, eps, dim } = readOptions<Required<SpectralNormOptions>>(op, options, {
    name: [text, 'weight'],
    nPowerIterations: [size, 1],
    eps: [nonNegative, 1e-12],
    dim: [optional(integer), module instanceof ConvTranspose ? 1 : 0],
  });
  const weight = parameterOf(op, module, name);
  const outputs = checkDim(op, dim, weight);
  const unit = (x: Tensor): Tensor => normalize(x, { dim: 0, eps });
  if (flavour === 'parametrizations' && weight.dims === 1) {
    derive(module, name, flavour, { original: weight }, ([original]) => unit(original));
    return module;
  }

  /** The power method: `u` and `v` turn towards the singular vectors of the largest singular value. */
  const iterate = (matrix: Tensor, u: Tensor, v: Tensor, rounds: number): void => {
    const steps = [() => u.copy_(unit(matrix.matmul(v))), () => v.copy_(unit(u.matmul(matrix)))];
    if (flavour === 'utils') steps.reverse();
    for (let round = 0; round < rounds; round++) for (const step of steps) noGrad(step);
  };
  const { device, dtype } = weight;
  const matrix = asMatrix(weight.detach(), outputs);
  const vectors = matrix.shape.map((length) => buffer(unit(randn([length], { device, dtype }))));
  if (flavour === 'parametrizations') iterate(matrix, vectors[0], vectors[1], WARM_UP);

  const key = module['stateKey'](name);
  const keys = flavour === 'utils' ? [`${key}_orig`, `${key}_u`, `${key}_v`] : ['original', '0._u', '0._v'];
  const parts = Object.fromEntries([weight, ...vectors].map((part, i) => [keys[i], part]));
  derive(module, name, flavour, parts, ([original, u, v], isTraining) => {
    const matrix = asMatrix(original, outputs);
    if (isTraining) iterate(matrix, u, v, nPowerIterations);
    // Copies, since a second forward may move the vectors before this one's backward reads them.
    return original.div(u.clone().mul(matrix.matmul(v.clone())).sum());
  });
  return module;
}

/** Trains a weight as a length `weight_g` and a direction `weight_v`. It changes `module`, and returns it. */
export function weightNorm<M extends Module>(module: M, ...rest: NormArguments<WeightNormOptions>): M {
  return applyWeightNorm('utils', module, rest);
}

/** Divides a weight by its largest singular value, and trains it as `weight_orig`. It changes `module`, and returns it. */
export function spectralNorm<M extends Module>(module: M, ...rest: NormArguments<SpectralNormOptions>): M {
  return applySpectralNorm('utils', module, rest);
}

/** Undoes `weightNorm`, and keeps the weight's values. */
export function removeWeightNorm<M extends Module>(module: M, name = 'weight'): M {
  return settle('removeWeightNorm', module, name);
}

/** Undoes `spectralNorm`, and keeps the weight's normalised values. */
export function removeSpectralNorm<M extends Module>(module: M, name = 'weight'): M {
  return settle('removeSpectralNorm', module, name);
}
