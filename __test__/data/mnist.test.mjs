import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { datasets, fashionMnist } from '@weft-ml/framework';
import { LFS_POINTER, naming, scratchFolder, serve } from '../helpers/files.mjs';

function idx(shape, values) {
  const sizes = Buffer.from(Uint32Array.from(shape).buffer).swap32();
  return Buffer.concat([Buffer.of(0, 0, 8, shape.length), sizes, Buffer.from(values)]);
}

const IMAGES = 'train-images-idx3-ubyte';
const LABELS = 'train-labels-idx1-ubyte';
const FILES = {
  [IMAGES]: idx([2, 1, 2], [0, 255, 255, 0]),
  [LABELS]: idx([2], [9, 3]),
  't10k-images-idx3-ubyte': idx([1, 1, 2], [255, 255]),
  't10k-labels-idx1-ubyte': idx([1], [0]),
};

function folderOf(files, rename = (name) => name, pack = (bytes) => bytes) {
  const root = scratchFolder();
  for (const [name, bytes] of Object.entries(files)) {
    mkdirSync(dirname(join(root, rename(name))), { recursive: true });
    writeFileSync(join(root, rename(name)), pack(bytes));
  }
  return root;
}

const read = (root) => datasets.mnist({ root, download: false });

function assertIsTheData({ train, test }) {
  const [images, labels] = train.tensors;
  assert.deepEqual([images.dtype, images.toArray()], ['float32', [[[[0, 1]]], [[[1, 0]]]]]);
  assert.deepEqual([labels.dtype, labels.toArray(), test.length], ['int64', [9, 3], 1]);
}

test('a folder reads alike however it was unpacked', async () => {
  for (const [rename, pack] of [
    [],
    [(name) => `${name}.gz`, gzipSync],
    [(name) => `${name}.gz`],
    [(name) => name.replace('-idx', '.idx')],
    [(name) => `${name}/${name}`],
    [(name) => `MNIST/raw/${name}`],
  ]) {
    assertIsTheData(await read(folderOf(FILES, rename, pack)));
  }
});

test("the example's slice is Fashion-MNIST", async () => {
  const root = new URL('../../examples/data/fashion-mnist', import.meta.url);
  const { train, test, classes } = await fashionMnist({ root, download: false });
  assert.deepEqual([train.tensors[0].shape, test.length], [[4000, 1, 28, 28], 1000]);
  assert.equal(classes[train.get(0)[1].item()], 'Ankle boot');
  assert.equal(datasets.fashionMnist, fashionMnist);
});

test('any pixels are read, and any cut of their file is refused', async () => {
  const cases = [fc.uint8Array({ minLength: 1, maxLength: 60 }), fc.boolean(), fc.nat()];
  const property = fc.asyncProperty(...cases, async (pixels, zipped, cut) => {
    const bytes = (zipped ? gzipSync : Buffer.from)(idx([1, 1, pixels.length], pixels));
    const root = folderOf({ ...FILES, [IMAGES]: bytes, [LABELS]: idx([1], [0]) });
    const [images] = (await read(root)).train.tensors;
    assert.deepEqual(Uint8Array.from(images.mul(255).round().toFloat32()), pixels);
    writeFileSync(join(root, IMAGES), bytes.subarray(0, cut % bytes.length));
    await assert.rejects(read(root), naming(IMAGES, /truncated|empty/));
  });
  await fc.assert(property, { seed: 1, numRuns: 60 });
});

test('inconsistent files are refused by name and cause', async () => {
  for (const [name, bytes, cause] of [
    [IMAGES, idx([2 ** 31, 2 ** 31, 28], [1]), /truncated/],
    [IMAGES, gzipSync(idx([2 ** 31, 28, 28], [1])), /truncated/],
    [IMAGES, gzipSync(idx([2, 1, 2], Buffer.alloc(1e6))), /unpacks to more than/],
    [IMAGES, FILES[LABELS], /images need the shape/],
    [IMAGES, LFS_POINTER, /Git LFS/],
    [IMAGES, 'label,pixel1', /not an IDX file/],
    [LABELS, idx([3], [1, 2, 3]), /a label for each of 2 images/],
    [LABELS, idx([2], [1, 10]), /below 10, got 10/],
  ]) {
    await assert.rejects(read(folderOf({ ...FILES, [name]: bytes })), naming(name, cause));
  }
  await assert.rejects(read(folderOf({ [IMAGES]: FILES[IMAGES] })), /neither train-labels/);
});

test('downloads are checked, and made once', async (t) => {
  const archives = new Map(Object.entries(FILES).map(([name, bytes]) => [`${name}.gz`, gzipSync(bytes)]));
  let requests = 0;
  const { url: mirror } = await serve(t, (request, response) => {
    requests++;
    const bytes = archives.get(request.url.slice(1));
    response.writeHead(bytes ? 200 : 404, { 'content-length': bytes?.length ?? 0 }).end(bytes);
  });
  const root = scratchFolder();
  await assert.rejects(fashionMnist({ root, mirror }), /damaged: its md5/);
  await assert.rejects(fashionMnist({ root, mirror: `${mirror}/absent` }), /status 404/);
  assert.deepEqual(readdirSync(join(root, 'FashionMNIST', 'raw')), []);

  const md5 = (bytes) => createHash('md5').update(bytes).digest('hex');
  const checksums = Object.fromEntries(Array.from(archives, ([name, bytes]) => [name, md5(bytes)]));
  requests = 0;
  assertIsTheData(await fashionMnist({ root, mirror, checksums }));
  assertIsTheData(await fashionMnist({ root, mirror }));
  assert.equal(requests, 4);
  await assert.rejects(read(root), /holds neither/);
});

test('downloads go through HTTP_PROXY', async (t) => {
  const asked = [];
  const mirror = await serve(t, (_, response) => response.writeHead(404).end());
  const proxy = await serve(t, (request, response) => {
    asked.push(request.url);
    response.writeHead(403).end();
  });
  const { env } = process;
  process.env = { ...env, http_proxy: proxy.url, no_proxy: '' };
  t.after(() => (process.env = env));
  await assert.rejects(fashionMnist({ root: scratchFolder(), mirror: mirror.url }), /status 403/);
  assert.deepEqual(asked, [`${mirror.url}/${IMAGES}.gz`]);
});
