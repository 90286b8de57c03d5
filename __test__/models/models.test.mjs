// The models' results, and loading and saving them, against tiny models made by transformers and timm.
import assert from 'node:assert/strict';
import { cpSync, mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import {
  autocast,
  cat,
  crossEntropyLoss,
  getRngState,
  Linear,
  load,
  manualSeed,
  memoryStats,
} from '@weft-ml/framework';
import { noGrad, ones, rand, save, tensor } from '@weft-ml/framework';
import { GPT2, Llama, ResNet } from '@weft-ml/framework/models';
import {
  classOf,
  copyOf,
  expectedOf,
  fixture,
  LANGUAGE_MODELS,
  loadModel,
  newFolder,
  readJson,
} from '../helpers/models.mjs';
import { assertNear, snapshot, valuesOf } from '../helpers/modules.mjs';

function assertLossAndGradients(model, loss, expected) {
  assertNear(loss, expected.loss);
  loss.backward();
  const parameters = new Map(model.namedParameters());
  const keys = Object.keys(expected).filter((key) => key.startsWith('grad.'));
  assert.ok(keys.length >= 4);
  for (const key of keys) assertNear(parameters.get(key.slice(5)).grad, expected[key], 1e-4, key);
}

for (const name of LANGUAGE_MODELS) {
  describe(name, () => {
    const expected = expectedOf(name);
    const { ids, logits } = expected;

    test("gives transformers' logits and gradients", async () => {
      const model = await loadModel(name);
      assertNear(model.forward(ids), logits);
      assertNear(model.forward(ids.select(0, 1).toArray()), logits.select(0, 1));
      assertNear(model.forward(ids, { logitsToKeep: 2 }), logits.slice(null, [-2]));
      const loss = crossEntropyLoss(model.forward(ids.slice(null, [0, -1])), ids.slice(null, [1]));
      assertLossAndGradients(model, loss, expected);
    });

    test('reads a text in pieces through a cache', async () => {
      const model = await loadModel(name);
      const cache = model.createCache(2, 24);
      const pieces = noGrad(() => ids.split([7, 1, 15, 1], 1).map((piece) => model.forward(piece, { cache })));
      assertNear(cat(pieces, 1), logits);
    });

    test('passes over padding', async () => {
      const model = await loadModel(name);
      const inputs = {
        attentionMask: tensor([0, 0, 1, 1, 1]),
        positionIds: tensor([0, 0, 0, 1, 2], { dtype: 'int64' }),
      };
      const found = model.forward([7, 7, ...ids.slice(0, [0, 3]).toArray()], inputs);
      assertNear(found.slice([2]), logits.slice(0, [0, 3]));
    });

    test('runs in 16 bits', async () => {
      const [half, full] = [await loadModel(name, { dtype: 'float16' }), await loadModel(name)];
      assert.equal(half.forward(ids).dtype, 'float16');
      assertNear(half.forward(ids), logits, 0.05);
      assertNear(
        autocast('float16', () => full.forward(ids)),
        logits,
        0.05,
      );
    });
  });
}

for (const name of ['resnet18', 'resnet50']) {
  test(`${name} gives timm's logits and gradients`, async () => {
    const [model, expected] = [await loadModel(name), expectedOf(name)];
    assertNear(model.forward(expected.images), expected.logits);
    assertNear(
      noGrad(() => model.forward(expected.images)),
      expected.logits,
    );
    assertLossAndGradients(model, crossEntropyLoss(model.train().forward(expected.images), expected.labels), expected);
  });
}

describe('fromPretrained', () => {
  test('draws no random numbers, and holds the weights once', async () => {
    const folder = newFolder();
    new GPT2({ vocabSize: 30000, nPositions: 8, nEmbd: 64, nLayer: 1, nHead: 1 }).savePretrained(folder);
    const [random, before] = [valuesOf(getRngState()), memoryStats().liveBytes];
    const model = await GPT2.fromPretrained(folder);
    assert.ok(memoryStats().liveBytes - before < 1.2 * 30000 * 64 * 4);
    assert.deepEqual(valuesOf(getRngState()), random);
    assert.equal(model.lmHead.weight, model.transformer.wte.weight);
    assert.equal(model.training, false);
    assert.ok(model.parameters().every((parameter) => parameter.requiresGrad && parameter.isLeaf));
  });

  test('reads bfloat16 files as float32, and saves them as that', async () => {
    const [first, second] = [newFolder(), newFolder()];
    (await loadModel('llama', { dtype: 'bfloat16' })).savePretrained(first);
    assert.equal(readJson(first, 'config.json').dtype, 'bfloat16');
    const model = await Llama.fromPretrained(first);
    assert.ok(model.parameters().every((parameter) => parameter.dtype === 'float32'));
    model.savePretrained(second);
    assert.equal(readJson(second, 'config.json').torch_dtype, 'float32');
  });

  test("reads the original GPT-2's keys", async () => {
    const file = join(copyOf('gpt2'), 'model.safetensors');
    const bare = Object.entries(load(file)).map(([key, value]) => [key.replace('transformer.', ''), value]);
    save(file, { ...Object.fromEntries(bare), 'h.0.attn.bias': ones([1, 1, 32, 32]) });
    assert.equal(snapshot(await GPT2.fromPretrained(join(file, '..'))), snapshot(await loadModel('gpt2')));
  });

  test('reads the older spelling of rotary settings', async () => {
    const older = { rope_parameters: undefined, rope_theta: 100, rope_scaling: { type: 'linear', factor: 3 } };
    const { ids, logits } = expectedOf('llama-linear');
    assertNear((await Llama.fromPretrained(copyOf('llama-linear', older))).forward(ids), logits);
  });

  test('takes end tokens from generation_config.json, and settings from its options', async () => {
    const folder = copyOf('gpt2');
    writeFileSync(join(folder, 'generation_config.json'), '\uFEFF{"eos_token_id": [4, 5]}\r\n');
    const { config } = await GPT2.fromPretrained(folder, { config: { attnPdrop: 0.3, nHead: undefined } });
    assert.deepEqual([config.eosTokenId, config.attnPdrop], [[4, 5], 0.3]);
  });

  test("reads a sharded repository from the Hub's cache", async (t) => {
    const [cache, commit, { env }] = [newFolder(), 'a'.repeat(40), process];
    const repository = join(cache, 'models--weft--tiny');
    cpSync(fixture('llama-3'), join(repository, 'snapshots', commit), { recursive: true });
    mkdirSync(join(repository, 'refs'));
    writeFileSync(join(repository, 'refs', 'main'), commit);
    process.env = { ...env, HF_HUB_CACHE: cache, HF_HUB_OFFLINE: '1' };
    t.after(() => (process.env = env));
    assert.equal(snapshot(await Llama.fromPretrained('weft/tiny')), snapshot(await loadModel('llama-3')));
    await assert.rejects(
      Llama.fromPretrained('weft/absent'),
      /weft\/absent: there is no such folder, and no config.json/,
    );
  });

  for (const [name, changes, message] of [
    ['gpt2', { activation_function: 'mish' }, /activationFunction must be 'gelu'.*got 'mish'/],
    ['gpt2', { add_cross_attention: true }, /sets add_cross_attention to true/],
    ['gpt2', { model_type: 'gpt_neo' }, /sets model_type to "gpt_neo", and only "gpt2"/],
    ['gpt2', { n_head: 3 }, /nHead must divide nEmbd/],
    ['gpt2', { num_attention_heads: 5 }, /nHead must divide nEmbd, got 5/],
    ['llama', { is_causal: false }, /sets is_causal to false/],
    ['gpt2', { n_layer: 3 }, /missing keys: transformer\.h\.2\.ln_1\.weight/],
    ['gpt2', { n_layer: 1 }, /unexpected keys: transformer\.h\.1/],
    ['gpt2', { vocab_size: 4e9 }, /wte\.weight needs \[4000000000, 16\], got \[40, 16\]/],
    ['gpt2', { n_layer: 1e9 }, /nLayer must be a whole number from 1 to 4096/],
    ['gpt2-untied', { tie_word_embeddings: true }, /one tied tensor in the module, but have different values/],
    ['llama', { rope_scaling: { rope_type: 'mrope' } }, /ropeType must be 'linear' or .*, got 'mrope'/],
    ['llama', { rope_parameters: { rope_type: 'llama3', factor: 2 } }, /lowFreqFactor must be a number/],
    ['llama', { partial_rotary_factor: 0.5 }, /sets partial_rotary_factor to 0.5/],
    ['llama', { quantization_config: { bits: 4 } }, /sets quantization_config/],
    ['llama', { num_key_value_heads: 3 }, /numKeyValueHeads must divide/],
    ['resnet18', { architecture: 'resnet18d' }, /architecture must be 'resnet18'.*got 'resnet18d'/],
    ['resnet18', { architecture: undefined }, /timm's format/],
    ['resnet18', { model_args: { output_stride: 8 } }, /sets model_args.output_stride/],
    ['resnet18', { global_pool: 'max', model_args: {} }, /sets global_pool to "max"/],
  ]) {
    test(`refuses ${name} with ${JSON.stringify(changes)}`, () =>
      assert.rejects(classOf(name).fromPretrained(copyOf(name, changes)), message));
  }

  test('says what is wrong with a folder', async () => {
    const folder = copyOf('gpt2');
    await assert.rejects(GPT2.fromPretrained(join(folder, 'absent')), /absent: there is no such folder$/);
    await assert.rejects(GPT2.fromPretrained(join(folder, 'config.json')), /needs the folder .* got a file/);
    await assert.rejects(GPT2.fromPretrained(folder, { dtyp: 'float16' }), /Did you mean 'dtype'/);
    await assert.rejects(GPT2.fromPretrained(newFolder()), /the folder has no config.json/);
    renameSync(join(folder, 'expected.safetensors'), join(folder, 'expected'));
    rmSync(join(folder, 'model.safetensors'));
    await assert.rejects(GPT2.fromPretrained(folder), /holds no .safetensors file/);
    writeFileSync(join(folder, 'config.json'), '{"n_layer":');
    await assert.rejects(GPT2.fromPretrained(folder), /config.json: .*JSON/);
    assert.ok(new Linear(4, 4).weight.ne(0).all().item(), 'layers are initialised again after a failed load');
  });
});

describe('savePretrained', () => {
  for (const name of [...LANGUAGE_MODELS, 'resnet18', 'resnet50']) {
    test(`${name} keeps its keys, weights and settings`, async () => {
      const [model, folder] = [await loadModel(name), join(newFolder(), 'new', 'model')];
      model.savePretrained(folder);
      const again = await classOf(name).fromPretrained(folder);
      assert.equal(snapshot(again), snapshot(model));
      assert.deepEqual(again.config, model.config);
      assert.deepEqual(Object.keys(load(folder)).sort(), Object.keys(load(fixture(name))).sort());
      const [original, saved] = [fixture(name), folder].map((path) => readJson(path, 'config.json'));
      assert.deepEqual(
        Object.keys(original).filter((key) => !(key in saved) && key !== 'rope_parameters'),
        [],
      );
    });
  }

  test("a ResNet's new classes replace the old ones", async () => {
    const folder = copyOf('resnet18', { label_names: [...'abcde'], label_descriptions: { a: 'first' } });
    (await ResNet.fromPretrained(folder)).resetClassifier(['cat', 'dog']).savePretrained(folder);
    const model = await ResNet.fromPretrained(folder);
    assert.deepEqual(model.config.labelNames, ['cat', 'dog']);
    assert.equal(readJson(folder, 'config.json').label_descriptions, undefined);
    model.fc = new Linear(model.fc.inFeatures, 7);
    model.savePretrained(folder);
    assert.deepEqual((await ResNet.fromPretrained(folder)).forward(rand([1, 1, 32, 32])).shape, [1, 7]);
  });
});

describe('a new model', () => {
  test('starts with an even guess', () => {
    manualSeed(0);
    const llama = { hiddenSize: 32, intermediateSize: 32, numHiddenLayers: 1, numAttentionHeads: 2 };
    for (const model of [
      new GPT2({ vocabSize: 50, nEmbd: 32, nLayer: 1, nHead: 2 }),
      new Llama({ vocabSize: 50, ...llama }),
    ]) {
      assertNear([model.lmHead.weight.std().item()], [0.02], 0.002);
      assertNear(crossEntropyLoss(model.forward([1, 2, 3, 4]), [5, 6, 7, 8]), [Math.log(50)], 0.05);
    }
  });

  test('has as many parameters as ResNet-18, and prepares images for itself', () => {
    const model = new ResNet({ inputSize: [3, 32, 48] });
    assert.equal(
      model.parameters().reduce((sum, { size }) => sum + size, 0),
      11_689_512,
    );
    assert.deepEqual(model.transform()(rand([3, 90, 40])).shape, [3, 32, 48]);
  });
});

test('forward refuses bad input', async () => {
  const [model, resnet] = [await loadModel('gpt2'), await loadModel('resnet18')];
  assert.throws(() => model.forward('text'), /GPT2: the input must be token ids/);
  assert.throws(() => model.forward([]), /GPT2: needs token ids of shape/);
  assert.throws(() => model.forward([40]).toArray(), /40/);
  assert.throws(() => model.forward(Array(33).fill(0)), /reads 32 tokens at most, got 33/);
  assert.throws(() => model.forward([1, 2], { attentionMask: ones([3]) }), /attentionMask must have shape \[1, 2\]/);
  assert.throws(() => model.forward([1], { cache: model.createCache(1, 4).slice(1) }), /each of 2 layers/);
  assert.throws(() => resnet.forward(rand([1, 32, 32])), /ResNet: needs images of shape \[batch, 1, height, width\]/);
});
