// What must simply work inside compile(). Eager mode is the oracle.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { assertLikeEager, batch, classifier, counted, repeat, stateOf, trainingStep } from '../helpers/compiled.mjs';
import { ON_GPU, WIDEST_FLOAT } from '../helpers/compare.mjs';

/** Trains for 24 steps, calling `meddle` before each. */
function whileTraining(meddle, makeOptimizer = (model) => new ml.SGD(model.parameters(), { lr: 0.1, momentum: 0.9 })) {
  assertLikeEager((wrap) => {
    const model = classifier();
    const job = { model, optimizer: makeOptimizer(model) };
    const step = wrap(trainingStep(model, job.optimizer));
    const seen = repeat(24, (i) => {
      meddle(job, i);
      const [x, y] = batch(i % 5 === 4 ? 3 : 6);
      return [step(x.to(model.at(0).weight.dtype), y), model.at(0).weight.grad];
    });
    return [seen, stateOf(model)];
  });
}

const CHANGES = {
  'a learning rate and a momentum': ({ optimizer }, i) =>
    Object.assign(optimizer.paramGroups[0], { lr: 0.1 / (i + 1), momentum: i / 30 }),
  'a weight decay that starts at 0': ({ optimizer }, i) => (optimizer.paramGroups[0].weightDecay = i < 9 ? 0 : 0.1),
  'a flag of the optimizer': ({ optimizer }, i) => (optimizer.paramGroups[0].maximize = i >= 9),
  'train and eval': ({ model }, i) => model.train(i % 12 < 7),
  "one layer's mode": ({ model }, i) => (model.at(3).training = i < 9),
  'a dropout rate': ({ model }, i) => (model.at(3).p = i < 9 ? 0.2 : 0.6),
  freezing: ({ model }, i) => model.at(0).requiresGrad_(i < 8 || i > 16),
  'a new dtype': ({ model }, i) => i === 9 && model.to(WIDEST_FLOAT),
  'a swapped parameter': ({ model }, i) => i === 9 && (model.at(4).bias = new ml.Parameter([1, 2, 3])),
  'a forward hook': ({ model }, i) => (i === 7 || i === 15) && model.at(2).registerForwardHook((_, __, y) => y.mul(2)),
  'a swapped layer and a new group': ({ model, optimizer }, i) => {
    if (i === 9) model.layers[4] = new ml.Linear(8, 3);
    if (i === 16) optimizer.addParamGroup({ params: model.at(4).parameters() });
  },
  'loaded state': (job, i) => {
    const copy = (state) => Object.fromEntries(Object.entries(state).map(([key, value]) => [key, value.clone()]));
    if (i === 0) job.saved = [copy(job.model.stateDict()), job.optimizer.stateDict()];
    if (i === 9) [job.model, job.optimizer].forEach((part, n) => part.loadStateDict(job.saved[n]));
  },
};
for (const [name, meddle] of Object.entries(CHANGES)) test(`a step follows ${name}`, () => whileTraining(meddle));

for (const name of ['Adam', 'AdamW', 'RMSprop', 'Adagrad', 'Muon']) {
  test(`${name} follows a scheduler`, () => {
    const make = (model) =>
      new ml[name](
        model.parameters().filter((p) => p.dims === 2),
        { lr: 0.01, weightDecay: 0.1 },
      );
    whileTraining((job) => (job.scheduler ??= new ml.ExponentialLR(job.optimizer, { gamma: 0.9 })).step(), make);
  });
}

test('a scheduler, clipping, freezing and mode switches may be inside', () => {
  assertLikeEager((wrap) => {
    const model = classifier();
    const optimizer = new ml.SGD(model.parameters(), { lr: 0.1, momentum: 0.9 });
    const scheduler = new ml.OneCycleLR(optimizer, { maxLr: 0.5, totalSteps: 30 });
    const step = wrap((x, y) => {
      model.train().at(0).unfreeze();
      ml.crossEntropyLoss(model.forward(x), y).backward();
      const norm = ml.clipGradNorm(model.parameters(), 0.5);
      optimizer.step();
      optimizer.zeroGrad();
      scheduler.step();
      model.eval().at(0).freeze();
      return [norm, model.forward(x)];
    });
    const seen = repeat(20, (i) => [model.train(i % 2 === 0) && step(...batch()), model.training, optimizer.lr]);
    return [seen, stateOf(model), model.at(0).weight.requiresGrad];
  });
});

