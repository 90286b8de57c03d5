// `await tensor.read()`, on the default device.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';
import { Worker } from 'node:worker_threads';
import * as ml from '@weft-ml/framework';
import { offered, ON_GPU } from '../helpers/compare.mjs';

/** Queues products that a GPU needs a while for. Every element of the result is 1. */
function slowOnes(weft) {
  const weight = weft.full([256, 256], 1 / 256);
  let x = weft.ones([256, 256]);
  for (let i = 0; i < 8; i++) x = x.matmul(weight);
  return x;
}

test('it gives what toTypedArray does, for every dtype and layout', async () => {
  for (const dtype of offered(Object.values(ml.DType))) {
    const x = ml.arange(35).reshape(5, 7).to(dtype);
    for (const part of [x, x.transpose(), x.slice([1, 4]), x.slice(2, 3), x.slice([2, 2])]) {
      assert.deepEqual(await part.read(), part.toTypedArray(), `${dtype} [${part.shape}]`);
    }
  }
});

test('a large tensor arrives whole', async () => {
  const values = Uint8Array.from({ length: 9_000_003 }, (_, i) => i % 251);
  assert.equal(Buffer.compare(await ml.tensor(values).slice([1]).read(), values.subarray(1)), 0);
});

test('the values are those at the call, whatever is written or freed meanwhile', async () => {
  const x = ml.zeros([1000]);
  const reads = Array.from({ length: 40 }, () => x.add_(1).read());
  x.free();
  const reused = ml.full([1000], -1);
  (await Promise.all(reads)).forEach((values, i) => assert.deepEqual(values, new Float32Array(1000).fill(i + 1)));
  assert.equal(reused.sum().item(), -1000);
  await assert.rejects(x.read(), /^Error: read: needs a live tensor/);
});

test('the event loop turns while a GPU works', { skip: !ON_GPU && 'the CPU has no work queued' }, async () => {
  slowOnes(ml).toTypedArray();
  let hasTurned = false;
  setImmediate(() => (hasTurned = true));
  const values = await slowOnes(ml).read();
  assert.ok(hasTurned);
  assert.ok(values.every((value) => Math.abs(value - 1) < 1e-3));
});

test("an earlier op's fault rejects one read", { skip: !ON_GPU && 'the CPU throws at once' }, async () => {
  const table = ml.ones([3, 2]);
  const [bad, good] = [ml.embedding([7], table).read(), ml.embedding([2], table).read()];
  await assert.rejects(bad, /^Error: read: an earlier op failed on the GPU.*7/);
  assert.deepEqual(await good, Float32Array.of(1, 1));
});

test('a worker may end while its reads are under way', async () => {
  const code = `
    const weft = require('@weft-ml/framework');
    const { parentPort, workerData } = require('node:worker_threads');
    const x = (${slowOnes})(weft);
    for (let i = 0; i < 3; i++) x.read();
    if (workerData) process.exit(0);
    parentPort.postMessage('reading');`;
  const stopped = new Worker(code, { eval: true });
  await once(stopped, 'message');
  await stopped.terminate();
  assert.deepEqual(await once(new Worker(code, { eval: true, workerData: true }), 'exit'), [0]);
  assert.deepEqual(await ml.ones([2]).read(), Float32Array.of(1, 1));
});
