// Runs each teaching example, the slow ones briefly.
import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { test } from 'node:test';
import { scratchFolder } from '../../helpers/files.mjs';
import { runNode } from '../../helpers/processes.mjs';

function run(example, ...flags) {
  const { status, stdout, stderr } = runNode(['--import', 'tsx', `examples/${example}.ts`, ...flags], {
    WEFT_DEVICE: 'cpu',
  });
  assert.equal(status, 0, stderr);
  return stdout;
}

function assertLeaves(example, flags, files) {
  const out = scratchFolder();
  const printed = run(example, '--out', out, ...flags);
  assert.deepEqual(readdirSync(out).sort(), files);
  return printed;
}

test('the MLP leaves curves, predictions, its graph and the explorer', () => {
  const files = ['accuracy.png', 'explorer.html', 'graph.svg', 'loss.png', 'predictions.png'];
  assert.ok(/Test accuracy: ([\d.]+)%/.exec(assertLeaves('mnist-mlp', ['--epochs', '3'], files))[1] > 70);
});

test('the GAN leaves samples', () => assertLeaves('gan', ['--epochs', '1'], ['epoch-001.png', 'losses.png']));

for (const seed of ['1', '2', '3']) {
  test(`PPO averages 475 over 100 episodes, with seed ${seed}`, () => {
    const printed = assertLeaves('ppo', ['--seed', seed], ['rewards.png', 'rollout.svg']);
    assert.ok(/100 episodes: (\d+)/.exec(printed)[1] >= 475, printed);
  });
}

test('the equation is solved to 1e-2', () => {
  assert.ok(/Largest error: (\S+)\./.exec(assertLeaves('pinn', [], ['loss.png', 'solution.png']))[1] < 1e-2);
});

test('an MLP trains on the example back end', () => assert.ok(/Accuracy ([\d.]+)/.exec(run('own-backend'))[1] > 0.9));
