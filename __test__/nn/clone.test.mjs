import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { assertRefuses } from '../helpers/compare.mjs';
import { assertLikeEager, repeat } from '../helpers/compiled.mjs';
import { assertNear, snapshot, Tied, valuesOf } from '../helpers/modules.mjs';

const { Linear, Module, ones, randn } = ml;

test('a clone has the same class, ties, modes and marks, and shares no memory', () => {
  class Net extends Tied {
    blocks = new Map([['a', { norm: new ml.BatchNorm1d(2), parent: this }]]);
    mask = ml.buffer(ones([2]), { persistent: false });
    prior = new ml.Normal(this.blocks.get('a').norm.bias, 1);
    log = process.stdout;
  }
  const net = new Net();
  net.blocks.get('a').norm.freeze().eval();
  net.emb.weight.grad = ones([3, 2]);
  const copy = ml.scope(() => net.clone());
  const { norm, parent } = copy.blocks.get('a');
  assert.ok(copy instanceof Net && parent === copy && copy.head.weight === copy.emb.weight);
  assert.ok(copy.prior.loc === norm.bias && copy.log === process.stdout);
  assert.deepEqual(
    [copy.training, norm.training, norm.weight.requiresGrad, copy.emb.weight.grad],
    [true, false, false, null],
  );
  assert.equal(snapshot(copy), snapshot(net));
  assert.equal(copy.buffers().length, 4);
  const before = snapshot(net);
  for (const tensor of [...copy.parameters(), ...copy.buffers()]) tensor.detach().fill_(7);
  assert.deepEqual([snapshot(net), valuesOf(net.mask)], [before, [1, 1]]);
});

test('hooks run on the clone, and stay on the original', () => {
  const [layer, seen] = [new Linear(1, 1), []];
  const handle = layer.registerForwardHook((module) => void seen.push(module));
  const copy = layer.clone();
  copy.weight.detach().add_(1);
  assertNear(copy.forward(ones([1])).sub(layer.forward(ones([1]))), [1]);
  handle.remove();
  layer.forward(ones([1]));
  assert.ok(seen.length === 2 && seen[0] === copy && seen[1] === layer);
});

