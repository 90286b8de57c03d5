// Each kind of model in ONNX Runtime, at shapes other than the example's.
import assert from 'node:assert/strict';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { AutoModelForCausalLM, LoRA } from '@weft-ml/framework/models';
import { casePath, readCase } from '../../helpers/families.mjs';
import { fixture, LANGUAGE_MODELS, loadModel } from '../../helpers/models.mjs';
import { assertAgrees, exported, ort } from './runtime.mjs';

ml.manualSeed(0);
const TEXT = { 0: 'batch', 1: 'time' };
const IMAGES = { 0: 'batch', 2: 'height', 3: 'width' };

/** Exports at the first shape, and compares at all. */
async function check(model, axes, shapes, argsAt = (shape) => [ml.randn(shape)]) {
  const graph = await exported(model, argsAt(shapes[0]), { dynamicAxes: axes });
  model.eval?.();
  await assertAgrees(graph, model, shapes.map(argsAt));
  assert.deepEqual(graph.maxSizes, {});
  return graph;
}

const assertHas = ({ path }, ...types) => types.forEach((type) => assert.ok(readFileSync(path).includes(type), type));

test('an MLP', async () => {
  const layers = [new ml.Flatten(), new ml.Linear(12, 16), new ml.BatchNorm1d(16), new ml.GELU(), new ml.Dropout(0.5)];
  const model = new ml.Sequential(...layers, new ml.LayerNorm(16), new ml.Linear(16, 3), new ml.Softmax(-1));
  model.forward(ml.randn([8, 3, 4]).add(1));
  const graph = await check(model, { input: { 0: 'batch' } }, [
    [1, 3, 4],
    [7, 3, 4],
    [2000, 3, 4],
  ]);
  assertHas(graph, 'Gemm', 'LayerNormalization', '1.weight');
  const shapes = [graph.session.inputMetadata, graph.session.outputMetadata].map(([{ shape }]) => shape);
  assert.deepEqual(shapes, [
    ['batch', 3, 4],
    ['batch', 3],
  ]);
});

test('a CNN of any height and width', async () => {
  const model = new ml.Sequential(
    ...[new ml.Conv2d(3, 8, 4, { padding: 'same' }), new ml.BatchNorm2d(8), new ml.ReLU(), new ml.MaxPool2d(2)],
    ...[new ml.Conv2d(8, 8, 3, { stride: 2, groups: 4 }), new ml.GroupNorm(2, 8), new ml.SiLU()],
    ...[new ml.ConvTranspose2d(8, 4, 3, 2), new ml.Upsample({ scaleFactor: 1.5 }), new ml.AvgPool2d(2)],
    ...[new ml.AdaptiveAvgPool2d(3), new ml.Flatten(), new ml.Linear(36, 5)],
  );
  const graph = await check(model, { input: IMAGES }, [
    [2, 3, 16, 16],
    [1, 3, 9, 31],
    [5, 3, 70, 11],
  ]);
  assertHas(graph, 'Conv', 'MaxPool', 'BatchNormalization');
});

