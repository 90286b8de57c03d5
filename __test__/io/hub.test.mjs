import assert from 'node:assert/strict';
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, readdirSync, readFileSync, statSync, utimesSync, writeFileSync } from 'node:fs';
import { createServer, request as httpRequest } from 'node:http';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { promisify } from 'node:util';
import { hubFile } from '@weft-ml/framework';
import { scratchFolder, serve } from '../helpers/files.mjs';
import { hash, mockHub } from '../helpers/hub.mjs';

const WEIGHTS = 'sub/weights.bin';
const PROGRAM = ['-e', `require('@weft-ml/framework').hubFile('me/model', '${WEIGHTS}')`];
const read = async (file, options) => readFileSync(await hubFile('me/model', file, options), 'utf8');
const downloads = (hub) => hub.requests.filter(({ host }) => host === 'storage');
const draftOf = (hub) => join(hub.folder, 'blobs', `${hash('sha256', 'weights')}.weft.incomplete`);

function put(path, content) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content);
}

/** The storage sends the first three bytes, and then does `next` once they are on disk. */
function stallOnce(hub, next) {
  hub.store = async (response) => {
    hub.store = undefined;
    response.writeHead(200, { 'content-length': 7 }).write('wei');
    while (!statSync(draftOf(hub), { throwIfNoEntry: false })?.size) await setImmediate();
    next(response);
  };
}

test("files are downloaded once, into the layout of Python's cache", async (t) => {
  const hub = await mockHub(t);
  hub.files.empty = '';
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
});

test('a new commit is followed, and a missing file is recorded for its commit alone', async (t) => {
  const hub = await mockHub(t);
  await assert.rejects(read('new.json'), { code: 'ENOENT', message: /new.json in me\/model: .*no such file/ });
  assert.equal(readFileSync(join(hub.folder, '.no_exist', hub.commit, 'new.json'), 'utf8'), '');
  hub.fail(503);
  await assert.rejects(read('new.json'), { code: 'ENOENT' });
  hub.intercept = undefined;
  hub.push('b'.repeat(40), { 'new.json': '[]' });
  assert.equal(await read('new.json'), '[]');
});

test('the cache serves when offline, and at once when the Hub fails or cannot be reached', async (t) => {
  const hub = await mockHub(t);
  await read('config.json');
  hub.requests.length = 0;
  for (const variable of ['TRANSFORMERS_OFFLINE', 'HF_HUB_OFFLINE']) {
    process.env[variable] = '1';
    assert.equal(await read('config.json'), '{}');
    await assert.rejects(read(WEIGHTS), { code: 'ENOENT', message: new RegExp(`not in the cache.*${variable}`) });
  }
  assert.deepEqual(hub.requests, []);
  process.env.HF_HUB_OFFLINE = '0';
  for (const status of [401, 404, 429, 503]) {
    hub.fail(status);
    assert.equal(await read('config.json'), '{}');
  }
  await hub.stop();
  assert.equal(await read('config.json'), '{}');
  assert.deepEqual(hub.waits, []);
  await assert.rejects(read(WEIGHTS), /not in the cache: .* cannot be reached/);
  assert.deepEqual(hub.waits, [250, 500, 1000, 2000, 4000]);
});

test('failures that may pass are tried again, after the wait that the Hub asks for', async (t) => {
  const hub = await mockHub(t);
  const answers = [[429, { 'retry-after': 3 }], [429, { ratelimit: '"resolvers";r=0;t=7' }], undefined, [502]];
  hub.intercept = (_, response) => {
    const answer = answers.shift();
    return answer && response.writeHead(...answer).end();
  };
  assert.equal(await read(WEIGHTS), 'weights');
  assert.deepEqual(hub.waits, [3000, 7000, 250]);
  hub.fail(429, { 'retry-after': 3600 });
  await assert.rejects(read('config.json'), /status 429, and asks for a wait of 3600 s/);
  assert.equal(hub.waits.length, 3);
});

for (const [what, next] of Object.entries({ breaks: (response) => response.destroy(), 'falls silent': () => {} })) {
  test(`a download that ${what} goes on from where it stopped`, async (t) => {
    const hub = await mockHub(t);
    process.env.HF_HUB_DOWNLOAD_TIMEOUT = '1';
    stallOnce(hub, next);
    assert.equal(await read(WEIGHTS), 'weights');
    assert.equal(downloads(hub).at(-1).range, 'bytes=3-');
  });
}

