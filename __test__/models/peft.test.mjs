// LoRA with heads, several sets of adapters on one model, and PEFT's format. scripts/fixtures/adapters.py made the fixtures.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { Adam, compile, init, load, manualSeed, randint, save, zeros } from '@weft-ml/framework';
import { AutoModelForImageClassification, AutoModelForSequenceClassification, LoRA } from '@weft-ml/framework/models';
import { casePath, editedCopy } from '../helpers/families.mjs';
import { loadModel, newFolder, readJson } from '../helpers/models.mjs';
import { assertNear, snapshot } from '../helpers/modules.mjs';

const classifier = (name, options) =>
  AutoModelForSequenceClassification.fromPretrained(casePath(`encoders/${name}`), options);
const imageClassifier = (name) => AutoModelForImageClassification.fromPretrained(casePath(`encoders/${name}`));
const adapters = (name) => casePath(`adapters/${name}`);
const expectedOf = (name) => load(join(adapters(name), 'expected.safetensors'));

const BASES = {
  gpt2: () => loadModel('gpt2'),
  'llama-patterns': () => loadModel('llama'),
  'llama-output': () => loadModel('llama'),
  'llama-full-layers': () => loadModel('llama'),
  distilbert: () => classifier('distilbert-class'),
  roberta: () => classifier('roberta-class'),
  resnet: () => imageClassifier('resnet-class'),
  vit: () => imageClassifier('vit-class'),
};
const CHANGES_TIED_WEIGHTS = ['llama-output', 'llama-full-layers'];

for (const [name, loadBase] of Object.entries(BASES)) {
  test(`peft's ${name} gives peft's results, also saved again and merged`, async () => {
    const [model, { input, output }, folder] = [await loadBase(), expectedOf(name), newFolder()];
    const original = snapshot(model);
    const lora = await LoRA.fromPretrained(model, adapters(name));
    assertNear(model.forward(input), output, 1e-4);
    lora.savePretrained(folder);
    lora.remove();
    assert.equal(snapshot(model), original);

    const again = await LoRA.fromPretrained(model, folder);
    if (CHANGES_TIED_WEIGHTS.includes(name)) assert.throws(() => again.merge(), /is tied to another/);
    else again.merge();
    assertNear(model.forward(input), output, 1e-4);
  });
}

test('settings and weights that are not implemented are refused by name, and the adapters that were on stay', async () => {
  const [model, { input, output }] = [await loadModel('llama'), expectedOf('llama-patterns')];
  await LoRA.fromPretrained(model, adapters('llama-patterns'));
  const refuses = (folder, pattern) => assert.rejects(LoRA.fromPretrained(model, folder), pattern);
  const edited = (changes) => editedCopy(adapters('llama-patterns'), { 'adapter_config.json': changes });
  for (const change of [{ use_dora: true }, { bias: 'all' }, { init_lora_weights: 'pissa' }, { use_next: { a: 1 } }]) {
    await refuses(edited(change), new RegExp(`sets ${Object.keys(change)} to`));
  }
  await refuses(edited({ peft_type: 'IA3' }), /peft_type "LORA", got "IA3"/);
  await refuses(edited({ r: 4 }), /lora_A.weight must have shape \[4, /);
  await refuses(adapters('gpt2'), /adapts transformer.h.0.attn.c_attn, and the model has no such/);
  await refuses(newFolder(), /has no adapter_config.json/);
  const file = join(edited({}), 'adapter_model.safetensors');
  const weights = load(file);
  save(file, { ...weights, 'base_model.model.model.embed_tokens.lora_embedding_A': zeros([2, 2]) });
  await refuses(join(file, '..'), /lora_embedding_A, which is no supported adapter/);
  save(file, { ...weights, 'base_model.model.model.norm.weight': model.stateDict()['model.norm.weight'].add(1) });
  await refuses(join(file, '..'), /other values for model.norm.weight/);
  assertNear(model.forward(input), output, 1e-4);
  await assert.rejects(
    LoRA.fromPretrained(await classifier('distilbert-class', { labels: 5 }), adapters('distilbert')),
    /with the labels/,
  );
});

test('adapters swap on one model, each with its head, also under compile', async () => {
  const [model, { input, output }] = [await classifier('distilbert-class'), expectedOf('distilbert')];
  const plain = model.forward(input);
  const first = new LoRA(model);
  for (const parameter of first.parameters()) init.normal_(parameter, 0, 0.3);
  const firstOutput = model.forward(input);
  const second = await LoRA.fromPretrained(model, adapters('distilbert'));
  const forward = compile((ids) => model.forward(ids));
  for (let turn = 0; turn < 2; turn++) {
    for (const [lora, expected] of [
      [first, firstOutput],
      [second, output],
      [undefined, plain],
    ]) {
      if (lora) lora.activate();
      else second.remove();
      assert.deepEqual([first.isActive, second.isActive], [lora === first, lora === second]);
      for (let n = 0; n < 4; n++) assertNear(forward(input), expected, 1e-4);
    }
  }
  assert.throws(() => first.merge(), /Call activate\(\) first/);
  first.activate();
  first.merge();
  assert.throws(() => first.activate(), /merged/);
});

for (const dtype of ['float32', 'bfloat16']) {
  test(`in ${dtype}, a new head and a new pooler are trained in float32 and saved with the adapters`, async () => {
    manualSeed(0);
    const [model, other] = [
      await classifier('bert-mask', { labels: 3, dtype }),
      await classifier('bert-mask', { labels: 3, dtype }),
    ];
    const [lora, ids, folder] = [new LoRA(model, { targets: ['query', 'value'] }), randint(2, 20, [6, 5]), newFolder()];
    assert.deepEqual(new Set(model.parameters().filter((p) => p.requiresGrad)), new Set(lora.parameters()));
    assert.ok(lora.parameters().every((parameter) => parameter.dtype === 'float32'));
    const optimizer = new Adam(lora.parameters(), 0.05);
    const losses = Array.from({ length: 25 }, () => {
      const loss = model.loss(ids, [0, 1, 2, 0, 1, 2]);
      optimizer.zeroGrad();
      loss.backward();
      optimizer.step();
      return loss.item();
    });
    assert.ok(losses.at(-1) < 0.7 * losses[0]);
    lora.savePretrained(folder);
    const { task_type, target_modules, modules_to_save } = readJson(folder, 'adapter_config.json');
    assert.deepEqual(
      [task_type, target_modules, modules_to_save],
      ['SEQ_CLS', ['query', 'value'], ['bert.pooler.dense', 'classifier']],
    );
    await LoRA.fromPretrained(other, folder);
    assert.equal(other.forward(ids).dtype, dtype);
    assert.deepEqual(other.forward(ids).toArray(), model.forward(ids).toArray());
  });
}

test('a model without linear layers gets adapters on its convolutions, and trains its batch norms', async () => {
  const lora = new LoRA(await imageClassifier('resnet-class'));
  assert.ok([...lora.adapters.keys()].every((key) => key.endsWith('.convolution')));
  assert.ok(Object.keys(lora.stateDict()).some((key) => key.endsWith('.running_mean')));
});

test('a weight that is trained and would not be saved is named', async () => {
  const model = await classifier('bert-class');
  const lora = new LoRA(model, { modulesToSave: [] });
  model.head.classifier.unfreeze();
  assert.throws(() => lora.savePretrained(newFolder()), /classifier.weight is being trained/);
  lora.remove();
  assert.throws(() => new LoRA(model, { modulesToSave: ['score'] }), /no module is called that/);
});
