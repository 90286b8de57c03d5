import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Adam, crossEntropyLoss, Linear, manualSeed, randn, ReLU, Sequential } from '@weft-ml/framework';
import { LoRA } from '@weft-ml/framework/models';
import { expectedOf, loadModel, newFolder } from '../helpers/models.mjs';
import { assertNear, snapshot } from '../helpers/modules.mjs';

/** The loss before each step. */
function train(model, lora, ids) {
  const optimizer = new Adam(lora.parameters(), 0.02);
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
