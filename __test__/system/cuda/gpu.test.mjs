// The required kernels, memory and graphs. `npm run test:cuda` runs this on a GPU, and .ci/cuda under emulation.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as weft from '@weft-ml/framework';
import { runNode } from '../../helpers/processes.mjs';

const cpu = { device: 'cpu' };
const values = (x) => x.toTypedArray();

/** Whole numbers, so that sums are exact in any order. */
function whole(shape, dtype = 'float32', high = 4) {
  return weft.randint(0, high, shape, cpu).to(dtype);
}

function assertSameOnBoth(inputs, op, label) {
  const result = op(...inputs.map((x) => x.to('cuda')));
  assert.equal(result.device.type, 'cuda');
  assert.ok(Buffer.from(values(result).buffer).equals(Buffer.from(values(op(...inputs)).buffer)), label);
}

const DTYPES = ['bool', 'uint8', 'int32', 'int64', 'float16', 'bfloat16', 'float32', 'float64'];

test('elementwise ops agree with the CPU whether or not their operands can be read in packs', () => {
  const views = {
    whole: (x) => x,
    unaligned: (x) => x.flatten().narrow(0, 1, 1003),
    'ending in part of a pack': (x) => x.flatten().narrow(0, 0, 1003),
    'with gaps between rows': (x) => x.narrow(1, 8, 16),
    'with odd rows': (x) => x.narrow(1, 0, 13),
    transposed: (x) => x.transpose(0, 1),
  };
  for (const dtype of DTYPES) {
    const inputs = [whole([48, 48], dtype), whole([48, 48], dtype)];
    for (const [name, view] of Object.entries(views)) {
      assertSameOnBoth(inputs, (a, b) => view(a).mul(view(b)), `${dtype} ${name}`);
    }
    assertSameOnBoth(
      inputs,
      (a, b) =>
        a
          .mul(b.transpose(0, 1))
          .add(b.narrow(1, 0, 1))
          .add(b.narrow(0, 0, 1)),
      dtype,
    );
  }
});

test('reductions agree with the CPU however their work is shared out', () => {
  const shapes = [
    [1, 70_001],
    [3, 65_536],
    [20_000, 8],
    [9001, 3],
    [70, 1030],
    [1500, 1],
    [7, 33, 40],
  ];
  for (const shape of shapes) {
    const x = whole(shape, 'float32', 200);
    for (const dim of shape.keys()) {
      for (const op of ['sum', 'argmax', 'argmin']) assertSameOnBoth([x], (x) => x[op](dim), `${op} ${shape} ${dim}`);
    }
  }
  assertSameOnBoth([whole([6, 50, 24], 'bfloat16')], (x) => x.sum([0, 2]));
});

test('long scans and sorts agree with the CPU', () => {
  for (const shape of [
    [2, 9000],
    [70, 65],
    [1, 2049],
  ]) {
    assertSameOnBoth([whole(shape)], (x) => x.cumsum(1), `cumsum ${shape}`);
    assertSameOnBoth([whole(shape, 'float32', 50)], (x) => x.argsort(1), `argsort ${shape}`);
    assertSameOnBoth([whole(shape, 'int64', 50)], (x) => x.topk(5, 1).indices, `topk ${shape}`);
  }
});

test('products agree with the CPU for every layout that cuBLASLt does or does not take', () => {
  const views = [
    (x) => x,
    (x) => x.transpose(-1, -2),
    (x) => x.flip(-1),
    (x) => x.flip(0),
    (x) => x.narrow(-2, 1, 1).expand(x.shape),
  ];
  for (const dtype of DTYPES.slice(1)) {
    const inputs = [whole([2, 3, 6, 6], dtype, 3), whole([3, 6, 6], dtype, 3)];
    for (const [i, left] of views.entries()) {
      for (const [j, right] of views.entries()) {
        assertSameOnBoth(inputs, (a, b) => left(a).matmul(right(b)), `${dtype} ${i} ${j}`);
      }
    }
    for (const [k, n] of [
      [5, 4],
      [1, 4],
      [5, 1],
      [0, 4],
    ]) {
      assertSameOnBoth(
        [[3, k], [n, k], [n]].map((shape) => whole(shape, dtype)),
        weft.linear,
        `${dtype} ${k} ${n}`,
      );
    }
  }
});

