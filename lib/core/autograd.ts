// Gradients as values, and ops whose backward is special.

import { handleOf } from './bridge.js';
import { tieToNode } from './callbacks.js';
import { isGradEnabled, noGrad } from './modes.js';
import { callSynchronous, checkOptions, describeValue } from './options.js';
import { ops, Tensor } from './tensor.js';

export interface GradOptions {
  /** The gradient to start from, for each output. A scalar output needs none. */
  gradOutput?: Tensor | readonly (Tensor | null)[];
  /** Records the gradients' own computation, so that they can be differentiated. */
  createGraph?: boolean;
  /** Keeps saved values for another pass. By default as `createGraph`. */
  retainGraph?: boolean;
  /** Gives null for an input that the output does not depend on, instead of throwing. */
  allowUnused?: boolean;
}

type Tensors = Tensor | readonly Tensor[];

/** The gradient of `output` for each of `inputs`. No `grad` changes. */
export function grad(output: Tensors, inputs: Tensors, options?: GradOptions & { allowUnused?: false }): Tensor[];
export function grad(output: Tensors, inputs: Tensors, options?: GradOptions): (Tensor | null)[];
export function grad(output: Tensors, inputs: Tensors, options?: GradOptions): (Tensor | null)[] {
  const { gradOutput, createGraph = false, retainGraph = createGraph, allowUnused = false } = options ?? {};
  return ops.grad(output, inputs, gradOutput, createGraph, retainGraph, allowUnused);
}

/** Splits off the tensors of an argument list, and gives a way to put others in their places. */
function separateTensors<Values extends unknown[]>(values: Values): [Tensor[], (tensors: Tensor[]) => Values] {
  // The tape holds `refill`. If that held the tensors, which hold the tape, none of them could be freed.
  const others = values.map((value) => (value instanceof Tensor ? Tensor : value));
  const refill = (tensors: Tensor[]): Values => {
    let used = 0;
    return others.map((value) => (value === Tensor ? tensors[used++] : value)) as Values;
  };
  return [values.filter((value) => value instanceof Tensor), refill];
}

/**
 * Gives `fn(...inputs)`, but keeps none of the values that its ops save: backward calls `fn` again for them,
 * with the same random numbers. Gradients also reach the parameters that `fn` closes over.
 */
export function checkpoint<Inputs extends unknown[], Result>(
  fn: (...inputs: Inputs) => Result,
  ...inputs: Inputs
): Result {
  if (typeof fn !== 'function') throw new Error(`checkpoint: needs a function, got ${describeValue(fn)}`);
  if (!isGradEnabled()) return callSynchronous('checkpoint', () => fn(...inputs));
  const [tensors, refill] = separateTensors(inputs);
  let results: Result[] | undefined = [];
  ops.checkpoint((...given: Tensor[]) => {
    const result = callSynchronous('checkpoint', () => fn(...refill(given)));
    results?.push(result);
  }, tensors);
  const [result] = results;
  results = undefined;
  return result;
}

export interface CustomOpDefinition<Inputs extends unknown[]> {
  /** Computes the output. It is not recorded. */
  forward(...inputs: Inputs): Tensor;
  /** Gives a gradient, or null, for each input. Written with ops, it can itself be differentiated. */
  backward(gradOutput: Tensor, inputs: Inputs, output: Tensor): Tensor | null | readonly (Tensor | null)[];
}

/** The rule for one call. It lives as long as the call's node, so it closes over no tensor. */
function ruleFor<Inputs extends unknown[]>(
  definition: CustomOpDefinition<Inputs>,
  refill: (tensors: Tensor[]) => Inputs,
) {
  return (gradOutput: Tensor, output: Tensor, ...tensors: Tensor[]): unknown[] => {
    const inputs = refill(tensors);
    const gradients = [definition.backward(gradOutput, inputs, output)].flat();
    const needed = inputs.findLastIndex((input) => input instanceof Tensor) + 1;
    if (gradients.length < needed || gradients.length > inputs.length || gradients.includes(undefined as never)) {
      const got = gradients.map(describeValue).join(', ');
      throw new Error(
        `customOp: backward must return a tensor or null for each of ${inputs.length} inputs, got ${got}`,
      );
    }
    return gradients.filter((_, i) => inputs[i] instanceof Tensor);
  };
}

/** Makes an op from a forward and a backward function. */
export function customOp<Inputs extends unknown[]>(
  definition: CustomOpDefinition<Inputs>,
): (...inputs: Inputs) => Tensor {
  checkOptions('customOp', definition, ['forward', 'backward']);
  for (const key of ['forward', 'backward'] as const) {
    const value = definition?.[key];
    if (typeof value !== 'function')
      throw new Error(`customOp: ${key} must be a function, got ${describeValue(value)}`);
  }
  return (...inputs) => {
    const output = noGrad(() => definition.forward(...inputs));
    const [tensors, refill] = separateTensors(inputs);
    const rule = ruleFor(definition, refill);
    const result = ops.customOp(output, tensors, rule);
    tieToNode(rule, handleOf(result));
    return result;
  };
}
