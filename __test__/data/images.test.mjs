import assert from 'node:assert/strict';
import { copyFileSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { arange, DataLoader, ImageFolder, load, loadImage, manualSeed, ones, transforms } from '@weft-ml/framework';
import { fixture, LFS_POINTER, naming, scratchFile, scratchFolder } from '../helpers/files.mjs';

function assertClose(actual, expected, tolerance) {
  assert.deepEqual(actual.shape, expected.shape);
  const error = actual.sub(expected).abs().max().item();
  assert.ok(error <= tolerance, `off by ${error}`);
}

for (const [name, rgba] of Object.entries(load(fixture('images/decoded.safetensors')))) {
  test(`${name} decodes as in PIL`, async () => {
    const path = fixture(`images/${name}`);
    const tolerance = name.endsWith('.jpg') ? 2.01 / 255 : 1e-6;
    const alpha = rgba.select(0, 3);
    const onWhite = rgba.narrow(0, 0, 3).mul(alpha).add(alpha.neg().add(1));
    const [red, green, blue] = onWhite.split(1, 0);
    const gray = red.mul(0.299).add(green.mul(0.587)).add(blue.mul(0.114));
    assertClose(await loadImage(path, { mode: 'rgba' }), rgba, tolerance);
    assertClose(await loadImage(readFileSync(path)), onWhite, tolerance);
    assertClose(await loadImage(path, { mode: 'gray' }), gray, tolerance);
  });
}

const { source, ...transformed } = load(fixture('images/transformed.safetensors'));
for (const [name, expected] of Object.entries(transformed)) {
  test(`${name} matches torchvision`, () => {
    const [, op, interpolation, sizes] = /^(\w+) (\S+) (.*)$/.exec(name);
    const size = JSON.parse(sizes);
    const options = op === 'centerCrop' ? undefined : { interpolation };
    assertClose(transforms[op](size.length === 1 ? size[0] : size, options)(source), expected, 2e-5);
  });
}

test('a uint8 image is resized with rounding, and stays in range', () => {
  const pixels = source.round().mul(255);
  const resize = transforms.resize([17, 150], { interpolation: 'bicubic' });
  const resized = resize(pixels.to('uint8'));
  assert.equal(resized.dtype, 'uint8');
  assertClose(resized.to('float32'), resize(pixels).clamp(0, 255), 0.5);
});

test('random transforms reach every outcome, and follow manualSeed', () => {
  const image = arange(6).reshape(1, 2, 3).to('float32').add(1);
  const draws = (transform) => (manualSeed(1), Array.from({ length: 80 }, () => transform(image).toFloat32().join('')));
  const outcomes = (transform) => [...new Set(draws(transform))].sort();
  assert.deepEqual(outcomes(transforms.randomCrop([1, 2])), ['12', '23', '45', '56']);
  assert.deepEqual(outcomes(transforms.randomCrop(1, { padding: 1 })), [...'0123456']);
  assert.deepEqual(outcomes(transforms.randomHorizontalFlip()), ['123456', '321654']);
  assert.deepEqual(outcomes(transforms.randomVerticalFlip(1)), ['456123']);
  assert.deepEqual(outcomes(transforms.randomResizedCrop(2, { scale: [0.6, 0.7], ratio: [1, 1] })), ['1245', '2356']);
  assert.deepEqual(outcomes(transforms.randomResizedCrop(2, { scale: [1, 1], ratio: [0.5, 0.5] })), ['2255']);
  assert.deepEqual(draws(transforms.randomCrop(1)), draws(transforms.randomCrop(1)));
});

test('normalize acts on each channel, of a batch too', () => {
  const normalize = transforms.normalize([0, 0.5, 2], [1, 0.25, 0.5]);
  assert.deepEqual([...normalize(ones([2, 3, 1, 1])).toFloat32()], [1, 2, -2, 1, 2, -2]);
  assert.throws(() => normalize(ones([1, 2, 2])), /3 channels, got an image of shape \[1, 2, 2\]/);
  assert.throws(() => normalize(ones([3, 1, 1], { dtype: 'uint8' })), /float image/);
  assert.throws(() => transforms.normalize(0, 0), /above 0/);
  assert.throws(() => transforms.resize(1.5), /whole number/);
  assert.throws(() => transforms.randomCrop(3)(ones([2, 2])), /at least 3 × 3, got 2 × 2/);
});

test('ImageFolder labels by folder, passes over clutter and batches through a loader', async () => {
  const root = scratchFolder();
  const files = { 'dog/a.PNG': 'rgba.png', 'dog/more/b.jpeg': 'turned-6.jpg', 'cat/c.png': 'gray.png' };
  const clutter = ['dog/._a.PNG', 'cat/Thumbs.db', '.ipynb_checkpoints/d.png', '__MACOSX/e.png', 'notes.txt'];
  for (const name of [...Object.keys(files), ...clutter]) {
    mkdirSync(dirname(join(root, name)), { recursive: true });
    if (files[name]) copyFileSync(fixture(`images/${files[name]}`), join(root, name));
    else writeFileSync(join(root, name), 'not an image');
  }
  const transform = transforms.compose(transforms.resize(5), transforms.randomCrop(4));
  const dataset = new ImageFolder(root, { transform });
  const batches = [];
  for await (const [x, y] of new DataLoader(dataset, { batchSize: 3 })) batches.push(x.shape, y.toArray());
  assert.deepEqual(dataset.classes, ['cat', 'dog']);
  assert.deepEqual(batches, [
    [3, 3, 4, 4],
    [0, 1, 1],
  ]);
  mkdirSync(join(root, 'bird'));
  assert.throws(() => new ImageFolder(root), /'bird' holds no images/);
  assert.throws(() => new ImageFolder(join(root, 'cat')), /a folder inside it for each class/);
});

test('a file that is not a whole image is refused by name', async () => {
  const cut = (name) => readFileSync(fixture(`images/${name}`)).subarray(0, -30);
  for (const [content, cause] of [
    [cut('rgb.png'), /./],
    [cut('gray.jpg'), /premature end/i],
    ['words', /not a PNG, JPEG/],
    [LFS_POINTER, /Git LFS/],
    [undefined, /no such file/],
  ]) {
    const path = scratchFile('photo.jpg', content);
    await assert.rejects(loadImage(path), naming(path, cause));
  }
});
