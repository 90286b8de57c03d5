// NCCL, in a group of one. `npm run test:cuda` runs this with the rest of the suite.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertLikeAlone, runJob, torchrunSettings, WAYS } from '../distributed/jobs.mjs';

test('a job on NCCL trains as a process with no group does, in CUDA graphs too', async () => {
  const settings = { ...(await torchrunSettings(1))[0], NCCL_DEBUG: 'VERSION' };
  const [alone, job] = await Promise.all([runJob([], 'train'), runJob([], 'train', { settings })]);
  assert.match(job.output, /NCCL version/);
  for (const way of WAYS) assertLikeAlone(job.findings(0)[way], alone.findings(0)[way], way);
  assert.deepEqual(job.findings(0).collectives, alone.findings(0).collectives);
});
