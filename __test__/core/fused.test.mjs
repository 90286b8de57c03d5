// The fused kernels on random shapes and strides. Values are checked against naive float64 references,
// and gradients against the same op in float64, which runs as its decomposition.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import * as weft from '@weft-ml/framework';
import { assertClose, valuesOf, offered, HAS_FLOAT64 } from '../helpers/compare.mjs';
import * as naive from '../helpers/reference.mjs';
import { between, lengths, property, shapes } from '../helpers/samples.mjs';

/** `expected` gives the values, or makes them from the result's shape. A random subset of the inputs gets gradients. */
function checkFused(op, samples, expected, draw, tolerance = 1e-4) {
  const always = draw.below(samples.length);
  const wanted = samples.map((_, i) => i === always || draw.next() < 0.7);
  let dy;
  const [fused, decomposed] = ['float32', 'float64'].map((dtype) => {
    const device = dtype === 'float64' && !HAS_FLOAT64 ? 'cpu' : weft.defaultDevice();
    const inputs = samples.map(({ tensor }, i) => tensor.to(device).to(dtype).detach().setRequiresGrad(wanted[i]));
    const result = op(...inputs);
    if (typeof expected === 'function') expected = expected(result.shape);
    assertClose(result, expected, `${dtype} result`);
    dy ??= draw.tensor(result.shape).tensor;
    return weft.grad(
      result,
      inputs.filter((_, i) => wanted[i]),
      { gradOutput: dy.to(device).to(dtype) },
    );
  });
  fused.forEach((gradient, i) => assertClose(gradient, valuesOf(decomposed[i]), `gradient ${i}`, tolerance));
}

/** `values * weight + bias`, with the parameters laid along `dim`. */
function affine(values, shape, dim, ...parameters) {
  const along = shape.map((size, i) => (i === dim ? size : 1));
  const [weight, bias] = parameters.map(({ data }) => naive.broadcast({ shape: along, data }, shape));
  return values.map((value, i) => value * weight[i] + (bias?.[i] ?? 0));
}

const LARGE = 70_000;
const EPS = 0.01;

test('softmax and logSoftmax', () => {
  property(25, { shape: shapes(1, 3, LARGE), log: fc.boolean(), last: fc.boolean() }, ({ shape, log, last }, draw) => {
    const [x, dim] = [draw.tensor(shape), last ? shape.length - 1 : draw.below(shape.length)];
    const logs = naive.mapLanes(x, [dim], naive.logSoftmax);
    // Scaled, so that the tolerance means something on long rows.
    const op = (t) => (log ? t.logSoftmax(dim) : t.softmax(dim).mul(shape[dim]));
    checkFused(op, [x], log ? logs : logs.map((value) => Math.exp(value) * shape[dim]), draw);
  });
});

test('cross entropy, with ignored rows and large logits', () => {
  property(25, { shape: shapes(2, 2, LARGE), centre: fc.constantFrom(0, -100, 1e6) }, ({ shape, centre }, draw) => {
    const [rows, classes] = shape;
    const x = draw.tensor(shape, { value: () => Math.fround(centre + 8 * draw.next()) });
    const labels = draw.tensor([rows], { dtype: 'int64', value: () => (draw.below(5) ? draw.below(classes) : -100) });
    const logs = naive.mapLanes(x, [1], naive.logSoftmax);
    const losses = labels.data.map((label, row) => (label < 0 ? 0 : -logs[row * classes + label]));
    checkFused(
      (t) => weft.crossEntropyLoss(t, labels.tensor.to(t.device), { reduction: 'none' }),
      [x],
      losses,
      draw,
      1e-5,
    );
  });
});

test('layerNorm and rmsNorm', () => {
  property(25, { shape: shapes(1, 3, LARGE), centred: fc.boolean() }, ({ shape, centred }, draw) => {
    const last = shape.length - 1;
    const [x, ...parameters] = [shape, [shape[last]], [shape[last]]]
      .slice(0, centred ? 3 : 2)
      .map((s) => draw.tensor(s));
    const standard = naive.mapLanes(x, [last], (lane) => naive.standardize(lane, EPS, centred));
    const op = (...inputs) => (centred ? weft.layerNorm : weft.rmsNorm)(...inputs, EPS);
    checkFused(op, [x, ...parameters], affine(standard, shape, last, ...parameters), draw);
  });
});

