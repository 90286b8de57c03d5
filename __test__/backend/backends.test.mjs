// Back ends that users register.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { plainBackend } from '../helpers/backend.mjs';
import { assertClose, assertRefuses, valuesOf } from '../helpers/compare.mjs';

let registered = 0;
const register = (changes, options) =>
  ml.registerBackend(`own${registered++}`, { ...plainBackend, ...changes }, options);
const withKernels = (kernels, options) => register({ kernels: { ...plainBackend.kernels, ...kernels } }, options);

test('the default device, the example, and a back end with no kernels pass the suite', () => {
  const [plain, bare, before] = [register(), register({ kernels: {} }), valuesOf(ml.getRngState())];
  for (const device of [ml.defaultDevice(), plain, bare]) {
    const { passed, failures } = ml.checkBackend(device);
    assert.deepEqual(failures, []);
    assert.ok(passed > 200);
  }
  assert.deepEqual(valuesOf(ml.getRngState()), before);
  assert.deepEqual(Object.keys(ml.backendStats(plain).ran).sort(), ['map', 'matmul', 'reduce']);
  assert.deepEqual(ml.backendStats(bare).ran, {});
});

test('read() gives the values that a back end held at the call', async () => {
  const x = ml.tensor([1, 2, 3], { device: register() });
  const pending = x.slice([1]).read();
  x.zero_();
  assert.deepEqual(await pending, Float32Array.of(2, 3));
});

test('the suite catches a kernel that ignores strides', () => {
  const dense = (view) => ({
    ...view,
    strides: view.shape.map((_, dim) => view.shape.slice(dim + 1).reduce((a, b) => a * b, 1)),
  });
  const device = withKernels({ matmul: (launch) => plainBackend.kernels.matmul({ ...launch, a: dense(launch.a) }) });
  const { problem } = ml.checkBackend(device).failures.find(({ name }) => name === 'matmul, strided');
  assert.match(problem, /of the result is .* on the CPU/);
});

test('the suite reaches every kernel, and a fused one may decline', () => {
  const names =
    `map reduce matmul gather scatter scan sort softmax softmaxBackward crossEntropy crossEntropyBackward norm
    normBackward conv convBackwardInput convBackwardWeight maxPool maxPoolBackward avgPool avgPoolBackward attention
    attentionBackward`.split(/\s+/);
  const seen = new Set();
  const declining = (name) => (launch) => (assert.equal(launch.protocol, 1), seen.add(name), false);
  const device = register({ kernels: Object.fromEntries(names.map((name) => [name, declining(name)])) });
  assert.deepEqual(ml.checkBackend(device).failures, []);
  assert.deepEqual([...seen].sort(), names.sort());
});

test('an MLP trains as on the CPU, eager and compiled', () => {
  const losses = (device, wrap) => {
    ml.manualSeed(1);
    const model = new ml.Sequential(new ml.Linear(4, 8), new ml.ReLU(), new ml.Dropout(0.1), new ml.Linear(8, 3)).to(
      device,
    );
    const optimizer = new ml.AdamW(model.parameters(), 0.05);
    const x = ml.randn([16, 4], { device });
    const step = wrap((inputs, labels) => {
      optimizer.zeroGrad();
      const loss = ml.crossEntropyLoss(model.forward(inputs), labels);
      loss.backward();
      optimizer.step();
      return loss;
    });
    return ml.stack(Array.from({ length: 20 }, () => step(x, x.narrow(1, 0, 3).argmax(1))));
  };
  const expected = valuesOf(losses('cpu', (fn) => fn));
  assert.ok(expected.at(-1) < expected[0] / 3);
  for (const wrap of [(fn) => fn, ml.compile]) assertClose(losses(register(), wrap), expected, 'losses', 1e-4);
});

test("a kernel's error reaches the caller intact, from an op, backward or a replay, and the device goes on", () => {
  class Overheated extends Error {}
  let fault;
  const matmul = (launch) => {
    if (fault) throw fault;
    return plainBackend.kernels.matmul(launch);
  };
  const x = ml.ones([2, 2], { device: withKernels({ matmul }), requiresGrad: true });
  const [loss, compiled] = [x.matmul(x).sum(), ml.compile((a) => a.matmul(a))];
  for (let call = 0; call < 5; call++) compiled(x.detach());
  fault = new Overheated('too hot');
  for (const attempt of [() => x.matmul(x), () => loss.backward(), () => compiled(x.detach())]) {
    assert.throws(attempt, (error) => error === fault && error.message === 'too hot');
  }
  fault = undefined;
  assertClose(compiled(x.detach()), [2, 2, 2, 2]);
});

test('a launch that goes through the CPU is counted, or in strict mode refused', () => {
  const [lax, strict] = [register(), register({}, { strict: true })];
  assertClose(ml.tensor([1, 2], { device: lax }).cumsum(0), [1, 3]);
  assert.equal(ml.backendStats(lax).fallbacks.scan, 1);
  assertRefuses('cumsum', () => ml.tensor([1, 2], { device: strict }).cumsum(0), /scan/);
});

test('a back end that misbehaves gets an error that says how', () => {
  const on = (changes) => ml.tensor([1, 2], { device: register(changes) });
  assert.throws(() => on({ allocate: () => null }), /out of memory/);
  assert.throws(() => on({ allocate: () => undefined }), /allocate must return a buffer/);
  assert.throws(() => on({ read: () => new Uint8Array(1) }).toArray(), /read must return the 8 bytes/);
  assert.throws(() => on({ kernels: { map: async () => {} } }).neg(), /map must be synchronous/);
  assert.throws(() => on({ kernels: { map: () => void ml.ones([1]) } }).neg(), /back end/);
  assert.throws(() => on().add(ml.ones([2], { device: 'cpu' })), /own\d+.*cpu/);
  assertRefuses('registerBackend', () => ml.registerBackend('cuda', plainBackend), /built-in/);
  assertRefuses('registerBackend', () => ml.registerBackend('own0', plainBackend), /already/);
  assertRefuses('registerBackend', () => register({ protocol: 2 }), /up to 1/);
  assert.throws(() => register({ kernels: { matmull: () => {} } }), /matmul\b/);
});
