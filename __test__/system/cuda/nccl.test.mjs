// NCCL in a group of one, which any GPU can run, and under emulation in a group of two.
import { EMULATED, eventsSoFar } from './emulator/watch.mjs';
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertLikeAlone, runJob, start, torchrunSettings, WAYS } from '../distributed/jobs.mjs';

test('a job on NCCL trains as a process with no group does, in CUDA graphs too', async () => {
  const settings = { ...(await torchrunSettings(1))[0], NCCL_DEBUG: 'VERSION' };
  const [alone, job] = await Promise.all([runJob([], 'train'), runJob([], 'train', { settings })]);
  assert.match(job.output, /NCCL version/);
  for (const way of WAYS) assertLikeAlone(job.findings(0)[way], alone.findings(0)[way], way);
  assert.deepEqual(job.findings(0).collectives, alone.findings(0).collectives);
});

test('ranks stay in step though only one of them replays a graph', EMULATED, async () => {
  const program = [process.execPath, '__test__/system/cuda/ragged-rank.mjs'];
  const ranks = await Promise.all((await torchrunSettings(2)).map((settings) => start(program, settings)));
  for (const { status, output } of ranks) assert.equal(status, 0, output);
  const [first, second] = ranks.map(({ output }) => JSON.parse(output.match(/^\{.*/m)[0]));
  assert.deepEqual(first, second);
  first.compiled.forEach((weight, i) => assert.ok(Math.abs(weight - first.eager[i]) < 1e-6));
  const events = eventsSoFar();
  assert.ok(events.some((line) => line.startsWith('graph')) && events.includes('collective direct'));
  assert.ok(!events.includes('collective captured'));
});
