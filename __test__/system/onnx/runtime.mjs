// Runs exported graphs in ONNX Runtime.
import assert from 'node:assert/strict';
import { createRequire } from 'node:module';
import * as ml from '@weft-ml/framework';
import { scratchFile } from '../../helpers/files.mjs';

// It is on NODE_PATH, which `import` does not search.
export const ort = createRequire(import.meta.url)('onnxruntime-node');

export const tensorsIn = (value) =>
  value instanceof ml.Tensor
    ? [value]
    : Object.values((typeof value === 'object' && value) || {}).flatMap((part) => tensorsIn(part));

/** Exports `model`. `run` takes arguments like the example's, and gives the graph's outputs as tensors. */
export async function exported(model, example, options) {
  const path = scratchFile('model.onnx');
  const summary = await ml.exportOnnx(path, model, example, options);
  const session = await ort.InferenceSession.create(path, { intraOpNumThreads: 1, logSeverityLevel: 4 });
  async function run(...args) {
    const feeds = tensorsIn(args).map((x, i) => [
      summary.inputNames[i],
      new ort.Tensor(x.dtype, x.toTypedArray(), x.shape),
    ]);
    const results = await session.run(Object.fromEntries(feeds));
    return summary.outputNames
      .map((name) => results[name])
      .map(({ data, dims, type }) => ml.tensor(data, { shape: dims, dtype: type }));
  }
  return { ...summary, path, session, run };
}

/** The graph must give what the model does, on each list of arguments. */
export async function assertAgrees({ run }, model, calls, tolerance = 1e-4) {
  for (const args of calls) {
    const actual = await run(...args);
    const expected = tensorsIn(ml.noGrad(() => (model.forward ? model.forward(...args) : model(...args))));
    assert.equal(actual.length, expected.length);
    actual.forEach((x, i) => ml.assertClose(x, expected[i], { rtol: tolerance, atol: tolerance, equalNan: true }));
  }
}