for (const kind of ['LSTM', 'GRU', 'RNN']) {
  test(`${kind}: stacked, both ways, of unequal lengths, from a state, without a batch, and with a cell of its own`, async () => {
    const stacked = new ml[kind](4, 6, { numLayers: 2, bidirectional: true, batchFirst: true, dropout: 0.5 });
    assertHas(
      await check(stacked, { input: TEXT }, [
        [2, 5, 4],
        [1, 1, 4],
        [3, 40, 4],
      ]),
      kind,
    );

    const padded = ([batch, time]) => [ml.randn([batch, time, 4]), { lengths: ml.randint(1, time + 1, [batch]) }];
    await check(
      stacked,
      { input: TEXT, lengths: { 0: 'batch' } },
      [
        [2, 5],
        [1, 1],
        [6, 13],
      ],
      padded,
    );

    const plain = new ml[kind](4, 6, { bias: false, ...(kind === 'RNN' && { nonlinearity: 'relu' }) });
    const stateOf = (batch) =>
      kind !== 'LSTM' ? ml.randn([1, batch, 6]) : [ml.randn([1, batch, 6]), ml.randn([1, batch, 6])];
    const axes = {
      input: { 0: 'time', 1: 'batch' },
      input1: { 1: 'batch' },
      ...(kind === 'LSTM' && { input2: { 1: 'batch' } }),
    };
    await check(
      plain,
      axes,
      [
        [5, 2, 4],
        [9, 1, 4],
      ],
      (shape) => [ml.randn(shape), stateOf(shape[1])],
    );
    await check(plain, { input: { 0: 'time' } }, [
      [5, 4],
      [12, 4],
    ]);

    const Halved = class extends ml[kind] {
      cell = (...given) => super.cell(...given).map((part) => part.mul(0.5));
    };
    await check(new Halved(4, 6), { input: { 1: 'batch' } }, [
      [3, 2, 4],
      [3, 7, 4],
    ]);
    await assert.rejects(
      check(new Halved(4, 6), { input: { 0: 'time' } }, [[3, 2, 4]]),
      /unbind gives 2 tensors in place of 3/,
    );
  });
}

test('attention: causal with padding, and across to another length', async () => {
  const causal = new ml.MultiHeadAttention(8, 2, { causal: true, dropout: 0.5 });
  const padded = (shape) => [ml.randn([...shape, 8]), { keyPaddingMask: ml.rand(shape).lt(0.4) }];
  await check(
    causal,
    { input: TEXT, keyPaddingMask: TEXT },
    [
      [2, 4],
      [1, 1],
      [3, 17],
    ],
    padded,
  );
  const pair = ([batch, ...lengths]) => lengths.map((time) => ml.randn([batch, time, 8]));
  const axes = { input: TEXT, input1: { 0: 'batch', 1: 'keys' } };
  await check(
    new ml.MultiHeadAttention(8, 2),
    axes,
    [
      [2, 4, 4],
      [3, 1, 9],
      [1, 6, 2],
    ],
    pair,
  );
  await check(new ml.TransformerBlock(8, 2, { causal: true }), { input: TEXT }, [
    [1, 1, 8],
    [4, 33, 8],
  ]);
});

test("PyTorch's transformer, with masks", async () => {
  const model = new ml.Transformer(8, 2, {
    numEncoderLayers: 1,
    numDecoderLayers: 1,
    dimFeedforward: 16,
    batchFirst: true,
  });
  const argsAt = ([batch, time, written]) => [
    ml.randn([batch, time, 8]),
    ml.randn([batch, written, 8]),
    {
      tgtMask: ml.ones([written, written], { dtype: 'bool' }).triu(1),
      srcKeyPaddingMask: ml.ones([batch, time], { dtype: 'bool' }).triu(1),
    },
  ];
  const axes = {
    input: TEXT,
    input1: { 0: 'batch', 1: 'written' },
    tgtMask: { 0: 'written', 1: 'written' },
    srcKeyPaddingMask: TEXT,
  };
  await check(
    model,
    axes,
    [
      [2, 4, 3],
      [1, 1, 1],
      [3, 9, 12],
    ],
    argsAt,
  );
});

/** Ids, and a mask whose first row is padded on the right and whose second is on the left. */
function texts([batch, time], vocabulary) {
  const isText = (row, at) => (row === 0 ? at <= time / 2 : row > 1 || at >= Math.floor(time / 3));
  const mask = Array.from({ length: batch }, (_, row) =>
    Array.from({ length: time }, (_, at) => Number(isText(row, at))),
  );
  return [ml.randint(0, vocabulary, [batch, time]), { attentionMask: ml.tensor(mask, { dtype: 'int64' }) }];
}

async function checkText(model) {
  const longest = Math.min(model.baseModel.contextLength ?? Infinity, 150);
  const shapes = [
    [2, 3],
    [1, 1],
    [3, 7],
    [2, longest],
  ];
  return check(model, { input: TEXT, attentionMask: TEXT }, shapes, (shape) => texts(shape, model.config.vocabSize));
}