for (const every of [4, 10]) {
  for (const where of ['outside', 'chosen by an argument']) {
    test(`gradients accumulate over ${every} calls, with the step ${where}`, () => {
      assertLikeEager((wrap) => {
        const model = classifier();
        const optimizer = new ml.SGD(model.parameters(), 0.1);
        const apply = () => [optimizer.step(), optimizer.zeroGrad()];
        let runs = 0;
        const step = wrap((x, y, applies) => {
          runs++;
          ml.crossEntropyLoss(model.forward(x), y).backward();
          if (applies) apply();
        });
        repeat(every * 6, (i) => {
          const isDue = (i + 1) % every === 0;
          step(...batch(), isDue && where !== 'outside');
          if (isDue && where === 'outside') apply();
        });
        assert.ok(runs === every * 6 || runs <= every * 3 + 4, `ran ${runs} times`);
        return stateOf(model);
      });
    });
  }
}

test('autocast and GradScaler skip the steps that overflow', () => {
  assertLikeEager((wrap) => {
    const model = new ml.Sequential(new ml.Linear(4, 8), new ml.GELU(), new ml.Linear(8, 3));
    const optimizer = new ml.AdamW(model.parameters(), 0.01);
    const scaler = new ml.GradScaler({ initScale: 2 ** 22, growthInterval: 2 });
    const step = wrap((x, y) => {
      optimizer.zeroGrad();
      scaler.scale(ml.autocast('float16', () => ml.crossEntropyLoss(model.forward(x), y))).backward();
      scaler.unscale_(optimizer);
      ml.clipGradNorm(model.parameters(), 1);
      scaler.step(optimizer);
      scaler.update();
    });
    const scales = repeat(30, (i) => {
      if (i === 20) scaler.loadStateDict({ ...scaler.stateDict(), scale: 8 });
      step(...batch());
      return scaler.getScale();
    });
    assert.ok(scales.some((scale, i) => i > 8 && i < 20 && scale < scales[i - 1]));
    return [scales, stateOf(model), optimizer.stateDict().state[0].step];
  });
});

test('modes around the call are part of its key', () => {
  assertLikeEager((wrap) => {
    const layer = new ml.Linear(4, 4);
    const forward = wrap((x) => layer.forward(x));
    const modes = [(fn) => fn(), ml.noGrad, (fn) => ml.autocast('bfloat16', fn), ml.detectAnomaly];
    return repeat(16, (i) => modes[i % 4](() => forward(ml.randn([2, 4])))).map((y) => [y, y.dtype, y.requiresGrad]);
  });
});

test('attention with dropout, checkpoints, custom ops and second derivatives replay', () => {
  assertLikeEager((wrap) => {
    const block = new ml.TransformerBlock(8, 2, { causal: true, dropout: 0.2 });
    const optimizer = new ml.SGD(block.parameters(), 0.05);
    const cube = ml.customOp({ forward: (x) => x.pow(3), backward: (g, [x]) => g.mul(x.square()).mul(3) });
    const step = wrap((x) => {
      optimizer.zeroGrad();
      const [slope] = ml.grad(block.forward(x).sin().sum(), x, { createGraph: true });
      cube(ml.checkpoint((h) => block.forward(h), x).tanh())
        .mean()
        .add(slope.square().mean())
        .backward();
      optimizer.step();
    });
    const inputs = repeat(8, () => ml.randn([2, 5, 8], { requiresGrad: true }));
    inputs.forEach((x) => step(x));
    return [inputs.map((x) => x.grad), stateOf(block)];
  }, 1e-4);
});

test('generation samples the same tokens from a cache of fixed size', () => {
  assertLikeEager((wrap) => {
    const [table, cache, places] = [ml.randn([7, 4]), ml.zeros([16, 4]), ml.arange(16)];
    const next = wrap((token, position) => {
      const x = ml.oneHot(token, 7).to('float32').matmul(table);
      cache.copy_(cache.scatter(0, position.expand(1, 4), x));
      const scores = x.matmul(cache.transpose()).maskedFill(places.gt(position), -Infinity);
      return scores.softmax().matmul(cache).matmul(table.transpose()).softmax().multinomial(1).reshape(1);
    });
    let token = ml.tensor([0], { dtype: 'int64' });
    return repeat(16, (i) => (token = next(token, ml.tensor([i], { dtype: 'int64' }))));
  });
});

test('arguments and results keep their structure, and a compiled function may call another', () => {
  const inner = ml.compile((x) => x.mul(2));
  const outside = ml.ones([1]);
  const fn = counted(({ pair: [a, b], scale }) => ({
    sum: [inner(a).add(b).mul(scale)],
    a,
    outside,
    note: 'hi',
    none: null,
  }));
  for (let i = 0; i < 8; i++) {
    const [a, scale] = [ml.full([1], i), 1 + (i % 2)];
    const { sum, ...rest } = fn({ pair: [a, ml.ones([1])], scale });
    assert.deepEqual(sum[0].toArray(), [(2 * i + 1) * scale]);
    assert.ok(rest.a === a && rest.outside === outside && rest.note === 'hi' && rest.none === null);
  }
  assert.equal(fn.runs, 4);
});

