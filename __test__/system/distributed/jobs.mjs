// Starts rank.mjs under a launcher, and reads what its ranks found.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { scratchFolder } from '../../helpers/files.mjs';
import { ROOT } from '../../helpers/processes.mjs';

export const LAUNCHERS = {
  MPICH: (ranks) => ['mpirun.mpich', '-n', ranks],
  'Open MPI': (ranks) => [
    'mpirun.openmpi',
    '--oversubscribe',
    ...(process.getuid?.() === 0 ? ['--allow-run-as-root'] : []),
    '-n',
    ranks,
  ],
};

export async function start([program, ...args], settings = {}) {
  const env = { WEFT_DEVICE: 'cpu', ...process.env, NODE_TEST_CONTEXT: undefined, ...settings };
  const child = spawn(program, args.map(String), {
    env,
    cwd: ROOT,
    stdio: ['ignore', 'pipe', 'pipe'],
    timeout: 120_000,
  });
  const [[status], stdout, stderr] = await Promise.all([once(child, 'close'), text(child.stdout), text(child.stderr)]);
  assert.ok(!child.killed, `it hung: ${stdout}${stderr}`);
  return { status, output: stdout + stderr };
}

export async function runJob(launcher, scenario, { folder = scratchFolder(), settings, script = 'rank.mjs' } = {}) {
  const ended = await start(
    [...launcher, process.execPath, join(ROOT, '__test__/system/distributed', script), scenario, folder],
    settings,
  );
  function findings(rank) {
    assert.equal(ended.status, 0, ended.output);
    return JSON.parse(readFileSync(join(folder, `${scenario}-${rank}.json`), 'utf8'));
  }
  return { ...ended, folder, findings };
}

/** The variables that torchrun gives each of `size` ranks, for a free port on loopback. */
export async function torchrunSettings(size) {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return Array.from({ length: size }, (_, rank) => ({
    RANK: rank,
    WORLD_SIZE: size,
    MASTER_ADDR: '127.0.0.1',
    MASTER_PORT: port,
  }));
}

export function assertLikeAlone({ isSame, weights }, alone, what) {
  assert.ok(isSame, `${what}: the ranks' weights differ`);
  const error = Math.max(...weights.map((weight, i) => Math.abs(weight - alone.weights[i])));
  assert.ok(error < 1e-5, `${what}: off by ${error}`);
}

export const WAYS = ['plain', 'compiled', 'accumulated', 'accumulatedInside', 'accumulatedOutside'];
