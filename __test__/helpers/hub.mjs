// A mock of the Hugging Face Hub on loopback, with one repository, me/model, and an empty cache.

import { createHash } from 'node:crypto';
import { join } from 'node:path';
import timers from 'node:timers/promises';
import { scratchFolder, serve, setEnvironment } from './files.mjs';

export const hash = (algorithm, content) => createHash(algorithm).update(content).digest('hex');

const PROXY_VARIABLES = ['http_proxy', 'https_proxy', 'no_proxy'].flatMap((name) => [name, name.toUpperCase()]);
const VARIABLES = [
  ...['HF_HUB_CACHE', 'HUGGINGFACE_HUB_CACHE', 'HF_TOKEN', 'HUGGING_FACE_HUB_TOKEN', 'HF_TOKEN_PATH'],
  ...['HF_HUB_OFFLINE', 'TRANSFORMERS_OFFLINE', 'HF_HUB_DISABLE_XET', 'HF_HUB_DOWNLOAD_TIMEOUT', ...PROXY_VARIABLES],
];

/**
 * As on the real one, weights are redirected to storage on another host. `hub.intercept(request, response)` may answer
 * in the Hub's place, and returns true if it did. `hub.store` replaces the storage's answer.
 * The pauses between attempts are skipped, and listed in `hub.waits`.
 */
export async function mockHub(t, files = { 'config.json': '{}', 'sub/weights.bin': 'weights' }) {
  const hub = { commit: 'a'.repeat(40), files, earlier: {}, requests: [], waits: [], home: scratchFolder() };
  hub.folder = join(hub.home, 'hub', 'models--me--model');
  hub.push = (commit, files) => Object.assign(hub, { commit, files, earlier: { [hub.commit]: hub.files } });
  hub.fail = (status, headers) => (hub.intercept = (_, response) => response.writeHead(status, headers).end());
  const filesAt = (commit) => (commit === hub.commit ? hub.files : hub.earlier[commit]);
  const record = (host, { method, headers }) =>
    hub.requests.push({ host, method, token: headers.authorization, ...(headers.range && { range: headers.range }) });

  const storage = await serve(t, (request, response) => {
    record('storage', request);
    const [, commit, name] = /^\/(\w+)\/(.*)$/.exec(request.url);
    const content = Buffer.from(filesAt(commit)[name]);
    if (hub.store) return hub.store(response, content);
    const start = Number(/\d+/.exec(request.headers.range ?? '0'));
    if (start > 0)
      response.writeHead(206, { 'content-range': `bytes ${start}-${content.length - 1}/${content.length}` });
    response.end(content.subarray(start));
  });
  const server = await serve(t, (request, response) => {
    record('hub', request);
    if (hub.intercept?.(request, response)) return;
    const missing = (code) => response.writeHead(404, { 'x-error-code': code }).end();
    const folder = /^\/api\/models\/me\/model\/tree\/\w+\/(\w+)/.exec(request.url)?.[1];
    if (folder) {
      const paths = Object.keys(hub.files).filter((path) => path.startsWith(`${folder}/`));
      return response.end(JSON.stringify(paths.map((path) => ({ type: 'file', path }))));
    }
    const [, revision, name] = /^\/me\/model\/resolve\/([^/]+)\/(.*)$/.exec(request.url) ?? [];
    if (!revision) return missing('RepoNotFound');
    const commit = revision === 'main' ? hub.commit : revision;
    if (!filesAt(commit)) return missing('RevisionNotFound');
    response.setHeader('x-repo-commit', commit);
    if (filesAt(commit)[name] === undefined) return missing('EntryNotFound');
    const content = Buffer.from(filesAt(commit)[name]);
    if (/\.(bin|safetensors)$/.test(name)) {
      const linked = { 'x-linked-etag': `"${hash('sha256', content)}"`, 'x-linked-size': content.length };
      return response.writeHead(302, { ...linked, location: `${storage.url}/${commit}/${name}` }).end();
    }
    const etag = hub.etag ?? `W/"${hash('sha1', Buffer.concat([Buffer.from(`blob ${content.length}\0`), content]))}"`;
    response.writeHead(200, { etag, 'content-length': content.length }).end(content);
  });
  const cleared = Object.fromEntries(VARIABLES.map((name) => [name, undefined]));
  setEnvironment(t, { ...cleared, HF_HOME: hub.home, HF_ENDPOINT: server.url });
  const sleep = timers.setTimeout;
  t.mock.method(timers, 'setTimeout', (ms) => (hub.waits.push(ms), sleep(1)));
  return Object.assign(hub, server);
}
