import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { assertNear, pytorchCases, revive, valuesOf } from '../helpers/modules.mjs';
import { IN_FLOAT64 } from '../helpers/compare.mjs';

const { init, randn, zeros } = ml;
const tensorsIn = (value) => (value instanceof ml.Tensor ? [value] : Object.values(value).flatMap(tensorsIn));

/** The option `wrap` names a function, such as `weightNorm`, and its options. */
function build(name, args, { wrap, ...options }) {
  const module = new ml[name](...args, ...(Object.keys(options).length > 0 ? [options] : []));
  return wrap ? wrap[0].split('.').reduce((owner, key) => owner[key], ml)(module, wrap[1]) : module;
}

describe("modules give PyTorch's keys, outputs, gradients and buffers, through a clone", () => {
  for (const recorded of [...pytorchCases().modules, ...pytorchCases('layers').modules]) {
    test(`${recorded.name} ${JSON.stringify([...recorded.args, recorded.options]).slice(0, 90)}`, () => {
      const { name, args, options, inputs, state, ...expected } = revive(recorded);
      const original = build(name, args, options);
      assert.deepEqual(Object.keys(original.stateDict()), Object.keys(state));
      original.loadStateDict(state);
      const module = original.clone();
      for (const tensor of Object.values(original.stateDict())) tensor.zero_();
      const floats = tensorsIn(inputs).filter((x) => x.dtype === 'float32');
      for (const x of floats) x.setRequiresGrad(true);

      module.forward(...inputs);
      const outputs = tensorsIn(module.forward(...inputs));
      const losses = outputs.map((y) => y.reshape(-1).mul(ml.arange(y.size).cos()).sum());
      losses.reduce((a, b) => a.add(b)).backward();
      const actual = {
        outputs,
        inputGrads: floats.map((x) => x.grad),
        grads: Object.fromEntries(module.namedParameters().map(([key, p]) => [key, p.grad])),
        buffers: Object.fromEntries(module.namedBuffers()),
        evalOutputs: tensorsIn(module.eval().forward(...inputs)),
      };
      for (const [kind, tensors] of Object.entries(expected)) {
        assert.deepEqual(Object.keys(actual[kind]), Object.keys(tensors));
        for (const [key, want] of Object.entries(tensors)) assertNear(actual[kind][key], want, 1e-4, `${kind}.${key}`);
      }
    });
  }
});

/** Checks a sample's standard deviation, and that an even draw fills ±`bound`. */
function assertSpread(x, { std, bound }) {
  assert.ok(Math.abs(x.std().item() / (std ?? bound / Math.sqrt(3)) - 1) < 0.05, `std is ${x.std().item()}`);
  if (bound) assertNear([x.abs().max().item() / bound], [0.995], 0.0026);
}

test("layers start from PyTorch's distributions", () => {
  ml.manualSeed(1);
  assertSpread(new ml.Linear(100, 50).weight, { bound: 0.1 });
  assertSpread(new ml.Linear(4, 5000).bias, { bound: 0.5 });
  assertSpread(new ml.Conv2d(32, 64, 3, { groups: 2 }).weight, { bound: 1 / 12 });
  assertSpread(new ml.ConvTranspose2d(64, 16, 3).weight, { bound: 1 / 12 });
  assertSpread(new ml.LSTM(50, 25).stateDict().weight_ih_l0, { bound: 0.2 });
  assertSpread(new ml.Embedding(100, 50).weight, { std: 1 });
  const attention = new ml.MultiHeadAttention(48, 4);
  assertSpread(attention.inProjWeight, { bound: Math.sqrt(6 / 192) });
  assert.equal(attention.inProjBias.abs().sum().item() + attention.outProj.bias.abs().sum().item(), 0);
  assert.deepEqual(new ml.Embedding(3, 2, { paddingIdx: 1 }).weight.toArray()[1], [0, 0]);
  assert.deepEqual(Object.values(new ml.BatchNorm1d(1).stateDict()).flatMap(valuesOf), [1, 0, 0, 1, 0]);
});

test('init draws with the spread that each scheme defines', () => {
  ml.manualSeed(2);
  const weight = () => new ml.Parameter(zeros([60, 10, 3, 3]));
  assertSpread(init.xavierUniform_(weight(), 2), { bound: 2 * Math.sqrt(6 / 630) });
  assertSpread(init.xavierNormal_(weight()), { std: Math.sqrt(2 / 630) });
  assertSpread(init.kaimingUniform_(weight()), { bound: Math.sqrt(6 / 90) });
  assertSpread(init.kaimingUniform_(weight(), { a: Math.sqrt(5) }), { bound: Math.sqrt(1 / 90) });
  assertSpread(init.kaimingNormal_(weight(), { mode: 'fan_out', nonlinearity: 'tanh' }), {
    std: 5 / 3 / Math.sqrt(540),
  });
  assert.deepEqual(valuesOf(init.eye_(zeros([2, 3]))), [1, 0, 0, 0, 1, 0]);
  assert.deepEqual(valuesOf(init.constant_(zeros([2]), 1.5)), [1.5, 1.5]);
});

