import assert from 'node:assert/strict';
import { test } from 'node:test';
import { loadImage } from '@weft-ml/framework';

const PHOTOMETRIC = { whiteIsZero: 0, gray: 1, rgb: 2, cmyk: 5 };

/** An uncompressed TIFF of one row. */
function tiff(samples, colour = 'gray', channels = 1, changes = {}) {
  const { name } = samples.constructor;
  const tags = Object.entries({
    256: samples.length / channels,
    257: 1,
    258: 8 * samples.BYTES_PER_ELEMENT,
    259: 1,
    262: PHOTOMETRIC[colour],
    273: 200,
    277: channels,
    278: 1,
    279: samples.byteLength,
    339: name.startsWith('Float') ? 3 : name.startsWith('Int') ? 2 : 1,
    ...changes,
  });
  const head = new Uint16Array(100);
  head.set([0x4949, 42, 8, 0, tags.length, ...tags.flatMap(([tag, value]) => [tag, 3, 1, 0, value, 0])]);
  return Buffer.concat([Buffer.from(head.buffer), Buffer.from(samples.buffer)]);
}

const pixels = async (bytes, mode) => (await loadImage(bytes, { mode })).flatten().toArray();
const WITH_ALPHA = { 338: 2 };

test('a float TIFF keeps its values, in any mode', async () => {
  const values = [0.25, Math.fround(0.7), -3, 1000.5];
  const gray = tiff(Float32Array.from(values));
  assert.deepEqual(await pixels(gray, 'gray'), values);
  assert.deepEqual(await pixels(gray, 'rgb'), [...values, ...values, ...values]);
  assert.deepEqual(await pixels(gray, 'rgba'), [...values, ...values, ...values, 1, 1, 1, 1]);
  assert.deepEqual(await pixels(tiff(Float32Array.of(0.25, 2, -1), 'rgb', 3), 'rgba'), [0.25, 2, -1, 1]);
  assert.deepEqual(await pixels(tiff(Float32Array.of(0.5, 0, 1, 0.5), 'rgb', 4, WITH_ALPHA), 'rgb'), [0.75, 0.5, 1]);
  assert.deepEqual(
    await pixels(tiff(Float32Array.of(0.25, 0.5), 'gray', 2, WITH_ALPHA), 'rgba'),
    [0.25, 0.25, 0.25, 0.5],
  );
});

test('unsigned TIFFs of 8 and 16 bits are scaled to 1', async () => {
  for (const [Type, max] of [
    [Uint8Array, 255],
    [Uint16Array, 65535],
  ]) {
    for (const [samples, colour, expected] of [
      [[0.2], 'gray', [0.2, 0.2, 0.2]],
      [[0.2], 'whiteIsZero', [0.8, 0.8, 0.8]],
      [[0.2, 0.4, 1], 'rgb', [0.2, 0.4, 1]],
      [[0.2, 0.4, 1, 0], 'cmyk', [0.8, 0.6, 0]],
    ]) {
      const stored = Type.from(samples, (value) => Math.round(value * max));
      const found = await pixels(tiff(stored, colour, samples.length));
      assert.ok(
        expected.every((value, index) => Math.abs(found[index] - value) < 1e-6),
        `${Type.name} ${colour}: ${found}`,
      );
    }
  }
});

test('samples with no black and white, and extra bands, are refused', async () => {
  for (const Type of [Int8Array, Int16Array, Int32Array, Uint32Array]) {
    for (const bytes of [tiff(Type.of(-5, 100)), tiff(Type.of(-5, 100, 7), 'rgb', 3)]) {
      await assert.rejects(loadImage(bytes), new RegExp(`loadImage: .*got ${Type.name.slice(0, -5).toLowerCase()}`));
    }
  }
  await assert.rejects(loadImage(tiff(new Float32Array(4), 'cmyk', 4)), /got float32 in cmyk/);
  await assert.rejects(loadImage(tiff(Float64Array.of(0.25))), /float64/);
  await assert.rejects(loadImage(tiff(Uint16Array.of(0x3400), 'gray', 1, { 339: 3 })), /got float16/);
  await assert.rejects(loadImage(tiff(new Uint8Array(4), 'gray', 4)), /got 4 bands/);
  await assert.rejects(loadImage(tiff(new Uint16Array(6), 'rgb', 6)), /channel limit/);
});
