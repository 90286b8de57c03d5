// Makes a release's tarballs: one for each addon in native/, and the main one, which holds no addon and has the CPU's
// as optional dependencies. package.json cannot list those itself: `npm ci` fails on a version that is not published.
//
//   node scripts/pack-release.mjs FOLDER

import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { NapiCli } from '@napi-rs/cli';

if (process.argv.length !== 3) throw new Error('Usage: node scripts/pack-release.mjs FOLDER');
const destination = resolve(process.argv[2]);
// napi writes packages only inside the project.
mkdirSync('out', { recursive: true });
const stage = mkdtempSync(resolve('out', 'release-'));
process.on('exit', () => rmSync(stage, { recursive: true }));

const manifestOf = (folder) => JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));

function pack(folder, into) {
  mkdirSync(into, { recursive: true });
  cpSync('LICENSE', join(folder, 'LICENSE'));
  execFileSync('npm', ['pack', '--silent', '--pack-destination', into], { cwd: folder, stdio: 'inherit' });
}

/** Packs the addons that have been built for one of napi's configurations. Returns every platform's manifest. */
async function packAddons(configPath) {
  const npmDir = join(stage, configPath ?? 'cpu');
  await new NapiCli().createNpmDirs({ configPath, npmDir });
  return readdirSync(npmDir).map((platform) => {
    const manifest = manifestOf(join(npmDir, platform));
    if (existsSync(join('native', manifest.main))) {
      cpSync(join('native', manifest.main), join(npmDir, platform, manifest.main));
      pack(join(npmDir, platform), join(destination, 'addons'));
    }
    return manifest;
  });
}

const cpuPackages = await packAddons(undefined);
for (const file of readdirSync('.')) if (/^napi\.\w+\.json$/.test(file)) await packAddons(file);

const [main, manifest] = [join(stage, 'main'), manifestOf('.')];
manifest.files = manifest.files.filter((path) => !path.startsWith('native'));
manifest.optionalDependencies = Object.fromEntries(cpuPackages.map(({ name, version }) => [name, version]));
delete manifest.scripts;
for (const path of [...manifest.files, 'README.md']) cpSync(path, join(main, path), { recursive: true });
writeFileSync(join(main, 'package.json'), JSON.stringify(manifest, null, 2));
pack(main, destination);
