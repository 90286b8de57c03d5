// What Windows does differently with files. These also run under Wine.
import assert from 'node:assert/strict';
import { closeSync, mkdirSync, openSync, promises as files, readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';
import * as weft from '@weft-ml/framework';
import { scratchFolder, setEnvironment } from '../helpers/files.mjs';
import { hash } from '../helpers/hub.mjs';

const saved = (path, value) => (weft.save(path, { x: weft.tensor([value]) }), weft.load(path).x.item());

test('a path may be long, hold spaces and any script, and use either kind of slash', () => {
  const folder = join(scratchFolder(), 'Mes modèles', '模型 🧵', ...Array(5).fill('deep'.repeat(15)));
  mkdirSync(folder, { recursive: true });
  const path = join(folder, 'weights.safetensors');
  assert.ok(path.length > 300);
  assert.deepEqual([saved(path, 1), saved(path.replaceAll('\\', '/'), 2), saved(pathToFileURL(path), 3)], [1, 2, 3]);
  assert.deepEqual(readdirSync(folder), ['weights.safetensors']);
});

test('saving over a checkpoint that is open replaces it, or else says why and leaves it whole', () => {
  const [folder, model] = [scratchFolder(), new weft.Linear(2, 2)];
  const path = join(folder, 'run.safetensors');
  weft.saveCheckpoint(path, { model, step: 1 });
  const [reader, before] = [openSync(path, 'r'), readFileSync(path)];
  let step = 2;
  try {
    weft.saveCheckpoint(path, { model, step });
  } catch (error) {
    // FAT, and Wine, cannot replace an open file.
    assert.equal(process.platform, 'win32');
    assert.match(error.message, /run\.safetensors: .*is as it was.*Close any program that has it open/);
    step = 1;
  }
  assert.deepEqual(readFileSync(reader), before);
  closeSync(reader);
  assert.equal(weft.loadCheckpoint(path, { model }).step, step);
  assert.deepEqual(readdirSync(folder), ['run.safetensors']);
});

/** A Hub with one file. It takes the place of `fetch`, which cannot connect under Wine. */
function hubWithoutSockets(t) {
  const [cache, hub] = [scratchFolder(), { commit: 'a'.repeat(40) }];
  setEnvironment(t, { HF_HUB_CACHE: cache, HF_ENDPOINT: 'http://localhost', no_proxy: '*', HF_HUB_OFFLINE: '0' });
  const headers = () => ({ 'x-repo-commit': hub.commit, etag: hash('sha256', 'weights'), 'content-length': 7 });
  t.mock.method(globalThis, 'fetch', async () => new Response('weights', { headers: headers() }));
  return Object.assign(hub, { folder: join(cache, 'models--me--model') });
}

test("on this system, the Hub's cache holds a file once", async (t) => {
  const hub = hubWithoutSockets(t);
  const paths = [await weft.hubFile('me/model', 'weights.bin'), join(hub.folder, 'blobs', hash('sha256', 'weights'))];
  assert.equal(...paths.map((path) => statSync(path, { bigint: true }).ino));
});

for (const lacking of [['symlink'], ['symlink', 'link']]) {
  test(`without ${lacking.join(' or ')}, the Hub's cache holds a file once`, async (t) => {
    const hub = hubWithoutSockets(t);
    for (const name of lacking) t.mock.method(files, name, () => Promise.reject(new Error('EPERM')));
    const path = await weft.hubFile('me/model', 'weights.bin');
    assert.equal(readFileSync(path, 'utf8'), 'weights');
    const blobs = lacking.includes('link') ? [] : [hash('sha256', 'weights')];
    assert.deepEqual([readdirSync(join(hub.folder, 'blobs')), statSync(path).nlink], [blobs, 1 + blobs.length]);

    hub.commit = 'b'.repeat(40);
    const later = await weft.hubFile('me/model', 'weights.bin');
    assert.notEqual(later, path);
    for (const file of [path, later]) assert.equal(readFileSync(file, 'utf8'), 'weights');
  });
}
