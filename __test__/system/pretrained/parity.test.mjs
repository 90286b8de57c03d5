// Published models against PyTorch, live. It downloads them, and runs the Python that PYTHON names.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { AdamW, crossEntropyLoss, load, loadImage, noGrad } from '@weft-ml/framework';
import { GPT2, Llama, loadTokenizer, ResNet } from '@weft-ml/framework/models';
import { classOf, loadModel, newFolder, readJson } from '../../helpers/models.mjs';
import { ROOT } from '../../helpers/processes.mjs';

const here = fileURLToPath(new URL('.', import.meta.url));
const plan = readJson(here, 'plan.json');

/** Runs reference.py, and returns its results as `{ model: { name: tensor } }`. */
function python(command, ...folders) {
  const file = join(newFolder(), 'results.safetensors');
  execFileSync(process.env.PYTHON ?? 'python3', [join(here, 'reference.py'), command, file, ...folders], {
    stdio: 'pipe',
  });
  const results = {};
  for (const [key, value] of Object.entries(load(file))) {
    const [model, name] = key.split('/');
    (results[model] ??= {})[name] = value;
  }
  return results;
}

function assertLogits(t, name, model, { ids, images, logits }) {
  const found = noGrad(() => model.forward(ids ?? images));
  assert.deepEqual(found.shape, logits.shape);
  const error = found.sub(logits).abs().max().item() / logits.abs().max().item();
  t.diagnostic(`${name}: logits differ by ${error.toExponential(1)} of the largest`);
  assert.ok(error <= 1e-4, `${name}: logits differ by ${error} of the largest`);
}

const pytorch = python('record');
const saved = newFolder();

for (const [name, repo] of Object.entries(plan.languageModels)) {
  test(`${repo} gives PyTorch's tokens, logits and greedy text`, async (t) => {
    const [model, tokenizer, expected] = [
      await classOf(name).fromPretrained(repo),
      await loadTokenizer(repo),
      pytorch[name],
    ];
    const prompt = tokenizer.encode(plan.prompts[name]);
    assert.deepEqual(prompt, expected.ids.toArray());
    assert.deepEqual(tokenizer.encode(readFileSync(join(ROOT, plan.text), 'utf8')), expected.textIds.toArray());
    assertLogits(t, repo, model, expected);
    const greedy = model.generate(prompt, { maxNewTokens: plan.newTokens });
    assert.deepEqual(greedy, expected.greedy.toArray());
    assert.equal(tokenizer.decode(greedy), Buffer.from(expected.text.toTypedArray()).toString());
    for (const part of [model, tokenizer]) part.savePretrained(join(saved, name));
  });
}

test(`${plan.resnet} gives PyTorch's logits, and prepares an image as timm does`, async (t) => {
  const model = await ResNet.fromPretrained(plan.resnet);
  assertLogits(t, plan.resnet, model, pytorch.resnet);
  // PIL rounds and clips to 8 bits as it resizes, so the images agree only roughly.
  const picture = model.transform()(await loadImage(join(ROOT, plan.image)));
  assert.ok(picture.sub(pytorch.resnet.images.select(0, 0)).abs().mean().item() < 0.02);
  model.resetClassifier(['warp', 'weft']).savePretrained(join(saved, 'resnet'));
});

test("ten fine-tuning steps follow PyTorch's losses", async (t) => {
  const model = await GPT2.fromPretrained(plan.languageModels.gpt2);
  const optimizer = new AdamW(model.parameters(), plan.fineTuning.lr);
  const errors = pytorch.tuning.batches.unbind(0).map((batch, step) => {
    optimizer.zeroGrad();
    const loss = crossEntropyLoss(model.forward(batch.slice(null, [0, -1])), batch.slice(null, [1]));
    loss.backward();
    optimizer.step();
    return Math.abs(loss.item() - pytorch.tuning.losses.get(step));
  });
  t.diagnostic(`losses differ by ${Math.max(...errors).toExponential(1)} at most`);
  assert.equal(errors.length, 10);
  assert.ok(Math.max(...errors) <= 1e-3, `losses differ by ${errors.join(', ')}`);
  model.savePretrained(join(saved, 'gpt2'));
});

test('Python loads what Weft saved, and gets the same logits', async (t) => {
  // Models that never had a config.json, and one whose rotary settings are saved in another spelling.
  new GPT2({ vocabSize: 30, nEmbd: 16, nLayer: 1, nHead: 2, bosTokenId: null, eosTokenId: null }).savePretrained(
    join(saved, 'gpt2-new'),
  );
  new Llama({
    vocabSize: 30,
    hiddenSize: 16,
    intermediateSize: 8,
    numHiddenLayers: 1,
    numAttentionHeads: 2,
  }).savePretrained(join(saved, 'llama-new'));
  new ResNet({ architecture: 'resnext50_32x4d', layers: [1, 1, 1, 1], numClasses: 3 }).savePretrained(
    join(saved, 'resnet-new'),
  );
  (await loadModel('llama-3')).savePretrained(join(saved, 'llama-3'));

  const names = readdirSync(saved);
  assert.equal(names.length, 7);
  const reloaded = python('reload', ...names.map((name) => join(saved, name)));
  for (const name of names)
    assertLogits(t, name, await classOf(name).fromPretrained(join(saved, name)), reloaded[name]);
  assert.deepEqual(reloaded.llama.greedy.toArray(), pytorch.llama.greedy.toArray());
  assert.deepEqual(reloaded.gpt2.textIds.toArray(), pytorch.gpt2.textIds.toArray());
  assert.notDeepEqual(reloaded.gpt2.logits.select(0, 0).toArray(), pytorch.gpt2.logits.select(0, 0).toArray());
});
