import assert from 'node:assert/strict';
import { readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { AutoModelForCausalLM, AutoModelForSequenceClassification } from '@weft-ml/framework/models';
import { LoRA, quantize, SentenceEncoder, Trainer } from '@weft-ml/framework/models';
import { plainBackend } from '../helpers/backend.mjs';
import { casePath, editedCopy, readCase } from '../helpers/families.mjs';
import { expectedOf, fixture, loadModel, newFolder, readJson } from '../helpers/models.mjs';
import { assertNear, snapshot } from '../helpers/modules.mjs';

const rms = (x) => x.square().mean().sqrt().item();
const distance = (found, expected) => rms(found.to('float32').sub(expected)) / rms(expected);
const formatsOf = (model) => model.modules().flatMap(({ weight }) => weight?.format ?? []);

/** Gives a float model the values that its quantised twin stands for. */
function copyUnpacked(quantized, floats) {
  const layers = new Map(floats.namedModules());
  for (const [key, { weight, wasTransposed }] of quantized.namedModules()) {
    if (!weight?.format) continue;
    const own = layers.get(key).weight;
    own.update((wasTransposed ? weight.unpack().transpose() : weight.unpack()).reshape(own.shape));
  }
  return floats;
}

describe('every family and head', () => {
  for (const kind of ['decoders', 'encoders']) {
    for (const name of readdirSync(casePath(kind))) {
      test(name, async () => {
        const [folder, saved] = [casePath(`${kind}/${name}`), newFolder()];
        const { Auto, expected, extras } = readCase(folder);
        const run = (model) => model.forward(expected.input, extras);
        const model = await Auto.fromPretrained(folder, { quantize: 'int8' });
        assert.ok(formatsOf(model).filter((format) => format === 'Q8_0').length > 2);
        assert.ok(
          distance(
            ml.noGrad(() => run(model)),
            expected.output,
          ) < 0.1,
        );
        const floats = copyUnpacked(model, await Auto.fromPretrained(folder));
        if (expected.labels) {
          assertNear(...[model, floats].map((one) => one.loss(expected.input, expected.labels, extras)), 1e-4);
        }
        model.savePretrained(saved);
        assert.deepEqual(run(await Auto.fromPretrained(saved)), run(model));
      });
    }
  }

  test("timm's ResNet", async () => {
    const [model, saved] = [await loadModel('resnet18', { quantize: 'int8' }), newFolder()];
    const [floats, images] = [await loadModel('resnet18'), ml.randn([1, 1, 32, 32])];
    assert.ok(formatsOf(model).length > 4 && model.fc instanceof ml.Linear);
    assertNear(model.forward(images), copyUnpacked(model, floats).forward(images), 1e-4);
    model.savePretrained(saved);
    assert.equal(snapshot(await model.constructor.fromPretrained(saved)), snapshot(model));
    assert.deepEqual(model.clone().forward(images), model.forward(images));
  });

  test('SentenceEncoder', async () => {
    const [folder, saved, texts] = [casePath('sentences'), newFolder(), ['a cat', 'the dog sat down']];
    const encoder = await SentenceEncoder.fromPretrained(folder, { quantize: 'int8' });
    assert.ok(formatsOf(encoder).length > 2);
    assert.ok(distance(encoder.encode(texts), (await SentenceEncoder.fromPretrained(folder)).encode(texts)) < 0.05);
    encoder.savePretrained(saved);
    assert.deepEqual((await SentenceEncoder.fromPretrained(saved)).encode(texts), encoder.encode(texts));
  });
});

test('int4 takes the K formats where rows allow, and keeps more bits for the layer that scores tokens', async () => {
  const sizes = { vocabSize: 40, hiddenSize: 256, intermediateSize: 32, numHiddenLayers: 1, numAttentionHeads: 4 };
  for (const tieWordEmbeddings of [true, false]) {
    const [floats, folder] = [AutoModelForCausalLM.fromConfig('llama', { ...sizes, tieWordEmbeddings }), newFolder()];
    floats.savePretrained(folder);
    const model = await AutoModelForCausalLM.fromPretrained(folder, { quantize: 'int4' });
    assert.deepEqual(formatsOf(model), [tieWordEmbeddings ? 'Q6_K' : 'Q4_K', ...Array(6).fill('Q4_K'), 'Q4_0', 'Q6_K']);
    assert.equal(model.lmHead.weight === model.baseModel.tokenEmbeddings.weight, tieWordEmbeddings);
    const count = ml.summary(floats).match(/[\d,]+ parameters/)[0];
    assert.ok(ml.summary(model).includes(count));
    assert.equal(snapshot(quantize(floats, 'int4').eval()), snapshot(model));
  }
});

test('a weight of several slabs is read from shards as it is quantised in memory', async () => {
  const config = { vocabSize: 4200, hiddenSize: 256, intermediateSize: 8, numHiddenLayers: 1, numAttentionHeads: 1 };
  const [floats, folder] = [AutoModelForCausalLM.fromConfig('llama', config).to('bfloat16'), newFolder()];
  floats.savePretrained(folder);
  rmSync(join(folder, 'model.safetensors'));
  const { 'lm_head.weight': head, ...body } = floats.stateDict();
  ml.save(join(folder, 'head.safetensors'), { 'lm_head.weight': head });
  ml.save(join(folder, 'body.safetensors'), body);
  const files = Object.keys(floats.stateDict()).map((key) => [key, `${key in body ? 'body' : 'head'}.safetensors`]);
  const indexed = editedCopy(folder, { 'model.safetensors.index.json': { weight_map: Object.fromEntries(files) } });
  const model = await AutoModelForCausalLM.fromPretrained(indexed, { quantize: 'int8', dtype: 'bfloat16' });
  assert.ok(distance(model.lmHead.weight.unpack(), head.to('float32')) < 0.01);
  assert.deepEqual(model.stateDict(), quantize(floats, 'int8').stateDict());
});

test('a quantised model generates, compiles, and changes dtype without touching its packed tensors', async () => {
  const [model, { ids }] = [await loadModel('llama', { quantize: 'int8' }), expectedOf('llama')];
  const run = (input) => ml.noGrad(() => model.forward(input));
  const [logits, compiled, packed] = [run(ids), ml.compile(run), model.lmHead.weight.unpack()];
  for (let call = 0; call < 4; call++) assertNear(compiled(ids), logits, 0.02);
  assert.equal(model.generate([1, 2, 3], { maxNewTokens: 4, minNewTokens: 4 }).length, 7);
  assert.deepEqual(model.clone().to('float16').lmHead.weight.unpack(), packed);
  assert.equal(model.to('bfloat16').forward(ids).dtype, 'bfloat16');
  assert.ok(distance(run(ids), logits) < 0.1);
  assert.deepEqual(model.to('float32').lmHead.weight.unpack(), packed);
});

test('a model that has generated goes on with its new layers once it is quantised', async () => {
  const [model, options] = [await loadModel('llama'), { maxNewTokens: 12, minNewTokens: 12 }];
  const before = model.generate([1, 2, 3], options);
  const expected = (await loadModel('llama', { quantize: 'int4' })).generate([1, 2, 3], options);
  assert.notDeepEqual(before, expected);
  assert.deepEqual(quantize(model, 'int4').generate([1, 2, 3], options), expected);
});

test('quantising frees what generate had kept for the float weights', async () => {
  const model = await loadModel('llama');
  model.generate([1, 2, 3], { maxNewTokens: 4, minNewTokens: 4 });
  quantize(model, 'int8');
  const { liveBytes } = ml.memoryStats();
  model.to('float32');
  assert.equal(ml.memoryStats().liveBytes, liveBytes);
  assert.throws(() => quantize(model, 'int4'), /load it with fromPretrained's quantize/);
});

test('the Trainer warns that it leaves packed weights alone, unless they have adapters', async (t) => {
  const [model, warning] = [
    await loadModel('llama', { quantize: 'int8' }),
    t.mock.method(process, 'emitWarning', () => {}),
  ];
  const options = { trainData: [{ inputIds: [1, 2], labels: [1, 2] }] };
  new Trainer(model, options);
  new LoRA(model);
  new Trainer(model, options);
  assert.equal(warning.mock.callCount(), 1);
  assert.match(warning.mock.calls[0].arguments[0], /packed weights cannot be trained/);
});

test('a quantised model follows to(device)', async () => {
  const device = ml.registerBackend('elsewhere', plainBackend);
  const [model, { ids, logits }] = [await loadModel('gpt2', { quantize: 'int8' }), expectedOf('gpt2')];
  const found = model.to(device).forward(ids.to(device));
  assert.deepEqual([found.device, ...new Set(model.buffers().map((part) => part.device))], [device, device]);
  assert.ok(distance(found.to(logits.device), logits) < 0.05);
});

test('a checkpoint restores the packed weights of your own module', () => {
  const build = () => quantize(new ml.Sequential(new ml.Linear(40, 20), new ml.ReLU(), new ml.Linear(20, 3)), 'int4');
  const [first, second, path, x] = [build(), build(), join(newFolder(), 'run.safetensors'), ml.randn([2, 40])];
  ml.saveCheckpoint(path, { model: first });
  ml.loadCheckpoint(path, { model: second });
  assert.deepEqual(second.forward(x), first.forward(x));
});

describe('a folder in version 1 of the format', () => {
  const folder = casePath('quantized-v1');

  test('gives the weights that it was saved with', async () => {
    const [model, expected] = [
      await AutoModelForCausalLM.fromPretrained(folder),
      ml.load(join(folder, 'expected.safetensors')),
    ];
    assert.deepEqual(new Set(formatsOf(model)), new Set(['Q6_K', 'Q4_K', 'Q4_0']));
    assert.ok(distance(model.forward(expected.ids), expected.logits) < 0.02);
  });

  test('is refused if it is newer, or damaged', async () => {
    const load = (path) => AutoModelForCausalLM.fromPretrained(path);
    const newer = { quantization_config: { quant_method: 'weft', version: 2 } };
    await assert.rejects(load(editedCopy(folder, { 'config.json': newer })), /version 2, and this Weft reads 1/);
    const [copy, tensors, metadata] = [
      editedCopy(folder, {}),
      ml.load(join(folder, 'model.safetensors')),
      ml.loadMetadata(join(folder, 'model.safetensors')),
    ];
    const rewritten = (...contents) => (ml.save(join(copy, 'model.safetensors'), ...contents), load(copy));
    await assert.rejects(rewritten(tensors), /need a list of formats/);
    const lying = { quantized: metadata.quantized.replace('Q6_K', 'Q5_K') };
    await assert.rejects(rewritten(tensors, lying), /embed_tokens.weight: .*values of a Q5_K weight/);
    delete tensors['model.embed_tokens.weight.scales'];
    await assert.rejects(rewritten(tensors, metadata), /embed_tokens.weight: .*Q6_K has 3 tensors, got 2/);
  });
});

test('a model saved in int8 can be loaded in int4', async () => {
  const [{ ids, logits }, saved] = [expectedOf('llama'), newFolder()];
  (await loadModel('llama', { quantize: 'int8' })).savePretrained(saved);
  const model = await AutoModelForCausalLM.fromPretrained(saved, { quantize: 'int4' });
  assert.deepEqual(formatsOf(model), formatsOf(await loadModel('llama', { quantize: 'int4' })));
  assert.ok(distance(model.forward(ids), logits) < 0.5);
});

test('bad requests are refused', async () => {
  await assert.rejects(loadModel('llama', { quantize: 'int2' }), /quantize must be .*'int8'.*'int4'.*got 'int2'/);
  await assert.rejects(loadModel('llama', { quantize: 'int8', config: { vocabSize: 7 } }), /wrong shapes/);
  assert.throws(() => quantize(new ml.Linear(2, 2), 'int8'), /quantize: needs a model that holds float layers/);
  const model = new ml.Sequential(new ml.Linear(2, 2), new ml.Linear(2, 2));
  const lora = new LoRA(model);
  assert.throws(() => quantize(model, 'int8'), /has LoRA adapters/);
  lora.remove();
  const good = model.at(1).weight.detach().clone();
  model.at(1).weight.update(good.mul(NaN));
  assert.throws(() => quantize(model, 'int8'), /quantize: 1.weight: .*NaN/);
  assert.deepEqual(formatsOf(model), []);
  model.at(1).weight.update(good);
  quantize(model, 'int8');
  assert.throws(() => lora.activate(), /0 has been replaced/);
  assert.throws(() => new LoRA(model, { modulesToSave: ['1'] }), /1 is quantised/);
});

describe('QLoRA', () => {
  for (const name of ['gpt2', 'llama']) {
    test(`on ${name} has the gradients of LoRA on the unpacked weights, saves for them, and merges`, async () => {
      const [model, { ids }, folder] = [await loadModel(name, { quantize: 'int4' }), expectedOf(name), newFolder()];
      const [floats, lora] = [copyUnpacked(model, await loadModel(name)), new LoRA(model, { rank: 2 })];
      for (const adapter of lora.adapters.values()) ml.init.normal_(adapter.up.weight, 0, 0.05);
      lora.savePretrained(folder);
      assert.equal(readJson(folder, 'adapter_config.json').fan_in_fan_out, name === 'gpt2');
      const twin = await LoRA.fromPretrained(floats, folder);
      model.gradientCheckpointing = true;
      for (const one of [model, floats]) one.loss(ids, ids).backward();
      const gradients = (adapters) => ml.cat(adapters.parameters().map(({ grad }) => grad.flatten()));
      assertNear(gradients(lora), gradients(twin), 1e-4);

      lora.merge();
      assertNear(model.forward(ids), floats.forward(ids), 1e-4);
      model.savePretrained(folder);
      assert.deepEqual((await AutoModelForCausalLM.fromPretrained(folder)).forward(ids), model.forward(ids));
    });
  }

  test("learns in the Trainer, with a new head, and the run's checkpoint holds no packed weight", async () => {
    ml.manualSeed(0);
    const options = { quantize: 'int4', labels: 2, config: { padTokenId: 0 } };
    const [model, outputDir] = [
      await AutoModelForSequenceClassification.fromPretrained(fixture('llama'), options),
      newFolder(),
    ];
    new LoRA(model);
    const trainData = [1, 2, 3, 4].map((id) => [
      ml.tensor([id, 5], { dtype: 'int64' }),
      ml.tensor(id % 2, { dtype: 'int64' }),
    ]);
    const trainer = new Trainer(model, { trainData, evalData: trainData, epochs: 20, lr: 0.02, outputDir });
    const { history } = await trainer.train();
    assert.ok(history.at(-1).trainLoss < 0.2 * history[0].trainLoss);
    const keys = Object.keys(ml.load(join(outputDir, 'checkpoint.safetensors')));
    assert.ok(keys.some((key) => key.includes('lora')) && !keys.some((key) => key.includes('weight.values')));
  });
});
