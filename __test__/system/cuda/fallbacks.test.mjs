// What happens when a kernel is wrong, a library declines or memory runs short. Only the emulator can arrange those.
import { EMULATED, eventsOf, kernelsOf, runOnMachine, warningsOf, withSettings } from './emulator/watch.mjs';
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as weft from '@weft-ml/framework';
import { quantize } from '@weft-ml/framework/models';
import { assertNearFloat64, exact, relativeError } from '../../helpers/precision.mjs';

weft.setDefaultDevice('cuda');

const random = (dtype, ...shapes) => shapes.map((shape) => weft.randn(shape).to(dtype));
const attendWith = (options) => (q, k, v) => weft.scaledDotProductAttention(q, k, v, options(q.device));
const masked = attendWith((device) => ({ attnMask: weft.arange(40, { device }).lt(33) }));
const besidesCudnn = (warnings) => warnings.filter((warning) => !warning.includes('cuDNN'));

/** Checks that `op` is right from the start though `kernel` is broken, that the user is told once, and that it stays off. */
async function assertTurnedOff(kernel, subject, op, inputs, settings = {}) {
  const check = () =>
    withSettings({ ...settings, EMULATED_BROKEN_KERNEL: kernel }, () => assertNearFloat64(kernel, op, inputs));
  const warnings = await warningsOf(() => {
    assert.ok(kernelsOf(check).includes(kernel));
    assert.ok(!kernelsOf(check).includes(kernel));
  });
  const verdicts = warnings.filter((warning) => warning.includes('is turned off'));
  assert.equal(verdicts.length, 1, warnings.join('\n'));
  assert.match(verdicts[0], subject);
}

test('a fast kernel that is wrong is turned off', EMULATED, async () => {
  const heads = (dtype, queries, keys) => random(dtype, [1, 1, queries, 16], [1, 1, keys, 16], [1, 1, keys, 16]);
  await assertTurnedOff('flash_backward_key', /bfloat16 attention on tensor cores/, masked, heads('bfloat16', 40, 40));
  await assertTurnedOff('attend_one_query', /attention for one float32 query/, masked, heads('float32', 1, 40));
  await assertTurnedOff('multiply_vectors', /matrix-vector/, weft.linear, random('float32', [1, 128], [128, 128]));
  const declines = { EMULATED_BLAS_DECLINES: 1 };
  await assertTurnedOff('matmul_tiled', /tiled float16/, weft.linear, random('float16', [9, 7], [5, 7]), declines);
});

