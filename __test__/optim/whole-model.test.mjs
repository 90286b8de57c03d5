// LBFGS and AveragedModel, and the later optimizers inside compile.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { assertRefuses, IN_FLOAT64 } from '../helpers/compare.mjs';
import { assertLikeEager, batch, classifier, repeat, stateOf, trainingStep } from '../helpers/compiled.mjs';
import { scratchFile } from '../helpers/files.mjs';
import { assertNear, pytorchCases, revive } from '../helpers/modules.mjs';

const { lbfgs, averaging } = pytorchCases('layers');

describe('LBFGS tries the points that PyTorch does, through a checkpoint after each step', IN_FLOAT64, () => {
  for (const { options, steps, losses, final } of lbfgs) {
    test(JSON.stringify(options), () => {
      const [x, y] = [[-1.2, 0.5], [[1, 0.3]]].map((start) => new ml.Parameter(start, { dtype: 'float64' }));
      let optimizer = new ml.LBFGS([x, y], options);
      const [found, path] = [[], scratchFile('lbfgs.safetensors')];
      const closure = () => {
        optimizer.zeroGrad();
        const valley = x.sub(1).square().add(y.sub(x.square()).square().mul(10)).sum();
        const loss = options.maximize ? valley.neg() : valley;
        loss.backward();
        return found[found.push(loss.item()) - 1];
      };
      for (let step = 0; step < steps; step++) {
        const first = found.length;
        assert.equal(
          ml.scope(() => optimizer.step(closure)),
          found[first],
        );
        ml.saveCheckpoint(path, { optimizer });
        ml.loadCheckpoint(path, { optimizer: (optimizer = new ml.LBFGS([x, y])) });
      }
      assertNear(found, losses, 1e-7, 'losses');
      [x, y].forEach((param, i) => assertNear(param, final[i], 1e-7));
    });
  }
});

test('LBFGS takes a compiled closure, and refuses what it cannot do', () => {
  const x = new ml.Parameter([3, -2]);
  const optimizer = new ml.LBFGS([x], { lineSearchFn: 'strong_wolfe' });
  const closure = () => {
    optimizer.zeroGrad();
    const loss = x.sub(1).cosh().sum();
    loss.backward();
    return loss;
  };
  optimizer.step(ml.compile(closure));
  assertNear(x, [1, 1], 1e-3);
  assertRefuses('LBFGS', () => ml.compile(() => optimizer.step(closure))(), /compile its closure/);
  assertRefuses('LBFGS', () => optimizer.step(), /needs a closure/);
  assertRefuses('LBFGS', () => optimizer.step(() => {}), /must return the loss/);
  assertRefuses('LBFGS', () => optimizer.addParamGroup({ params: [new ml.Parameter([1])] }), /one group/);
});

test("AveragedModel and updateBn give PyTorch's state", () => {
  for (const { decay, useBuffers, states, averaged, batches, measured } of revive(averaging)) {
    const model = new ml.Sequential(new ml.Linear(2, 3), new ml.BatchNorm1d(3));
    const average = new ml.AveragedModel(model, { useBuffers, avgFn: decay ? ml.getEmaAvgFn(decay) : undefined });
    const assertState = (expected) => {
      assert.deepEqual(Object.keys(average.stateDict()), Object.keys(expected));
      for (const [key, found] of Object.entries(average.stateDict())) assertNear(found, expected[key], 1e-5, key);
    };
    for (const state of states) {
      model.loadStateDict(state);
      average.updateParameters(model);
    }
    assertState(averaged);
    ml.updateBn(batches, average.eval());
    assertState(measured);
    assert.deepEqual([average.module.at(1).momentum, average.module.training], [0.1, false]);
    assertRefuses('updateParameters', () => average.updateParameters(new ml.Linear(2, 3)), /4 parameters/);
  }
});

for (const name of ['RAdam', 'NAdam', 'Adadelta', 'Adafactor']) {
  test(`${name} compiles with a scheduler and an average of the weights`, () => {
    assertLikeEager((wrap) => {
      // A bias before a batch norm has a gradient of rounding errors, which these would scale up.
      const model = classifier();
      model.at(0).bias.setRequiresGrad(false);
      const optimizer = new ml[name](model.parameters(), { weightDecay: 0.1 });
      const cycleMomentum = name.endsWith('Adam');
      const scheduler = new ml.OneCycleLR(optimizer, { maxLr: 0.05, totalSteps: 9, cycleMomentum });
      const [average, learn] = [new ml.AveragedModel(model), trainingStep(model, optimizer)];
      const step = wrap((x, y) => void [learn(x, y), average.updateParameters(model)]);
      repeat(8, () => [step(...batch()), scheduler.step()]);
      return [stateOf(model), stateOf(average)];
    }, 1e-4);
  });
}