test('an argument that is also in the closure is told apart from it', () => {
  const w = ml.tensor([1, 2]);
  const fn = ml.compile((x) => x.mul(10).add(w));
  repeat(5, () => fn(w));
  assert.deepEqual(fn(ml.tensor([3, 4])).toArray(), [31, 42]);
});

test('empty tensors, constants and NaN replay', () => {
  assertLikeEager((wrap) => {
    const fn = wrap((x) => [
      x.sum(0),
      x.exp(),
      ml.tensor([1, 2]),
      ml.full([1], NaN),
      ml.zeros([0, 2]).matmul(ml.ones([2, 2])),
    ]);
    return repeat(6, (i) => fn(ml.zeros([0, 3])).map((y) => y.add_(i)));
  });
});

test('a replay counts as an in-place write for a backward pass outside', () => {
  const state = ml.ones([2]);
  const bump = ml.compile(() => void state.add_(1));
  repeat(4, () => bump());
  const loss = ml.ones([2], { requiresGrad: true }).mul(state).sum();
  bump();
  assert.throws(() => loss.backward(), /modified in place/);
});

test('plans that nothing refers to are freed in a loop that never yields', () => {
  const before = ml.memoryStats().liveBytes;
  for (let i = 0; i < 100; i++) {
    const weight = ml.ones([1 << 19]);
    const fn = ml.compile(() => weight.sum());
    repeat(3, () => fn());
  }
  assert.ok(ml.memoryStats().liveBytes - before < 64 << 20);
});

test('explain shows what was fused, shared, folded and dropped', () => {
  const [w, b] = [ml.randn([4, 4]), ml.randn([4])];
  const fn = ml.compile((x) => {
    x.cumsum(0);
    return [x.matmul(w).add(b), x.softmax().exp().mul(x.softmax()).sum()];
  });
  assert.match(ml.explain(fn), /No plan yet/);
  repeat(3, () => fn(ml.randn([3, 4])));
  const [head, ...kernels] = ml.explain(fn).split('\n');
  assert.match(head, /^Plan 1: 3 kernels from \d+ recorded, moving \d+ B/);
  assert.deepEqual(
    kernels.map((line) => line.trim().split(/\s+/)).map((cells) => `${cells[1]} ${cells.at(-1)}`),
    ['Matmul matmul+add', 'Softmax softmax', 'Reduce exp+mul+sum'],
  );
  assert.throws(() => ml.explain(() => 1), /explain: needs a function from compile/);
});

test('a ReLU moves after its max pool, with the same values and gradients', () => {
  for (const pool of [new ml.MaxPool2d(2), new ml.MaxPool2d(3, 2, 1)]) {
    const pooling = (x) => {
      const y = pool.forward(x.sub(1).relu());
      return x.requiresGrad ? [y.detach(), ml.grad(y.sin().sum(), x)] : y;
    };
    const input = (requiresGrad) =>
      ml.randn([2, 7, 7, 3]).mul(2).round().permute(0, 3, 1, 2).setRequiresGrad(requiresGrad);
    const scenario = (fn) => repeat(8, (i) => fn(input(i % 2 === 0)));
    assertLikeEager((wrap) => scenario(wrap(pooling)), 0);
    const compiled = ml.compile(pooling);
    scenario(compiled);
    assert.doesNotMatch(ml.explain(compiled), /7, 7\].* \S*relu/);
  }
});

test("attention's gradients go straight into a packed projection's", () => {
  const gradient = (packed) => {
    const [q, k, v] = packed.chunk(3, -1).map((part) => part.reshape(2, 5, 2, 3).transpose(1, 2));
    return ml.grad(ml.scaledDotProductAttention(q, k, v, { isCausal: true }).square().sum(), packed)[0].sum(0);
  };
  const scenario = (fn) => repeat(4, () => fn(ml.randn([2, 5, 18], { requiresGrad: true })));
  assertLikeEager((wrap) => scenario(wrap(gradient)));
  const compiled = ml.compile(gradient);
  scenario(compiled);
  assert.doesNotMatch(ml.explain(compiled), /chunk/);
});

test('folding a bias or an addition into a product changes no bit', { skip: ON_GPU && 'a promise of the CPU' }, () => {
  for (const rows of [1, 3, 40]) {
    for (const depth of [7, 700, 5000]) {
      assertLikeEager((wrap) => {
        const [weight, bias] = [ml.randn([300, depth]), ml.randn([300])];
        const turned = weight.transpose(0, 1).contiguous();
        const sums = wrap((x, rest) => [
          x.matmul(weight.transpose(0, 1)).add(bias),
          x.matmul(turned).add(bias),
          rest.mul(2).add(x.matmul(turned)),
          rest.mul(3).add(ml.linear(x, weight, bias)),
        ]);
        return repeat(4, () => sums(ml.randn([rows, depth]), ml.randn([rows, 300])));
      }, 0);
    }
  }
});
