// Assertions on tensors.
import assert from 'node:assert/strict';
import * as ml from '@weft-ml/framework';

export const ON_GPU = ml.defaultDevice().type !== 'cpu';

/** Some WebGPU adapters have none. */
export const HAS_FLOAT64 = (() => {
  try {
    return ml.ones([], { dtype: 'float64' }).item() === 1;
  } catch (error) {
    assert.match(error.message, /needs float64, which the WebGPU adapter .* lacks/);
    return false;
  }
})();

/** Those of `dtypes` that the default device has. */
export const offered = (dtypes) => dtypes.filter((dtype) => HAS_FLOAT64 || dtype !== 'float64');

export const WIDEST_FLOAT = HAS_FLOAT64 ? 'float64' : 'float32';

/** Options for a test that means nothing without float64. */
export const IN_FLOAT64 = { skip: !HAS_FLOAT64 && 'the adapter has no float64' };

/** Calls `attempt` and waits for the device, which on a GPU is when a bad index is reported. */
export const finishing = (attempt) => () => [attempt(), ml.synchronize()];

/** The error allowed in each float dtype, as a share of the expected value plus a share of the largest one. */
const TOLERANCES = { float64: 1e-8, float32: 1e-5, float16: 4e-3, bfloat16: 3e-2 };

/** That of the least precise tensor. */
export const toleranceOf = (tensors) => Math.max(...tensors.map((tensor) => TOLERANCES[tensor.dtype] ?? 0));

export const valuesOf = (tensor) => [...tensor.toTypedArray()].map(Number);

/** The largest size among `values`. Huge ones are left out, so that one does not excuse all the others. */
export function scaleOf(values) {
  let scale = 0;
  for (let i = 0; i < values.length; i++) if (Math.abs(values[i]) < 1e3) scale = Math.max(scale, Math.abs(values[i]));
  return scale;
}

/**
 * Integers and booleans must be equal, and so must NaN and infinities. `expected` is flat. A float may be out by
 * `tolerance` times the sum of its own size and `scale`, which by default suits results of terms near 1.
 */
export function assertClose(tensor, expected, what = 'result', tolerance = TOLERANCES[tensor.dtype], scale) {
  const actual = tensor.toTypedArray();
  assert.equal(actual.length, expected.length, `${what} has ${actual.length} elements, not ${expected.length}`);
  const fail = (i) => assert.fail(`${what}[${i}] is ${actual[i]}, expected ${expected[i]}`);
  if (!(tensor.dtype in TOLERANCES)) {
    // Loose equality compares a bigint exactly with a number, a boolean or digits.
    for (let i = 0; i < actual.length; i++) if (actual[i] != expected[i]) fail(i);
    return;
  }
  const wanted = new (tensor.dtype === 'float64' ? Float64Array : Float32Array)(expected);
  scale ??= Math.max(1, scaleOf(wanted));
  for (let i = 0; i < wanted.length; i++) {
    const want = wanted[i];
    const close = Number.isFinite(want) && Math.abs(actual[i] - want) <= tolerance * (Math.abs(want) + scale);
    if (!close && !Object.is(actual[i], want)) fail(i);
  }
}

/** An error written for users, rather than a panic or a JS engine's own complaint. */
export function assertClearError(error, op = '\\w+') {
  assert.ok(error instanceof Error, `threw ${error}`);
  assert.match(error.message, new RegExp(`^(linalg\\.|fft\\.)?${op}: \\S`));
  assert.doesNotMatch(
    error.message,
    /internal error|panic|is not a function|is not iterable|Cannot (read prop|convert)/i,
  );
}

export function assertRefuses(op, attempt, mentions = /./) {
  assert.throws(
    finishing(attempt),
    (error) => {
      assertClearError(error, error.message.includes('an earlier op failed on the GPU') ? undefined : op);
      assert.match(error.message, mentions);
      return true;
    },
    `accepted ${attempt}`,
  );
}