for (const folder of ['encoders', 'decoders'].flatMap((kind) =>
  readdirSync(casePath(kind)).map((name) => join(kind, name)),
)) {
  test(folder, async () => {
    const { Auto, expected, extras } = readCase(casePath(folder));
    const model = await Auto.fromPretrained(casePath(folder));
    const axes = expected.input.dims === 2 ? TEXT : { 0: 'batch' };
    const dynamicAxes = Object.fromEntries(['input', ...Object.keys(extras)].map((name) => [name, axes]));
    if (extras.decoderInputIds) dynamicAxes.decoderInputIds = { 0: 'batch', 1: 'written' };
    const graph = await exported(model, [expected.input, extras], { dynamicAxes });
    ml.assertClose((await graph.run(expected.input, extras))[0], expected.output, { rtol: 1e-4, atol: 1e-4 });

    const resized = (x) => x.tile([3, ...Array(x.dims - 1).fill(1)]).slice([1], x.dims === 2 ? [1] : null);
    const others = Object.fromEntries(Object.entries(extras).map(([name, x]) => [name, resized(x)]));
    await assertAgrees(graph, model, [[resized(expected.input), others]]);
    if (axes === TEXT && model.modelType !== 't5') await checkText(model);
  });
}

for (const name of LANGUAGE_MODELS) test(name, async () => void (await checkText(await loadModel(name))));

test('ResNet', async () => {
  await check(await loadModel('resnet18'), { input: IMAGES }, [
    [2, 1, 32, 32],
    [1, 1, 65, 47],
    [3, 1, 8, 100],
  ]);
});

test('a tied weight is stored once', async () => {
  const [table, head] = [new ml.Embedding(1000, 64), new ml.Linear(64, 1000, { bias: false })];
  head.weight = table.weight;
  const graph = await check(
    new ml.Sequential(table, head),
    { input: TEXT },
    [
      [2, 3],
      [1, 5],
    ],
    (shape) => [ml.randint(0, 1000, shape)],
  );
  assert.ok(statSync(graph.path).size < 1.01 * 4 * table.weight.size);
});

test('a model with adapters', async () => {
  const model = await AutoModelForCausalLM.fromPretrained(fixture('llama'));
  const lora = new LoRA(model, { rank: 2, dropout: 0.5 });
  ml.noGrad(() => lora.parameters().forEach((weight) => weight.normal_(0, 0.2)));
  await checkText(model.train());
});

test('a float16 model', async () => {
  const model = await AutoModelForCausalLM.fromPretrained(fixture('llama'), { dtype: 'float16' });
  const forward = (ids) => model.forward(ids).to('float32');
  const idsOf = (shape) => [ml.randint(0, model.config.vocabSize, shape)];
  await assertAgrees(
    await exported(forward, idsOf([2, 3]), { dynamicAxes: { input: TEXT } }),
    forward,
    [idsOf([3, 9])],
    3e-2,
  );

  const halves = ml.tensor([0, -0, 1, -65504, 6e-8, 3e-5, 6.2e-5, Infinity, NaN, 0.1], { dtype: 'float16' });
  const pick = (x) => halves.to('float32').mul(x);
  await assertAgrees(await exported(pick, ml.ones([1])), pick, [[ml.ones([1])]], 0);
});

test('a model over 2 GB must have its weights apart', async () => {
  const huge = ml.ones([1, 1]).expand(2 ** 15, 2 ** 14);
  const attempt = exported((ids) => ml.embedding(ids, huge), ml.arange(2), { externalData: false });
  await assert.rejects(attempt, /one ONNX file holds 2 GB at most/);
});

test('weights in a file of their own', async () => {
  const model = new ml.Sequential(new ml.Linear(30, 41), new ml.Tanh(), new ml.Linear(41, 20));
  const graph = await exported(model, ml.randn([2, 30]), { externalData: true });
  assert.deepEqual(graph.files, [graph.path, `${graph.path}.data`]);
  assert.ok(statSync(graph.path).size < 2000);
  await assertAgrees(graph, model, [[ml.randn([2, 30])]]);
  await assert.rejects(ort.InferenceSession.create(readFileSync(graph.path), { logSeverityLevel: 4 }));
});
