// Factorisations at sizes where their algorithms change, on hard matrices, and compiled. ops.test.mjs holds small
// cases against PyTorch; here each result must have its defining property.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as weft from '@weft-ml/framework';
import { assertClose, assertRefuses, IN_FLOAT64, ON_GPU, valuesOf } from '../helpers/compare.mjs';
import { assertLikeEager, repeat } from '../helpers/compiled.mjs';

const { linalg, eye, randn, tensor } = weft;
const T = (x) => x.transpose(-1, -2);
const assertNear = (actual, expected, what, tolerance = 1e-4) =>
  assertClose(actual, valuesOf(expected.expand(actual.shape)), what, tolerance);
const assertOrthonormal = (q, what) => assertNear(T(q).matmul(q), eye(q.shape.at(-1)), `${what} is orthonormal`);
const definite = (x) =>
  x
    .matmul(T(x))
    .div(x.shape.at(-1))
    .add(eye(x.shape.at(-2)));

test.beforeEach(() => weft.manualSeed(0));

test('factors multiply back to the matrix', () => {
  for (const shape of [
    [70, 3, 3],
    [2, 40, 9],
    [17, 33],
    [130, 130],
  ]) {
    // The second has rank 2.
    for (const a of [randn(shape), randn([...shape.slice(0, -1), 2]).matmul(randn([2, shape.at(-1)]))]) {
      const { Q, R } = linalg.qr(a, 'complete');
      assertOrthonormal(Q, 'Q');
      assertNear(Q.matmul(R.triu()), a, `Q R of ${shape}`);
      const { U, S, Vh } = linalg.svd(a);
      const rank = S.shape.at(-1);
      [U, Vh].forEach((vectors) => assertOrthonormal(vectors, 'U or Vh'));
      assertNear(
        U.narrow(-1, 0, rank)
          .mul(S.unsqueeze(-2))
          .matmul(Vh.narrow(-2, 0, rank)),
        a,
        `U S Vh of ${shape}`,
      );
      assertNear(linalg.svdvals(a), S.sort(-1, { descending: true }).values, 'svdvals');
    }
    const a = definite(randn(shape));
    const { eigenvalues, eigenvectors } = linalg.eigh(a);
    assertNear(eigenvectors.mul(eigenvalues.unsqueeze(-2)).matmul(T(eigenvectors)), a, `V L Vᵀ of ${shape}`);
    const lower = linalg.cholesky(a);
    assertNear(lower.matmul(T(lower)), a, `L Lᵀ of ${shape}`);
    assertNear(linalg.logdet(a), eigenvalues.log().sum(-1), 'logdet');
  }
});

test('svd keeps its digits on sparse matrices, where dividing the problem may not', () => {
  // Unchecked, faer's result for each of these is out by a thousandth or more.
  for (const seed of [42, 44, 94]) {
    weft.manualSeed(seed);
    const a = weft.rand([70, 70]).lt(0.015).to('float32');
    const { U, S, Vh } = linalg.svd(a);
    assertNear(U.mul(S).matmul(Vh), a, 'U S Vh');
    assertNear(linalg.svdvals(a), S, 'svdvals');
  }
});

test('solutions satisfy their systems', () => {
  for (const [size, columns] of [
    [5, 300],
    [70, 129],
  ]) {
    const [a, b] = [definite(randn([2, size, size])), randn([2, size, columns])];
    const swapped = a.roll(3, -2);
    assertNear(swapped.matmul(linalg.solve(swapped, b)), b, 'solve');
    assertNear(swapped.matmul(linalg.inv(swapped)), eye(size), 'inv');
    assertNear(a.matmul(linalg.choleskySolve(b, linalg.cholesky(a))), b, 'choleskySolve');
    assertNear(linalg.matrixExp(a).matmul(linalg.matrixExp(a.neg())), eye(size), 'matrixExp');
  }
});

test('a tall float32 matrix keeps its small singular values', () => {
  const x = weft.linspace(0, 1, 5000);
  const a = weft.stack([weft.onesLike(x), x.mul(1e-3).add(1)], 1);
  const { Q, R } = linalg.qr(a);
  assertNear(Q.matmul(R), a, 'Q R', 1e-6);
  // The product of the two is the area that the columns span.
  assertClose(linalg.svdvals(a).prod(), [(5000 * 1e-3) / Math.sqrt(12)], 'area', 1e-3);
});

