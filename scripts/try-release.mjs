// Installs a release's main tarball with each of its addons for this platform, in an empty project, and trains there.
//
//   node scripts/try-release.mjs FOLDER TARGET     such as linux-x64-musl

import { execFileSync } from 'node:child_process';
import { cpSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';

if (process.argv.length !== 4) throw new Error('Usage: node scripts/try-release.mjs FOLDER TARGET');
const [release, target] = process.argv.slice(2);
const tarballsIn = (folder) =>
  readdirSync(folder).flatMap((name) => (name.endsWith('.tgz') ? resolve(folder, name) : []));
const [main] = tarballsIn(release);
const addons = tarballsIn(join(release, 'addons')).filter((path) => new RegExp(`-${target}-\\d[^/\\\\]*$`).test(path));
if (!main || addons.length === 0) throw new Error(`${release} needs a main tarball and an addon for ${target}`);

for (const addon of addons) {
  const cwd = mkdtempSync(join(tmpdir(), 'weft-'));
  // Every addon holds the CPU, and the machine need have no GPU.
  const options = { cwd, env: { ...process.env, WEFT_DEVICE: 'cpu' }, stdio: 'inherit' };
  try {
    cpSync(main, join(cwd, 'main.tgz'));
    cpSync(addon, join(cwd, 'addon.tgz'));
    cpSync(new URL('../__test__/programs/trains.mjs', import.meta.url), join(cwd, 'trains.mjs'));
    writeFileSync(join(cwd, 'package.json'), '{ "private": true }');
    // Without optional packages, an addon that is published already cannot stand in for this one.
    const install =
      'install --omit=optional --ignore-scripts --no-audit --no-fund --prefer-offline ./main.tgz ./addon.tgz';
    execFileSync('npm', install.split(' '), { ...options, shell: process.platform === 'win32' });
    execFileSync(process.execPath, ['trains.mjs'], options);
    console.log(`${addon} trains`);
  } finally {
    rmSync(cwd, { recursive: true, force: true });
  }
}
