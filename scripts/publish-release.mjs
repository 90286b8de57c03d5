// Publishes a release's addons, and last the package that depends on them. It passes over what is published already,
// so after a failure it can be run again.
//
//   node scripts/publish-release.mjs FOLDER

import { execFileSync, spawnSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { join, resolve } from 'node:path';

if (process.argv.length !== 3) throw new Error('Usage: node scripts/publish-release.mjs FOLDER');
const tarballsIn = (folder) =>
  readdirSync(folder).flatMap((name) => (name.endsWith('.tgz') ? resolve(folder, name) : []));

function isPublished(name, version) {
  const { stdout, stderr } = spawnSync('npm', ['view', `${name}@${version}`, 'version', '--json', '--prefer-online'], {
    encoding: 'utf8',
  });
  const { error } = JSON.parse(stdout || '{}');
  if (error && error.code !== 'E404') throw new Error(`Cannot tell whether ${name} is published:\n${stderr}`);
  return !error && stdout !== '';
}

for (const tarball of [...tarballsIn(join(process.argv[2], 'addons')), ...tarballsIn(process.argv[2])]) {
  const { name, version } = JSON.parse(execFileSync('tar', ['-xzOf', tarball, 'package/package.json']));
  if (isPublished(name, version)) console.log(`${name}@${version} is published already`);
  else execFileSync('npm', ['publish', tarball, '--access', 'public'], { stdio: 'inherit' });
}
