// Weft under Bun and Deno, which scripts/other-platforms.sh installs.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { resolve } from 'node:path';
import { test } from 'node:test';
import { fixture } from '../../helpers/files.mjs';
import { ROOT } from '../../helpers/processes.mjs';

const MIB = 2 ** 20;
const installed = (path) => resolve(ROOT, process.env.VENV ?? '.venv', 'runtimes/node_modules', path);
const RUNTIMES = {
  Bun: [installed('@oven/bun-linux-x64/bin/bun'), '--no-install'],
  Deno: [
    installed('@deno/linux-x64-glibc/deno'),
    'run',
    '--allow-all',
    '--no-lock',
    '--cached-only',
    '--v8-flags=--expose-gc',
  ],
};

function run([program, ...flags], file, ...args) {
  const env = { ...process.env, WEFT_DEVICE: 'cpu', DENO_NO_UPDATE_CHECK: '1', DO_NOT_TRACK: '1' };
  const options = { cwd: ROOT, env, encoding: 'utf8', timeout: 300_000 };
  const { status, stdout, stderr, error } = spawnSync(program, [...flags, `__test__/${file}`, ...args], options);
  assert.equal(status, 0, `${error ?? ''}\n${stdout}\n${stderr}`);
  return stdout;
}

for (const [name, runtime] of Object.entries(RUNTIMES)) {
  const assertLikeNode = (...program) => assert.equal(run(runtime, ...program), run([process.execPath], ...program));

  test(`${name} trains, compiles and resumes, with Node's losses`, () => assertLikeNode('programs/trains.mjs'));

  test(`${name} stays flat over 100,000 steps that never yield`, () => {
    const { early, late, loss } = JSON.parse(run(runtime, 'programs/endless-loop.mjs', 'training'));
    assert.ok(late < early + 32 * MIB, `grew from ${early / MIB} to ${late / MIB} MiB`);
    assert.ok(loss < 0.01);
  });

  for (const kind of ['large', 'long-lived', 'unused-graphs', 'callbacks', 'self-referring']) {
    test(`${name} keeps a loop of ${kind} tensors bounded`, () => {
      const { peak } = JSON.parse(run(runtime, 'programs/endless-loop.mjs', kind));
      assert.ok(peak > 20 * MIB && peak < 300 * MIB, `peak ${peak / MIB} MiB`);
    });
  }

  test(`${name}'s workers train at once, come in turn, and can be terminated`, () => {
    assertLikeNode('system/runtimes/workers.mjs');
    run(runtime, 'programs/hosts.cjs', 'workers in turn');
  });

  test(`${name} serves pipelines, and then exits`, () => {
    assertLikeNode('system/runtimes/pipelines.mjs', fixture('sentences'));
  });
}

test('without its flag, Deno keeps memory bounded too', () => {
  const { peak } = JSON.parse(run(RUNTIMES.Deno.slice(0, -1), 'programs/endless-loop.mjs', 'large'));
  assert.ok(peak < 300 * MIB, `peak ${peak / MIB} MiB`);
});