test('groupNorm and batchNorm', () => {
  property(
    25,
    { sizes: shapes(4, 4, LARGE), batch: fc.boolean() },
    ({ sizes: [n, groups, size, length], batch }, draw) => {
      const shape = [n, groups * size, length + 1];
      const [x, ...parameters] = [shape, [shape[1]], [shape[1]]].map((own) => draw.tensor(own));
      const [grouped, dims] = batch ? [shape, [0, 2]] : [[n, groups, size * shape[2]], [2]];
      const standard = naive.mapLanes({ ...x, shape: grouped }, dims, (lane) => naive.standardize(lane, EPS));
      const op = (t, weight, bias) =>
        batch
          ? weft.batchNorm(t, undefined, undefined, { weight, bias, eps: EPS, training: true })
          : weft.groupNorm(t, groups, { weight, bias, eps: EPS });
      // A parameter's gradient sums a rounding for each position.
      const tolerance = Math.max(1e-4, 1e-8 * n * length);
      checkFused(op, [x, ...parameters], affine(standard, shape, 1, ...parameters), draw, tolerance);
    },
  );
});

test('norms are accurate where the mean dwarfs the spread', () => {
  property(4, { length: between(100, 5000), mean: fc.constantFrom(1e4, -1e6) }, ({ length, mean }, draw) => {
    const x = draw.tensor([1, 1, length], { value: () => Math.fround(mean + 3 * draw.next()), repeats: false });
    const expected = naive.standardize(x.data, 1e-5);
    assertClose(weft.layerNorm(x.tensor), expected, 'layerNorm');
    assertClose(weft.groupNorm(x.tensor, 1), expected, 'groupNorm');
    assertClose(weft.batchNorm(x.tensor, undefined, undefined, { training: true }), expected, 'batchNorm');
  });
});

test('batchNorm moves its running statistics, with the unbiased variance', () => {
  for (const dtype of offered(['float32', 'float64', 'bfloat16'])) {
    const [x, mean, variance] = [
      [
        [1, 2],
        [3, 6],
        [5, 1],
      ],
      [0, 10],
      [1, 1],
    ].map((data) => weft.tensor(data, { dtype }));
    weft.batchNorm(x, mean, variance, { training: true });
    assertClose(mean, [0.3, 9.3]);
    assertClose(variance, [1.3, 1.6]);
  }
});

test('a softmax over millions of classes sums to 1', () => {
  const logits = weft.full([2 ** 22 + 3], 0.1);
  assertClose(logits.softmax().sum(), [1]);
  assertClose(weft.crossEntropyLoss(logits.unsqueeze(0), [7]), [Math.log(logits.size)]);
});

const pairs = (min, max) => fc.tuple(between(min, max), between(min, max));
const windows = fc.record({ size: pairs(1, 4), stride: pairs(1, 3), padding: pairs(0, 2), dilation: pairs(1, 2) });
const imageFor = ({ size, dilation }, spare) => spare.map((extra, i) => (size[i] - 1) * dilation[i] + 1 + extra);

test('conv2d', () => {
  const drawn = {
    window: windows,
    spare: pairs(0, 12),
    n: between(1, 3),
    groups: between(1, 3),
    depth: lengths(17),
    filters: lengths(33),
  };
  property(20, drawn, ({ window, spare, n, groups, depth, filters }, draw) => {
    const [{ size, ...options }, image] = [window, imageFor(window, spare)];
    const inputs = [[n, groups * depth, ...image], [groups * filters, depth, ...size], [groups * filters]].map((s) =>
      draw.tensor(s),
    );
    const expected = (shape) => naive.conv2d(...inputs, groups, naive.windows(image, shape.slice(2), window));
    checkFused((x, weight, bias) => weft.conv2d(x, weight, bias, { ...options, groups }), inputs, expected, draw);
  });
});

test('3 by 3 convolutions with many channels and pixels', () => {
  const channels = fc.constantFrom(16, 32, 80);
  const drawn = { image: pairs(11, 15), padding: pairs(0, 3), depth: channels, filters: channels };
  property(4, drawn, ({ image, padding, depth, filters }, draw) => {
    const window = { size: [3, 3], stride: [1, 1], padding, dilation: [1, 1] };
    const inputs = [[3, depth, ...image], [filters, depth, 3, 3], [filters]].map((shape) => draw.tensor(shape));
    const expected = (shape) => naive.conv2d(...inputs, 1, naive.windows(image, shape.slice(2), window));
    checkFused((x, weight, bias) => weft.conv2d(x, weight, bias, { padding }), inputs, expected, draw);
  });
});

test('in those, a huge or infinite input reaches only the outputs whose windows hold it', () => {
  for (const value of [2 ** 100, Infinity]) {
    const [x, weight] = [weft.zeros([2, 16, 16, 16]), weft.ones([16, 16, 3, 3], { requiresGrad: true })];
    x.set([0, 0, 5, 8], value);
    const y = weft.conv2d(x, weight, null, { padding: 1 });
    const expected = weft.zerosLike(y);
    expected.set([0, null, [4, 7], [7, 10]], value);
    assert.deepEqual(valuesOf(y), valuesOf(expected));
    assert.deepEqual(valuesOf(weft.grad(y.sum(), [weight])[0].slice(0, 0)), Array(9).fill(value));
  }
});

