// A user's own optimizer and scheduler, and the parts of the bases that they rely on.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { assertLikeEager, batch, classifier, counted, repeat, stateOf, trainingStep } from '../helpers/compiled.mjs';
import { scratchFolder } from '../helpers/files.mjs';
import { snapshot } from '../helpers/modules.mjs';

class Factored extends ml.Optimizer {
  constructor(params, options) {
    super(params, { lr: 0.01, decay: 0.9 }, options);
  }

  update(group, state) {
    const counts = state.column('step');
    state.params.forEach((param, i) => {
      const squares = param.grad.reshape(param.shape[0], -1).square().add(1e-3);
      const factors = (state.get(param).factors ??= [squares.mean(1, true), squares.mean(0, true)]);
      factors.forEach((factor, n) => factor.copy_(factor.lerp(squares.mean(1 - n, true), 1 - group.decay)));
      const size = factors[0].mul(factors[1]).div(factors[0].mean()).sqrt().reshape(param.shape);
      const lr = this.scalar(() => group.lr * (group.boost ?? 1), param);
      param.sub_(param.grad.div(size).mul(lr).div(counts[i].add_(1).sqrt()));
    });
  }
}

/** Overrides `step`, and keeps a JS count and a tensor that it replaces. */
class Averaged extends ml.Optimizer {
  constructor(params) {
    super(params, { lr: 0.05 });
  }

  step() {
    for (const { params, lr } of this.paramGroups) {
      for (const param of params) {
        const { count = 0, sum = 0 } = this.state.get(param) ?? {};
        const state = { count: count + 1, sum: param.grad.add(sum) };
        this.state.set(param, state);
        ml.noGrad(() => param.sub_(state.sum.mul(lr / state.count)));
      }
    }
  }
}

class InverseSqrt extends ml.LRScheduler {
  rate({ epoch, initialLr }) {
    return initialLr / Math.sqrt(1 + epoch / this.options.scale);
  }
}

class HalveOnRise extends ml.Scheduler {
  last = Infinity;

  update(loss) {
    if (loss > this.last) this.optimizer.lr /= 2;
    this.last = loss;
  }
}

for (const Own of [Factored, Averaged]) {
  test(`${Own.name} resumes exactly with its schedulers, and its state outlives a scope`, () => {
    const make = () => {
      const model = classifier();
      const optimizer = new Own([{ params: model.parameters(), boost: 2 }]);
      return { model, optimizer, decay: new InverseSqrt(optimizer, { scale: 3 }), plateau: new HalveOnRise(optimizer) };
    };
    const run = ({ model, optimizer, decay, plateau }) =>
      repeat(6, () => {
        const loss = ml.scope(() => trainingStep(model, optimizer)(...batch()).item());
        decay.step();
        plateau.step(loss);
        return [loss, optimizer.lr];
      });
    const [first, second, path] = [make(), make(), `${scratchFolder()}/run.safetensors`];
    run(first);
    ml.saveCheckpoint(path, first);
    const expected = run(first);
    second.optimizer.paramGroups[0].boost = 5;
    ml.loadCheckpoint(path, second);
    assert.deepEqual(run(second), expected);
    assert.equal(snapshot(second.optimizer), snapshot(first.optimizer));
  });
}

test('state of any shape is refused for parameters of another shape', () => {
  const [a, b] = [ml.ones([2, 3]), ml.ones([2, 4])].map((values) => new ml.Parameter(values));
  const optimizer = new Factored([a]);
  a.sum().backward();
  optimizer.step();
  assert.deepEqual(optimizer.state.get(a).factors[1].shape, [1, 3]);
  assert.throws(() => new Factored([b]).loadStateDict(optimizer.stateDict()), /is \[2, 4\], and its state is for/);
});

test('an own optimizer and scheduler are replayed from one plan', () => {
  assertLikeEager((wrap) => {
    const model = classifier();
    const optimizer = new Factored(model.parameters());
    const scheduler = new InverseSqrt(optimizer, { scale: 2 });
    const step = wrap((x, y) => [trainingStep(model, optimizer)(x, y), scheduler.step()][0]);
    const losses = repeat(8, () => step(...batch()));
    Object.assign(optimizer.paramGroups[0], { boost: 3, decay: 0.5 });
    return [losses, repeat(8, () => step(...batch())), stateOf(model), optimizer.lr];
  }, 1e-4);
});