test('a wrong kernel for packed weights is turned off', EMULATED, async () => {
  const layer = new weft.Sequential(new weft.Linear(64, 32));
  quantize(layer, 'int8');
  const x = weft.randn([20, 64]);
  const firstRows = (count) => weft.noGrad(() => layer.forward(x.narrow(0, 0, count)));
  const [expected, forward] = [firstRows(20).narrow(0, 0, 1), () => firstRows(1)];
  const warnings = await warningsOf(() => {
    const found = withSettings({ EMULATED_BROKEN_KERNEL: 'multiply_one' }, forward);
    assert.ok(relativeError(found, expected) < 1e-6);
  });
  assert.match(warnings.join(), /^CUDA's product of one row .* is turned off/);
  assert.deepEqual(kernelsOf(forward), ['multiply_many']);
  const few = () => firstRows(3);
  assert.deepEqual([kernelsOf(few), kernelsOf(few)], [['multiply_few', 'multiply_many'], ['multiply_few']]);
});

test('rows of odd length are tried both ways once, and then only in packs', EMULATED, () => {
  const [x] = random('float32', [3, 301]);
  const launches = () => eventsOf(() => x.softmax()).filter((line) => line === 'kernel softmax').length;
  assert.deepEqual([launches(), launches()], [3, 1]);
});

test('where cuBLASLt declines, a tiled kernel runs, and the user is told once', EMULATED, async () => {
  const linear = random('float32', [70, 33], [65, 33], [65]);
  const batched = random('float32', [2, 9, 70], [2, 70, 5]);
  const check = () => {
    assertNearFloat64('linear', weft.linear, linear);
    assertNearFloat64('batched', (a, b) => a.matmul(b), batched);
  };
  const warnings = await warningsOf(() => withSettings({ EMULATED_BLAS_DECLINES: 1 }, check));
  assert.equal(warnings.length, 1);
  assert.match(warnings[0], /^cuBLASLt has no kernel for float32 .* much slower/);
  assert.deepEqual(kernelsOf(check), ['matmul_tiled']);
});

test('16-bit attention that tensor cores cannot take says so once', EMULATED, async () => {
  const inputs = random('bfloat16', [1, 1, 40, 12], [1, 1, 40, 12], [1, 1, 40, 12]);
  const warnings = await warningsOf(() => [0, 1].forEach(() => masked(...inputs)));
  assert.equal(besidesCudnn(warnings).length, 1);
  assert.match(warnings.at(-1), /without tensor cores: .*multiple of 8 up to 128, got \[12, 12\]/);
});

test('on a T4, float16 attention takes tensor cores, and bfloat16 says that it cannot', EMULATED, () => {
  const code = `for (const dtype of ['float16', 'bfloat16']) {
    const x = weft.randn([1, 1, 40, 16]).to(dtype);
    weft.scaledDotProductAttention(x, x, x).matmul(x.transpose(2, 3)).toArray();
  }`;
  let warnings;
  assert.ok(
    kernelsOf(() => ({ warnings } = runOnMachine({ EMULATED_CAPABILITY: 75 }, code))).includes('flash_attention'),
  );
  assert.equal(warnings.length, 2, warnings.join('\n'));
  assert.match(warnings[0], /without tensor cores: .* do not take bfloat16/);
  assert.match(warnings[1], /cuBLASLt has no kernel for bfloat16 .* Use float16/);
});

test('a cuDNN that is too old for attention is named', EMULATED, () => {
  const code =
    "const x = weft.ones([1, 1, 64, 16]).to('bfloat16'); for (const _ of [0, 1]) weft.scaledDotProductAttention(x, x, x)";
  const { warnings } = runOnMachine({ EMULATED_CUDNN: 90501 }, code);
  assert.equal(warnings.length, 1);
  assert.match(warnings[0], /cuDNN 9\.5\.1 is older than 9\.10\.2/);
});

test('a compiled function goes on without a graph if capturing runs out of memory', EMULATED, async () => {
  // A long scan borrows memory for its own steps.
  const [x, work] = [weft.rand([2, 5000]), (input) => input.cumsum(1).mul(2)];
  const expected = exact(work(x));
  const graphsAfter = (shortage) => {
    const step = weft.compile(work);
    const run = () => Array.from({ length: 7 }, () => assert.equal(relativeError(step(x), expected), 0));
    return withSettings({ EMULATED_SHORTAGE: shortage }, () => eventsOf(run)).filter((line) =>
      line.startsWith('graph'),
    );
  };
  const warnings = await warningsOf(() => assert.deepEqual(['capture', 'graph'].flatMap(graphsAfter), []));
  assert.equal(warnings.length, 1);
  assert.match(warnings[0], /could not be captured \(out of memory on cuda.*launched one by one/);
  assert.ok(graphsAfter('').length >= 3);
});

test('buffers of sizes that have gone out of use go back to the driver', EMULATED, () => {
  const code =
    'for (let mib = 4; mib < 24; mib *= 1.1) weft.empty([Math.round(mib * 2 ** 17)], { dtype: "float64" }).free()';
  const events = eventsOf(() => runOnMachine({ EMULATED_MEMORY_MIB: 400 }, code));
  const heldMib = Math.max(...events.map((line) => Number(line.match(/^memory (\d+)/)?.[1] ?? 0))) / 2 ** 20;
  // They add up to over 200 MiB. The pool may hold the peak, an eighth of it, and a quarter of the card.
  assert.ok(heldMib > 24 && heldMib <= 24 + 3 + 100 + 1, `it held ${heldMib} MiB`);
});
