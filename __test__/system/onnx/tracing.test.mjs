// What a trace could get wrong: sizes, branches, values, shared memory and state. Each is right, or else refused.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { scratchFile } from '../../helpers/files.mjs';
import { assertAgrees, exported } from './runtime.mjs';

ml.manualSeed(0);
const dynamicAxes = { input: { 0: 'batch', 1: 'time' } };
const SHAPES = [
  [1, 1],
  [2, 6],
  [7, 3],
  [3, 77],
  [1, 333],
  [90, 2],
];
const inputOf = (shape) => [ml.randn([...shape, 4])];

const RIGHT = {
  'sizes in a reshape': (x) => x.reshape(x.shape[0], x.shape[1], 2, 2).reshape(x.shape[0] * x.shape[1], 4),
  'a mean by hand': (x) => [x.sum().div(x.size), x.mul(1 / Math.sqrt(x.shape[1])), x.add(x.shape[0] / 2)],
  'positions and masks': (x) => [
    ml.arange(x.shape[1]),
    ml
      .ones([x.shape[1], x.shape[1] + 1], { dtype: 'bool' })
      .tril()
      .sum(0),
  ],

  'halves and remainders': (x) => [
    x.narrow(1, 0, Math.floor(x.shape[1] / 2)),
    x.mul(x.shape[1] % 3),
    x.slice(null, [Math.ceil(x.shape[1] * 0.75)]),
  ],
  'padding to a multiple': (x) => ml.pad(x, [0, 0, 0, (8 - (x.shape[1] % 8)) % 8]).unflatten(1, [-1, 8]),
  'the lesser of two sizes': (x) => [x.narrow(1, 0, Math.min(x.shape[1], 50)), ml.zerosLike(x.slice(null, [0, 100]))],
  'the last step': (x) => [x.select(1, x.shape[1] - 1), x.slice(null, [-5]), x.narrow(1, -1, 1)],
  'ops that count for themselves': (x) => [
    x.var([0, 2]),
    x.roll(2, 1),
    x.flip(0),
    x.sort(1).values,
    x.diagonal(1),
    x.flatten(),
    ml.rotaryEmbedding(x),
  ],
  'writes in place': (x) => [x.add(1), x.mul_(2), x.clone().relu_().sub_(x)],
  'writes through views': (x) => {
    const [y, z] = [x.mul(2), ml.zerosLike(x)];
    const [first, turned] = [y.select(2, 0), y.transpose(0, 2)];
    y.slice(null, [0, null, 2]).select(2, 0).add_(10);
    const before = first.clone();
    turned.chunk(2)[0].mul_(first.transpose().clone());
    z.set([null, -1, [1, 3]], y.slice(null, 0, [0, 2]));
    z.view(-1).slice([0, null, 2]).fill_(7);
    return [y, first, before, turned, z];
  },
  'indexing by tensors': (x) => {
    const [rows, best, y] = [ml.arange(x.shape[0]), x.sum(2).argmax(1), x.clone()];
    y.indexPut_([rows, best, [1]], 5).indexPut_([x.select(2, 3).gt(0.5)], 2);
    y.index('...', 0).maskedFill_(x.select(2, 1).gt(0), -1);
    return [
      x.index(rows, best),
      x.index(best.mul(0).sub(1), null, best.remainder(4)),
      y,
      x.takeAlongDim(best.reshape(-1, 1, 1), 1),
    ];
  },
  'a copy that a write does not reach': (x) => [x.to('float32', { copy: true }).zero_(), x],
  'integers and bools': (x) => [
    x.gt(0).sum(1),
    x.argmax(2).to('int32').mul(3).remainder(2),
    x.lt(0).any(0),
    x.gt(0).to('uint8'),
  ],
  'compiled functions, checkpoints and custom ops': (x) => {
    const twice = ml.customOp({ forward: (y) => y.mul(2), backward: (grad) => grad.mul(2) });
    return ml.scope(() =>
      ml.checkpoint(
        ml.compile((y) => twice(y).tanh()),
        x,
      ),
    );
  },
};

for (const [name, fn] of Object.entries(RIGHT)) {
  test(`it follows ${name}`, async () => {
    const graph = await exported(fn, inputOf([2, 6]), { dynamicAxes, maxSizes: { batch: 100, time: 400 } });
    await assertAgrees(graph, fn, SHAPES.map(inputOf));
  });
}

let calls = 0;
let state = ml.zeros([4]);
const swallowing = (attempt, fallback) => {
  try {
    return attempt();
  } catch {
    return fallback;
  }
};

