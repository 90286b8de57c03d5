// The paths that kernels take only for some sizes, layouts or values, against plain references.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import * as ml from '@weft-ml/framework';
import { ON_GPU, assertClose, offered, valuesOf } from '../helpers/compare.mjs';
import * as naive from '../helpers/reference.mjs';
import { between, lengths, pick, property, shapes, stridesOf } from '../helpers/samples.mjs';

const anyOf = (...names) => fc.constantFrom(...offered(names));
const exactly = (tensor, expected, what) => assertClose(tensor, expected, what, 0);

test('narrow integers wrap and compare as they would in int64', () => {
  const wraps = { uint8: (x) => Number(BigInt.asUintN(8, x)), int32: (x) => Number(BigInt.asIntN(32, x)) };
  property(12, { shape: shapes(1, 3, 20_000), dtype: anyOf('uint8', 'int32') }, ({ shape, dtype }, draw) => {
    const wrap = wraps[dtype];
    const value = () => wrap(BigInt(draw.below(2 ** 20)) * 4099n);
    const [a, b] = [0, 1].map(() => draw.tensor(shape, { dtype, value }));
    const each = (combine) => a.data.map((x, i) => Number(combine(BigInt(x), BigInt(b.data[i]))));
    const cases = {
      add: [(x, y) => x.add(y), (x, y) => wrap(x + y)],
      mul: [(x, y) => x.mul(y), (x, y) => wrap(x * y)],
      lt: [(x, y) => x.lt(y), (x, y) => x < y],
      abs: [(x) => x.abs(), (x) => wrap(x < 0n ? -x : x)],
      wide: [(x, y) => x.to('int64').sub(y), (x, y) => x - y],
      or: [(x, y) => x.gt(y).logicalOr(x.eq(y)), (x, y) => x >= y],
    };
    for (const [name, [run, expected]] of Object.entries(cases)) exactly(run(a.tensor, b.tensor), each(expected), name);
  });
});

test('transposing copies, and maps over crossed layouts', () => {
  const drawn = { rows: lengths(260), columns: lengths(260), batch: between(1, 3) };
  const dtypes = anyOf('uint8', 'bfloat16', 'float32', 'int64');
  property(15, { ...drawn, from: dtypes, to: dtypes }, ({ rows, columns, batch, from, to }, draw) => {
    const x = draw.integers([batch, rows, columns], 120, { dtype: from });
    const turned = naive.lanes(x.shape, [1]).flatMap((lane) => pick(x.data, lane));
    const target = ml.zeros([batch, columns, rows], { dtype: to });
    exactly(target.copy_(x.tensor.transpose(1, 2)), turned, 'copy');
    exactly(
      target.add(x.tensor.transpose(1, 2)),
      turned.map((value) => 2 * value),
      'add',
    );
  });
});

test('sort and topk on values of every size, with ties, zeros of both signs and NaN', () => {
  const specials = [NaN, 0, -0, Infinity, -Infinity, 1, 1e-30];
  const drawn = { length: lengths(140_000), rows: between(1, 2), largest: fc.boolean() };
  property(10, { ...drawn, dtype: anyOf('float32', 'float64') }, ({ length, rows, largest, dtype }, draw) => {
    const value = () => (draw.next() < 0.05 ? specials[draw.below(7)] : (draw.next() - 0.5) * 2 ** draw.below(40));
    const x = draw.tensor([rows, length], { dtype, value });
    const rising = (a, b) => Number.isNaN(a) - Number.isNaN(b) || (a > b) - (a < b);
    const orders = naive
      .lanes(x.shape, [1])
      .map((lane) => pick(x.data, lane))
      .map((row) => [...row.keys()].sort((i, j) => (largest ? -1 : 1) * rising(row[i], row[j])));
    exactly(x.tensor.argsort(1, { descending: largest }), orders.flat(), 'argsort');
    for (const k of [1, Math.ceil(length / 50), Math.ceil(length / 3)]) {
      const first = orders.flatMap((order) => order.slice(0, k));
      exactly(x.tensor.topk(k, 1, { largest }).indices, first, `top ${k}`);
    }
  });
});

test('int64 sorts across its whole range', () => {
  const values = BigInt64Array.from({ length: 3000 }, (_, i) =>
    BigInt.asIntN(64, BigInt(i) ** 7n * 0x9e3779b97f4a7c15n),
  );
  assert.deepEqual(ml.tensor(values).sort().values.toTypedArray(), values.toSorted());
});

test('tril and triu, and their gradients', () => {
  const drawn = { shape: fc.tuple(between(1, 2), lengths(90), lengths(90)), diagonal: between(-95, 95) };
  property(15, { ...drawn, upper: fc.boolean() }, ({ shape, diagonal, upper }, draw) => {
    const [x, dy] = [draw.tensor(shape), draw.tensor(shape)];
    const offset = (at) => (at % shape[2]) - (Math.floor(at / shape[2]) % shape[1]) - diagonal;
    const masked = ({ data }) => data.map((value, at) => ((upper ? offset(at) >= 0 : offset(at) <= 0) ? value : 0));
    const y = x.tensor.setRequiresGrad(true)[upper ? 'triu' : 'tril'](diagonal);
    exactly(y, masked(x));
    exactly(ml.grad(y, [x.tensor], { gradOutput: dy.tensor })[0], masked(dy), 'gradient');
  });
});

