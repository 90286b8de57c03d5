// JS state that changes between the calls of a compiled function.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { ON_GPU } from '../helpers/compare.mjs';
import { counted, repeat } from '../helpers/compiled.mjs';

class Config {
  scale = 1;
  inner = { list: [new Map([['scale', 1]])] };
  #hidden = 1;

  get hidden() {
    return this.#hidden;
  }

  set hidden(value) {
    this.#hidden = value;
  }
}

class Scaling extends ml.Module {
  static shared = { scale: 1 };
  config = new Config();
  weight = new ml.Parameter([1]);
  registry = new (class extends Map {
    scale = 1;
  })();
  table = Float32Array.of(1);
  removed = 1;

  forward(x) {
    return x;
  }

  scaled(x, read) {
    return x.mul(read(this));
  }
}

const CHANGES = {
  'a field that did not exist': [(m) => m.later ?? 1, (m) => (m.later = 5)],
  'a deleted field': [(m) => m.removed ?? 5, (m) => delete m.removed],
  "a class instance's field": [(m) => m.config.scale, (m) => (m.config.scale = 5)],
  "a class instance's new field": [(m) => m.config.later ?? 1, (m) => (m.config.later = 5)],
  'a getter': [(m) => m.config.hidden, (m) => (m.config.hidden = 5)],
  'a Map deep inside': [(m) => m.config.inner.list[0].get('scale'), (m) => m.config.inner.list[0].set('scale', 5)],
  'a static field': [() => Scaling.shared.scale, () => (Scaling.shared.scale = 5)],
  'a new static field': [() => Scaling.later ?? 1, () => (Scaling.later = 5)],
  "a parameter's own field": [(m) => m.weight.scale ?? 1, (m) => (m.weight.scale = 5)],
  "a Map subclass's field": [(m) => m.registry.scale, (m) => (m.registry.scale = 5)],
  'a typed array': [(m) => m.table[0], (m) => (m.table[0] = 5)],
};

for (const [name, [read, change]] of Object.entries(CHANGES)) {
  test(`${name} is followed at once, in any method of a module`, () => {
    const module = new Scaling();
    const fn = counted((x) => module.scaled(x, read));
    repeat(30, () => assert.equal(fn(ml.tensor(1)).item(), 1));
    assert.ok(fn.runs < 6);
    change(module);
    repeat(5, () => assert.equal(fn(ml.tensor(1)).item(), 5));
  });
}

test('the fields of an argument are followed', () => {
  const [config, fn] = [new Config(), ml.compile((x, { scale }) => x.mul(scale))];
  repeat(5, () => fn(ml.tensor(1), config));
  config.scale = 5;
  assert.equal(fn(ml.tensor(1), config).item(), 5);
});

test('a changed closure is noticed soon, however long the function has run', { skip: ON_GPU }, () => {
  let [scale, stale] = [1, 0];
  const [x, fn] = [ml.ones([1]), counted((input) => input.mul(scale))];
  repeat(5000, () => fn(x));
  assert.ok(fn.runs < 30);
  scale = 2;
  assert.throws(() => repeat(5000, () => (fn(x), stale++)), /got 2 where it had got 1/);
  assert.ok(stale <= 256);
});

for (const failsFirst of [false, true]) {
  test(`a replay that throws ${failsFirst ? 'before' : 'after'} the step is as in eager mode`, { skip: ON_GPU }, () => {
    const run = (wrap) => {
      const w = new ml.Parameter([1]);
      const optimizer = new ml.SGD([w], 1);
      const scheduler = new ml.ExponentialLR(optimizer, { gamma: 0.5 });
      const step = wrap((index) => {
        optimizer.zeroGrad();
        (failsFirst ? w.indexSelect(0, index) : w).sum().backward();
        optimizer.step();
        scheduler.step();
        return w.detach().indexSelect(0, index);
      });
      const call = (index) => step(ml.tensor([index], { dtype: 'int64' }));
      repeat(5, () => call(0));
      assert.throws(() => call(9), /out of range/);
      call(0);
      return [scheduler.lastEpoch, optimizer.lr, w.item()];
    };
    assert.deepEqual(
      run(ml.compile),
      run((step) => step),
    );
  });
}
