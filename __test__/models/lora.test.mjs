import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Adam, crossEntropyLoss, Linear, manualSeed, randn, ReLU, Sequential } from '@weft-ml/framework';
import { autocast, compile, init, loadCheckpoint, saveCheckpoint, tensor } from '@weft-ml/framework';
import { AveragedModel, GRU, ModuleList, removeWeightNorm, weightNorm } from '@weft-ml/framework';
import { LoRA } from '@weft-ml/framework/models';
import { fixture } from '../helpers/files.mjs';
import { expectedOf, loadModel, newFolder } from '../helpers/models.mjs';
import { assertNear, snapshot } from '../helpers/modules.mjs';

/** The loss before each step. */
function train(model, lora, ids, lr = 0.02) {
  const optimizer = new Adam(lora.parameters(), lr);
  return Array.from({ length: 10 }, () => {
    const loss = crossEntropyLoss(model.forward(ids.slice(null, [0, -1])), ids.slice(null, [1]));
    optimizer.zeroGrad();
    loss.backward();
    optimizer.step();
    return loss.item();
  });
}

for (const name of ['gpt2', 'llama']) {
  test(`on ${name}, adapters start as no change, learn alone, and merge`, async () => {
    manualSeed(0);
    const [model, { ids, logits }] = [await loadModel(name), expectedOf(name)];
    const [original, keys] = [snapshot(model), Object.keys(model.stateDict())];
    const lora = new LoRA(model, { rank: 3, alpha: 6 });
    assertNear(model.forward(ids), logits);
    assert.equal(model.parameters().filter((parameter) => parameter.requiresGrad).length, lora.parameters().length);
    const losses = train(model, lora, ids);
    assert.ok(losses.at(-1) < 0.9 * losses[0]);
    assert.throws(() => model.savePretrained(newFolder()), /Call lora.merge\(\) first/);

    const tuned = model.forward(ids);
    lora.remove();
    assert.equal(snapshot(model), original);

    const restored = new LoRA(model, { rank: 3, alpha: 6 });
    restored.loadStateDict(lora.stateDict());
    restored.merge();
    restored.merge();
    assertNear(model.forward(ids), tuned, 1e-4);
    assert.deepEqual(Object.keys(model.stateDict()), keys);
    assert.ok(model.parameters().every((parameter) => parameter.requiresGrad));
  });
}

test('an adapter adds alpha / rank times its product, in any module', () => {
  const model = new Sequential(new Linear(5, 4), new ReLU(), new Linear(4, 2)).eval();
  const [x, layer] = [randn([3, 5]), model.at(0)];
  const plain = layer.forward(x);
  const lora = new LoRA(model, { rank: 2, alpha: 6, dropout: 0.5, targets: ['0'] });
  const state = { '0.down.weight': randn([2, 5]), '0.up.weight': randn([4, 2]) };
  lora.loadStateDict(state);
  const [down, up] = Object.values(state).map((weight) => weight.transpose());
  assertNear(layer.forward(x), plain.add(x.matmul(down).matmul(up).mul(3)));
  model.train();
  assert.equal(lora.adapters.get('0').drop.training, true);
});

test('it refuses bad targets, and changes nothing then', async () => {
  const model = await loadModel('llama');
  assert.throws(() => new LoRA(model, { targets: ['q_proj', 'query'] }), /called 'query'. There are: q_proj, k_proj/);
  assert.throws(() => new LoRA(model, { targets: ['lm_head'] }), /with a weight of its own/);
  assert.throws(() => new LoRA(model, { rank: 0 }), /rank must be/);
  assert.throws(() => new LoRA(new ReLU()), /at least one linear layer/);
  assert.ok(model.parameters().every((parameter) => parameter.requiresGrad));
  assert.equal(new LoRA(model, { targets: ['q_proj', 'layers.1.mlp.up_proj'] }).adapters.size, 3);
  assert.throws(() => new LoRA(model), /has adapters already/);
});

for (const [name, dtype] of [
  ['gpt2', 'float16'],
  ['llama', 'bfloat16'],
]) {
  test(`on ${name} in ${dtype}, adapters are float32 and small steps move them`, async () => {
    manualSeed(0);
    const [model, { ids }] = [await loadModel(name, { dtype }), expectedOf(name)];
    const lora = new LoRA(model);
    assert.ok(lora.parameters().every((parameter) => parameter.dtype === 'float32'));
    const { weight } = [...lora.adapters.values()][0].down;
    const before = weight.detach().clone();
    train(model, lora, ids, 1e-5);
    assert.ok(weight.ne(before).all().item());

    train(model, lora, ids);
    assert.equal(model.forward(ids).dtype, dtype);
    assert.equal(autocast(dtype, () => model.forward(ids)).dtype, dtype);
    const [[key, adapter]] = lora.adapters;
    const layer = new Map(model.namedModules()).get(key);
    const product = name === 'gpt2' ? adapter.product().transpose() : adapter.product();
    const roundedOnce = layer.weight.to('float32').add(product).to(dtype).toArray();
    lora.merge();
    assert.deepEqual(layer.weight.toArray(), roundedOnce);
  });
}