test('a killed download is resumed by the next run, which takes over its lock', async (t) => {
  const hub = await mockHub(t);
  const child = spawn(process.execPath, PROGRAM);
  stallOnce(hub, () => child.kill('SIGKILL'));
  await once(child, 'exit');
  assert.equal(await read(WEIGHTS), 'weights');
  assert.equal(downloads(hub).at(-1).range, 'bytes=3-');
});

for (const [what, kept, store] of [
  ['a server that ignores ranges', 'wei', (response, content) => response.end(content)],
  ['a damaged part', 'WEI'],
  ['a part that is too long', 'weights and more'],
  ['a part that is whole', 'weights', (response) => response.writeHead(400).end()],
]) {
  test(`resuming gives the right file with ${what}`, async (t) => {
    const hub = Object.assign(await mockHub(t), { store });
    put(draftOf(hub), kept);
    assert.equal(await read(WEIGHTS), 'weights');
    assert.equal(existsSync(draftOf(hub)), false);
  });
}

test('callers and processes that ask at once share one download', async (t) => {
  const hub = await mockHub(t);
  hub.store = async (response, content) => {
    while (hub.requests.filter(({ method }) => method === 'HEAD').length < 5) await setImmediate();
    response.end(content);
  };
  const run = () => promisify(execFile)(process.execPath, PROGRAM);
  const contents = await Promise.all([read(WEIGHTS), read(WEIGHTS), read(WEIGHTS), run(), run()]);
  assert.deepEqual(contents.slice(0, 3), ['weights', 'weights', 'weights']);
  assert.equal(downloads(hub).length, 1);
});

test("neither Python's lock file nor an abandoned one holds a download up", async (t) => {
  const hub = await mockHub(t);
  const lock = join(hub.home, 'hub', '.locks', 'models--me--model', hash('sha256', 'weights'));
  put(`${lock}.lock`, '');
  put(`${lock}.weft.lock`, 'another-machine\n1');
  utimesSync(`${lock}.weft.lock`, 0, 0);
  assert.equal(await read(WEIGHTS), 'weights');
  assert.equal(existsSync(`${lock}.weft.lock`), false);
});

test('a damaged download is not kept, nor is an abandoned draft', async (t) => {
  const hub = await mockHub(t);
  const abandoned = draftOf(hub).replace('.weft.', '.earlier.');
  put(abandoned, 'w');
  utimesSync(abandoned, 0, 0);
  hub.store = (response) => response.end('weightz');
  await assert.rejects(read(WEIGHTS), /damaged: its sha256/);
  assert.deepEqual(readdirSync(join(hub.folder, 'blobs')), []);
  hub.store = (response) => response.end('wei');
  await assert.rejects(read(WEIGHTS), /expected 7 bytes, received 3/);
  assert.equal(existsSync(join(hub.folder, 'snapshots')), false);
});

test('a Xet download that fails goes on over plain HTTP', async (t) => {
  const hub = await mockHub(t);
  hub.intercept = ({ headers }, response) => {
    response.setHeader('x-xet-hash', 'abc');
    return headers.accept.includes('xet') && response.writeHead(500).end();
  };
  assert.equal(await read(WEIGHTS), 'weights');
  assert.equal(hub.waits.length, 1);
});

test('the token goes to the Hub and not to its storage', async (t) => {
  const hub = await mockHub(t);
  const cache = scratchFolder();
  Object.assign(process.env, { HF_TOKEN: 'first', HUGGING_FACE_HUB_TOKEN: 'second', HF_HUB_CACHE: cache });
  writeFileSync(join(hub.home, 'token'), 'from-file\n');
  assert.ok((await hubFile('me/model', WEIGHTS)).startsWith(cache));
  const seen = new Set(hub.requests.map(({ host, token }) => `${host} ${token}`));
  assert.deepEqual([...seen], ['hub Bearer first', 'storage undefined']);
  for (const [unset, token] of Object.entries({ HF_TOKEN: 'second', HUGGING_FACE_HUB_TOKEN: 'from-file' })) {
    delete process.env[unset];
    await read('config.json');
    assert.equal(hub.requests.at(-1).token, `Bearer ${token}`);
  }
});

