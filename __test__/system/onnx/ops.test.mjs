// Each op that can be exported, against PyTorch's results in the table of __test__/core/ops.test.mjs.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { assertClose, scaleOf } from '../../helpers/compare.mjs';
import { describeCase, prepare, readCases } from '../../helpers/op-case.mjs';
import { exported } from './runtime.mjs';

const VARIANT = { float: 'float32', strided: false };

/** Those that the manual lists as having no graph. */
const REFUSED = new RegExp(
  'Loss$|^(cum(prod|max|min)|logcumsumexp|median|quantile|histc|cov|kron|erfc|erfinv|lgamma|digamma|maskedScatter)',
);
/** The reasons for which other ops are refused with some arguments. */
const REASONS =
  /a 0-d tensor|for which ONNX has no|in training|depends on values|is a tensor|Give it a size|with a mask|with offsets|'mean'/;

/** Runtimes have few kernels for other floats, differ on empty tensors and on NaN's rank, and raise integers as floats. */
function isOrdinary({ forms: [form], args, outputs, outcome, anyFloat }) {
  const text = JSON.stringify([args, outputs]);
  if (outcome === 'error' || /float16|"data":\[\]/.test(text) || (!anyFloat && text.includes('float64'))) return false;
  return (
    !(/argm|WithIndices|sort|topk/.test(form) && text.includes('NaN')) && !(form === 'x.pow' && /"\d{17,}"/.test(text))
  );
}

const byForm = new Map();
for (const recorded of readCases().filter(isOrdinary)) {
  byForm.set(recorded.forms[0], [...(byForm.get(recorded.forms[0]) ?? []), recorded]);
}

async function check(recorded, form) {
  const { name, args, run } = ml.noGrad(() => prepare(recorded, form, VARIANT));
  // An op that makes a tensor from nothing still needs an input.
  const example = [args, ml.zeros([1])];
  let graph;
  try {
    graph = await exported(run, example);
  } catch (error) {
    if (REFUSED.test(name) || REASONS.test(error.message))
      return assert.match(error.message, /^exportOnnx: cannot export \w+/);
    throw error;
  }
  const outputs = await graph.run(...example);
  await graph.session.release();
  assert.equal(outputs.length, recorded.outputs.length);
  recorded.outputs.forEach(({ dtype, shape, data }, i) => {
    assert.deepEqual([outputs[i].dtype, outputs[i].shape], [dtype.replace('float64', 'float32'), shape]);
    assertClose(
      outputs[i],
      data,
      `output ${i}`,
      dtype.includes('float') ? 1e-4 : 0,
      recorded.elementwise ? 1 : scaleOf(data) || 1,
    );
  });
}

for (const [form, cases] of byForm) {
  test(form, async () => {
    const failures = [];
    for (const recorded of cases) {
      await check(recorded, form).catch((error) =>
        failures.push(`${describeCase(recorded, form, VARIANT)}: ${error.message}`),
      );
    }
    assert.deepEqual(failures, []);
  });
}
