// Derivatives of functions, as in torch.autograd.functional. Each is built on `grad`.

import { grad } from './autograd.js';
import { tensor, zeros, zerosLike } from './ops/create.js';
import { stack } from './ops/rearrange.js';
import { enableGrad } from './modes.js';
import { describeValue } from './options.js';
import { ops, Tensor } from './tensor.js';

/** One tensor or several. Results come in the same form. */
export type OneOrMany = Tensor | readonly Tensor[];
/** A `T` for each tensor of `Form`. */
export type ForEach<Form extends OneOrMany, T = Tensor> = Form extends Tensor ? T : T[];
type TensorFunction<Output extends OneOrMany> = (...inputs: Tensor[]) => Output;

export interface DerivativeOptions {
  /** Keeps the results on the tape, so that they can be differentiated. */
  createGraph?: boolean;
}

function listOf(op: string, name: string, value: OneOrMany): Tensor[] {
  const list: unknown[] = [value].flat();
  if (list.length > 0 && list.every((item) => item instanceof Tensor)) return list;
  throw new Error(`${op}: ${name} must be a tensor or an array of them, got ${describeValue(value)}`);
}

function inFormOf<Form extends OneOrMany, T>(form: Form, list: T[]): ForEach<Form, T> {
  return (form instanceof Tensor ? list[0] : list) as ForEach<Form, T>;
}

/** One call of `fn`, recorded on the tape with its own copies of the inputs. */
class RecordedCall<Output extends OneOrMany> {
  readonly inputs: Tensor[];
  readonly outputs: Tensor[];
  readonly createGraph: boolean;
  readonly returned: Output;

  constructor(
    readonly op: string,
    fn: TensorFunction<Output>,
    inputs: OneOrMany,
    options?: DerivativeOptions,
  ) {
    if (typeof fn !== 'function') throw new Error(`${op}: needs a function, got ${describeValue(fn)}`);
    this.createGraph = options?.createGraph ?? false;
    const own = (x: Tensor): Tensor =>
      this.createGraph && x.requiresGrad ? ops.clone(x) : x.detach().setRequiresGrad(true);
    this.inputs = enableGrad(() => listOf(op, 'inputs', inputs).map(own));
    this.returned = enableGrad(() => fn(...this.inputs));
    this.outputs = listOf(op, "the function's result", this.returned);
  }

  get output(): Output {
    return inFormOf(
      this.returned,
      this.outputs.map((y) => (this.createGraph ? y : y.detach())),
    ) as OneOrMany as Output;
  }

  /** The vectors to multiply by, checked against the tensors that they go with. Scalars need none. */
  vectors(given: OneOrMany | undefined, partners: Tensor[]): Tensor[] {
    const isOptional = given === undefined && partners.every((x) => x.size === 1);
    const vectors = isOptional ? partners.map((x) => zerosLike(x).add(1)) : listOf(this.op, 'v', given as OneOrMany);
    const [wanted, found] = [partners, vectors].map((list) => list.map((x) => `[${x.shape.join(', ')}]`).join(', '));
    if (wanted !== found) throw new Error(`${this.op}: v must have shape ${wanted}, got ${found}`);
    return vectors;
  }

  /** The gradient of the only output, on the tape. */
  gradient(): Tensor[] {
    const [y] = this.outputs;
    if (this.outputs.length > 1 || y.size !== 1) {
      throw new Error(`${this.op}: needs a function that returns one scalar, got shape [${y.shape.join(', ')}]`);
    }
    return vectorJacobianProduct(this.outputs, this.inputs, this.vectors(undefined, this.outputs), true);
  }
}

/** `vectors` times the Jacobian, with zeros where nothing depends on an input. */
function vectorJacobianProduct(outputs: Tensor[], inputs: Tensor[], vectors: Tensor[], createGraph: boolean): Tensor[] {
  const onTape = (_: Tensor, i: number): boolean => outputs[i].requiresGrad;
  const options = { gradOutput: vectors.filter(onTape), createGraph, retainGraph: true, allowUnused: true };
  return grad(outputs.filter(onTape), inputs, options).map((found, i) => found ?? zerosLike(inputs[i]));
}

/** For each output, its Jacobian by each input, of shape `[...output.shape, ...input.shape]`. */
function jacobians(outputs: Tensor[], inputs: Tensor[], createGraph: boolean): Tensor[][] {
  return outputs.map((y) => {
    const rows = Array.from({ length: y.size }, (_, element) => {
      const unit = zeros([y.size], { dtype: y.dtype, device: y.device }).set([element], 1);
      return vectorJacobianProduct([y], inputs, [unit.reshape(y.shape)], createGraph);
    });
    const assemble = (x: Tensor, i: number): Tensor =>
      (rows.length > 0 ? stack(rows.map((row) => row[i])) : zeros([0], { dtype: x.dtype, device: x.device })).reshape([
        ...y.shape,
        ...x.shape,
      ]);
    return enableGrad(() => inputs.map(assemble));
  });
}

