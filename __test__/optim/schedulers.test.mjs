import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { assertNear, pytorchCases, snapshot } from '../helpers/modules.mjs';

const twoGroups = (Type = ml.SGD, options = { momentum: 0.9 }) =>
  new Type(
    [0.1, 0.5].map((lr) => ({ params: [new ml.Parameter([0])], lr })),
    options,
  );

function makeScheduler(optimizer, [name, { powers, schedulers, ...options }]) {
  if (powers) options.lrLambda = powers.map((power) => (n) => (n + 1) ** power);
  if (schedulers) options.schedulers = schedulers.map((inner) => makeScheduler(optimizer, inner));
  return new ml[name](optimizer, options);
}

describe('schedulers follow PyTorch', () => {
  for (const { schedulers, arguments: args, trace } of pytorchCases().schedulers) {
    const setUp = () => {
      const optimizer = twoGroups();
      return [optimizer, ...schedulers.map((spec) => makeScheduler(optimizer, spec))];
    };
    for (const resumed of [false, true]) {
      test(`${JSON.stringify(schedulers).slice(0, 100)}${resumed ? ', resumed at every step' : ''}`, () => {
        let parts = setUp();
        trace.forEach((expected, n) => {
          if (resumed) {
            const states = parts.map(snapshot);
            parts = setUp();
            parts.forEach((part, i) => part.loadStateDict(JSON.parse(states[i])));
          }
          const [optimizer, ...stack] = parts;
          assertNear(
            optimizer.paramGroups.flatMap((group) => [group.lr, group.momentum]),
            expected,
            1e-13,
            `step ${n}`,
          );
          for (const scheduler of stack) scheduler.step(args?.[n]);
        });
      });
    }
  }
});

test('a sequence inside a sequence runs like one flat sequence', () => {
  const [decay, ramp] = [
    ['ExponentialLR', { gamma: 0.9 }],
    ['LinearLR', {}],
  ];
  const sequence = (schedulers, milestones) => ['SequentialLR', { schedulers, milestones }];
  const inner = sequence([decay, ramp], [2]);
  const [nested, flat] = [sequence([inner, inner], [5]), sequence([decay, ramp, decay, ramp], [2, 5, 7])].map(
    (spec) => {
      const scheduler = makeScheduler(twoGroups(), spec);
      return Array.from({ length: 10 }, () => (scheduler.step(), scheduler.getLastLr()));
    },
  );
  assert.deepEqual(nested, flat);
});

test('a decay builds on a rate set by hand', () => {
  const optimizer = twoGroups();
  const scheduler = new ml.ExponentialLR(optimizer, { gamma: 0.5 });
  optimizer.lr = 4;
  scheduler.step();
  assert.deepEqual([scheduler.getLastLr(), scheduler.lastEpoch], [[2, 2], 1]);
});

test("OneCycleLR cycles Adam's beta1, and ends", () => {
  const optimizer = twoGroups(ml.Adam, {});
  const scheduler = new ml.OneCycleLR(optimizer, { maxLr: 1, totalSteps: 4, pctStart: 0.5 });
  scheduler.step();
  assert.deepEqual([optimizer.lr, optimizer.paramGroups[0].beta1], [1, 0.85]);
  for (let n = 0; n < 3; n++) scheduler.step();
  assert.throws(() => scheduler.step(), /made for 4 steps, got step 5/);
});

test('ReduceLROnPlateau reads a tensor, and takes NaN as no improvement', () => {
  const optimizer = twoGroups();
  const scheduler = new ml.ReduceLROnPlateau(optimizer, { patience: 0, factor: 0.5 });
  for (const loss of [NaN, 1, NaN]) scheduler.step(ml.tensor(loss));
  assert.equal(optimizer.lr, 0.025);
});

test('bad schedules and states are refused', () => {
  const optimizer = twoGroups();
  const step = new ml.StepLR(optimizer, { stepSize: 2 });
  const sequence = (schedulers, milestones) => new ml.SequentialLR(optimizer, { schedulers, milestones });
  const cases = [
    [() => new ml.StepLR(optimizer), /stepSize must be a whole number of 1 or more, got undefined/],
    [() => new ml.StepLR({}, { stepSize: 1 }), /must be an optimizer/],
    [() => new ml.CosineAnnealingLR(optimizer, { T_max: 5 }), /T_max/],
    [() => new ml.LambdaLR(optimizer, () => NaN), /lrLambda\(0\) must be/],
    [() => new ml.LambdaLR(optimizer, { lrLambda: [() => 1] }), /each of the 2 parameter groups, got 1/],
    [() => new ml.OneCycleLR(optimizer, { maxLr: 1 }), /totalSteps/],
    [() => new ml.OneCycleLR(twoGroups(ml.Adagrad, {}), { maxLr: 1, totalSteps: 9 }), /cycleMomentum: false/],
    [() => new ml.ReduceLROnPlateau(optimizer).step(), /the metric must be/],
    [() => sequence([step, step], []), /one milestone between each two/],
    [() => sequence([new ml.LinearLR(twoGroups())], []), /another optimizer/],
    [() => sequence([new ml.ReduceLROnPlateau(optimizer)], []), /without a metric/],
    [() => step.loadStateDict(new ml.LinearLR(twoGroups()).stateDict()), /type must be 'StepLR'/],
    [() => step.loadStateDict({ ...step.stateDict(), progress: {} }), /lastEpoch must be/],
  ];
  for (const [action, message] of cases) assert.throws(action, message);
  assert.equal(optimizer.lr, 0.1);
});
