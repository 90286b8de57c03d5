// What cannot be replayed faithfully must throw, naming the line.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { assertRefuses, finishing, ON_GPU } from '../helpers/compare.mjs';
import { assertLikeEager, batch, classifier, counted, repeat, stateOf, trainingStep } from '../helpers/compiled.mjs';

const LINES = readFileSync(new URL(import.meta.url), 'utf8').split('\n');

/** The error must match `pattern`, and name a line of this file that holds `code`. */
function assertBlames(call, pattern, code) {
  assert.throws(call, ({ message }) => {
    assert.match(message, pattern);
    const [, line] = message.match(/\(at .*compile-traps\.test\.mjs:(\d+)\)/) ?? assert.fail(`no line in: ${message}`);
    assert.ok(LINES[line - 1].includes(code), `${message} blames: ${LINES[line - 1]}`);
    return true;
  });
}

function often(fn, times = 40) {
  const compiled = ml.compile(fn);
  return () => repeat(times, () => compiled(ml.ones([2])));
}

for (const every of [3, 4, 10, 50]) {
  test(`a hidden counter that steps every ${every} calls throws before any step is missed`, () => {
    const model = classifier();
    const optimizer = new ml.Adam(model.parameters());
    let [n, calls] = [0, 0];
    const step = ml.compile((x, y) => {
      ml.crossEntropyLoss(model.forward(x), y).backward();
      if (++n % every > 0) return;
      optimizer.step();
      optimizer.zeroGrad();
    });
    assert.throws(() => repeat(100, () => (calls++, step(...batch()))), /compile: .*plain argument/);
    assert.equal(n, calls);
  });
}

test('a number that drifts, a tensor that is swapped, and JS data that changes are named', () => {
  let [n, carried] = [0, ml.ones([2])];
  const drifts = (x) => x.mul(++n);
  assertBlames(often(drifts), /mul got 5 where it had got 4/, '++n');
  const carries = (x) => (carried = carried.add(x));
  assertBlames(often(carries), /add got another tensor/, 'carried.add');
  const uploads = (x) => x.add(ml.tensor([Math.random()]));
  assertBlames(often(uploads), /other JS values/, 'Math.random');
  assert.throws(
    often(() => ++n),
    /returned other JS values/,
  );
});

test('a closure value that changes once is found by a later check', () => {
  let scale = 1;
  const fn = ml.compile((x) => x.mul(scale));
  repeat(5, () => fn(ml.ones([1])));
  scale = 2;
  assertBlames(() => repeat(10, () => fn(ml.ones([1]))), /got 2 where it had got 1.*replayed since/, 'x.mul(scale)');
  assert.equal(fn(ml.ones([1])).item(), 2);
});

test('reading values, and shapes that depend on them, throw at once', () => {
  const reads = {
    item: (x) => x.sum().item(),
    toArray: (x) => x.toArray(),
    nonzero: (x) => x.nonzero(),
    maskedSelect: (x) => x.maskedSelect(x.gt(0)),
    manualSeed: () => ml.manualSeed(1),
    getRngState: () => ml.getRngState(),
  };
  for (const [name, fn] of Object.entries(reads)) assertBlames(often(fn, 1), /cannot .* inside compile\(\)/, name);
  assert.equal(ml.ones([]).item(), 1);
});

test('JS state that a replay would not change is refused', () => {
  const optimizer = new ml.SGD([new ml.Parameter([1])], 0.1);
  const scheduler = new ml.StepLR(optimizer, { stepSize: 5 });
  const cache = new ml.KvCache(1, 1, 2, 8);
  const setsRate = () => (optimizer.lr = 0.5);
  assertBlames(often(setsRate), /cannot set lr/, 'optimizer.lr');
  const readsLate = () => [scheduler.step(), optimizer.lr];
  assertBlames(often(readsLate), /read lr after/, 'optimizer.lr');
  const grows = (x) => cache.append(x.reshape(1, 1, 1, 2), x.reshape(1, 1, 1, 2));
  assertBlames(often(grows), /cannot grow a cache/, 'cache.append');
  assert.throws(
    () => ml.compile((state) => (state.h = state.h.add(1)))({ h: ml.ones([1]) }),
    /change an array or object/,
  );

  class Counting extends ml.Module {
    calls = 0;
    forward(x) {
      return ++this.calls > 20 ? x.neg() : x.abs();
    }
  }
  const module = new Counting();
  assert.throws(
    often((x) => module.forward(x)),
    /changes the field 'calls' of Counting/,
  );
});