/** `fn`'s output, and `v` times its Jacobian. */
export function vjp<Input extends OneOrMany, Output extends OneOrMany>(
  fn: TensorFunction<Output>,
  inputs: Input,
  v?: OneOrMany,
  options?: DerivativeOptions,
): [Output, ForEach<Input>] {
  const call = new RecordedCall('vjp', fn, inputs, options);
  const product = vectorJacobianProduct(call.outputs, call.inputs, call.vectors(v, call.outputs), call.createGraph);
  return [call.output, inFormOf(inputs, product)];
}

/** `fn`'s output, and its Jacobian times `v`. */
export function jvp<Output extends OneOrMany>(
  fn: TensorFunction<Output>,
  inputs: OneOrMany,
  v?: OneOrMany,
  options?: DerivativeOptions,
): [Output, ForEach<Output>] {
  const call = new RecordedCall('jvp', fn, inputs, options);
  // The product of u and the Jacobian is linear in u. Differentiating it by u, with the vector v, gives the Jacobian times v.
  const u = call.outputs.map((y) => zerosLike(y, { dtype: y.requiresGrad ? y.dtype : 'float32', requiresGrad: true }));
  const pulled = vectorJacobianProduct(call.outputs, call.inputs, u, true);
  return [
    call.output,
    inFormOf(call.returned, vectorJacobianProduct(pulled, u, call.vectors(v, call.inputs), call.createGraph)),
  ];
}

/** The Jacobian, of shape `[...output.shape, ...input.shape]`. With several outputs or inputs, `[output][input]`. */
export function jacobian<Input extends OneOrMany, Output extends OneOrMany>(
  fn: TensorFunction<Output>,
  inputs: Input,
  options?: DerivativeOptions,
): ForEach<Output, ForEach<Input>> {
  const call = new RecordedCall('jacobian', fn, inputs, options);
  return inFormOf(
    call.returned,
    jacobians(call.outputs, call.inputs, call.createGraph).map((row) => inFormOf(inputs, row)),
  );
}

/** The second derivatives of a scalar function. */
export function hessian<Input extends OneOrMany>(
  fn: TensorFunction<Tensor>,
  inputs: Input,
  options?: DerivativeOptions,
): ForEach<Input, ForEach<Input>> {
  const call = new RecordedCall('hessian', fn, inputs, options);
  return inFormOf(
    inputs,
    jacobians(call.gradient(), call.inputs, call.createGraph).map((row) => inFormOf(inputs, row)),
  );
}

/** A scalar function's output, and its Hessian times `v`. */
export function hvp<Input extends OneOrMany>(
  fn: TensorFunction<Tensor>,
  inputs: Input,
  v?: OneOrMany,
  options?: DerivativeOptions,
): [Tensor, ForEach<Input>] {
  const call = new RecordedCall('hvp', fn, inputs, options);
  const product = vectorJacobianProduct(call.gradient(), call.inputs, call.vectors(v, call.inputs), call.createGraph);
  return [call.output, inFormOf(inputs, product)];
}

export interface GradcheckOptions {
  eps?: number;
  atol?: number;
  rtol?: number;
  /** Whether a mismatch throws, saying where it is, or gives false. */
  raiseException?: boolean;
}

/**
 * Compares `fn`'s gradients with finite differences, for the inputs that require one, or for all float inputs if
 * none does. Float inputs are converted to float64 first.
 */
export function gradcheck(fn: TensorFunction<OneOrMany>, inputs: OneOrMany, options?: GradcheckOptions): boolean {
  const { eps = 1e-6, atol = 1e-5, rtol = 1e-3, raiseException = true } = options ?? {};
  const given = listOf('gradcheck', 'inputs', inputs);
  const isFloat = (x: Tensor): boolean => x.dtype.includes('float');
  const isChecked = given.some((x) => x.requiresGrad) ? (x: Tensor) => x.requiresGrad : isFloat;
  const point = given.map((x) => (isFloat(x) ? x.detach().to('float64') : x));
  const read = (x: Tensor): Float64Array => x.to('float64').toTypedArray() as Float64Array;
  if (!given.some(isChecked)) throw new Error('gradcheck: needs a float input, got none');

  for (const [input, x] of point.entries()) {
    if (!isChecked(given[input])) continue;
    const at = (moved: Tensor): Tensor[] =>
      listOf('gradcheck', "the function's result", fn(...point.with(input, moved))).filter(isFloat);
    const analytic = jacobian(at, x).map(read);
    const values = read(x);
    for (let element = 0; element < values.length; element++) {
      const nudged = (by: number): Tensor =>
        tensor(values.with(element, values[element] + by), { shape: x.shape, device: x.device, requiresGrad: true });
      const [above, below] = [eps, -eps].map((by) => enableGrad(() => at(nudged(by))).map(read));
      for (const [output, row] of above.entries()) {
        for (let place = 0; place < row.length; place++) {
          const [numeric, found] = [
            (row[place] - below[output][place]) / (2 * eps),
            analytic[output][place * values.length + element],
          ];
          if (Math.abs(found - numeric) <= atol + rtol * Math.abs(numeric)) continue;
          if (!raiseException) return false;
          throw new Error(
            `gradcheck: the gradient of element ${place} of output ${output} by element ${element} of input ${input} ` +
              `must be near ${numeric}, as finite differences say, got ${found}`,
          );
        }
      }
    }
  }
  return true;
}
