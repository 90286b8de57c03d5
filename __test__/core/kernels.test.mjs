// The required kernels on random shapes, strides and broadcasts, against naive float64 references.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { cat, embedding, grad, linear } from '@weft-ml/framework';
import { assertClose, valuesOf, offered } from '../helpers/compare.mjs';
import * as naive from '../helpers/reference.mjs';
import { between, lengths, pick, property, shapes, sizeOf } from '../helpers/samples.mjs';

const anyOf = (...names) => fc.constantFrom(...offered(names));
const floats = anyOf('float32', 'float64');
const numbers = anyOf('float32', 'float64', 'int32', 'int64');
const dtypes = anyOf('float32', 'float64', 'float16', 'bfloat16', 'int32', 'int64', 'uint8', 'bool');
const LARGE = 140_000;

test('unary maps', () => {
  const ops = {
    exp: Math.exp,
    tanh: Math.tanh,
    sin: Math.sin,
    sigmoid: (x) => 1 / (1 + Math.exp(-x)),
    floor: Math.floor,
  };
  property(
    30,
    { shape: shapes(0, 4, LARGE), dtype: floats, op: fc.constantFrom(...Object.keys(ops)) },
    ({ shape, dtype, op }, draw) => {
      const x = draw.tensor(shape, { dtype });
      assertClose(x.tensor[op](), x.data.map(ops[op]));
    },
  );
});

test('broadcast maps and their gradients', () => {
  property(30, { shape: shapes(1, 5, LARGE), dtype: floats }, ({ shape, dtype }, draw) => {
    const inputs = [draw.within(shape), draw.within(shape), shape].map((own) => draw.tensor(own, { dtype }));
    const [a, b, c] = inputs.map(({ tensor }) => tensor.setRequiresGrad(true));
    const [as, bs, cs] = inputs.map((input) => naive.broadcast(input, shape));
    const result = a.mul(b).sub(c);
    assertClose(
      result,
      as.map((value, i) => value * bs[i] - cs[i]),
    );
    const [da] = grad(result, [a], { gradOutput: c.detach() });
    assertClose(
      da,
      naive.sumTo(
        a.shape,
        shape,
        bs.map((value, i) => value * cs[i]),
      ),
      'gradient',
      1e-4,
    );
  });
});

test('casts, selects and joins', () => {
  property(30, { shape: shapes(1, 4, LARGE / 2), from: dtypes, to: dtypes }, ({ shape, from, to }, draw) => {
    const [a, b] = [from, to].map((dtype) => draw.integers(shape, [from, to].includes('bool') ? 2 : 200, { dtype }));
    const mask = draw.integers(draw.within(shape), 2, { dtype: 'bool' });
    assertClose(a.tensor.to(to), a.data);
    const chosen = naive.broadcast(mask, shape).map((keep, i) => (keep ? a : b).data[i]);
    assertClose(a.tensor.where(mask.tensor, b.tensor), chosen);
    const dim = draw.below(shape.length);
    const joined = cat([a.tensor, b.tensor], dim);
    [a, b].forEach(({ data }, nth) => assertClose(joined.narrow(dim, nth * shape[dim], shape[dim]), data));
  });
});

test('writes through strided views', () => {
  property(20, { shape: shapes(1, 4, LARGE), dtype: numbers }, ({ shape, dtype }, draw) => {
    const [x, y] = [shape, draw.within(shape)].map((own) => draw.integers(own, 99, { dtype, repeats: false }));
    x.tensor.add_(y.tensor);
    assertClose(
      x.tensor,
      naive.broadcast(y, shape).map((value, i) => value + x.data[i]),
    );
  });
});

test('reductions over any dims', () => {
  property(40, { shape: shapes(1, 4, LARGE), dtype: numbers }, ({ shape, dtype }, draw) => {
    const x = draw.integers(shape, 50, { dtype });
    const dim = draw.below(shape.length);
    const dims = shape.map((_, i) => i).filter((i) => i === dim || draw.next() < 0.4);
    assertClose(x.tensor.sum(dims), naive.reduce(x, dims, naive.sum), 'sum');
    assertClose(x.tensor.max(dims), naive.reduce(x, dims, naive.max), 'max');
    assertClose(
      x.tensor.argmax(dim),
      naive.reduce(x, [dim], (lane) => lane.indexOf(naive.max(lane))),
      'argmax',
    );
  });
});

