import assert from 'node:assert/strict';
import { test } from 'node:test';
import { isDeepStrictEqual } from 'node:util';
import * as ml from '@weft-ml/framework';

const t = (data, dtype) => ml.tensor(data, { dtype });

test('deep equality looks at shape, dtype and values', () => {
  const x = t([1, 2, NaN, 0]);
  assert.deepEqual({ x: [x] }, { x: [t([1, 2, NaN, -0])] });
  assert.deepEqual(ml.ones([2, 3]).cumsum(1).transpose(0, 1), t([1, 1, 2, 2, 3, 3]).reshape(3, 2));
  for (const other of [t([1, 3, NaN, 0]), x.reshape(2, 2), x.to('float64'), x.slice([0, 2]), [1, 2, NaN, 0]]) {
    assert.equal(isDeepStrictEqual(x, other), false);
  }
  assert.notDeepEqual(ml.zeros([0, 2]), ml.zeros([2, 0]));
  assert.notDeepEqual(t([2n ** 60n]), t([2n ** 60n + 1n]));
  assert.throws(() => assert.deepEqual(t([1, 2]), t([1, 3])), /float32 \[2\] of 1, 2[^]*of 1, 3/);
});

test('deep equality sees every value of a large tensor, and later writes', () => {
  for (const dtype of ['float32', 'bfloat16', 'int64', 'uint8']) {
    const [x, y] = [0, 0].map(() => ml.ones([1000], { dtype }));
    assert.deepEqual(x, y);
    y.slice([999, 1000]).zero_();
    assert.notDeepEqual(x, y);
  }
  assert.deepEqual(ml.zeros([100]), ml.zeros([100]).neg());
});

test('a freed tensor equals only itself', () => {
  const [x, y] = [t(1), t(1)];
  for (const tensor of [x, y]) tensor.free();
  assert.notDeepEqual(x, y);
  assert.deepEqual([x], [x]);
});

test('equal needs the same shape and values, as in PyTorch', () => {
  assert.equal(t([1, 2]).equal(t([1, 2], 'int64')), true);
  assert.equal(t([1, 1]).equal(t([1])), false);
  assert.equal(t([1, 2]).equal(t([1, 3])), false);
  assert.equal(t([NaN]).equal(t([NaN])), false);
  assert.equal(ml.zeros([0]).equal(ml.zeros([0])), true);
  assert.throws(() => t(1).equal(1), /^Error: equal: needs a tensor, got 1/);
});

test('allClose broadcasts, and scales rtol by its second argument', () => {
  assert.equal(ml.allClose(t([1, 1.000001]), t(1)), true);
  assert.equal(ml.allClose(t([1, 1.001]), t(1)), false);
  assert.equal(ml.allClose(t(1), t(2), { rtol: 0.5 }), true);
  assert.equal(ml.allClose(t(2), t(1), { rtol: 0.5 }), false);
  assert.equal(ml.allClose(t(2), t(1), { atol: 1 }), true);
  assert.equal(ml.allClose(t([NaN]), t([NaN])), false);
  assert.equal(ml.allClose(t([NaN, Infinity]), t([NaN, Infinity]), { equalNan: true }), true);
  assert.throws(() => ml.allClose(t(1), t(1), { rtol: -1 }), /^Error: allClose: rtol must be/);
  assert.throws(() => ml.allClose(t([1, 2]), t([1, 2, 3])), /^Error: allClose: /);
});

test('assertClose takes its tolerance from the dtype, and says where values differ', () => {
  ml.assertClose(t([1, 100]), t([1.000001, 100.0001]));
  ml.assertClose(t([1], 'bfloat16'), t([1.01], 'bfloat16'));
  ml.assertClose(t([0.1, Infinity]), [0.1, Infinity]);
  ml.assertClose(t(1), t(1, 'float64'), { checkDtype: false });
  ml.assertClose(t(NaN), t(NaN), { equalNan: true });
  ml.assertClose(t(1), t(1.5), { rtol: 0, atol: 0.5 });
  const failures = [
    [t([[1, 2, 3]]), t([[1, 2, 5]]), /1 of 3 values[^]*absolute difference: 2 at \[0, 2\].*expected 5, got 3/],
    [t(1, 'float64'), t(1.000001, 'float64'), /1 of 1 values/],
    [t([2n ** 60n]), t([2n ** 60n + 1n]), /absolute difference: 1 /],
    [t(NaN), t(NaN), /NaN/],
    [t(1), t(Infinity), /Infinity/],
    [t([1]), t(1), /expected shape \[\], got \[1\]/],
    [t(1), t(1, 'float64'), /expected dtype float64, got float32/],
    [{ a: [t(1), t(2)] }, { a: [t(1), t(3)] }, /in \['a'\]\[1\], 1 of 1/],
    [{ a: t(1) }, { a: t(1), b: t(1) }, /expected a key 'b'/],
    [[t(1)], [t(1), t(1)], /expected an array of 2/],
  ];
  for (const [actual, expected, message] of failures) assert.throws(() => ml.assertClose(actual, expected), message);
  assert.throws(() => ml.assertClose(t(1), t(2), { msg: 'mine' }), /^Error: mine$/);
  assert.throws(() => ml.assertClose(t(1), t(1), { rtol: 1 }), /needs both rtol and atol/);
});

test('JSON holds what makes the tensor again', () => {
  for (const x of [t([[1.5, 2]]), t([true, false]), t(7, 'int64'), ml.zeros([0, 3], { dtype: 'float16' })]) {
    const { data, ...options } = JSON.parse(JSON.stringify(x));
    assert.deepEqual(ml.tensor(data, options), x);
  }
});

test('to takes a device and a dtype, a tensor, and copy', () => {
  const x = t([1, 2]);
  assert.equal(x.to('cpu', 'float64').dtype, 'float64');
  assert.equal(x.to('cpu', { dtype: 'int32' }).dtype, 'int32');
  assert.equal(x.to(t(1, 'float16')).dtype, 'float16');
  assert.equal(x.to(x.device, 'float32'), x);
  x.to('float32', { copy: true }).zero_();
  assert.deepEqual(x.toArray(), [1, 2]);
  assert.throws(() => x.to('float64', 'int32'), /^Error: to: needs one dtype/);
  assert.throws(() => x.to('cpu', 'double64'), /^Error: to: /);
  assert.throws(() => x.to('cpu', { memoryFormat: 1 }), /^Error: to: unknown option/);
});

test("assertClose compares the names in an optimizer's state exactly", () => {
  const stateOf = (name) => new ml.Adam([{ params: [new ml.Parameter([1])], name }]).stateDict();
  ml.assertClose(stateOf('body'), stateOf('body'));
  assert.throws(() => ml.assertClose(stateOf('body'), stateOf('head')), /\['name'\], expected 'head', got 'body'/);
  assert.throws(() => ml.assertClose({ grad: null }, { grad: t(1) }), /expected a Tensor, got null/);
  assert.throws(() => ml.assertClose(null, null), /needs numbers or booleans/);
});
