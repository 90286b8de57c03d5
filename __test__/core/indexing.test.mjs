// What the op tables cannot say about indexing, views and short names.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { assertClose, assertRefuses, IN_FLOAT64 } from '../helpers/compare.mjs';

const ids = (...values) => ml.tensor(values, { dtype: 'int64' });
const grid = () => ml.arange(6).float().reshape(2, 3).clone();

test('a plain array is a range, and a typed one lists positions', () => {
  assertClose(grid().index(null, [0, 2]), [0, 1, 3, 4]);
  assertClose(grid().index(null, Int32Array.of(0, 2)), [0, 2, 3, 5]);
  assertClose(grid().indexPut_(['...', BigInt64Array.of(-1n)], 9), [0, 1, 9, 3, 4, 9]);
  assertRefuses('index', () => grid().index('...', 0, '...'), /one '\.\.\.'/);
  assertRefuses('index', () => grid().index(0, ids(-4)), /index -4 is out of range for dim 1, which has size 3/);
  assertRefuses('indexPut_', () => grid().indexPut_(ids(0), 1), /must be an array/);
});

test('writes reach the base of a view, whether or not its indexed dims can be joined', () => {
  const x = grid();
  x.T.indexPut_([ids(2, 0), ids(0, 1)], ml.tensor([7, 8]));
  x.select(0, 1).indexAdd_(0, [1, 1], ml.tensor([10, 20]));
  x.narrow(1, 0, 2).indexPut_([x.narrow(1, 0, 2).lt(2)], ml.tensor([-1, -2]));
  assertClose(x, [-1, -2, 7, 8, 34, 5]);
});

test('a write reads its own tensor as it was', () => {
  const [x, order] = [ml.tensor([1, 2, 3]), ids(1, 2, 0)];
  assertClose(x.scatter_(0, order, x), [3, 1, 2]);
  assertClose(x.indexPut_([order], x), [2, 3, 1]);
  assertClose(order.scatter_(0, order, ids(5, 6, 7)), [7, 5, 6]);
  assertClose(x.narrow(0, 1, 2).addcmul_(x.narrow(0, 0, 2), x.narrow(0, 0, 2)), [7, 10]);
});

test('writes by index keep the rules of other in-place writes', () => {
  const leaf = ml.ones([3], { requiresGrad: true });
  assertRefuses('indexPut_', () => leaf.indexPut_([ids(0)], 2), /leaf/);
  assertRefuses('scatter_', () => leaf.mul(2).narrow(0, 0, 2).scatter_(0, [0], 2), /through a view/);
  assertRefuses(
    'indexAdd_',
    () =>
      ml
        .ones([1])
        .expand(3)
        .indexAdd_(0, [0], ml.ones([1])),
    /overlap/,
  );
  const saved = ml.ones([3]);
  const loss = leaf.mul(saved).sum();
  saved.indexPut_([ids(0)], 2);
  assert.throws(() => loss.backward(), /modified in place/);
});

test('16-bit sums by index do not stall', () => {
  const at = ml.zeros([1000], { dtype: 'int64' });
  assertClose(ml.zeros([1]).bfloat16().indexPut_([at], 1, { accumulate: true }), [1000]);
});

test('windows that overlap cannot be written to, and others can', () => {
  const x = ml.zeros([5]);
  assertRefuses('add_', () => x.unfold(0, 3, 2).add_(1), /overlap/);
  x.unfold(0, 2, 3).add_(1);
  assertClose(x, [1, 1, 0, 1, 1]);
  assertClose(x.unfold(0, 3, 1).matmul(ml.tensor([1, 10, 100])), [11, 101, 110]);
});

test('T reverses the dims and mT swaps the last two, as views on the tape', () => {
  const x = ml.zeros([2, 3, 4]);
  assert.deepEqual([x.T.shape, x.mT.shape, ml.ones([]).mT.shape, x.numel()], [[4, 3, 2], [2, 4, 3], [], 24]);
  x.T.set([3, 0, 1], 5);
  assert.equal(x.mT.get([1, 3, 0]), 5);
  const w = ml.ones([3, 2], { requiresGrad: true });
  assertClose(ml.grad(w.T.mul(grid()).sum(), [w])[0], [0, 3, 1, 4, 2, 5]);
  assertRefuses('mT', () => ml.ones([2]).mT, /matrix/);
});

test('short names convert', IN_FLOAT64, () => {
  const x = ml.tensor([1.5]);
  const dtypes = [x.long(), x.int(), x.bool(), x.half(), x.bfloat16(), x.double(), x.int().float(), x.typeAs(ids())];
  assert.equal(dtypes.map(({ dtype }) => dtype).join(), 'int64,int32,bool,float16,bfloat16,float64,float32,int64');
  assert.deepEqual([ml.emptyLike(ids(1, 2)).dtype, ml.emptyLike(grid()).shape], ['int64', [2, 3]]);
  assertRefuses('typeAs', () => x.typeAs('int64'), /must be a tensor/);
});

test('unique names its results, and refuses a gradient', () => {
  assert.deepEqual(Object.keys(ids(1).unique({ returnCounts: true })), ['values', 'counts']);
  const values = ml.ones([2], { requiresGrad: true }).unique();
  assert.throws(() => values.sum().backward(), /unique has no gradient/);
});

test("lgamma's derivatives at 1 are -γ and then (-1)ⁿ (n - 1)! ζ(n)", IN_FLOAT64, () => {
  const x = ml.ones([], { dtype: 'float64', requiresGrad: true });
  let y = x.lgamma();
  for (const expected of [-0.5772156649015329, Math.PI ** 2 / 6, -2 * 1.2020569031595942, Math.PI ** 4 / 15]) {
    [y] = ml.grad(y, [x], { createGraph: true });
    assertClose(y, [expected], 'derivative', 1e-12);
  }
});

test('a circular margin wraps around what a negative amount has left', () => {
  const x = ml.tensor([[1, 2, 3, 4]], { requiresGrad: true });
  const wrapped = (amounts) => ml.pad(x, amounts, { mode: 'circular' });
  assertClose(wrapped([-1, 2]), [2, 3, 4, 2, 3]);
  assertClose(wrapped([1, -2]), [2, 1, 2]);
  assertClose(ml.grad(wrapped([-1, 2]).sum(), [x])[0], [0, 2, 2, 1]);
  assertRefuses('pad', () => wrapped([-3, 2]), /too short/);
});
