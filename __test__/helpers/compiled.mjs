import assert from 'node:assert/strict';
import * as ml from '@weft-ml/framework';

/** `compile(fn)`, with `runs` counting how often `fn` itself has run. */
export function counted(fn) {
  const compiled = ml.compile((...args) => (compiled.runs++, fn(...args)));
  compiled.runs = 0;
  return compiled;
}

export function repeat(times, call) {
  return Array.from({ length: times }, (_, i) => call(i));
}

/** Runs `scenario(wrap)` eagerly and compiled. The tensors that it returns must agree, and some call must be a replay. */
export function assertLikeEager(scenario, tolerance = 1e-5) {
  let [calls, runs] = [0, 0];
  const compiling = (fn) => {
    const compiled = ml.compile((...args) => (runs++, fn(...args)));
    return (...args) => (calls++, compiled(...args));
  };
  const [expected, actual] = [(fn) => fn, compiling].map((wrap) => {
    ml.manualSeed(1);
    return [scenario(wrap), ml.rand([2])]
      .flat(9)
      .flatMap((value) => (value?.toFloat32 ? [...value.toFloat32()] : value));
  });
  assert.equal(actual.length, expected.length);
  expected.forEach((value, i) => {
    const isClose = Object.is(actual[i], value) || Math.abs(actual[i] - value) <= tolerance * (1 + Math.abs(value));
    assert.ok(isClose, `value ${i} is ${actual[i]}, expected ${value}`);
  });
  assert.ok(runs < calls, 'no call was replayed');
}

export function classifier() {
  const hidden = [new ml.Linear(4, 8), new ml.BatchNorm1d(8), new ml.ReLU(), new ml.Dropout(0.2)];
  return new ml.Sequential(...hidden, new ml.Linear(8, 3));
}

export function batch(rows = 6) {
  return [ml.randn([rows, 4]), ml.randint(0, 3, [rows])];
}

export function trainingStep(model, optimizer) {
  return (x, y) => {
    optimizer.zeroGrad();
    const loss = ml.crossEntropyLoss(model.forward(x), y);
    loss.backward();
    optimizer.step();
    return loss;
  };
}

export const stateOf = (model) => Object.values(model.stateDict());