test('deterministic scatters take repeated indices in order, as the CPU does', (t) => {
  weft.setGpuSettings({ deterministic: true });
  t.after(() => weft.setGpuSettings({ deterministic: false }));
  const [table, rows] = [weft.randn([5, 8], cpu), weft.randn([300, 8], cpu)];
  const [line, full] = [whole([300], 'int64', 5), whole([300, 8], 'int64', 5)];
  assertSameOnBoth([table, line, rows], (x, index, source) => x.indexAdd(0, index, source));
  for (const op of ['scatter', 'scatterAdd']) {
    assertSameOnBoth([table, full, rows], (x, index, source) => x[op](0, index, source), op);
    const across = (x, index, source) => x.transpose(0, 1)[op](1, index.transpose(0, 1), source.transpose(0, 1));
    assertSameOnBoth([table, full, rows], across, op);
  }
});

test('one seed gives the same numbers as on the CPU', () => {
  const draw = (device) => {
    weft.manualSeed(7);
    const options = { device };
    const drawn = [weft.rand([1001], options), weft.rand([9], { device, dtype: 'float64' })];
    return [...drawn, weft.uniform([99], -3, 7, options), weft.randint(0, 1e9, [99], options)].map(values);
  };
  assert.deepEqual(draw('cuda'), draw('cpu'));
});

test('an optimizer over more parameters than one launch holds agrees with the CPU', () => {
  const starts = Array.from({ length: 90 }, (_, i) => weft.randn([1 + 37 * i], cpu));
  const train = (device) => {
    const params = starts.map((start) => new weft.Parameter(start.clone().to(device)));
    const optimizer = new weft.AdamW(params, { lr: 0.1 });
    for (let step = 0; step < 2; step++) {
      for (const param of params) param.grad = param.detach().sin();
      weft.clipGradNorm(params, 1);
      optimizer.step();
    }
    return weft.cat(params, 0).detach().to('cpu');
  };
  assert.ok(train('cuda').sub(train('cpu')).abs().max().item() < 1e-5);
});

test('a bad index or divisor throws by the next read, once', () => {
  const x = weft.arange(4);
  const bad = x.indexSelect(0, weft.tensor([1, 9], { dtype: 'int64' }));
  assert.throws(() => bad.toArray(), /size 4, got 9/);
  const zero = weft.zeros([4], { dtype: 'int64' });
  assert.throws(() => zero.remainder(zero).toArray(), /divisor other than 0/);
  assert.equal(x.sum().item(), 6);
});

test('mixing devices names both, but a 0-d CPU tensor may join in', () => {
  const x = weft.tensor([1, 2]);
  assert.throws(() => x.add(weft.ones([2], cpu)), /cuda and cpu/);
  const scale = weft.tensor(3, { ...cpu, requiresGrad: true });
  const y = scale.mul(x);
  y.sum().backward();
  assert.deepEqual([y.device.type, y.toArray(), scale.grad.device.type, scale.grad.item()], ['cuda', [3, 6], 'cpu', 3]);
  assert.deepEqual(x.add_(scale.detach()).toArray(), [4, 5]);
});

test('every GPU computes, and takes tensors from the others', () => {
  let x = weft.ones([2, 2], cpu);
  const gpus = weft.availableDevices().filter((device) => device.type === 'cuda');
  for (const device of gpus) x = x.to(device).matmul(weft.ones([2, 2], { device }));
  assert.equal(x.sum().item(), 4 * 2 ** gpus.length);
  assert.throws(() => x.to(`cuda:${gpus.length}`), /the driver shows \d+ GPU/);
});

test('an upload keeps the values that its source had, however many are in flight', () => {
  const source = new Float32Array(1_500_000);
  const uploads = [1, 2, 3, 4].map((value) =>
    weft.tensor(source.fill(value), cpu).to({ device: 'cuda', nonBlocking: true }),
  );
  uploads.forEach((x, i) => assert.ok(values(x).every((value) => value === i + 1)));
});