test('truncNormal_ keeps to its range, however far out', () => {
  ml.manualSeed(3);
  // The mean of a standard normal on [a, b] is (φ(a) - φ(b)) / (Φ(b) - Φ(a)).
  for (const [low, high, mean] of [
    [-2, 2, 0],
    [0, Infinity, 0.7979],
    [0.5, 1, 0.7345],
    [8, Infinity, 8.1214],
  ]) {
    const x = init.truncNormal_(zeros([20000]), 0, 1, low, high);
    assert.ok(x.min().item() >= low && x.max().item() <= high);
    assert.ok(Math.abs(x.mean().item() - mean) < 0.02, `the mean on [${low}, ${high}] is ${x.mean().item()}`);
  }
});

test('orthogonal_ makes the shorter side orthogonal', () => {
  const [wide, tall] = [init.orthogonal_(zeros([3, 2, 4]), 2).flatten(1), init.orthogonal_(zeros([7, 3]))];
  assertNear(wide.matmul(wide.transpose()), ml.eye(3).mul(4));
  assertNear(tall.transpose().matmul(tall), ml.eye(3));
});

test('dropout acts in training only, in every layer that has it', () => {
  const x = randn([2, 5, 4]);
  const layers = [
    new ml.Dropout(0.5),
    new ml.FeedForward(4, 8, { dropout: 0.5 }),
    new ml.MultiHeadAttention(4, 2, { dropout: 0.5 }),
    new ml.TransformerBlock(4, 2, { dropout: 0.5 }),
    new ml.GRU(4, 3, { numLayers: 2, dropout: 0.5 }),
  ];
  for (const layer of layers) {
    const run = () => tensorsIn(layer.forward(x)).map(valuesOf);
    assert.notDeepEqual(run(), run());
    layer.eval();
    assert.deepEqual(run(), run());
  }
});

test('layers make their state in the dtype asked for', IN_FLOAT64, () => {
  const options = { dtype: 'float64' };
  for (const layer of [
    new ml.TransformerBlock(4, 2, options),
    new ml.LSTM(4, 2, options),
    new ml.BatchNorm1d(3, options),
  ]) {
    assert.equal(tensorsIn(layer.forward(randn([2, 3, 4], options)))[0].dtype, 'float64');
    assert.ok(layer.parameters().every((p) => p.dtype === 'float64'));
  }
});

test('bad settings and inputs are refused by name', () => {
  const attention = new ml.MultiHeadAttention(4, 2);
  const cases = [
    [() => new ml.Linear(2.5, 3), /Linear: inFeatures must be a whole number.*2\.5/],
    [() => new ml.Linear(2, 3, { bais: false }), /Linear.*bais.*bias/],
    [() => new ml.Linear(2, 3, false), /Linear/],
    [() => new ml.Linear(2, 3, { dtype: 'int32' }), /Linear: dtype must be/],
    [() => new ml.Embedding(4, 2, { paddingIdx: 4 }), /paddingIdx must be the index of one of the 4 rows/],
    [() => new ml.Conv2d(3, 4, 3, { groups: 2 }), /groups \(2\) must divide/],
    [() => new ml.Conv2d(3, 4, [3, 3, 3]), /Conv2d: kernelSize/],
    [() => new ml.Conv2d(3, 4, 3, 2, 'same'), /'same' needs a stride of 1/],
    [() => new ml.Conv2d(3, 4, 3, 2, { stride: 1 }), /stride is given both/],
    [() => new ml.Conv2d(3, 4, 3, 1, 1, 2), /go in an options object/],
    [() => new ml.MaxPool2d(0), /MaxPool2d: kernelSize/],
    [() => new ml.Upsample({}), /exactly one of/],
    [() => new ml.Dropout(1.5), /Dropout: p must be a number from 0 to 1/],
    [() => new ml.GroupNorm(3, 4), /numGroups must divide/],
    [() => new ml.MultiHeadAttention(5, 2), /heads must divide dim/],
    [() => new ml.Sequential(ml.ReLU), /item 0 must be a Module.*needs `new`/],
    [() => new ml.BatchNorm2d(3).forward(zeros([2, 3])), /4 dims with 3 channels.*\[2, 3\]/],
    [() => new ml.LayerNorm(3, { elementwiseAffine: false }).forward(zeros([3, 2])), /must end in \[3\]/],
    [() => new ml.LSTM(3, 2).forward(zeros([0, 1, 3])), /at least one step/],
    [() => new ml.LSTM(3, 2).forward(zeros([4, 1, 3]), zeros([1, 1, 2])), /state must be an array of 2/],
    [() => new ml.GRU(3, 2).forward(zeros([4, 5, 3]), zeros([1, 1, 2])), /state of shape \[1, 5, 2\], got \[1, 1, 2\]/],
    [() => attention.forward(zeros([2, 3, 4]), zeros([1, 3, 4])), /only in time/],
    [() => attention.forward(zeros([2, 3, 4]), { keyPaddingMask: zeros([3, 2]) }), /keyPaddingMask must be.*\[2, 3\]/],
    [() => attention.forward(zeros([2, 3, 4]), { attnMask: zeros([3, 3], { dtype: 'int64' }) }), /bool or float/],
    [() => init.kaimingNormal_(zeros([3])), /needs 2 dims or more/],
  ];
  for (const [action, message] of cases) assert.throws(action, message);
});
