import assert from 'node:assert/strict';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { batch, repeat, trainingStep } from '../helpers/compiled.mjs';

const mlp = () => new ml.Sequential(new ml.Linear(4, 16), new ml.ReLU(), new ml.Linear(16, 3));
const quiet = { progress: false };

function assertClose(actual, expected) {
  assert.equal(actual.length, expected.length);
  expected.forEach((value, i) => assert.ok(Math.abs(actual[i] - value) < 1e-5, `${actual} is not ${expected}`));
}

test('train does what a hand-written loop does, with a short last batch and a validation set', () => {
  ml.manualSeed(0);
  const [[x, y], validation, model, twin] = [batch(50), batch(11), mlp().eval(), mlp()];
  twin.loadStateDict(model.stateDict());
  ml.manualSeed(1);
  const history = ml.train(model, x, y, { epochs: 4, batchSize: 8, lr: 0.01, validation, ...quiet });

  ml.manualSeed(1);
  const step = trainingStep(twin, new ml.Adam(twin.parameters(), 0.01));
  const right = (x, y) => twin.forward(x).argmax(-1).eq(y).sum().item();
  const epochs = repeat(4, () => {
    let [loss, hits] = [0, 0];
    for (const rows of ml.randperm(50).split(8)) {
      const examples = [x, y].map((all) => all.indexSelect(0, rows));
      hits += right(...examples);
      loss += step(...examples).item() * rows.size;
    }
    return [
      loss / 50,
      hits / 50,
      ml.crossEntropyLoss(twin.forward(validation[0]), validation[1]).item(),
      right(...validation) / 11,
    ];
  });
  ['loss', 'accuracy', 'validationLoss', 'validationAccuracy'].forEach((name, i) => {
    assertClose(
      history[name],
      epochs.map((scores) => scores[i]),
    );
  });
  assert.equal(model.training, false);
});

test('train takes JS arrays, and labels as numbers, a column or one-hot rows', () => {
  const x = [
    [1, 0, 0, 0],
    [0, 1, 0, 0],
    [0, 0, 1, 0],
  ];
  const histories = [[0, 1, 2], [[0], [1], [2]], ml.eye(3)].map((y) => {
    ml.manualSeed(0);
    return ml.train(mlp(), x, y, { epochs: 30, lr: 0.05, ...quiet });
  });
  assert.deepEqual(Object.keys(histories[0]), ['loss', 'accuracy']);
  assert.equal(histories[0].accuracy.at(-1), 1);
  for (const { loss } of histories) assertClose(loss, histories[0].loss);
});

test('train shows its scores', (t) => {
  const write = t.mock.method(process.stderr, 'write', () => true);
  ml.train(mlp(), ...batch(), { epochs: 1 });
  assert.match(write.mock.calls.at(-1).arguments[0], /epoch 1\/1.*loss .*accuracy/);
});

test('train refuses bad input', () => {
  const [x, y] = batch();
  assert.throws(() => ml.train({}, x, y), /train: needs a Module/);
  assert.throws(() => ml.train(new ml.ReLU(), x, y), /train: needs a model with parameters/);
  assert.throws(() => ml.train(mlp(), x, y.narrow(0, 0, 5)), /same number of examples.*\[6, 4\] and \[5\]/);
  assert.throws(() => ml.train(mlp(), x, y.add(0.5)), /whole class numbers/);
  assert.throws(() => ml.train(mlp(), x, y.add(3), quiet), /labels must be from 0 to 2/);
  assert.throws(() => ml.train(mlp(), x, y, { epoch: 1 }), /Did you mean 'epochs'/);
  assert.throws(() => ml.train(mlp(), x, y, { batchSize: 0 }), /batchSize/);
});

test('profile counts the kernels of eager and compiled code, and writes a trace', (t) => {
  const [a, b] = [ml.randn([3, 4]), ml.randn([4, 5])];
  const eager = () => a.matmul(b).exp().neg();
  const compiled = ml.compile(eager);
  const summary = ({ rows }) =>
    rows.map(({ kernel, op, calls, flops, bytes }) => [kernel, op, calls, flops, bytes].join()).sort();
  const [product, exp, neg] = ['Matmul,matmul,2,240,376', 'Map,exp,2,30,240', 'Map,neg,2,30,240'];
  assert.deepEqual(summary(ml.profile(() => repeat(2, eager))), [exp, neg, product]);
  assert.deepEqual(summary(ml.profile(() => repeat(2, () => compiled()))), [exp, neg, product]);
  const report = ml.profile(() => repeat(2, () => compiled()));
  assert.deepEqual(summary(report), ['Map,exp+neg,2,60,240', product]);
  assert.deepEqual(report.result[1].toArray(), eager().toArray());
  assert.match(String(report), /GFLOP\/s +GB\/s[^]*Matmul +matmul +\[3, 4\] \[4, 5\] -> \[3, 5\]/);

  const folder = mkdtempSync(join(tmpdir(), 'weft-profile-'));
  t.after(() => rmSync(folder, { recursive: true }));
  const { traceEvents } = JSON.parse(readFileSync(report.saveTrace(join(folder, 'trace.json')), 'utf8'));
  assert.deepEqual(
    traceEvents.map(({ cat, ph }) => cat + ph),
    ['MatmulX', 'MapX', 'MatmulX', 'MapX'],
  );
});

test('profile stops on a throw, and does not nest', () => {
  assert.throws(() => ml.profile(() => ml.profile(() => 1)), /profile: cannot run inside another/);
  assert.throws(() => ml.profile(async () => 1), /synchronous/);
  assert.deepEqual(ml.profile(() => 1).rows, []);
});