test("a renamed repository's and a mirror's redirects are followed, and the token stays behind", async (t) => {
  const hub = await mockHub(t);
  hub.intercept = ({ url }, response) =>
    url.startsWith('/old/') && response.writeHead(307, { location: url.replace('old', 'me/model') }).end();
  const mirror = await serve(t, ({ url }, response) => response.writeHead(308, { location: hub.url + url }).end());
  Object.assign(process.env, { HF_ENDPOINT: mirror.url, HF_TOKEN: 'secret' });
  assert.equal(await read(WEIGHTS), 'weights');
  assert.equal(readFileSync(await hubFile('old', 'config.json'), 'utf8'), '{}');
  assert.ok(hub.requests.every(({ token }) => token === undefined));
  hub.fail(401);
  await assert.rejects(read('other'), /gets no token, since a redirect led there/);
  hub.fail(302, { location: '/round' });
  await assert.rejects(read('other'), /redirects more than 10 times/);
});

test('requests go through HTTP_PROXY, but not to the hosts in NO_PROXY', async (t) => {
  const hub = await mockHub(t);
  const seen = [];
  const proxy = await serve(t, ({ url, method, headers }, response) => {
    seen.push(headers['proxy-authorization']);
    const forward = (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers));
    httpRequest(url, { method, headers }, forward).end();
  });
  Object.assign(process.env, { HTTP_PROXY: proxy.url.replace('//', '//me:pass@'), NO_PROXY: 'localhost' });
  assert.equal(await read(WEIGHTS), 'weights');
  assert.deepEqual(seen, Array(hub.requests.length).fill(`Basic ${btoa('me:pass')}`));
  for (const hosts of ['*', 'localhost, 127.0.0.1', new URL(hub.url).host]) {
    [process.env.NO_PROXY, seen.length] = [hosts, 0];
    assert.equal(await read('config.json'), '{}');
    assert.deepEqual(seen, []);
  }
});

test('HTTPS_PROXY is asked for a tunnel, and sees no token', async (t) => {
  const hub = await mockHub(t);
  const seen = new Set();
  const proxy = createServer().on('connect', ({ url, headers }, socket) => {
    seen.add(`${url} ${headers.authorization}`);
    socket.end('HTTP/1.1 407 Proxy Authentication Required\r\n\r\n');
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  t.after(() => proxy.close());
  const [HF_ENDPOINT, HTTPS_PROXY] = [hub.url.replace('http', 'https'), `127.0.0.1:${proxy.address().port}`];
  Object.assign(process.env, { HF_ENDPOINT, HTTPS_PROXY, HF_TOKEN: 'secret' });
  await assert.rejects(read('config.json'), /cannot be reached through the proxy.*407/);
  assert.deepEqual([...seen], [`${new URL(hub.url).host} undefined`]);
});

test('failures say what is wrong', async (t) => {
  const hub = await mockHub(t);
  await assert.rejects(read('../config.json'), /path inside the repository/);
  await assert.rejects(hubFile('../model', 'config.json'), /owner\/name/);
  await assert.rejects(read('config.json', { revision: '../x' }), /revision must name/);
  await assert.rejects(read('config.json', { revision: 'v9' }), { code: 'ENOENT', message: /has no revision 'v9'/ });
  await assert.rejects(hubFile('me/other', 'config.json'), { code: 'ENOENT', message: /no such repository/ });
  hub.etag = '"../outside"';
  await assert.rejects(read('config.json'), /does not answer as the Hub does/);
  hub.fail(401, { 'x-error-code': 'GatedRepo' });
  await assert.rejects(read('config.json'), /is gated.*set HF_TOKEN/);
  process.env.HF_TOKEN = 'secret';
  hub.fail(403, { 'x-error-code': 'GatedRepo' });
  await assert.rejects(read('config.json'), /is gated.*the token in HF_TOKEN has none$/);
  hub.fail(401, { 'x-error-message': 'Invalid credentials' });
  await assert.rejects(read('config.json'), /check that the token in HF_TOKEN is valid.*Invalid credentials/);
  process.env.HF_ENDPOINT = 'mirror';
  await assert.rejects(read('config.json'), /HF_ENDPOINT must be an address/);
  assert.deepEqual(hub.waits, []);
});
