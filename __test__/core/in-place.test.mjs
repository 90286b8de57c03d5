// Random programs of views and in-place writes. Any step may throw, but whatever does not throw must be right.
// The oracle carries a derivative forward beside each stored number, so it has no tape to get wrong.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { grad, noGrad, tensor } from '@weft-ml/framework';
import { assertClearError, assertClose, WIDEST_FLOAT } from '../helpers/compare.mjs';
import { property } from '../helpers/samples.mjs';

/** A 2 × 2 matrix or a row of one: `places` in arrays that its aliases share. */
const stored = (pairs) => ({
  values: pairs.map(([v]) => v),
  slopes: pairs.map(([, d]) => d),
  places: [...pairs.keys()],
});
const read = ({ values, slopes, places }) => places.map((at) => [values[at], slopes[at]]);
const view = (x, order) => ({ ...x, places: order.map((i) => x.places[i]) });

function combine(a, b, rule) {
  const [left, right] = [read(a), read(b)];
  return Array.from({ length: Math.max(left.length, right.length) }, (_, i) =>
    rule(left[i % left.length], right[i % right.length]),
  );
}

function write(x, pairs, { recorded = true } = {}) {
  x.places.forEach((at, i) => {
    x.values[at] = pairs[i][0];
    if (recorded) x.slopes[at] = pairs[i][1];
  });
  return x;
}

const add = ([a, da], [b, db]) => [a + b, da + db];
const mul = ([a, da], [b, db]) => [a * b, da * b + a * db];
const tanh = ([a, da]) => [Math.tanh(a), da * (1 - Math.tanh(a) ** 2)];
const relu = ([a, da]) => (a > 0 ? [a, da] : [0, 0]);
const scaled = (x) => read(x).map((pair) => mul(pair, [-0.5, 0]));
const second = (x) => view(x, x.places.length === 4 ? [2, 3] : [0, 1]);

/** Each step in Weft, and in the oracle. */
const STEPS = {
  transpose: [(a) => a.transpose(0, -1), (a) => view(a, a.places.length === 4 ? [0, 2, 1, 3] : [0, 1])],
  row: [(a) => (a.dims === 2 ? a.select(0, 1) : a.narrow(0, 0, 2)), second],
  detach: [(a) => a.detach(), (a) => ({ ...a, slopes: a.slopes.map(() => 0) })],
  clone: [(a) => a.clone(), (a) => stored(read(a))],
  tanh: [(a) => a.tanh(), (a) => stored(read(a).map(tanh))],
  add: [(a, b) => a.add(b), (a, b) => stored(combine(a, b, add))],
  mul: [(a, b) => a.mul(b), (a, b) => stored(combine(a, b, mul))],
  add_: [(a, b) => a.add_(b), (a, b) => write(a, combine(a, b, add))],
  mul_: [(a, b) => a.mul_(b), (a, b) => write(a, combine(a, b, mul))],
  copy_: [
    (a, b) => a.copy_(b),
    (a, b) =>
      write(
        a,
        combine(a, b, (_, source) => source),
      ),
  ],
  relu_: [(a) => a.relu_(), (a) => write(a, read(a).map(relu))],
  fill_: [
    (a) => a.fill_(0.75),
    (a) =>
      write(
        a,
        read(a).map(() => [0.75, 0]),
      ),
  ],
  scale_: [(a) => a.mul_(-0.5), (a) => write(a, scaled(a))],
  unrecorded: [(a) => noGrad(() => a.mul_(-0.5)), (a) => write(a, scaled(a), { recorded: false })],
  set: [
    (a, b) => (a.set(a.dims === 2 ? [1] : [null], b), a),
    (a, b) => (
      write(
        second(a),
        combine(second(a), b, (_, source) => source),
      ),
      a
    ),
  ],
};

/** What `attempt` returns, or undefined after a clear error. */
function unlessRefused(attempt) {
  try {
    return attempt();
  } catch (error) {
    assertClearError(error);
  }
}

test('a program of views and in-place writes gives the right values and gradient, or throws', () => {
  const step = fc.tuple(fc.constantFrom(...Object.keys(STEPS)), fc.nat(20), fc.nat(20));
  const counts = { tried: 0, checked: 0 };
  property(1500, { program: fc.array(step, { minLength: 2, maxLength: 9 }) }, ({ program }, draw) => {
    const [start, direction, constant] = [0, 1, 2].map(() => Array.from({ length: 4 }, () => draw.next() * 2 - 1));
    const matrix = (values) => tensor(values, { shape: [2, 2], dtype: WIDEST_FLOAT });
    const leaf = matrix(start).setRequiresGrad(true);
    const seeded = () => stored(start.map((value, i) => [value, direction[i]]));
    const known = [
      [matrix(constant), stored(constant.map((value) => [value, 0]))],
      [leaf, seeded()],
      [leaf.mul(1), seeded()],
    ];
    for (const [name, i, j] of program) {
      const [a, b] = [i, j].map((nth) => known.at(-1 - (nth % known.length)));
      const result = unlessRefused(() => STEPS[name][0](a[0], b[0]));
      if (result) known.push([result, STEPS[name][1](a[1], b[1])]);
    }
    for (const [actual, oracle] of known) {
      counts.tried++;
      const copy = unlessRefused(() => actual.clone());
      if (!copy) continue;
      const pairs = read(oracle);
      assertClose(
        copy,
        pairs.map(([value]) => value),
        'value',
      );
      const loss = copy
        .flatten()
        .mul(tensor(pairs.map((_, i) => i + 1)))
        .sum();
      const found = loss.requiresGrad
        ? unlessRefused(() => grad(loss, [leaf], { retainGraph: true, allowUnused: true }))
        : [null];
      if (!found) continue;
      const slope = (found[0] ?? matrix([0, 0, 0, 0])).mul(matrix(direction)).sum();
      assertClose(slope, [pairs.reduce((sum, [, d], i) => sum + d * (i + 1), 0)], 'slope');
      counts.checked++;
    }
  });
  assert.ok(counts.checked > 0.75 * counts.tried, `only ${counts.checked} of ${counts.tried} results could be used`);
});