test('a NaN anywhere reaches max, min and their positions', () => {
  property(15, { length: lengths(LARGE), dtype: floats }, ({ length, dtype }, draw) => {
    const [x, at] = [draw.tensor([length], { dtype, repeats: false }).tensor, draw.below(length)];
    x.narrow(0, at, 1).fill_(NaN);
    assert.deepEqual(
      [x.max(), x.min(), x.argmax(), x.argmin()].map((result) => result.item()),
      [NaN, NaN, at, at],
    );
  });
});

test('scans and stable sorts', () => {
  property(
    20,
    { shape: shapes(1, 3, 40_000), dtype: numbers, descending: fc.boolean() },
    ({ shape, dtype, descending }, draw) => {
      const [x, dim] = [draw.integers(shape, 30, { dtype }), draw.below(shape.length)];
      const running = (lane, total = 0) => lane.map((value) => (total += value));
      assertClose(x.tensor.cumsum(dim), naive.mapLanes(x, [dim], running), 'cumsum');
      const order = (lane) => [...lane.keys()].sort((i, j) => (descending ? lane[j] - lane[i] : lane[i] - lane[j]));
      const { values, indices } = x.tensor.sort(dim, { descending });
      assertClose(indices, naive.mapLanes(x, [dim], order), 'indices');
      assertClose(
        values,
        naive.mapLanes(x, [dim], (lane) => pick(lane, order(lane))),
        'values',
      );
    },
  );
});

test('gather and scatterAdd with repeated indices', () => {
  property(25, { shape: shapes(1, 3, 70_000), size: between(1, 9), dtype: numbers }, ({ shape, size, dtype }, draw) => {
    const dim = draw.below(shape.length);
    const [x, source] = [shape.with(dim, size), shape].map((own) => draw.integers(own, 9, { dtype }));
    const index = draw.integers(shape, size, { dtype: draw.below(2) ? 'int64' : 'int32' });
    const [gathered, added, xLanes] = [new Float64Array(sizeOf(shape)), x.data.slice(), naive.lanes(x.shape, [dim])];
    naive.lanes(shape, [dim]).forEach((lane, nth) => {
      for (const at of lane) {
        gathered[at] = x.data[xLanes[nth][index.data[at]]];
        added[xLanes[nth][index.data[at]]] += source.data[at];
      }
    });
    assertClose(x.tensor.gather(dim, index.tensor), gathered, 'gather');
    assertClose(x.tensor.scatterAdd(dim, index.tensor, source.tensor), added, 'scatterAdd');
  });
});

test('embedding and its gradient', () => {
  property(15, { shape: shapes(2, 2, LARGE), count: between(1, 9) }, ({ shape: [length, width], count }, draw) => {
    const [ids, weight, dy] = [
      draw.integers([length], count),
      draw.tensor([count, width]),
      draw.tensor([length, width]),
    ];
    const result = embedding(ids.tensor, weight.tensor.setRequiresGrad(true));
    const sources = dy.data.map((_, i) => ids.data[Math.floor(i / width)] * width + (i % width));
    assertClose(result, pick(weight.data, sources));
    const sums = new Float64Array(count * width);
    sources.forEach((source, i) => (sums[source] += dy.data[i]));
    assertClose(grad(result, [weight.tensor], { gradOutput: dy.tensor })[0], sums, 'gradient', 1e-3);
  });
});

test('batched matmul and linear are exact on small whole numbers', () => {
  const drawn = { sizes: fc.tuple(lengths(130), lengths(520), lengths(130)), batch: shapes(0, 2, 3), dtype: numbers };
  property(40, drawn, ({ sizes: [m, k, n], batch, dtype }, draw) => {
    const [a, b] = [
      [...batch, m, k],
      [...draw.within(batch), k, n],
    ].map((own) => draw.integers(own, 7, { dtype }));
    const expected = naive.matmul(a, b, batch);
    assertClose(a.tensor.matmul(b.tensor), expected, 'matmul', 0);
    if (b.shape.length > 2) return;
    const bias = draw.integers([n], 7, { dtype });
    const result = linear(a.tensor, b.tensor.transpose(), bias.tensor);
    assert.deepEqual(
      valuesOf(result),
      Array.from(expected, (value, i) => value + bias.data[i % n]),
    );
  });
});