test('state that a replay could not change is refused under compile', () => {
  class Counting extends ml.Optimizer {
    update(_, state) {
      for (const param of state.params) state.get(param).count = (state.get(param).count ?? 0) + 1;
    }
  }
  const model = classifier();
  const step = ml.compile(trainingStep(model, new Counting(model.parameters(), { lr: 1 })));
  assert.throws(() => repeat(9, () => step(...batch())), /changes the field 'count'/);
});

test("a compiled step follows a built-in optimizer's state when it is reset", () => {
  assertLikeEager((wrap) => {
    const model = classifier();
    const optimizer = new ml.SGD(model.parameters(), { lr: 0.1, momentum: 0.9 });
    const step = wrap(trainingStep(model, optimizer));
    repeat(6, () => step(...batch()));
    optimizer.state.clear();
    repeat(6, () => step(...batch()));
    optimizer.state.get(model.parameters()[0]).momentumBuffer = ml.ones([8, 4]);
    return [repeat(6, () => step(...batch())), stateOf(model)];
  });
});

test("a group's own keys are kept, and near misses refused", () => {
  const params = [new ml.Parameter([1])];
  const optimizer = new ml.AdamW([{ params, layer: 3 }]);
  optimizer.paramGroups[0].tags = ['head'];
  const other = new ml.AdamW(params);
  other.loadStateDict(optimizer.stateDict());
  assert.deepEqual([other.paramGroups[0].layer, other.paramGroups[0].tags], [3, ['head']]);
  assert.throws(() => new ml.AdamW([{ params, weightDecy: 0 }]), /Did you mean 'weightDecay'/);
  assert.throws(() => (optimizer.paramGroups[0].momentum = 0.9), /unknown option 'momentum'/);
});

test('step runs its closure with gradients on, and returns the loss', () => {
  const w = new ml.Parameter([3]);
  const optimizer = new ml.SGD([w], 0.25);
  const closure = () => {
    optimizer.zeroGrad({ setToNone: false });
    const loss = w.square().sum();
    loss.backward();
    return loss;
  };
  assert.deepEqual([ml.noGrad(() => optimizer.step(closure)).item(), w.item()], [9, 1.5]);
  const step = counted(() => optimizer.step(closure));
  assert.equal(
    repeat(6, () => step())
      .at(-1)
      .item(),
    (1.5 / 32) ** 2,
  );
  assert.ok(step.runs < 6);
  assert.throws(() => optimizer.step(0.1), /the closure must be a function/);
});

const SCHEDULES = {
  StepLR: { stepSize: 2, gamma: 0.5 },
  MultiStepLR: { milestones: [1, 4, 9] },
  ExponentialLR: { gamma: 0.9 },
  LinearLR: { totalIters: 7 },
  CosineAnnealingLR: { tMax: 9, etaMin: 0.1 },
  CosineAnnealingWarmRestarts: { t0: 2, tMult: 2 },
  OneCycleLR: { maxLr: 2, totalSteps: 12 },
  LambdaLR: { lrLambda: (epoch) => 1 / (1 + epoch) },
};

for (const [name, options] of Object.entries(SCHEDULES)) {
  test(`${name} reaches one rate by stepping, by a jump, and by loading its state alone`, () => {
    const [stepped, ...others] = repeat(4, () => new ml[name](new ml.Adam([new ml.Parameter([1])], 1), options));
    repeat(5, () => stepped.step());
    const withoutRates = { ...stepped.stateDict(), groups: undefined };
    others[0].step(5);
    others[1].loadStateDict(stepped.stateDict());
    others[2].loadStateDict(withoutRates);
    for (let n = 0; n < 2; n++) {
      for (const { optimizer, lastEpoch } of others) {
        assert.ok(Math.abs(optimizer.lr - stepped.optimizer.lr) < 1e-12);
        assert.equal(optimizer.paramGroups[0].beta1, stepped.optimizer.paramGroups[0].beta1);
        assert.equal(lastEpoch, stepped.lastEpoch);
      }
      for (const scheduler of [stepped, ...others]) scheduler.step();
    }
  });
}

test('SequentialLR refuses an epoch, and loads alone', () => {
  const [first, second] = repeat(2, () => {
    const optimizer = new ml.SGD([new ml.Parameter([1])], 1);
    const schedulers = [new ml.LinearLR(optimizer), new ml.ExponentialLR(optimizer, { gamma: 0.5 })];
    return new ml.SequentialLR(optimizer, { schedulers, milestones: [2] });
  });
  assert.throws(() => first.step(3), /takes no arguments, got 3/);
  repeat(4, () => first.step());
  second.loadStateDict(first.stateDict());
  assert.equal(second.optimizer.lr, 0.25);
});
