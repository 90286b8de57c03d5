// The other ways that an op can run: compiled, and on a back end without its kernel.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { assertClose, valuesOf } from '../helpers/compare.mjs';
import { assertLikeEager, counted, repeat } from '../helpers/compiled.mjs';
import { checkCase, describeCase, prepare, readCases } from '../helpers/op-case.mjs';

const VARIANT = { float: 'float32', strided: false };
const cases = readCases();
const casesOf = (forms) => cases.filter((recorded) => forms.includes(recorded.forms[0]));
const outputsOf = (result) => (result instanceof ml.Tensor ? [result] : Object.values(result));

const bare = ml.registerBackend('bare', {
  allocate: (bytes) => new Uint8Array(bytes),
  free() {},
  read: (buffer, offset, length) => buffer.subarray(offset, offset + length),
  write: (buffer, offset, bytes) => buffer.set(bytes, offset),
  kernels: {},
});

function onDevice(device, work) {
  const before = ml.defaultDevice();
  ml.setDefaultDevice(device);
  try {
    return work();
  } finally {
    ml.setDefaultDevice(before);
  }
}

const WITH_KERNELS = `searchsorted isin embeddingBag x.median x.medianWithIndices x.quantile x.cummax
  x.cumminWithIndices x.scatterReduce`.split(/\s+/);

test("decompositions give PyTorch's results", () => {
  for (const recorded of casesOf(WITH_KERNELS)) {
    const [form] = recorded.forms;
    const check = () => onDevice(bare, () => ml.scope(() => checkCase(recorded, form, VARIANT)));
    assert.doesNotThrow(check, describeCase(recorded, form, VARIANT));
  }
});

test('kernels agree with their decompositions on inputs that the threads share', () => {
  const results = () => {
    ml.manualSeed(3);
    const tied = ml.randint(-40, 40, [37, 1001]).float();
    const holed = tied.maskedFill(ml.rand(tied.shape).lt(0.0005), NaN);
    const [ids, table] = [ml.randint(0, 50, [900]), ml.randint(-9, 9, [50, 150]).float()];
    const offsets = ml.cat([ml.zeros([1]).long(), ml.randint(0, 900, [99]).sort().values]);
    const rows = ml.randint(0, 20, [37, 1]).expandAs(tied);
    return [
      holed.medianWithIndices(1),
      tied.median(),
      tied.quantile([0.3, 0.77], 1),
      holed.cummaxWithIndices(1),
      tied.long().cumminWithIndices(0),
      ml.searchsorted(tied.sort(1).values, holed, { right: true }),
      ml.bucketize(holed, ml.linspace(-30, 30, 61)),
      ml.zeros([25, 1001]).scatterReduce(0, rows, holed, 'amax', { includeSelf: false }),
      ml.zeros([37, 80]).scatterReduce(1, tied.add(40).long(), ml.randn(tied.shape), 'amin'),
      ...['sum', 'max'].map((mode) => ml.embeddingBag(ids, table, { offsets, mode, paddingIdx: 7 })),
    ].flatMap(outputsOf);
  };
  const expected = onDevice(bare, results);
  results().forEach((result, i) => assertClose(result, valuesOf(expected[i]), `result ${i}`));
});

const COMPILED = `x.lgamma x.digamma x.erfinv x.fmod x.bitwiseXor x.index x.indexPut_ x.scatter_ x.indexAdd_ x.lerp_
  x.maskedFill_ x.indexFill x.maskedScatter x.takeAlongDim x.logcumsumexp x.histc x.cov x.unfold x.diagEmbed x.cross
  x.maxWithIndices cdist gaussianNllLoss tripletMarginLoss`.split(/\s+/);

test('a replay gives the results and gradients of an eager call', () => {
  for (const recorded of casesOf([...WITH_KERNELS, ...COMPILED]).filter(({ outcome }) => outcome === 'result')) {
    const text = JSON.stringify(recorded.args);
    if (text.includes('float16') || (recorded.forms[0].startsWith('x.index') && text.includes('"bool"'))) continue;
    const { args, tensors, inPlace, run } = prepare(recorded, recorded.forms[0], VARIANT);
    const leaves = tensors.filter((tensor) => tensor.requiresGrad);
    const step = () => {
      const outputs = outputsOf(run(inPlace ? [tensors[0].clone(), ...args.slice(1)] : args));
      const loss = outputs[0].requiresGrad && outputs[0].square().sum();
      return [...outputs, ...(loss ? ml.grad(loss, leaves, { allowUnused: true }).filter(Boolean) : [])];
    };
    const scenario = (wrap) => ((call) => repeat(4, () => call()))(wrap(step));
    assert.doesNotThrow(() => assertLikeEager(scenario), describeCase(recorded, recorded.forms[0], VARIANT));
  }
});

test('a replay follows new indices, masks and offsets, and writes where an eager call does', () => {
  assertLikeEager((wrap) => {
    const state = ml.zeros([5, 3]);
    const step = wrap((at, mask, offsets, values) => {
      state.indexPut_([at, at.remainder(3)], values, { accumulate: true }).indexPut_([mask], 0.5);
      state.select(1, 0).scatter_(0, at.narrow(0, 0, 1), 2);
      return [state.index(at.sub(5)), ml.embeddingBag(at, state, { offsets }), values.maskedScatter(at.gt(2), state)];
    });
    const offsets = (i) => ml.tensor([0, i % 4], { dtype: 'int64' });
    return [repeat(6, (i) => step(ml.randint(0, 5, [4]), ml.rand([5]).lt(0.3), offsets(i), ml.randn([4]))), state];
  });
});

test('fusion reads sliding windows from the right places', () => {
  const windows = (x, y) => x.add(y).flatten().narrow(0, 0, 5).unfold(0, 3, 1).mul(2);
  const cheap = (x) => x.T.contiguous().flatten().narrow(0, 0, 5).unfold(0, 3, 1).exp();
  for (const fn of [windows, cheap]) {
    assertLikeEager((wrap) => ((call) => repeat(4, () => call(ml.randn([3, 3]), ml.randn([3]))))(wrap(fn)));
  }
});

test('a replay checks indices, and a shape that depends on values is refused', () => {
  const [x, ids] = [ml.ones([2, 3]), (...values) => ml.tensor(values, { dtype: 'int64' })];
  const pick = counted((rows, columns) => x.index(rows, columns));
  repeat(4, () => pick(ids(0), ids(2)));
  const runs = pick.runs;
  assert.throws(() => pick(ids(0), ids(3)).toArray(), /\b3\b.*out of range/);
  assert.equal(pick.runs, runs);
  for (const fn of [() => x.unique(), () => ids(1).bincount(), () => x.index(x.gt(0))]) {
    assert.throws(ml.compile(fn), /inside compile/);
  }
});
