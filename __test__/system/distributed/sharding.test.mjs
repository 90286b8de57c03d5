// Optimizer state that is divided among ranks.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { LAUNCHERS, runJob } from './jobs.mjs';

const script = 'sharded-rank.mjs';

for (const [name, size] of [
  ['MPICH', 2],
  ['Open MPI', 3],
]) {
  test(`${size} ranks under ${name} get the unsharded weights and checkpoints, and other numbers resume`, async () => {
    const job = await runJob(LAUNCHERS[name](size), 'train', { script });
    for (let rank = 0; rank < size; rank++) {
      const { ownStep, ...ways } = job.findings(rank);
      assert.match(ownStep, /^shardOptimizer: .* got LBFGS, which has its own step/);
      for (const [way, outcomes] of Object.entries(ways)) {
        for (const [optimizer, [whole, sharded]] of Object.entries(outcomes)) {
          const what = `${optimizer}, ${way}, on rank ${rank}`;
          assert.ok(whole.weights.every(Number.isFinite), what);
          assert.deepEqual([sharded.weights, sharded.checkpoint], [whole.weights, whole.checkpoint], what);
          assert.equal(sharded.stateSize, whole.stateSize / size, what);
          assert.equal(whole.refusal, undefined);
          assert.match(sharded.refusal, /stateDict: the state is sharded.*Call consolidateStateDict\(\) on every rank/);
        }
      }
    }
    for (const others of [5 - size, 1]) {
      const launcher = others > 1 ? LAUNCHERS[name](others) : [];
      const resumed = (await runJob(launcher, 'resume', { script, folder: job.folder })).findings(0);
      for (const [optimizer, [whole]] of Object.entries(job.findings(0).eager)) {
        const error = Math.max(...resumed[optimizer].weights.map((weight, i) => Math.abs(weight - whole.weights[i])));
        // Muon works in bfloat16, which magnifies the order of the gradients' sums.
        assert.ok(error < (optimizer === 'Muon' ? 1e-3 : 1e-5), `${optimizer} on ${others} ranks is off by ${error}`);
        assert.equal(resumed[optimizer].stateSize, whole.stateSize / others);
      }
    }
  });
}
