// Bad input gets a clear error that starts with the op's name. ops.test.mjs has the shapes that PyTorch rejects;
// here each op of the same table gets one argument spoiled at a time.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { inspect } from 'node:util';
import * as weft from '@weft-ml/framework';
import { assertClearError, assertClose, assertRefuses, offered } from '../helpers/compare.mjs';
import { describeCase, prepare, readCases } from '../helpers/op-case.mjs';

const { Tensor, tensor, ones, zeros } = weft;
const VARIANT = { float: 'float32', strided: false };
const WRONG_TYPES = ['three', Symbol('odd'), () => 1, new Date(0)];
const ODD_NUMBERS = [0, -1, -7, 0.5, NaN, Infinity, 2 ** 40, -(2 ** 40), 2 ** 62, 2 ** 63, 1e300];
const ODD_SHAPES = [[], [0], [1], [7], [0, 2], [2, 0], [1, 1, 0, 1], [2, 1, 1, 1, 3]];

function freed() {
  const gone = ones([1]);
  gone.free();
  return gone;
}

/** Copies of `value` with one part changed, each with whether it must be refused or only might be. */
function* spoil(value, isReceiver) {
  const all = (mustRefuse, replacements) => replacements.map((spoiled) => ({ spoiled, mustRefuse }));
  if (value === undefined || value === null) return;
  if (!isReceiver) yield* all(true, WRONG_TYPES);
  if (!isReceiver) yield* all(false, [undefined, null, []]);
  if (value instanceof Tensor) {
    yield* all(true, [freed()]);
    yield* all(
      false,
      ODD_SHAPES.map((shape) => ones(shape, { dtype: value.dtype })),
    );
    yield* all(
      false,
      offered(['bool', 'int64', 'float64']).map((dtype) => value.detach().to(dtype)),
    );
    if (value.dtype === 'int64') yield* all(false, [value.add(2 ** 50), value.sub(2 ** 50)]);
  } else if (typeof value === 'number') {
    yield* all(false, ODD_NUMBERS);
  } else if (typeof value === 'object') {
    if (!Array.isArray(value)) yield* all(true, [{ ...value, noSuchOption: 1 }]);
    yield* spoilParts(value);
  }
}

function* spoilParts(whole, hasReceiver = false) {
  for (const [key, part] of Object.entries(whole)) {
    for (const { spoiled, mustRefuse } of spoil(part, hasReceiver && key === '0')) {
      yield { spoiled: Object.assign(Array.isArray(whole) ? [] : {}, whole, { [key]: spoiled }), mustRefuse };
    }
  }
}

/** What is wrong with how the op treats these arguments, if anything. */
function complaint(name, attempt, mustRefuse) {
  try {
    weft.scope(() => void attempt());
    return mustRefuse ? 'was accepted' : undefined;
  } catch (error) {
    try {
      assertClearError(error, name);
    } catch {
      return `threw ${error}`;
    }
  }
}

/** For each form, one accepted case for each way of calling it. */
const examples = new Map();
for (const recorded of readCases().filter(({ outcome }) => outcome === 'result')) {
  const outline = recorded.args.map((arg) =>
    arg?.options ? Object.keys(arg.options) : Array.isArray(arg) ? 'list' : typeof arg,
  );
  for (const form of recorded.forms) {
    if (!examples.has(`${form} ${outline}`)) examples.set(`${form} ${outline}`, { form, recorded });
  }
}

test('every op refuses a spoiled argument clearly', () => {
  const failures = [];
  for (const { form, recorded } of examples.values()) {
    const { name, args, run } = prepare(recorded, form, VARIANT);
    for (const { spoiled, mustRefuse } of spoilParts(args, form.startsWith('x.'))) {
      const problem = complaint(name, () => run(spoiled), mustRefuse);
      const changed = () =>
        inspect(
          spoiled.find((arg, i) => arg !== args[i]),
          { breakLength: Infinity },
        );
      if (problem) failures.push(`${describeCase(recorded, form, VARIANT)} with ${changed()} ${problem}`);
    }
  }
  assert.ok(failures.length === 0, failures.join('\n'));
});

