// Image processors and Whisper's features, against what scripts/fixtures/processors.py recorded from transformers.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { cat, full, load, loadImage, stack, tensor, zeros } from '@weft-ml/framework';
import { loadProcessor } from '@weft-ml/framework/models';
import { newFolder } from '../helpers/models.mjs';
import { folderWith } from '../helpers/text.mjs';

const fixture = (name) => new URL(`../fixtures/${name}`, import.meta.url);
const configs = JSON.parse(readFileSync(fixture('processors/configs.json')));
const expected = load(fixture('processors/expected.safetensors'));
const [images, sounds] = [[0, 1, 2].map((i) => expected[`image${i}`]), [expected.sound0, expected.sound1]];
const processorWith = (config) => loadProcessor(folderWith({ 'preprocessor_config.json': JSON.stringify(config) }));

function assertNear(found, wanted, tolerance) {
  assert.deepEqual([found.shape, found.dtype], [wanted.shape, 'float32']);
  const error = found.sub(wanted).abs().max().item();
  assert.ok(error <= tolerance, `off by ${error}`);
}

for (const [name, config] of Object.entries(configs)) {
  test(`${name} gives the results of transformers, also once saved`, async () => {
    const folder = newFolder();
    (await processorWith(config)).savePretrained(folder);
    const processor = await loadProcessor(folder);
    if (name === 'whisper') return assertNear(processor(sounds), expected[name], 1e-4);
    assertNear(processor(images), expected[name], 1e-6);
    assertNear(processor(images.map((image) => image.div(255))), expected[name], 1e-6);
  });
}

test('an image may be a file, its bytes, gray, transparent, or one of a batch', async () => {
  const processor = await processorWith(configs.convnext);
  for (const [name, mode] of [
    ['rgb.png', 'rgb'],
    ['gray.png', 'gray'],
    ['rgba.png', 'rgba'],
  ]) {
    const file = fixture(`images/${name}`);
    const image = await loadImage(file, { mode });
    assertNear(await processor([file, readFileSync(file)]), processor(stack([image, image])), 0);
  }
  assert.throws(
    () => processor(full([3, 4, 4], 255)),
    /processor: needs a float image to be from 0 to 1, got values from 255/,
  );
  assert.throws(() => processor(full([3, 4, 4], NaN)), /from 0 to 1/);
  assert.throws(() => processor(zeros([8, 8, 3])), /needs \[channels, height, width\]/);
  assert.throws(() => processor(images[0], { sampleRate: 8000 }), /sampleRate/);
  await assert.rejects(processor('absent.png'), /absent.png: there is no such file/);
});

test('sound at another rate is resampled', async () => {
  const processor = await processorWith(configs.whisper);
  // It fades in and out, and so has no frequencies that one rate holds and the other does not.
  const tone = (rate) =>
    new Float32Array(rate).map((_, i) => Math.sin((2764 * i) / rate) * Math.sin((Math.PI * i) / rate) ** 4);
  const wanted = processor(tone(16_000));
  assertNear(processor(tone(44_100), { sampleRate: 44_100 }), wanted, 1e-3);
  assertNear(processor({ waveform: stack([tensor(tone(8000)), tensor(tone(8000))]), sampleRate: 8000 }), wanted, 1e-3);
  const wav = Buffer.from('UklGRigAAABXQVZFZm10IBAAAAABAAEAQB8AAIA+AAACABAAZGF0YQQAAAAAQADA', 'base64');
  assertNear(await processor(wav), processor(Float32Array.of(0.5, -0.5), { sampleRate: 8000 }), 0);
  await assert.rejects(
    processor(wav, { sampleRate: 16_000 }),
    /sampleRate must be 16000, as the option says, got 8000/,
  );
});

test('long sound is refused, split or truncated, as asked', async () => {
  const [processor, long] = [await processorWith(configs.whisper), cat(sounds, 0)];
  assert.throws(() => processor(long), /hears 1 s at once, got 1.1 s/);
  assertNear(processor(long, { longAudio: 'split' }), expected.whisper, 1e-4);
  assertNear(processor(long, { longAudio: 'truncate' }), expected.whisper.narrow(0, 0, 1), 1e-4);
  assert.throws(() => processor(Float32Array.of(NaN)), /finite samples/);
  assert.throws(() => processor(zeros([9], { dtype: 'int32' })), /needs float/);
});

test("the class may come from the model's type, and the settings from processor_config.json", async () => {
  const untyped = { 'preprocessor_config.json': '{"size": 12}', 'config.json': '{"model_type": "vit"}' };
  assertNear((await loadProcessor(folderWith(untyped)))(images), expected.vit, 1e-6);
  const nested = { 'processor_config.json': JSON.stringify({ feature_extractor: configs.whisper }) };
  assertNear((await loadProcessor(folderWith(nested)))(sounds), expected.whisper, 1e-4);
});

test('a processor or a setting that is not implemented is refused by name', async () => {
  for (const [config, error] of [
    [{ image_processor_type: 'DetrImageProcessor' }, /DetrImageProcessor is not supported/],
    [{ ...configs.vit, do_pad: true }, /the setting do_pad is not supported/],
    [{ ...configs.vit, resample: 1 }, /resample must be 2 or 3, got 1/],
    [{ ...configs.vit, size: { shortest_edge: 8, longest_edge: 9 } }, /size must be/],
    [{ ...configs.convnext, do_center_crop: true }, /do_center_crop/],
    [{ ...configs.whisper, dither: 0.1 }, /dither/],
  ]) {
    await assert.rejects(processorWith(config), error);
  }
  await assert.rejects(loadProcessor(newFolder()), /has no preprocessor_config.json/);
});