test('running out of memory gives the sizes, and a smaller tensor then works', () => {
  assert.throws(() => weft.empty([2 ** 40]), /out of memory on cuda: needs 4398046511104 bytes, with \d+ in use/);
  assert.equal(weft.ones([8]).sum().item(), 8);
});

test('memory stays flat in a loop that never yields', () => {
  for (let i = 0; i < 2000; i++) weft.empty([2 ** 22]);
  assert.ok(weft.memoryStats().peakBytes < 2 ** 30);
});

test('a replayed graph draws new random numbers and follows the learning rate', () => {
  const train = (wrap) => {
    weft.manualSeed(1);
    const model = new weft.Sequential(new weft.Linear(8, 16), new weft.Dropout(0.5), new weft.Linear(16, 1));
    const optimizer = new weft.AdamW(model.parameters(), { lr: 0.01 });
    const schedule = new weft.ExponentialLR(optimizer, { gamma: 0.7 });
    const step = wrap((x) => {
      optimizer.zeroGrad();
      const loss = model.forward(x).square().mean();
      loss.backward();
      optimizer.step();
      return loss.detach();
    });
    const losses = Array.from({ length: 10 }, () => [step(weft.randn([5000, 8])), schedule.step()][0]);
    return weft.stack(losses, 0);
  };
  assert.ok(
    train(weft.compile)
      .sub(train((step) => step))
      .abs()
      .max()
      .item() < 1e-5,
  );
});

test('graphs for many shapes need the memory of the largest', () => {
  const heldAfter = (lengths) => {
    const { stdout, stderr } = runNode(['__test__/system/cuda/ragged-batches.mjs', ...lengths], {
      WEFT_DEVICE: 'cuda',
    });
    assert.equal(stderr, '');
    return Number(stdout);
  };
  const [largest, all] = [[1024], [500, 600, 1024, 700, 800, 900]].map(heldAfter);
  assert.ok(largest > 2 ** 19 && all < 1.05 * largest, `${all} bytes against ${largest}`);
});

test('norms fused with their residual stream agree with eager mode', () => {
  const cases = [
    [weft.LayerNorm, 768, 'bfloat16'],
    [weft.LayerNorm, 36, undefined],
    [weft.RMSNorm, 4096, 'float16'],
    [weft.RMSNorm, 132, undefined],
  ];
  for (const [Norm, width, lowered] of cases) {
    weft.manualSeed(width);
    const [norms, layers] = [() => new Norm(width), () => new weft.Linear(width, width)].map((make) =>
      [0, 1, 2].map(make),
    );
    const parameters = [...norms, ...layers].flatMap((module) => module.parameters());
    const forward = (x) =>
      layers.reduce((stream, layer, i) => stream.add(layer.forward(norms[i].forward(stream))), x.add(3));
    const gradients = (x) =>
      weft.grad((lowered ? weft.autocast(lowered, () => forward(x)) : forward(x)).sin().sum(), parameters);
    // With so many rows, the widest products are too slow to emulate.
    const tokens = process.env.CUDA_EMULATOR && width > 200 ? 3 : 701;
    const [step, x] = [weft.compile(gradients), weft.randn([3, tokens, width])];
    const replayed = Array.from({ length: 6 }, () => step(x)).at(-1);
    assert.match(weft.explain(step), /AddNorm .*add[^]*AddNormBackward/);
    gradients(x).forEach((expected, i) => {
      const error = replayed[i].sub(expected).abs().max().item() / expected.abs().max().item();
      assert.ok(error < (lowered ? 2e-2 : 1e-4), `${Norm.name} ${width}, parameter ${i}: ${error}`);
    });
  }
});

test('cross entropy writes over its logits only when nothing else can see them', () => {
  const [x, labels] = [weft.randn([4096, 4096], { requiresGrad: true }), weft.randint(0, 4096, [4096])];
  const held = x.mul(2);
  const [expected] = weft.grad(weft.crossEntropyLoss(held, labels), [x]);
  assert.ok(held.eq(x.mul(2)).all().item());
  const loss = weft.scope(() => weft.crossEntropyLoss(x.mul(2), labels));
  for (const retainGraph of [true, false])
    assert.ok(weft.grad(loss, [x], { retainGraph })[0].eq(expected).all().item());
});
