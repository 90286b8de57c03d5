// The release's last step, against a registry on loopback.
import assert from 'node:assert/strict';
import { execFile, execFileSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { test } from 'node:test';
import { promisify } from 'node:util';
import { scratchFile, scratchFolder, serve } from '../../helpers/files.mjs';
import { ROOT } from '../../helpers/processes.mjs';

function pack(name, into) {
  const folder = scratchFolder();
  for (const path of [join(folder, 'package'), into]) mkdirSync(path, { recursive: true });
  writeFileSync(join(folder, 'package', 'package.json'), JSON.stringify({ name, version: '0.2.0' }));
  execFileSync('tar', ['-czf', join(into, `${name}.tgz`), '-C', folder, 'package']);
}

test('a publish that stopped part way can be run again, and the main package comes last', async (t) => {
  const [release, accepted] = [scratchFolder(), []];
  pack('main', release);
  for (const name of ['first', 'second']) pack(name, join(release, 'addons'));
  const earlier = { name: 'second', 'dist-tags': { latest: '0.1.0' }, versions: { '0.1.0': { version: '0.1.0' } } };
  const packages = { '/second': earlier };
  let refused = '/second';
  const { url } = await serve(t, async (request, response) => {
    const answer = (status, body) =>
      response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body));
    if (request.method !== 'PUT') return answer(request.url in packages ? 200 : 404, packages[request.url] ?? {});
    const body = await json(request);
    if (request.url === refused || accepted.includes(body.name)) return answer(403, {});
    packages[request.url] = body;
    accepted.push(body.name);
    answer(200, {});
  });

  const inherited = Object.entries(process.env).filter(([name]) => !/^npm_|proxy$/i.test(name));
  const settings = `registry=${url}/\n${url.replace('http:', '')}/:_authToken=none\nupdate-notifier=false\ncache=${scratchFolder()}`;
  const env = { ...Object.fromEntries(inherited), npm_config_userconfig: scratchFile('npmrc', settings) };
  const script = join(ROOT, 'scripts', 'publish-release.mjs');
  const publish = () => promisify(execFile)(process.execPath, [script, release], { env, cwd: release });
  assert.equal(String(execFileSync('npm', ['config', 'get', 'registry'], { env, cwd: release })).trim(), `${url}/`);

  await assert.rejects(publish(), /403/);
  assert.deepEqual(accepted, ['first']);
  refused = undefined;
  assert.match((await publish()).stdout, /^first@0\.2\.0 is published already/);
  assert.deepEqual(accepted, ['first', 'second', 'main']);
});