test('float remainders are exact at any ratio', { skip: ON_GPU && 'a GPU rounds them' }, () => {
  property(5, { dtype: anyOf('float32', 'float64'), spread: fc.constantFrom(4, 20, 70) }, ({ dtype, spread }, draw) => {
    const value = () => (draw.next() - 0.5 || 1) * 2 ** draw.below(spread);
    const [a, b] = [0, 1].map(() => draw.tensor([3000], { dtype, value }));
    const withDivisorsSign = (rest, divisor) => (rest !== 0 && rest < 0 !== divisor < 0 ? rest + divisor : rest);
    const expected = a.data.map((x, i) => withDivisorsSign(x % b.data[i], b.data[i]));
    exactly(a.tensor.remainder(b.tensor), expected);
  });
});

test('a group norm whose first element is an outlier keeps its precision', () => {
  const x = ml.full([1, 16, 64, 64], 0.3).add(ml.randn([1, 16, 64, 64]).mul(1e-3));
  x.set([0, 0, 0, 0], 5000);
  assertClose(ml.groupNorm(x, 1), naive.standardize(valuesOf(x), 1e-5));
});

test('nonzero and maskedSelect', () => {
  property(15, { shape: shapes(1, 4, 40_000), share: fc.constantFrom(0, 0.01, 0.6, 1) }, ({ shape, share }, draw) => {
    const mask = draw.tensor(shape, { dtype: 'bool', value: () => draw.next() < share });
    const [x, strides] = [draw.tensor(shape), stridesOf(shape)];
    const found = [...mask.data.keys()].filter((at) => mask.data[at]);
    const coordinates = found.flatMap((at) => shape.map((size, dim) => Math.floor(at / strides[dim]) % size));
    assert.deepEqual(mask.tensor.nonzero().shape, [found.length, shape.length]);
    exactly(mask.tensor.nonzero(), coordinates, 'nonzero');
    exactly(x.tensor.maskedSelect(mask.tensor), pick(x.data, found), 'maskedSelect');
  });
});

test('resampling in any layout is the product with its matrices, and its gradient with their transposes', () => {
  // Row `i` of the matrix that takes `from` elements to `to`.
  const weights = {
    nearest: (from, to, i) => (j) => Number(j === Math.floor(Math.fround(i * Math.fround(from / to)))),
    bilinear: (from, to, i) => (j) =>
      Math.max(0, 1 - Math.abs(j - Math.min(Math.max(((i + 0.5) * from) / to - 0.5, 0), from - 1))),
    mean(from, to, i) {
      const [start, end] = [Math.floor((i * from) / to), Math.ceil(((i + 1) * from) / to)];
      return (j) => (j >= start && j < end ? 1 / (end - start) : 0);
    },
  };
  const sizes = fc.tuple(between(1, 40), between(1, 40));
  const drawn = { channels: lengths(90), from: sizes, to: sizes, mode: fc.constantFrom(...Object.keys(weights)) };
  property(25, drawn, ({ channels, from, to, mode }, draw) => {
    const [x, dy] = [from, to].map((own) => draw.tensor([2, channels, ...own]).tensor);
    const [down, across] = [0, 1].map((dim) => {
      const row = (_, i) => [...Array(from[dim]).keys()].map(weights[mode](from[dim], to[dim], i));
      return ml.tensor(Array.from({ length: to[dim] }, row));
    });
    const input = (draw.below(2) ? x : x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)).setRequiresGrad(true);
    const y = mode === 'mean' ? ml.adaptiveAvgPool2d(input, to) : ml.interpolate(input, { size: to, mode });
    assertClose(y, valuesOf(down.matmul(x).matmul(across.transpose())), mode, 1e-4);
    const [dx] = ml.grad(y, [input], { gradOutput: dy });
    assertClose(dx, valuesOf(down.transpose().matmul(dy).matmul(across)), `${mode}'s gradient`, 1e-4);
  });
});

test('gradients of slices and lookups add up with those of other uses, and leave the given ones as they were', () => {
  const x = ml.arange(0, 6, 1, { dtype: 'float32' }).setRequiresGrad(true);
  const uses = () => [x.slice([1, 4]), x.indexSelect(0, [3, 3, 5]), x.flip([0]), x.add(0), x.select(0, 2), x.add(0)];
  const seeds = uses().map((use) => ml.onesLike(use));
  const [dx] = ml.grad(uses(), [x], { gradOutput: seeds });
  exactly(dx, [3, 4, 5, 6, 3, 4]);
  for (const seed of seeds) exactly(seed, Array(seed.size).fill(1));
});