test('sizes must be whole, not negative, and fit in memory', () => {
  for (const op of ['zeros', 'ones', 'empty', 'rand', 'randn']) {
    for (const shape of [[2.5], [-1], [NaN], ['2'], [2 ** 45], [2 ** 40, 2 ** 40], Array(65).fill(1)]) {
      assertRefuses(op, () => weft[op](shape));
    }
  }
  for (const op of ['randperm', 'eye']) [2.5, -1, 2 ** 45].forEach((size) => assertRefuses(op, () => weft[op](size)));
  assertRefuses('arange', () => weft.arange(2 ** 45), /memory|can take at most/);
  assertRefuses(
    'clone',
    () =>
      ones([1])
        .expand(2 ** 45)
        .clone(),
    /memory/,
  );
  assertRefuses('reshape', () => ones([4]).reshape(0.5, 8), /0\.5/);
  assertClose(ones([2]).add(1), [2, 2]);
});

test('data must be rectangular numbers that fill the shape', () => {
  const cycle = [];
  cycle.push(cycle);
  const ragged = [[[1, 2], [3]], [[1], [2, 3]], [1, [2]], [[1], 2], [[], [1]], cycle];
  const notNumbers = [
    '1',
    ['1'],
    [1, null],
    [1, undefined],
    Array(2),
    [{}],
    {},
    null,
    undefined,
    new DataView(new ArrayBuffer(4)),
  ];
  for (const data of [...ragged, ...notNumbers]) assertRefuses('tensor', () => tensor(data));
  assertRefuses('tensor', () => tensor([1, 2, 3], { shape: [2, 2] }), /4.*3|3.*4/);
  assertRefuses('tensor', () => tensor([1], { dtype: 'float' }), /float32/);
  assertRefuses('tensor', () => tensor([1], { requireGrad: true }), /requiresGrad/);
  assertRefuses('tensor', () => tensor([1], { dtype: 'int64', requiresGrad: true }), /int64/);
});

test('dims and indices must be whole and in range', () => {
  const x = ones([2, 3]);
  for (const op of ['sum', 'max', 'argmax', 'cumsum', 'softmax', 'sort', 'squeeze', 'unbind']) {
    for (const dim of [2, -3, 0.5]) assertRefuses(op, () => x[op](dim), new RegExp(`${dim}`));
  }
  for (const index of [[2, 0], [0, -4], [0.5, 0], [0, 0, 0], [0]]) assertRefuses('get', () => x.get(index));
  for (const range of [
    [0, 2, 0],
    [0.5, 2],
    [0, 1, 1, 1],
  ])
    assertRefuses('slice', () => x.slice(range));
  for (const index of [[2], [-1], [0.5], [NaN], tensor([0])]) {
    assertRefuses('indexSelect', () => x.indexSelect(0, index));
    assertRefuses('embedding', () => weft.embedding(index, x));
  }
  assertRefuses('crossEntropyLoss', () => weft.crossEntropyLoss(x, [0.5, 1]));
  assertRefuses('item', () => x.item(), /2, 3|6/);
});

test('random ops check their parameters', () => {
  assertRefuses('randint', () => weft.randint(3, 3, [2]));
  assertRefuses('uniform', () => weft.uniform([2], 1, 0));
  assertRefuses('normal_', () => zeros([2]).normal_(0, -1));
  for (const chance of [1.5, -0.5, NaN]) assertRefuses('bernoulli', () => tensor([chance]).bernoulli());
  for (const weights of [
    [0, 0],
    [1, -1],
    [1, NaN],
    [1, Infinity],
  ]) {
    assertRefuses('multinomial', () => tensor(weights).multinomial(1));
  }
  assertRefuses('multinomial', () => ones([2]).multinomial(3));
});

test('a write that is refused changes nothing', () => {
  const x = tensor([1, 2], { dtype: 'int64' });
  const leaf = ones([2], { requiresGrad: true });
  assertRefuses('add_', () => x.add_(0.5));
  assertRefuses('add_', () => x.add_(ones([3], { dtype: 'int64' })));
  assertRefuses('add_', () => x.narrow(0, 0, 1).expand(2).add_(x));
  assertRefuses('mul_', () => leaf.mul_(2), /noGrad/);
  assertRefuses('mul_', () => leaf.select(0, 0).mul_(2));
  assertClose(x, [1, 2]);
  assertClose(leaf, [1, 1]);
});