test('maxPool2d, with ties, and avgPool2d', () => {
  const drawn = {
    window: windows,
    spare: pairs(0, 20),
    n: between(1, 3),
    channels: lengths(40),
    ceilMode: fc.boolean(),
    average: fc.boolean(),
  };
  property(30, drawn, ({ window: free, spare, n, channels, ceilMode, average }, draw) => {
    const { size, stride } = free;
    const padding = free.padding.map((amount, i) => Math.min(amount, size[i] >> 1));
    const window = { size, stride, padding, dilation: average ? [1, 1] : free.dilation };
    const image = imageFor(window, spare);
    const x = draw.integers([n, channels, ...image], 9, { dtype: 'float32' });
    const fold = average ? (values) => naive.sum(values) / values.length : naive.max;
    const expected = (shape) => naive.pool(x, naive.windows(image, shape.slice(2), window), fold);
    const op = (t) =>
      average
        ? weft.avgPool2d(t, size, { stride, padding, ceilMode, countIncludePad: false })
        : weft.maxPool2d(t, size, { stride, padding, ceilMode, dilation: window.dilation });
    checkFused(op, [x], expected, draw);
  });
});

test('attention: causal, masked and with grouped queries', () => {
  const drawn = {
    heads: pairs(1, 2),
    queries: lengths(130),
    keys: lengths(260),
    depth: lengths(33),
    width: lengths(33),
    kind: fc.constantFrom('full', 'causal', 'masked'),
  };
  property(20, drawn, ({ heads: [kvHeads, sharing], queries, keys, depth, width, kind }, draw) => {
    const batch = 1 + draw.below(2);
    const inputs = [
      [kvHeads * sharing, queries, depth],
      [kvHeads, keys, depth],
      [kvHeads, keys, width],
    ].map((own) => draw.tensor([batch, ...own]));
    const mask = draw.integers([queries, keys], 2, { dtype: 'bool' });
    const [options, attends] = {
      full: [{}, () => true],
      causal: [{ isCausal: true }, (query, key) => key <= query],
      masked: [{ attnMask: mask.tensor }, (query, key) => mask.data[query * keys + key] === 1],
    }[kind];
    const op = (q, k, v) =>
      weft.scaledDotProductAttention(q, k, v, {
        ...options,
        attnMask: options.attnMask?.to(q.device),
        enableGqa: true,
      });
    checkFused(op, inputs, naive.attention(...inputs, attends), draw);
  });
});

test('no kernel changes a bit with the thread count', (t) => {
  weft.setGpuSettings({ deterministic: true });
  t.after(() => weft.setGpuSettings({ deterministic: false }));
  const image = [9, 20, 31, 33];
  const ops = {
    sums: [(x) => weft.cat([x.sum().unsqueeze(0), x.sum(0), x.var(1)]), [517, 1031]],
    cumsum: [(x) => x.cumsum(0), [300, 700]],
    linear: [weft.linear, [300, 1100], [130, 1100], [130]],
    embedding: [(weight) => weft.embedding(weft.randint(0, 7, [3000]), weight), [7, 70]],
    dropout: [(x) => weft.dropout(x.gelu(), 0.3), [200_003]],
    crossEntropyLoss: [(x) => weft.crossEntropyLoss(x, weft.randint(0, 37, [5000])), [5000, 37]],
    layerNorm: [weft.layerNorm, [2100, 77], [77], [77]],
    batchNorm: [(x, weight) => weft.batchNorm(x, undefined, undefined, { weight, training: true }), image, [20]],
    conv2d: [weft.conv2d, image, [24, 20, 3, 3], [24]],
    winograd: [weft.conv2d, [5, 32, 31, 33], [144, 32, 3, 3], [144]],
    interpolate: [(x) => weft.interpolate(x, { size: [50, 17], mode: 'bilinear' }), image],
    avgPool2d: [(x) => weft.avgPool2d(x, 3, { stride: 2 }), image],
    attention: [
      (q, k) => weft.scaledDotProductAttention(q, k, k, { isCausal: true }),
      [1, 3, 300, 24],
      [1, 3, 300, 24],
    ],
  };
  for (const [name, [op, ...inputShapes]] of Object.entries(ops)) {
    const [alone, ...shared] = [1, 5, 2].map((threads) => {
      weft.setNumThreads(threads);
      weft.manualSeed(1);
      const inputs = inputShapes.map((shape) => weft.randn(shape, { requiresGrad: true }));
      const result = op(...inputs);
      const gradients = weft.grad(result, inputs, { gradOutput: weft.randnLike(result) });
      return Buffer.concat([result, ...gradients].map((tensor) => Buffer.from(tensor.toFloat32().buffer)));
    });
    assert.ok(
      shared.every((bytes) => bytes.equals(alone)),
      name,
    );
  }
});