test('promises and other things that are no tensors or plain values are refused', () => {
  assert.throws(() => ml.compile(async () => 1), /synchronous/);
  assert.throws(() => ml.compile(3), /compile: needs a function, got 3/);
  assert.throws(
    often(() => Promise.resolve()),
    /cannot return a promise/,
  );
  assert.throws(() => ml.compile((x) => ml.tensor(x))(new Float32Array(2)), /got a Float32Array/);
  const cycle = [];
  cycle.push(cycle);
  assert.throws(() => ml.compile(() => 1)(cycle), /cycle/);
});

test('the tape does not cross the boundary', () => {
  const w = new ml.Parameter([1, 2]);
  const forward = ml.compile((x) => x.mul(w).sum());
  repeat(5, () =>
    assert.throws(
      () =>
        forward(ml.ones([2]))
          .mul(2)
          .backward(),
      /result of a compiled function/,
    ),
  );
  const back = ml.compile((y) => y.sum().backward());
  assertBlames(() => back(w.exp()), /ops from before the call/, 'y.sum().backward');
  assert.throws(
    often((x) => x.add_(w)),
    /write in place, with a gradient/,
  );
  assert.throws(
    often((x) => x.convertInPlace('bfloat16')),
    /move or convert/,
  );
});

test('a tensor that is stored outside, or freed, throws rather than going stale', () => {
  let last;
  often((x) => (last = x.add(1)))();
  assert.throws(() => last.toArray(), /compiled function made and did not return/);
  const w = ml.ones([2]);
  const run = often((x) => x.add(w), 5);
  run();
  w.free();
  assert.throws(run, /add: needs a live tensor/);
});

test('a bad label in a replay throws as in eager mode, and training goes on from the same state', () => {
  assertLikeEager((wrap) => {
    const model = classifier();
    const step = wrap(trainingStep(model, new ml.SGD(model.parameters(), 0.1)));
    repeat(5, () => step(...batch()));
    const bad = () => step(ml.randn([6, 4]), ml.full([6], 3, { dtype: 'int64' }));
    assertRefuses('crossEntropyLoss', bad, /labels must be from 0 to 2 for 3 classes, got 3/);
    return [repeat(5, () => step(...batch())), stateOf(model)];
  });
});

test('checks of values still run in a replay, even if nothing uses the result', () => {
  const fn = counted((p, index) => {
    p.bernoulli();
    p.indexSelect(0, index);
  });
  const call = (p, index) => fn(ml.tensor([p]), ml.tensor([index], { dtype: 'int64' }));
  repeat(3, () => call(0.5, 0));
  if (ON_GPU) {
    // A GPU reports later, and without the line.
    for (const bad of [() => call(2, 0), () => call(0.5, 1)]) assert.throws(finishing(bad), /an earlier op failed/);
  } else {
    assertBlames(() => call(2, 0), /^bernoulli: probabilities must be from 0 to 1/, 'bernoulli');
    assertBlames(() => call(0.5, 1), /^indexSelect: .*out of range/, 'indexSelect');
  }
  assert.equal(fn.runs, 2);
});

test('ever new arguments stay right, and warn', async () => {
  const warned = once(process, 'warning');
  const fn = ml.compile((x, n) => x.mul(n));
  repeat(40, (n) => assert.equal(fn(ml.ones([1]), n).item(), n));
  assert.equal((await warned)[0].code, 'WEFT_COMPILE_CHURN');
});
