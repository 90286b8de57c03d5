import assert from 'node:assert/strict';
import { test } from 'node:test';
import { loadMetadata, manualSeed, noGrad, tensor } from '@weft-ml/framework';
import { expectedOf, fixture, LANGUAGE_MODELS, loadModel } from '../helpers/models.mjs';
import { assertNear, valuesOf } from '../helpers/modules.mjs';

const notes = loadMetadata(fixture('gpt2/expected.safetensors'));
const [prompts, sampling] = [JSON.parse(notes.prompts), JSON.parse(notes.sampling)];
const greedyOf = (name) => prompts.map((_, index) => expectedOf(name)[`greedy.${index}`].toArray());

for (const name of LANGUAGE_MODELS) {
  test(`${name} writes transformers' greedy text, alone and in a ragged batch`, async () => {
    const [model, greedy] = [await loadModel(name), greedyOf(name)];
    assert.deepEqual(
      prompts.map((prompt) => model.generate(prompt, { maxNewTokens: 12 })),
      greedy,
    );
    assert.deepEqual(model.generate(prompts, { maxNewTokens: 12 }), greedy);
  });

  test(`${name} samples with transformers' probabilities`, async () => {
    manualSeed(0);
    const draws = 2000;
    const texts = (await loadModel(name)).generate(Array(draws).fill(prompts[0]), { maxNewTokens: 1, ...sampling });
    valuesOf(expectedOf(name).chances).forEach((chance, token) => {
      const share = texts.filter((text) => text.at(-1) === token).length / draws;
      const allowed = 4 * Math.sqrt((chance * (1 - chance)) / draws);
      assert.ok(Math.abs(share - chance) <= allowed, `token ${token}: drawn ${share}, expected ${chance}`);
    });
  });
}

test('sampling narrows to greedy at each extreme, and follows the seed', async () => {
  const model = await loadModel('llama');
  for (const options of [
    { temperature: 0 },
    { temperature: 1e-300 },
    { topK: 1 },
    { topP: 1e-9 },
    { doSample: false },
  ]) {
    assert.deepEqual(model.generate(prompts, { maxNewTokens: 12, ...options }), greedyOf('llama'));
  }
  const sample = (seed) => (manualSeed(seed), model.generate(prompts, { doSample: true, topK: 1000 }));
  assert.deepEqual(sample(1), sample(1));
  assert.notDeepEqual(sample(1), sample(2));
});

test('each text stops at its own end token, and a tensor is padded', async () => {
  const [model, greedy] = [await loadModel('llama-3'), greedyOf('llama-3')];
  const end = greedy[0][7];
  const cut = greedy.map((text, row) => text.slice(0, text.indexOf(end, prompts[row].length) + 1 || undefined));
  const streamed = prompts.map((prompt) => [...prompt]);
  const onToken = (token, row) => streamed[row].push(token);
  assert.deepEqual(model.generate(prompts, { maxNewTokens: 12, eosTokenId: [end], onToken }), cut);
  assert.deepEqual(streamed, cut);

  const [rows, options] = [[prompts[0], [1, 2, 3, 4, 5]], { maxNewTokens: 12, eosTokenId: end }];
  const [texts, padded] = [model.generate(rows, options), model.generate(tensor(rows, { dtype: 'int64' }), options)];
  assert.notEqual(texts[0].length, texts[1].length);
  assert.equal(padded.dtype, 'int64');
  assert.deepEqual(
    padded.toArray(),
    texts.map((text) => Array.from({ length: padded.shape[1] }, (_, i) => text[i] ?? end)),
  );
});

test('a sliding window starts again from the later half of the context', async () => {
  const model = await loadModel('llama-3');
  const long = Array.from({ length: 45 }, (_, i) => (7 * i) % 40);
  for (const prompt of [prompts[0], long]) {
    const text = [...prompt];
    for (let start = Math.max(text.length - 32, 0); text.length < prompt.length + 60;) {
      if (text.length - start > 32) start = text.length - 16;
      text.push(model.forward(text.slice(start)).select(0, -1).argmax().item());
    }
    assert.deepEqual(model.generate(prompt, { maxNewTokens: 60, slidingWindow: true }), text);
  }
  assert.throws(() => model.generate(prompts[0], { maxNewTokens: 28 }), /reads 32 tokens at most, got a prompt of 5/);
  assert.equal(model.generate(long.slice(0, 30)).length, 32);
});

test('it runs without dropout, and restores each module’s mode', async () => {
  const model = (await loadModel('gpt2', { config: { residPdrop: 0.9 } })).train();
  model.transformer.h[0].eval();
  assert.deepEqual(model.generate(prompts, { maxNewTokens: 12 }), greedyOf('gpt2'));
  assert.throws(() => model.generate([1], { onToken: () => assert.fail('stop') }), /stop/);
  assert.deepEqual(
    model.transformer.h.map((block) => block.mlp.training),
    [false, true],
  );
});

test('an 8-bit cache gives nearly the same logits', async () => {
  const [model, { ids, logits }] = [await loadModel('gpt2'), expectedOf('gpt2')];
  assertNear(
    noGrad(() => model.forward(ids, { cache: model.createCache(2, 24, { quantized: true }) })),
    logits,
    0.05,
  );
  const quantized = [];
  model.registerForwardPreHook((_, [, { cache }]) => void quantized.push(cache[0].quantized));
  model.generate(prompts, { maxNewTokens: 2, quantizedCache: true });
  assert.deepEqual(quantized, [true, true]);
});

test('it refuses bad input', async () => {
  const model = await loadModel('gpt2');
  assert.throws(() => model.generate('Once'), /Pass tokenizer.encode/);
  assert.throws(() => model.generate([]), /one or more token ids/);
  assert.throws(() => model.generate([[1], []]), /one or more token ids/);
  for (const id of [40, -1, 1.5, '1'])
    assert.throws(() => model.generate([id]), /each token id must be a whole number below 40/);
  assert.throws(() => model.generate([1], { topP: 0 }), /topP must be/);
  assert.throws(() => model.generate([1], { temperature: -1 }), /temperature must be/);
  assert.throws(() => model.generate([1], { doSample: false, topK: 5 }), /are for sampling/);
  assert.throws(() => model.generate([1], { maxTokens: 5 }), /Did you mean 'maxNewTokens'/);
});