const REFUSED = [
  [
    (x) => (x.shape[1] > 3000 ? x.neg() : x.abs()),
    /something else at .*time = 4096.*neg in place of abs \(at .*tracing.test.mjs/,
  ],
  [(x) => (x.shape[0] === 1 ? x.neg() : x.abs()), /something else at batch = 1/],
  [(x) => (x.shape[1] === 37 ? x.neg() : x.abs()), /something else at .*time = 37/],
  [(x) => (x.shape[0] > 20 && x.shape[1] > 20 ? x.neg() : x), /something else at batch = 32, time = 32/],
  [(x) => x.mul(x.shape[1] > 700 ? 2 : 3), /mul gets a number that follows from no size: 3 at .* 2 at .*time = 1024/],
  [(x) => (x.numel() > 20_000 ? x.neg() : x), /something else/],
  [(x) => x.index(x.gt(0)), /index with a mask/],
  [(x) => x.mul(Math.sin(x.shape[0])), /mul gets a number/],
  [(x) => x.mul(ml.onesLike(x).sum().item() > 5000 ? 2 : 3), /mul gets a number/],
  [
    (x) =>
      ml.cat(
        x.split(100, 1).map((part) => part.softmax(1)),
        1,
      ),
    /split gives 2 tensors in place of 1/,
  ],
  [(x) => x.unbind(1).reduce((a, b) => a.add(b)), /unbind gives 2 tensors in place of 6/],
  [(x) => ml.tensor(Array.from({ length: x.shape[1] }, (_, i) => i)), /made from JS values differs.*arange/],
  [(x) => x.reshape(2, 24), /'batch' cannot be dynamic. At batch = 3, time = 6 the model throws: reshape/],
  [(x) => x.squeeze(), /squeeze gives .* Name the dim/],
  [(x) => ml.avgPool1d(x.transpose(1, 2), x.shape[1]), /avgPool1d with a setting that changes with a dynamic axis/],
  [(x) => x.div(x.max().item()), /read of values that depend on an input/],
  [(x) => ml.tensor(x.toArray()), /read of values that depend on an input/],
  [(x) => x.mul(swallowing(() => x.get([0, 0, 0]), 1)), /read of values that depend on an input/],
  [(x) => x.narrow(2, x.argmax().remainder(2), 1), /narrow with a setting that is a tensor/],
  [(x) => x.maskedSelect(x.gt(0)), /maskedSelect, whose shape depends on values/],
  [(x) => x.cumprod(0), /cannot export cumprod/],
  [(x) => x.add(ml.randnLike(x)), /^exportOnnx: cannot export normal, which draws random numbers/],
  [(x) => ml.dropout(x, 0.5), /dropout in training/],
  [(x) => x.to('bfloat16'), /bfloat16/],
  [(x) => x.add(calls++), /add gets a number/],
  [(x) => (state = state.add(x.sum([0, 1]))), /a tensor from outside the call differs/],
  [(x) => state.slice([1]).add_(x.sum()), /add_ on a tensor that outlives the call/],
  [(x) => [x.transpose().reshape(-1).zero_(), x], /write in place to a reshape/],
  [(x) => ({ x, count: 3 }), /must return tensors.* got 3/],
  [async (x) => x, /needs a synchronous function/],
];

for (const [fn, message] of REFUSED) {
  test(`it refuses ${String(fn).replace(/\s+/g, ' ')}`, async () => {
    const path = scratchFile('model.onnx', 'an older file');
    await assert.rejects(ml.exportOnnx(path, fn, inputOf([2, 6]), { dynamicAxes }), { message });
    assert.deepEqual([readdirSync(dirname(path)), readFileSync(path, 'utf8')], [['model.onnx'], 'an older file']);
  });
}

test('the graph refuses sizes beyond those at which code that sees them was tried', async () => {
  const fn = (x) => (x.shape[0] > 100_000 ? x.neg() : x).sum();
  const graph = await exported(fn, ml.ones([2, 1]), { dynamicAxes });
  assert.deepEqual(graph.maxSizes, { batch: 65536 });
  await assertAgrees(graph, fn, [[ml.ones([65536, 1])], [ml.ones([1, 200_000])]]);
  await assert.rejects(graph.run(ml.ones([100_001, 1])), /batch must be at most 65536/);

  const bounded = await exported((x) => (x.shape[0] > 10 ? x.neg() : x), ml.ones([2, 1]), {
    dynamicAxes,
    maxSizes: { batch: 10 },
  });
  await bounded.run(ml.ones([10, 3]));
  await assert.rejects(bounded.run(ml.ones([11, 3])), /batch must be at most 10/);
});

test('it warns of a limit that only the cost of trying has set', async () => {
  const warning = once(process, 'warning');
  const graph = await exported((x) => ml.zeros([x.shape[0], 2 ** 18], { dtype: 'bool' }), ml.ones([2, 1]), {
    dynamicAxes,
  });
  assert.deepEqual(graph.maxSizes, { batch: 256 });
  assert.match((await warning)[0].message, /refuses a 'batch' above 256.*maxSizes/);
});

test("it finds a model's own longest input, and a cache that the first call fills", async () => {
  let table;
  const fn = (x) => x.add((table ??= ml.arange(300).sin()).narrow(0, 0, x.shape[1]));
  const graph = await exported(fn, ml.ones([2, 5]), { dynamicAxes });
  assert.deepEqual(graph.maxSizes, { time: 300 });
  await assertAgrees(graph, fn, [[ml.ones([3, 300])]]);
});

test('without dynamic axes sizes may be used freely, and the graph takes no others', async () => {
  const fn = (x) => x.unbind(0).map((row, i) => row.mul(Math.sin(i + x.shape[1])));
  const graph = await exported(fn, ml.randn([2, 3]));
  await assertAgrees(graph, fn, [[ml.randn([2, 3])]]);
  await assert.rejects(graph.run(ml.randn([2, 4])), /invalid dimensions/);
  await assert.rejects(
    exported((x) => x.mul(Math.random()), ml.ones([1])),
    /mul gets a number/,
  );
});

test('it leaves the model, the example and the random state as they were', async () => {
  const model = new ml.Sequential(
    new ml.Linear(3, 3),
    new ml.BatchNorm1d(3),
    new ml.Dropout(0.5),
    new ml.Dropout(0.5).eval(),
  );
  const x = ml.randn([4, 3], { requiresGrad: true });
  const look = () =>
    JSON.stringify([
      model.stateDict(),
      model.modules().map((part) => part.training),
      x,
      String(ml.getRngState().toTypedArray()),
    ]);
  const [before, fn] = [look(), (input) => model.forward(input.mul_(2))];
  const graph = await exported(fn, x, { dynamicAxes: { input: { 0: 'batch' } } });
  await assert.rejects(
    exported((input) => fn(input).bernoulli(), x),
    /bernoulli/,
  );
  assert.equal(look(), before);
  assert.ok(ml.isGradEnabled());
  model.eval();
  await assertAgrees(graph, fn, [[ml.randn([5, 3])]]);
});

test('names come from the options, or else from keys, and a wrong one is refused', async () => {
  const fn = (a, { mask, gain }, b) => ({ sum: a.add(b).mul(gain), mask, parts: [a, a] });
  const example = [ml.ones([2]), { mask: ml.ones([2]), gain: 3 }, ml.ones([2])];
  const graph = await exported(fn, example);
  assert.deepEqual(
    [graph.inputNames, graph.outputNames],
    [
      ['input', 'mask', 'input1'],
      ['sum', 'mask1', 'output', 'output1'],
    ],
  );
  await assertAgrees(graph, fn, [example]);

  const names = { inputNames: ['ids'], outputNames: ['logits'] };
  const named = await exported((x) => x.tile(2), ml.ones([2]), {
    ...names,
    dynamicAxes: { ids: { 0: 'n' }, logits: { 0: 'twice' } },
  });
  assert.deepEqual(
    named.session.outputMetadata.map(({ name, shape }) => [name, shape]),
    [['logits', ['twice']]],
  );
  for (const [options, message] of [
    [{ inputNames: ['a', 'b'] }, /a name for each of 1 tensors, got 2/],
    [{ inputNames: ['a'], outputNames: ['a'] }, /got 'a' twice/],
    [{ ...names, dynamicAxes: { idz: { 0: 'n' } } }, /names 'idz', which is no input or output.* ids, logits/],
    [{ dynamicAxes: { input: { 1: 'n' } } }, /needs some of its 1 dims, got 1/],
    [{ dynamicAxes: { input: [0] } }, /must be an object such as/],
    [{ maxSizes: { n: 3 } }, /names 'n', which is no dynamic axis/],
    [{ opsetVersion: 11 }, /unknown option 'opsetVersion'/],
  ]) {
    await assert.rejects(
      exported((x) => x, ml.ones([2]), options),
      message,
    );
  }
});
