import assert from 'node:assert/strict';
import { copyFileSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import * as models from '@weft-ml/framework/models';
import { casePath, readCase } from '../helpers/families.mjs';
import { fixture, scratchFolder } from '../helpers/files.mjs';
import { readJson } from '../helpers/models.mjs';
import { assertNear } from '../helpers/modules.mjs';
import { runNode } from '../helpers/processes.mjs';
import { collate, run, samples, Tagger, weightsOf } from '../helpers/trainer-run.mjs';

const { Trainer, tensor } = ml;
const assertWeights = (found, expected, tolerance = 1e-5) => assertNear(tensor(found), tensor(expected), tolerance);

test('accumulating batches with unequal counts of labels equals a plain loop over large batches', async () => {
  const [model, data, losses] = [new Tagger(), samples(25), []];
  const [matrices, vectors] = [2, 1].map((dims) => model.parameters().filter((p) => p.dims === dims));
  const optimizer = new ml.AdamW([{ params: matrices }, { params: vectors, weightDecay: 0 }], { weightDecay: 0.1 });
  // Two steps of warm-up, and then down a line.
  for (const [step, factor] of [0, 0.5, 1, 0.75, 0.5, 0.25].entries()) {
    const { inputIds, labels } = collate(data.slice((step % 3) * 9, (step % 3) * 9 + 9));
    const loss = model.loss(inputIds, labels);
    optimizer.lr = 0.05 * factor;
    optimizer.zeroGrad();
    loss.backward();
    ml.clipGradNorm(model.parameters(), 0.4);
    optimizer.step();
    losses.push(loss.item());
  }
  const options = { epochs: 2, shuffle: false, warmupSteps: 0.3, weightDecay: 0.1, maxGradNorm: 0.4 };
  for (const batchSize of [9, 3, 1]) {
    const reported = [];
    const onStep = ({ loss }) => reported.push(loss);
    const { weights, steps } = await run({ ...options, batchSize, gradientAccumulationSteps: 9 / batchSize, onStep });
    assert.equal(steps, 6);
    assertWeights(weights, weightsOf(model));
    assertWeights(reported, losses);
  }
});

test('labels that are arrays count too', async () => {
  const asArrays = (rows) => ({ inputIds: collate(rows).inputIds, labels: rows.map(({ labels }) => labels) });
  const { weights } = await run({ collate: asArrays, batchSize: 2, gradientAccumulationSteps: 4 });
  assertWeights(weights, (await run()).weights);
});

test('shifted labels count from the second on', async () => {
  const trained = [];
  for (const batchSize of [6, 2]) {
    const model = new Tagger();
    const loss = ({ inputIds, labels }) => model.loss(inputIds.slice(null, [0, -1]), labels.slice(null, [1]));
    const options = { trainData: samples(12), collate, loss, shiftLabels: true, lr: 0.05, progress: false };
    await new Trainer(model, { ...options, batchSize, gradientAccumulationSteps: 6 / batchSize }).train();
    trained.push(weightsOf(model));
  }
  assertWeights(...trained);
});

test('each epoch has every sample once, in a new order, also grouped by length and from an async dataset', async () => {
  for (const lengths of [undefined, Array.from({ length: 40 }, (_, i) => i)]) {
    const [data, seen] = [samples(40), []];
    const trainData = { length: 40, get: async (index) => (seen.push(index), data[index]) };
    await run({ trainData, lengths, epochs: 2, batchSize: 7 });
    const epochs = [seen.slice(0, 40), seen.slice(40)];
    assert.notDeepEqual(...epochs);
    for (const epoch of epochs)
      assert.deepEqual(
        epoch.toSorted((a, b) => a - b),
        [...data.keys()],
      );
    if (lengths) assert.equal(seen[0], 39);
  }
});

/** Its input is its logits. */
class Given extends ml.Identity {
  weight = new ml.Parameter([0]);
}

test('accuracy, macro F1 and perplexity do not depend on the batch size', async () => {
  const [predicted, actual] = [
    [0, 0, 1, 1, 2, 0, 3],
    [0, 1, 1, 1, 0, -100, 2],
  ];
  const logits = ml.eye(5).indexSelect(0, predicted);
  const data = new ml.TensorDataset(logits, tensor(actual, { dtype: 'int64' }));
  for (const batchSize of [1, 4, 7]) {
    const options = { trainData: data, batchSize, loss: (batch) => ml.crossEntropyLoss(...batch) };
    const scores = await new Trainer(new Given(), { ...options, metrics: ['accuracy', 'f1', 'perplexity'] }).evaluate(
      data,
    );
    const loss = Math.log(Math.E + 4) - 0.5;
    assertWeights(Object.values(scores), [loss, 3 / 6, (0.5 + 0.8 + 0 + 0) / 4, Math.exp(loss)]);
  }
});

test('several labels for a sample are scored output by output, and a regression has no accuracy', async () => {
  const data = new ml.TensorDataset(
    tensor([
      [1, -1],
      [1, 1],
      [-1, 1],
    ]),
    tensor([
      [1, 0],
      [1, 1],
      [1, 0],
    ]),
  );
  const model = new Given();
  const trainer = new Trainer(model, {
    trainData: data,
    loss: (batch) => ml.bceWithLogitsLoss(...batch),
    metrics: ['accuracy', 'f1'],
  });
  await assert.rejects(trainer.evaluate(data), /multi_label_classification/);
  model.problemType = 'multi_label_classification';
  const { accuracy, f1 } = await trainer.evaluate(data);
  assertWeights([accuracy, f1], [2 / 3, (0.8 + 2 / 3) / 2]);
  model.problemType = 'regression';
  await assert.rejects(trainer.evaluate(data), /need classes, not a regression/);
});

test('it stops early, and ends with the best weights', async () => {
  const model = new Tagger();
  // These labels contradict the training data's, so the score soon gets worse.
  const options = { trainData: samples(25), evalData: samples(11, 1), collate, lr: 0.1, progress: false };
  const trainer = new Trainer(model, { ...options, epochs: 20, evalSteps: 3, patience: 2 });
  const { best, history, steps, stoppedEarly } = await trainer.train();
  assert.deepEqual([stoppedEarly, steps, best], [true, best.step + 6, history.at(-3)]);
  assert.equal(best.loss, Math.min(...history.map(({ loss }) => loss)));
  assert.equal((await trainer.evaluate()).loss, best.loss);

  const scores = [1, 3, 2];
  const own = await run({ evalData: undefined, extraMetrics: () => ({ recall: scores.shift() }), keepBest: 'recall' });
  assert.equal(own.best.epoch, 2);
});

const RESUMED = {
  dropout: 0.3,
  batchSize: 3,
  gradientAccumulationSteps: 2,
  warmupSteps: 2,
  schedule: 'cosine',
  keepBest: 'loss',
  saveSteps: 2,
};

test('a run that is killed goes on to the very same end', async () => {
  const [whole, folder] = [await run({ ...RESUMED, outputDir: scratchFolder() }), scratchFolder()];
  const start = (killAt) =>
    runNode(['__test__/helpers/trainer-run.mjs', folder, JSON.stringify({ ...RESUMED, killAt, progress: true })], {
      WEFT_DEVICE: process.env.WEFT_DEVICE,
    });
  assert.notEqual(start(9).status, 0);
  assert.match(start().stderr, /Resuming after step 8 of 15/);
  assert.deepEqual(readJson(folder, 'result-0.json'), whole);
  const logs = readdirSync(join(folder, 'runs')).map((name) => readFileSync(join(folder, 'runs', name), 'latin1'));
  const logged = (tag) => logs.join('').split(tag).length - 1;
  assert.deepEqual([logged('train/loss'), logged('eval/loss')], [9 + 7, 3]);
});

test('a signal stops it in a step or an evaluation, and the event loop turns meanwhile', async () => {
  const options = { ...RESUMED, mixedPrecision: 'float16' };
  const whole = await run({ ...options, outputDir: scratchFolder() });
  for (const last of [3, 5]) {
    const [outputDir, stopper] = [scratchFolder(), new AbortController()];
    const onStep = ({ step }) => void (step === last && setImmediate(() => stopper.abort(new Error('enough'))));
    await assert.rejects(run({ ...options, outputDir, onStep, signal: stopper.signal }), /enough/);
    const steps = [];
    assert.deepEqual(await run({ ...options, outputDir, onStep: ({ step }) => steps.push(step) }), whole);
    assert.equal(steps[0], last + 1);
  }
});

test('the event loop turns between any two steps', async () => {
  const turned = [];
  const onStep = ({ step }) => {
    assert.equal(turned.length, step - 1);
    setImmediate(() => turned.push(step));
  };
  await run({ onStep });
  assert.ok(turned.length > 2);
});

test("another run's checkpoint is refused, unless it is to start again", async () => {
  const outputDir = scratchFolder();
  await run({ outputDir });
  await assert.rejects(run({ outputDir, lr: 0.1 }), /another run: lr was 0.05 and is 0.1/);
  await assert.rejects(run({ outputDir, trainData: samples(25, 1) }), /the data's fingerprint was/);
  assert.deepEqual(await run({ outputDir, lr: 0.1, resume: false }), await run({ lr: 0.1 }));
});

// The fixture is this run's checkpoint after step 7.
test('a stored checkpoint resumes', async () => {
  const outputDir = scratchFolder();
  copyFileSync(fixture('trainer-v1.safetensors'), join(outputDir, 'checkpoint.safetensors'));
  const [steps, whole] = [[], await run({ ...RESUMED, outputDir: scratchFolder() })];
  const { weights } = await run({ ...RESUMED, outputDir, onStep: ({ step }) => steps.push(step) });
  assert.equal(steps[0], 8);
  assertWeights(weights, whole.weights, 1e-4);
});

test('mixed precision stays near float32', async () => {
  const exact = await run();
  for (const mixedPrecision of ['bfloat16', 'float16']) {
    const { loss } = (await run({ mixedPrecision })).history.at(-1);
    assert.notEqual(loss, exact.history.at(-1).loss);
    assert.ok(Math.abs(loss - exact.history.at(-1).loss) < 0.1);
  }
});

test('a pretrained classifier with LoRA trains alike with checkpointed blocks, and saves only what it trains', async () => {
  const trainData = Array.from({ length: 12 }, (_, i) => ({
    inputIds: tensor([2 + i, 3, 4], { dtype: 'int64' }),
    label: i % 3,
  }));
  const [results, outputDir] = [[], scratchFolder()];
  for (const gradientCheckpointing of [false, true]) {
    const model = await models.AutoModelForSequenceClassification.fromPretrained(casePath('encoders/bert-class'));
    ml.manualSeed(0);
    const lora = new models.LoRA(model, { dropout: 0.1 });
    const onStep = () => assert.deepEqual([model.training, model.gradientCheckpointing], [true, gradientCheckpointing]);
    const options = { trainData, evalData: trainData, lr: 0.01, progress: false, outputDir, onStep };
    const { history } = await new models.Trainer(model, { ...options, gradientCheckpointing }).train({ resume: false });
    assert.deepEqual(Object.keys(history[0]), ['step', 'trainLoss', 'epoch', 'loss', 'accuracy', 'f1']);
    assert.deepEqual([model.training, model.gradientCheckpointing], [false, false]);
    results.push(weightsOf(lora));
  }
  assertWeights(...results, 1e-4);
  const saved = Object.keys(ml.load(join(outputDir, 'checkpoint.safetensors')));
  assert.ok(saved.includes('model.classifier.weight') && !saved.some((key) => key.includes('embeddings')));
});

test('it takes an optimizer and a schedule of your own', async () => {
  const [model, rates] = [new Tagger(), []];
  const schedule = (optimizer, steps) => new ml.StepLR(optimizer, { stepSize: steps / 2, gamma: 0.5 });
  const options = { trainData: samples(25), collate, maxSteps: 4, progress: false, onStep: ({ lr }) => rates.push(lr) };
  await new Trainer(model, { ...options, optimizer: new ml.SGD(model.parameters(), 1), schedule }).train();
  assert.deepEqual(rates, [1, 1, 0.5, 0.5]);
});

test('mistakes are named', async () => {
  for (const [options, pattern] of [
    [{ trainData: [] }, /trainData needs at least one sample/],
    [{ epochs: 1, maxSteps: 1 }, /got both/],
    [{ keepBest: 'acuracy' }, /keepBest must be 'loss' or/],
    [{ patience: 1, evalData: undefined }, /need evalData/],
    [{ lengths: [1] }, /an entry for each of the 25/],
    [{ gradientCheckpointing: true }, /Tagger has no property gradientCheckpointing/],
    [{ optimizer: new ml.SGD(new Tagger().parameters()), lr: undefined }, /only the model's parameters/],
    [{ collate: undefined }, /a batch must be .* got \{ ids, labels \}/],
    [{ loss: () => 3 }, /loss must be a tensor of one number, got 3/],
  ]) {
    await assert.rejects(run(options), pattern);
  }
  assert.throws(() => new Trainer(new ml.Linear(1, 1), { trainData: [1] }), /Linear has no method loss/);

  const model = new Tagger();
  const [before, loss] = [weightsOf(model), ({ inputIds }) => model.forward(inputIds).sqrt().mean()];
  const trainer = new Trainer(model, { trainData: samples(9), collate, loss, progress: false });
  await assert.rejects(trainer.train(), /step 1 needs finite gradients, got a norm of NaN/);
  assert.deepEqual(weightsOf(model), before);
  new models.LoRA(model);
  await assert.rejects(trainer.train(), /lora.down.weight became trainable after/);
});

for (const name of ['qwen2-lm', 't5-lm']) {
  test(`${name} accumulates as one batch, and its perplexity is that of all its labels`, async () => {
    const { Auto } = readCase(casePath(`decoders/${name}`));
    const trainData = samples(10).map(({ ids, labels }) => ({ ids, labels: [...labels.slice(0, -1), 2] }));
    const results = [];
    for (const batchSize of [10, 2]) {
      const model = await Auto.fromPretrained(casePath(`decoders/${name}`));
      model.train = () => model; // Dropout would differ between the two.
      const options = {
        trainData,
        collate,
        optimizer: new ml.SGD(model.parameters(), 0.1),
        epochs: 1,
        progress: false,
      };
      const trainer = new Trainer(model, { ...options, batchSize, gradientAccumulationSteps: 10 / batchSize });
      const { inputIds, labels } = collate(trainData);
      const [{ perplexity }, loss] = [await trainer.evaluate(trainData), model.loss(inputIds, labels).item()];
      assertWeights([Math.log(perplexity)], [loss]);
      await trainer.train();
      assert.ok(model.loss(inputIds, labels).item() < loss);
      results.push(weightsOf(model));
    }
    assertWeights(...results);
  });
}