test('entries near the ends of the range neither overflow nor vanish', IN_FLOAT64, () => {
  const a = tensor(
    [
      [3, 0],
      [4, 5],
    ],
    { dtype: 'float64' },
  );
  for (const scale of [1e-300, 1e300]) {
    assertClose(linalg.svdvals(a.mul(scale)).div(scale), [Math.sqrt(45), Math.sqrt(5)]);
    assertClose(linalg.eigvalsh(a.mul(scale)).div(scale), [4 - Math.sqrt(17), 4 + Math.sqrt(17)]);
  }
});

test('an error says which matrix of the batch has no result', () => {
  const batch = eye(3).tile([2, 40, 1, 1]);
  for (const place of [
    [1, 30],
    [1, 7],
  ])
    batch.set([...place, 1, 1], 0);
  assertRefuses('cholesky', () => linalg.cholesky(batch), /at \[1, 7\] in the batch is not: its leading 2 by 2/);
  const singular = /the matrix at \[1, 7\] in the batch is singular/;
  assertRefuses('inv', () => linalg.inv(batch), singular);
  assertRefuses('solve', () => linalg.solve(batch, randn([5, 1, 1, 3, 2])), singular);
  assertRefuses('solveTriangular', () => linalg.solveTriangular(batch, randn([3, 1]), { upper: true }), singular);
  assertRefuses('inv', () => linalg.inv(weft.zeros([2, 2])), /but the matrix is singular/);
});

test('NaN and infinity give an error, or stay in their own matrix', () => {
  const b = randn([20, 1]);
  for (const value of [NaN, Infinity, -Infinity]) {
    const a = definite(randn([2, 20, 20]));
    a.set([1, 11, 4], value);
    for (const op of ['svd', 'svdvals', 'eigh', 'eigvalsh', 'pinv', 'cholesky']) {
      assertRefuses(op, () => linalg[op](a), /at \[1\] in the batch/);
    }
    for (const op of [(m) => linalg.qr(m).R, linalg.matrixExp, linalg.det]) {
      assert.deepEqual(op(a).isFinite().reshape(2, -1).all(1).toArray(), [true, false]);
    }
    assertNear(linalg.solve(a, b).select(0, 0), linalg.solve(a.select(0, 0), b), 'the finite matrix');
  }
});

test('a gradient that does not exist is an error', () => {
  const tall = randn([4, 2], { requiresGrad: true });
  assert.throws(() => linalg.qr(tall, 'complete').Q.sum().backward(), /no gradient in mode 'complete'/);
  const singular = weft.ones([2, 2], { requiresGrad: true });
  assert.throws(() => linalg.logdet(singular).backward(), /singular/);
  assert.throws(() => weft.grad(linalg.det(singular), [singular], { createGraph: true }), /singular/);
});

test("matrixExp's gradient keeps its digits under a large upstream one", () => {
  const [a, upstream] = [randn([4, 4], { requiresGrad: true }), randn([4, 4])];
  const gradient = (scale) => weft.grad(linalg.matrixExp(a), [a], { gradOutput: upstream.mul(scale) })[0].div(scale);
  assertNear(gradient(2 ** 30), gradient(1), 'gradient', 1e-6);
});

test('a compiled step replays factorisations, their gradients and their errors', () => {
  const lossOf = (x) => {
    const [a, b] = [definite(x), x.narrow(-1, 0, 2)];
    const { eigenvectors } = linalg.eigh(a);
    const terms = [
      linalg.choleskySolve(b, linalg.cholesky(a)),
      linalg.solve(a, b),
      linalg.lstsq(b, a).solution,
      linalg.det(a),
      linalg.qr(x).Q,
      linalg.matrixNorm(x, 'nuc'),
      linalg.matrixExp(x.div(4)),
      eigenvectors.square(),
    ];
    return terms.map((term) => term.sin().sum()).reduce((total, term) => total.add(term));
  };
  assertLikeEager((wrap) => {
    const step = wrap((x) => weft.grad(lossOf(x), [x])[0]);
    return repeat(5, () => step(randn([2, 4, 4], { requiresGrad: true })));
  }, 1e-3);

  const factor = weft.compile((a) => linalg.cholesky(a));
  repeat(4, () => factor(eye(2)));
  assert.throws(() => factor(eye(2).neg()), /cholesky: needs positive definite/);
  assertClose(factor(eye(2).mul(4)), [2, 0, 0, 2]);
});

test('profile shows the work that the host did', () => {
  const a = eye(3);
  const { rows, cpuKernels } = weft.profile(() => linalg.cholesky(a));
  assert.ok(rows.some(({ kernel, op }) => kernel === 'HostCholesky' && op === 'cholesky'));
  assert.equal(cpuKernels, ON_GPU ? 1 : rows.length);
});
