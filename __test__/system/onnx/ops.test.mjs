// Each op that can be exported, against PyTorch's results in the table of __test__/core/ops.test.mjs.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { assertClose, scaleOf } from '../../helpers/compare.mjs';
import { describeCase, prepare, readCases } from '../../helpers/op-case.mjs';
import { assertAgrees, exported } from './runtime.mjs';

const VARIANT = { float: 'float32', strided: false };

/** Those that the manual lists as having no graph. */
const REFUSED = new RegExp(
  'Loss$|cum(prod|max|min)|logcumsumexp|median|quantile|histc|cov$|kron|maskedScatter|' +
    'erfc|erfinv|gamma|istft|^linalg.(?!det$)',
);
/** The reasons for which other ops are refused with some arguments. */
const REASONS =
  /a 0-d tensor|Runtime has no|outputPadding|in training|depends on values|is a tensor|Give it a size|with a mask|with offsets|a volume|'mean'/;

/** Runtimes have few kernels for other floats, differ on empty tensors and on NaN's rank, and raise integers as floats. */
function isOrdinary({ forms: [form], args, outputs, outcome, anyFloat }) {
  const text = JSON.stringify([args, outputs]);
  if (outcome === 'error' || /float16|"data":\[\]/.test(text) || (!anyFloat && text.includes('float64'))) return false;
  return (
    !(/argm|scatterReduce|WithIndices|sort|topk/.test(form) && text.includes('NaN')) &&
    !(form === 'x.pow' && /"\d{17,}"/.test(text))
  );
}

const byForm = new Map();
for (const recorded of readCases().filter(isOrdinary)) {
  byForm.set(recorded.forms[0], [...(byForm.get(recorded.forms[0]) ?? []), recorded]);
}

async function check(recorded, form) {
  const { args, run } = ml.noGrad(() => prepare(recorded, form, VARIANT));
  // An op that makes a tensor from nothing still needs an input.
  const example = [args, ml.zeros([1])];
  let graph;
  try {
    graph = await exported(run, example);
  } catch (error) {
    if (REFUSED.test(form) || REASONS.test(error.message))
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

/** The arguments with each dim of a tensor resized. Indices stay valid, since no dim shrinks. */
function resized(value, sizeOf) {
  if (typeof value !== 'object' || value === null) return value;
  if (Array.isArray(value)) return value.map((item) => resized(item, sizeOf));
  if (!(value instanceof ml.Tensor))
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, resized(item, sizeOf)]));
  return value.shape.reduce(
    (x, size, dim) => x.indexSelect(dim, ml.arange(sizeOf(size)).remainder(size)),
    value.detach().clone(),
  );
}

let [dynamicRuns, dynamicRefusals] = [0, 0];

/** Makes the dims of one size dynamic. The graph must then give what Weft does at other sizes, or be refused. */
async function checkDynamic(recorded, form) {
  const { args, tensors, run } = ml.noGrad(() => prepare(recorded, form, VARIANT));
  const inputNames = tensors.map((_, i) => `x${i}`);
  for (const size of new Set(tensors.flatMap((x) => x.shape))) {
    const axesOf = (x) => Object.fromEntries(x.shape.flatMap((each, dim) => (each === size ? [[dim, 'n']] : [])));
    const dynamicAxes = Object.fromEntries(tensors.map((x, i) => [inputNames[i], axesOf(x)]));
    const graph = await exported(run, [args], { inputNames, dynamicAxes, maxSizes: { n: size + 12 } }).catch(
      (error) => {
        assert.match(error.message, /^exportOnnx: /);
        dynamicRefusals++;
      },
    );
    for (const larger of graph ? [size + 4, size + 9] : []) {
      const call = [resized(args, (each) => (each === size ? larger : each))];
      if (!runs(() => ml.noGrad(() => run(resized(call[0], (each) => each))))) continue;
      await assertAgrees(graph, run, [call], 1e-3);
      dynamicRuns++;
    }
    await graph?.session.release();
  }
}

function runs(attempt) {
  try {
    return Boolean(attempt());
  } catch {
    return false;
  }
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
    // A sorted list that is repeated is no longer sorted.
    if (!/searchsorted|bucketize/.test(form)) await checkDynamic(cases[0], form);
  });
}

test('most ops take dynamic sizes', () =>
  assert.ok(dynamicRuns > 2 * dynamicRefusals, `${dynamicRuns} runs, and ${dynamicRefusals} refusals`));

test('circular padding crops before it wraps', async () => {
  const x = ml.randn([1, 3, 4]);
  const wrapped = (input) => ml.pad(input, [-1, 2, 1, -1], { mode: 'circular' });
  const graph = await exported(wrapped, [x]);
  await assertAgrees(graph, wrapped, [[x]]);
  await graph.session.release();
});