test('what JavaScript cannot copy is refused, unless the class copies itself', () => {
  class Hidden extends Module {
    #gate = this.register('gate', new Linear(1, 1));
    forward(x) {
      return this.#gate.forward(x);
    }
  }
  class Arrow extends Module {
    layer = new Linear(1, 1);
    forward = (x) => this.layer.forward(x);
  }
  class Careful extends Hidden {
    clone() {
      const copy = new Careful();
      copy.loadStateDict(this.stateDict());
      return copy;
    }
  }
  assertRefuses('clone', () => new ml.Sequential(new Hidden()).clone(), /Hidden's #gate/);
  assertRefuses('clone', () => new Arrow().clone(), /'forward' of Arrow/);
  const model = new ml.Sequential(new Careful());
  assertNear(model.clone().forward(ones([1])), model.forward(ones([1])), 0);
});

test('a field that would stay tied to the original is refused', () => {
  const fields = [
    [(layer) => ml.compile(layer.forward.bind(layer)), /tied to `this`/],
    [(layer) => layer.weight.T, /computed from parameters/],
    [(layer) => new ml.SGD(layer.parameters(), 0.1), /an optimizer/],
  ];
  for (const [make, reason] of fields) {
    const layer = new Linear(2, 2);
    assertRefuses('clone', () => Object.assign(layer, { extra: make(layer) }).clone(), reason);
  }
  const layer = Object.assign(new Linear(2, 2), { extra: ml.compile((x) => x.neg()) });
  assert.equal(layer.clone().extra, layer.extra);
});

test('collections have the keys of their members', () => {
  const dict = new ml.ModuleDict([['a', new Linear(1, 1, { bias: false })]]);
  dict.set('list', new ml.ParameterList([ones([1])]).append(new ml.Parameter([2])));
  assert.deepEqual(Object.keys(dict.stateDict()), ['a.weight', 'list.0', 'list.1']);
  assert.deepEqual([dict.size, dict.get('list').at(-1).item(), dict.delete('a'), dict.keys()], [2, 2, true, ['list']]);
  assertRefuses('ModuleDict.get', () => dict.get('lits'), /Did you mean 'list'/);
  assertRefuses('ModuleDict', () => dict.set('a.b', new ml.ReLU()), /no dot/);
  assertRefuses('ModuleDict', () => new ml.ModuleDict([new ml.ReLU()]), /\[key, value\]/);
});

test('weight and spectral norm can be removed, and compile', () => {
  const x = randn([2, 3]);
  const pairs = [ml, ml.parametrizations].flatMap(({ weightNorm, spectralNorm }) => [
    [weightNorm, ml.removeWeightNorm],
    [spectralNorm, ml.removeSpectralNorm],
  ]);
  for (const [add, remove] of pairs) {
    const layer = add(new Linear(3, 4)).eval();
    assertRefuses('(weight|spectral)Norm', () => add(layer), /already/);
    const before = layer.forward(x);
    assertNear(remove(layer).forward(x), before);
    assert.deepEqual(Object.keys(layer.stateDict()).sort(), ['bias', 'weight']);
    assertLikeEager((wrap) => {
      const model = add(new Linear(3, 4));
      const optimizer = new ml.SGD(model.parameters(), 0.1);
      const step = wrap(() => {
        optimizer.zeroGrad();
        model.forward(x).sub(model.forward(x.neg())).square().mean().backward();
        optimizer.step();
      });
      repeat(5, () => step());
      return Object.values(model.stateDict());
    });
  }
});

test("a recurrent layer's weight can be normalised", () => {
  const [gru, x] = [new ml.GRU(2, 3), randn([5, 2])];
  const before = gru.forward(x).output;
  const { output } = ml.weightNorm(gru, 'weight_hh_l0').forward(x);
  assertNear(output, before);
  output.sum().backward();
  const trained = gru.namedParameters().flatMap(([key, p]) => (p.grad && key.includes('weight_hh') ? key : []));
  assert.deepEqual(trained, ['weight_hh_l0_g', 'weight_hh_l0_v']);
});

test('channel dropout keeps or drops each channel whole', () => {
  for (const [name, shape, leading] of [
    ['Dropout1d', [400, 3], 1],
    ['Dropout2d', [20, 20, 2, 2], 2],
    ['Dropout3d', [400, 2, 2, 2], 1],
  ]) {
    const layer = new ml[name](0.75);
    const channels = layer.forward(ones(shape)).flatten(leading);
    assertNear(channels.max(-1), channels.min(-1), 0);
    assert.deepEqual(new Set(valuesOf(channels)), new Set([0, 4]));
    assertNear(channels.mean(), [1], 0.25);
    assert.equal(layer.eval().forward(ones(shape)).min().item(), 1);
  }
});

test('sequences are padded, packed and unpacked', () => {
  const sequences = [[1, 2], [3, 4, 5], [6]].map((ids) => ml.tensor(ids, { dtype: 'int64' }));
  const left = ml.padSequence(sequences, { batchFirst: true, paddingValue: -1, paddingSide: 'left' });
  assert.deepEqual(
    [left.dtype, left.toArray()],
    [
      'int64',
      [
        [-1, 1, 2],
        [3, 4, 5],
        [-1, -1, 6],
      ],
    ],
  );
  const packed = ml.packSequence(sequences, { enforceSorted: false });
  assert.deepEqual(
    [packed.data.toArray(), packed.batchSizes],
    [
      [3, 1, 6, 4, 2, 5],
      [3, 2, 1],
    ],
  );
  const { output, lengths } = ml.padPackedSequence(packed);
  assert.deepEqual([output.toArray(), lengths], [ml.padSequence(sequences).toArray(), [2, 3, 1]]);
  assertRefuses('packSequence', () => ml.packSequence(sequences), /enforceSorted/);
  assertRefuses('padSequence', () => ml.padSequence([ones([1, 2]), ones([1, 3])]), /differ only in length/);
  assertRefuses(
    'GRU',
    () => new ml.GRU(1, 1).forward(ones([3, 2, 1]), { lengths: [4, 1] }),
    /from 1 to 3, got \[4, 1\]/,
  );
});
