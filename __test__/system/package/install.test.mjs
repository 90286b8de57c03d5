// Installs Weft into empty projects, as users would. OTHER_NODES lists more Node programs to run them with.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { fixture, scratchFolder } from '../../helpers/files.mjs';
import { ROOT } from '../../helpers/processes.mjs';

const NODES = [process.execPath, ...(process.env.OTHER_NODES?.split(delimiter) ?? [])];
const PROGRAMS = join(ROOT, '__test__', 'system', 'package', 'project');
const tool = (name) => join(ROOT, 'node_modules', '.bin', name);

/** Without what an npm script or the test runner would pass down. */
const ENVIRONMENT = Object.fromEntries(
  Object.entries(process.env).filter(
    ([name]) => !/^(npm_(command|lifecycle|package|config_local)|NODE_TEST|WEFT_)/.test(name),
  ),
);

function attempt(cwd, [program, ...args], settings) {
  return spawnSync(program, args, { cwd, env: { ...ENVIRONMENT, ...settings }, encoding: 'utf8' });
}

function run(cwd, command, settings) {
  const { status, stdout, stderr, error } = attempt(cwd, command, settings);
  assert.equal(status, 0, `${command.join(' ')}: ${error ?? ''}\n${stdout}\n${stderr}`);
  return stdout;
}

function projectWith(args, settings) {
  const folder = scratchFolder();
  cpSync(PROGRAMS, folder, { recursive: true });
  cpSync(join(ROOT, '__test__', 'programs', 'trains.mjs'), join(folder, 'trains.mjs'));
  writeFileSync(join(folder, 'package.json'), '{ "private": true }');
  run(folder, ['npm', 'install', '--no-audit', '--no-fund', '--prefer-offline', ...args], settings);
  return folder;
}

function assertWorks(project, nodes = NODES) {
  for (const node of nodes) {
    for (const program of ['imports.mjs', 'requires.cjs'])
      assert.equal(run(project, [node, program]), '-12 -12\n', node);
    assert.equal(run(project, [node, 'serves.mjs', fixture('sentences')]), '5\n', node);
    run(project, [node, 'trains.mjs']);
  }
  assert.match(run(project, ['npx', '--no', 'weft', 'doctor']), /^ok +Addon/m);
}

/** A repository of the working tree, which has nothing built. */
function repository() {
  const folder = scratchFolder();
  const files = run(ROOT, ['git', 'ls-files', '-z', '--cached', '--others', '--exclude-standard']).split('\0');
  for (const file of files) if (file && existsSync(join(ROOT, file))) cpSync(join(ROOT, file), join(folder, file));
  // Unoptimised, Weft's own crate builds in a third of the time.
  mkdirSync(join(folder, '.cargo'));
  writeFileSync(join(folder, '.cargo', 'config.toml'), 'profile.release.package.weft.opt-level = 0');
  const git = ['git', '-c', 'user.name=Test', '-c', 'user.email=test@example.com'];
  for (const args of [['init'], ['add', '.'], ['commit', '-m', 'All']]) run(folder, [...git, ...args]);
  return folder;
}

test("npm pack's tarball works with no Rust and no script, type-checks, and is clean to the linters", () => {
  const folder = scratchFolder();
  const tarball = join(folder, run(ROOT, ['npm', 'pack', '--silent', '--pack-destination', folder]).trim());
  const paths = process.env.PATH.split(delimiter).filter(
    (path) => !existsSync(join(path, 'cargo')) || existsSync(join(path, 'node')),
  );
  const project = projectWith(['--ignore-scripts', tarball], { PATH: paths.join(delimiter) });
  assertWorks(project);
  assert.equal(run(project, [process.execPath, 'draws.mjs']), 'plot.svg plot.png graph.svg model.onnx\n');
  const megabytes = parseInt(run(project, ['du', '-sm', 'node_modules']));
  assert.ok(megabytes <= 57, `the install takes ${megabytes} MB`);

  for (const ending of ['mts', 'cts']) cpSync(join(project, 'typed.ts'), join(project, `typed.${ending}`));
  for (const settings of [
    ['--module', 'nodenext', 'typed.mts', 'typed.cts'],
    ['--module', 'esnext', '--moduleResolution', 'bundler', '--target', 'es2022', 'typed.ts'],
    ['--module', 'commonjs', '--target', 'es2020', 'typed.ts'],
  ]) {
    run(project, [tool('tsc'), '--strict', '--noEmit', ...settings]);
  }
  run(folder, [tool('publint'), 'run', '--strict', tarball]);
  run(folder, [tool('attw'), '--no-definitely-typed', tarball]);
});

test("a release's main package finds its addon in a package of its own, and says when that is missing or damaged", () => {
  const release = scratchFolder();
  run(ROOT, [process.execPath, 'scripts/pack-release.mjs', release]);
  const main = join(
    release,
    readdirSync(release).find((name) => name.endsWith('.tgz')),
  );
  const addon = readdirSync(join(release, 'addons')).find((name) =>
    name.startsWith(`weft-ml-framework-${process.platform}`),
  );
  assert.match(
    run(ROOT, [process.execPath, 'scripts/try-release.mjs', release, `linux-${process.arch}-gnu`]),
    /trains$/m,
  );
  const project = projectWith(['--omit=optional', main]);
  const { optionalDependencies } = JSON.parse(
    readFileSync(join(project, 'node_modules/@weft-ml/framework/package.json')),
  );
  assert.ok('@weft-ml/framework-linux-arm64-musl' in optionalDependencies);
  const failure = () => attempt(project, [process.execPath, 'requires.cjs']).stderr;
  assert.match(failure(), /no package @weft-ml\/framework-\w+-\w+.*Install that package/);

  run(project, ['npm', 'install', '--no-audit', '--no-fund', '--prefer-offline', join(release, 'addons', addon)]);
  assertWorks(project, [process.execPath]);

  const file = /^ok +Addon +(.*)$/m.exec(run(project, ['npx', '--no', 'weft', 'doctor']))[1];
  writeFileSync(file, 'not a library');
  assert.match(failure(), /could not load .*weft-cpu.*\.node: \w.*\. It is damaged.*Install Weft again/);
});

test('from a git URL it builds itself', () => {
  // Sharing the compiled dependencies saves minutes.
  const settings = { CARGO_TARGET_DIR: process.env.CARGO_TARGET_DIR ?? join(ROOT, 'target') };
  assertWorks(projectWith([`git+${pathToFileURL(repository())}`], settings));
});
