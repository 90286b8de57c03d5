// The Trainer under mpirun, with a script that knows nothing of ranks.
import assert from 'node:assert/strict';
import { cpSync } from 'node:fs';
import { test } from 'node:test';
import { tensor } from '@weft-ml/framework';
import { scratchFolder } from '../../helpers/files.mjs';
import { readJson } from '../../helpers/models.mjs';
import { assertNear } from '../../helpers/modules.mjs';
import { run } from '../../helpers/trainer-run.mjs';
import { LAUNCHERS, start } from './jobs.mjs';

const launch = (launcher, folder, options) =>
  start([...launcher, process.execPath, '__test__/helpers/trainer-run.mjs', folder, JSON.stringify(options)]);

for (const [name, ranks] of [
  ['MPICH', 2],
  ['Open MPI', 3],
]) {
  // An epoch's last step has one sample, so some ranks get none.
  test(`${ranks} ranks under ${name} train and score as one process does`, async () => {
    const [folder, options] = [scratchFolder(), { batchSize: 2, metrics: ['accuracy', 'f1'], keepBest: 'f1' }];
    const { status, output } = await launch(LAUNCHERS[name](ranks), folder, {
      ...options,
      gradientAccumulationSteps: 6 / ranks,
    });
    assert.equal(status, 0, output);
    const [found, alone] = [readJson(folder, 'result-0.json'), await run({ ...options, batchSize: 12 })];
    assert.deepEqual(readJson(folder, `result-${ranks - 1}.json`), found);
    const numbers = ({ weights, history }) => tensor([...weights, ...history.flatMap(Object.values)]);
    assertNear(numbers(found), numbers(alone), 1e-5);
  });
}

test('a job that loses a rank, and then is aborted on one, goes on to the very same end', async () => {
  const [whole, broken, launcher] = [scratchFolder(), scratchFolder(), LAUNCHERS.MPICH(2)];
  const options = { dropout: 0.3, batchSize: 3, saveSteps: 2 };
  await launch(launcher, whole, options);
  assert.notEqual((await launch(launcher, broken, { ...options, killAt: 7 })).status, 0);
  await launch(launcher, broken, { ...options, abortAt: 11 });
  for (const rank of [0, 1]) assert.match(readJson(broken, `result-${rank}.json`), /AbortError/);
  const { output } = await launch(launcher, broken, { ...options, progress: true });
  assert.equal(output.match(/Resuming after step 11 of 15/g).length, 1);
  assert.equal(readJson(whole, 'result-0.json').steps, 15);
  assert.deepEqual(readJson(broken, 'result-0.json'), readJson(whole, 'result-0.json'));
});

test('with a sharded optimizer a run is the very same, through a kill and an abort, and one process can finish it', async () => {
  const [whole, broken, moved, launcher] = [scratchFolder(), scratchFolder(), scratchFolder(), LAUNCHERS.MPICH(2)];
  const options = { batchSize: 3, saveSteps: 2, shardOptimizer: true };
  await launch(launcher, whole, { ...options, shardOptimizer: false });
  await launch(launcher, broken, { ...options, killAt: 7 });
  await launch(launcher, broken, { ...options, abortAt: 11 });
  cpSync(broken, moved, { recursive: true });
  const { output } = await launch(launcher, broken, { ...options, progress: true });
  assert.match(output, /Resuming after step 11 of 15/);
  assert.deepEqual(readJson(broken, 'result-0.json'), readJson(whole, 'result-0.json'));
  await launch([], moved, { ...options, batchSize: 6 });
  assertNear(...[moved, whole].map((folder) => tensor(readJson(folder, 'result-0.json').weights)), 1e-5);
});
