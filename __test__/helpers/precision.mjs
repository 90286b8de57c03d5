// Measures how far an op in a narrow float type is from the same op in float64 on the CPU.
import assert from 'node:assert/strict';
import * as weft from '@weft-ml/framework';

/** The relative L2 errors allowed: a few roundings to each type. */
const BOUNDS = { float32: 2e-5, float16: 1.5e-3, bfloat16: 1.2e-2 };

export const exact = (tensor) => tensor.detach().to({ device: 'cpu', dtype: 'float64' });

export function relativeError(tensor, reference) {
  assert.deepEqual(tensor.shape, reference.shape);
  const length = (x) => Math.sqrt(x.mul(x).sum().item());
  return length(exact(tensor).sub(exact(reference))) / length(exact(reference));
}

/** Checks `op`'s result and all its gradients. The first input's dtype is the result's, and sets the bound. */
export function assertNearFloat64(name, op, inputs, options = {}) {
  const [{ dtype }, leaves] = [inputs[0], inputs.map((input) => input.detach().setRequiresGrad(true))];
  const references = inputs.map((input) => exact(input).setRequiresGrad(true));
  const [result, expected] = [leaves, references].map((operands) => op(...operands));
  assert.equal(result.dtype, dtype, name);
  const dy = weft.randn(result.shape).to(dtype);
  const found = [result, ...weft.grad(result, leaves, { gradOutput: dy, ...options })];
  [expected, ...weft.grad(expected, references, { gradOutput: exact(dy) })].forEach((reference, i) => {
    const error = relativeError(found[i], reference);
    assert.ok(
      error < BOUNDS[dtype],
      `${name} in ${dtype}: ${i ? `gradient ${i - 1}` : 'the result'} is out by ${error}`,
    );
  });
}
