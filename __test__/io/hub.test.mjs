import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { readdirSync, readFileSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { hubFile } from '@weft-ml/framework';
import { scratchFolder, serve, setEnvironment } from '../helpers/files.mjs';

const hash = (algorithm, text) => createHash(algorithm).update(text).digest('hex');

/** A Hub with one repository, me/model. As on the real one, .bin files are redirected to storage on another host. */
async function mockHub(t, environment = {}) {
  const hub = { commit: 'a'.repeat(40), files: { 'config.json': '{}', 'sub/weights.bin': 'weights' }, requests: [] };
  const record = (host, { method, headers }) => hub.requests.push({ host, method, token: headers.authorization });
  const storage = await serve(t, (request, response) => {
    record('storage', request);
    if (hub.drops) return response.writeHead(200, { 'content-length': 7 }).write('wei', () => response.destroy());
    response.end(hub.damaged ?? hub.files[request.url.slice(1)]);
  });
  const server = await serve(t, (request, response) => {
    record('hub', request);
    if (request.url.startsWith('/old-name/')) {
      return response.writeHead(307, { location: request.url.replace('old-name', 'me/model') }).end();
    }
    const name = /^\/me\/model\/resolve\/[^/]+\/(.*)$/.exec(request.url)?.[1];
    const content = hub.files[name];
    if (hub.status || !content) return response.writeHead(hub.status ?? 404).end();
    response.setHeader('x-repo-commit', hub.commit);
    if (name.endsWith('.bin')) {
      const linked = { 'x-linked-etag': `"${hash('sha256', content)}"`, 'x-linked-size': content.length };
      return response.writeHead(302, { ...linked, location: `${storage.url}/${name}` }).end();
    }
    const etag = hub.etag ?? `W/"${hash('sha1', `blob ${content.length}\0${content}`)}"`;
    response.writeHead(200, { etag, 'content-length': content.length }).end(content);
  });
  hub.home = scratchFolder();
  const unset = ['HF_HUB_CACHE', 'HUGGINGFACE_HUB_CACHE', 'HF_TOKEN', 'HF_TOKEN_PATH', 'HF_HUB_OFFLINE'];
  const cleared = Object.fromEntries(unset.map((name) => [name, undefined]));
  setEnvironment(t, { ...cleared, HF_HOME: hub.home, HF_ENDPOINT: server.url, ...environment });
  return Object.assign(hub, { stop: server.stop, folder: join(hub.home, 'hub', 'models--me--model') });
}

test("files are downloaded once, into the layout of Python's cache", async (t) => {
  const hub = await mockHub(t);
  for (const [name, content] of Object.entries(hub.files)) {
    const path = await hubFile('me/model', name);
    assert.equal(path, join(hub.folder, 'snapshots', hub.commit, name));
    assert.equal(readFileSync(path, 'utf8'), content);
    hub.requests.length = 0;
    assert.equal(await hubFile('me/model', name), path);
    assert.equal(await hubFile('me/model', name, { revision: hub.commit }), path);
    assert.deepEqual(hub.requests, [{ host: 'hub', method: 'HEAD', token: undefined }]);
  }
  assert.equal(readFileSync(join(hub.folder, 'refs', 'main'), 'utf8'), hub.commit);
  assert.equal(readFileSync(await hubFile('old-name', 'config.json'), 'utf8'), '{}');
});

test('a new commit is followed, also by calls made at once', async (t) => {
  const hub = await mockHub(t);
  await hubFile('me/model', 'config.json');
  Object.assign(hub, { commit: 'b'.repeat(40), files: { 'config.json': '[]' } });
  const paths = await Promise.all([1, 2, 3].map(() => hubFile('me/model', 'config.json')));
  for (const path of paths) assert.equal(readFileSync(path, 'utf8'), '[]');
});

test('the cache serves when offline, when the Hub fails and when it cannot be reached', async (t) => {
  const hub = await mockHub(t);
  const path = await hubFile('me/model', 'config.json');
  hub.requests.length = 0;
  process.env.HF_HUB_OFFLINE = '1';
  assert.equal(await hubFile('me/model', 'config.json'), path);
  await assert.rejects(hubFile('me/model', 'sub/weights.bin'), /not in the cache.*HF_HUB_OFFLINE/);
  assert.deepEqual(hub.requests, []);
  process.env.HF_HUB_OFFLINE = '0';
  hub.status = 503;
  assert.equal(await hubFile('me/model', 'config.json'), path);
  await hub.stop();
  assert.equal(await hubFile('me/model', 'config.json'), path);
  await assert.rejects(hubFile('me/model', 'sub/weights.bin'), /not in the cache, and .* cannot be reached/);
});

test('the token goes to the Hub and not to its storage', async (t) => {
  const cache = scratchFolder();
  const hub = await mockHub(t, { HF_TOKEN: 'from-variable', HF_HUB_CACHE: cache });
  assert.ok((await hubFile('me/model', 'sub/weights.bin')).startsWith(cache));
  const seen = new Set(hub.requests.map(({ host, token }) => `${host} ${token}`));
  assert.deepEqual([...seen], ['hub Bearer from-variable', 'storage undefined']);
  delete process.env.HF_TOKEN;
  writeFileSync(join(hub.home, 'token'), 'from-file\n');
  await hubFile('me/model', 'config.json');
  assert.equal(hub.requests.at(-1).token, 'Bearer from-file');
});

test('a damaged download is not kept', async (t) => {
  const hub = await mockHub(t);
  hub.damaged = 'weightz';
  await assert.rejects(hubFile('me/model', 'sub/weights.bin'), /damaged: its sha256/);
  hub.damaged = 'wei';
  await assert.rejects(hubFile('me/model', 'sub/weights.bin'), /expected 7 bytes, received 3/);
  const abandoned = join(hub.folder, 'blobs', `${hash('sha256', 'weights')}.earlier.incomplete`);
  writeFileSync(abandoned, 'w');
  utimesSync(abandoned, 0, 0);
  hub.drops = true;
  await assert.rejects(hubFile('me/model', 'sub/weights.bin'), /hubFile: sub\/weights.bin in me\/model/);
  assert.deepEqual(readdirSync(join(hub.folder, 'blobs')), []);
});

test('failures say what is wrong', async (t) => {
  const hub = await mockHub(t);
  await assert.rejects(hubFile('me/model', 'absent'), { code: 'ENOENT', message: /absent in me\/model: .*no such/ });
  await assert.rejects(hubFile('me/model', '../config.json'), /path inside the repository/);
  await assert.rejects(hubFile('../model', 'config.json'), /owner\/name/);
  await assert.rejects(hubFile('me/model', 'config.json', { revision: '../x' }), /revision/);
  hub.etag = '"../outside"';
  await assert.rejects(hubFile('me/model', 'config.json'), /does not answer as the Hub does/);
  hub.status = 401;
  await assert.rejects(hubFile('me/model', 'config.json'), /HF_TOKEN/);
});