const tiny = () => (manualSeed(0), new Sequential(new Linear(4, 4)));

test('a checkpoint brings its alpha and dropout, also to a compiled model', () => {
  const [saved, restored, path] = [tiny(), tiny(), `${newFolder()}/lora.safetensors`];
  const x = randn([8, 4]);
  const lora = new LoRA(saved, { alpha: 20, dropout: 0.25 });
  for (const parameter of lora.parameters()) init.normal_(parameter);
  saveCheckpoint(path, { lora });
  const expected = saved.forward(x).toArray();

  const fresh = new LoRA(restored);
  const forward = compile((input) => restored.forward(input));
  for (let n = 0; n < 4; n++) forward(x);
  loadCheckpoint(path, { lora: fresh });
  assert.deepEqual(forward(x).toArray(), expected);
});

test('a checkpoint of the model alone brings alpha too, and one without it still loads', () => {
  const [saved, restored, path] = [tiny(), tiny(), `${newFolder()}/model.safetensors`];
  const x = randn([8, 4]);
  for (const parameter of new LoRA(saved, { alpha: 20 }).parameters()) init.normal_(parameter);
  saveCheckpoint(path, { model: saved });
  const { adapters } = new LoRA(restored);
  const weights = Object.entries(saved.stateDict()).filter(([key]) => /weight|bias/.test(key));
  restored.loadStateDict(Object.fromEntries(weights));
  assert.equal(adapters.get('0').alpha, 8);
  loadCheckpoint(path, { model: restored });
  assert.deepEqual(restored.forward(x).toArray(), saved.forward(x).toArray());
});

test('a state that does not fit changes neither weights nor settings', () => {
  const lora = new LoRA(tiny(), { alpha: 0.1 });
  const [state, before] = [new LoRA(tiny(), { alpha: 3 }).stateDict(), snapshot(lora)];
  assert.throws(() => lora.loadStateDict({ ...state, '0.dropout': tensor(2) }), /0.dropout must be/);
  assert.throws(() => lora.checkStateDict({ ...state, '0.alpha': 3 }), /0.alpha must be a tensor of one number/);
  assert.throws(() => lora.loadStateDict(new LoRA(tiny(), { rank: 2 }).stateDict()), /wrong shapes/);
  assert.equal(snapshot(lora), before);
  lora.loadStateDict(lora.stateDict());
  assert.equal(lora.adapters.get('0').scale, 0.1 / 8);
});

// Release 0.1.0 wrote the fixture, after three Adam steps on this model.
test('a checkpoint with bfloat16 adapters and no alpha loads, and trains on', () => {
  const model = tiny().to('bfloat16');
  const lora = new LoRA(model, { rank: 2, alpha: 6 });
  const optimizer = new Adam(lora.parameters(), 0.1);
  const { input, output } = loadCheckpoint(fixture('lora-0.1.0.safetensors'), { lora, optimizer });
  assertNear(model.forward(input).to('float32'), output.to('float32'), 0.02);
  model.forward(input).sum().backward();
  optimizer.step();
  assert.ok(model.forward(input).sum().item() < output.sum().item());
});

test('a clone or an average of an adapted model has adapters of its own', async () => {
  const [model, { ids }] = [await loadModel('llama'), expectedOf('llama')];
  const lora = new LoRA(model, { rank: 2 });
  const shake = () => lora.parameters().forEach((parameter) => init.normal_(parameter, 0, 0.1));
  shake();
  const [before, average] = [model.forward(ids), new AveragedModel(model)];
  shake();
  assertNear(average.forward(ids), before);
  average.updateParameters(model);
  assertNear(average.forward(ids), model.forward(ids));
  assert.throws(() => new LoRA(average.module), /a clone of one with adapters/);
  assert.throws(() => lora.clone(), /Clone or average the model/);
});

test('adapters are not merged into a weight that is computed', () => {
  const [model, x] = [new Sequential(weightNorm(new Linear(3, 3))), randn([3])];
  const lora = new LoRA(model);
  for (const parameter of lora.parameters()) init.normal_(parameter);
  const adapted = model.forward(x);
  assert.throws(() => lora.merge(), /weight of 0 is computed/);
  removeWeightNorm(model.at(0));
  lora.merge();
  assertNear(model.forward(x), adapted);
});

test('a recurrent layer can be trained in full beside adapters', () => {
  const [linear, gru] = [new Linear(2, 2), new GRU(2, 2)];
  const model = new ModuleList([linear, gru]);
  const original = snapshot(model);
  const lora = new LoRA(model, { modulesToSave: ['1'] });
  gru
    .forward(linear.forward(randn([3, 2])))
    .output.sum()
    .backward();
  assert.equal(lora.parameters().filter((parameter) => parameter.grad).length, 6);
  new Adam(lora.parameters(), 0.1).step();
  lora.remove();
  assert.equal(snapshot(model), original);
});
