// What each task's pipeline gives.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { loadImage, noGrad } from '@weft-ml/framework';
import * as models from '@weft-ml/framework/models';
import { fixture } from '../helpers/files.mjs';
import { assertAlike, assertMatchesTransformers, CASES, collect } from '../helpers/pipelines.mjs';
import { randomAdapters, tinyPipeline, tinySource } from '../helpers/pipelines.mjs';

const TEXTS = ['a loom', 'The shuttle carries the weft', 'warp', 'the loom holds the warp, and the weft'];
const eachAlone = async (inputs, call) => {
  const results = [];
  for (const input of inputs) results.push(await call(input));
  return results;
};

/** What else is checked of each task, while its pipeline is open. */
const MORE = {
  async 'text-generation'(write) {
    const options = { maxNewTokens: 6 };
    assert.deepEqual(await write(TEXTS, options), await eachAlone(TEXTS, (text) => write(text, options)));
    assert.deepEqual(await write([]), []);
    assert.equal(await write('a', { maxNewTokens: 0 }), '');
    await assert.rejects(write('a', { tools: [] }), /tools is for a conversation/);
    await assert.rejects(write(''), /at least one token/);
  },
  async 'text2text-generation'(rewrite) {
    const options = { maxNewTokens: 6 };
    const alone = await eachAlone(TEXTS, (text) => rewrite(text, options));
    assert.deepEqual(await rewrite(TEXTS, options), alone.flat());
    assert.equal((await collect(rewrite.stream(TEXTS[0], options))).join(''), alone[0][0].generated_text);
  },
  async 'automatic-speech-recognition'(listen) {
    const sound = Float32Array.from({ length: 20_000 }, (_, i) => Math.sin(i ** 2 / 30_000));
    const options = { maxNewTokens: 1, suppressTokens: Array.from({ length: 200 }, (_, id) => 94 + id) };
    await assert.rejects(listen(sound, options), /hears 1 s at once, got 1.25 s/);
    const parts = await listen([sound.subarray(0, 16_000), sound.subarray(16_000)], options);
    const whole = await listen({ waveform: sound, sampleRate: 16_000 }, { ...options, longAudio: 'split' });
    assert.deepEqual(whole, { text: parts[0].text + parts[1].text });
    await assert.rejects(listen(Buffer.from('no sound')), /loadWav/);
  },
  async 'text-classification'(classify) {
    const alone = await eachAlone(TEXTS, (text) => classify(text, { topK: 2 }));
    assertAlike(await classify(TEXTS, { topK: 2 }), alone);
    const firsts = alone.map(([best]) => best);
    assertAlike(await classify(TEXTS), firsts);
    assertAlike((await Promise.all(TEXTS.map(classify))).flat(), firsts);
    await assert.rejects(classify('loom '.repeat(70)), /too long: the model reads 64 tokens at most, got 72/);
    await assert.rejects(classify('loom '.repeat(1e6)), /too long: it may have 4096 characters/);
    assertAlike(await classify('loom '.repeat(70), { truncation: true }), await classify('loom '.repeat(62)));
  },
  async 'token-classification'(tag) {
    assertAlike(await tag(TEXTS), await eachAlone(TEXTS, tag));
    assert.deepEqual(await tag(''), []);
    const text = '🧵 loom';
    const words = (await tag(text, { ignoreLabels: [] })).map(({ start, end }) => text.slice(start, end));
    assert.deepEqual(words, ['🧵', 'loom']);
  },
  async 'question-answering'(ask) {
    const questions = TEXTS.toReversed();
    assertAlike(await ask(questions, TEXTS), await eachAlone(TEXTS.keys(), (i) => ask(questions[i], TEXTS[i])));
    await assert.rejects(ask(questions, 'one'), /needs a context for each question, got an array of 4 and 'one'/);
    await assert.rejects(ask('why'), /the context must be a string, got undefined/);
    await assert.rejects(ask('why', ''), /needs a context/);
    await assert.rejects(ask('loom '.repeat(70), 'warp'), /the question is too long/);
  },
  async 'fill-mask'(fill) {
    const texts = TEXTS.map((text, i) => (i % 2 ? `${text} [MASK]` : `[MASK] ${text}`));
    assertAlike(await fill(texts), await eachAlone(texts, fill));
    await assert.rejects(fill('a loom'), /the text must hold \[MASK\]/);
  },
  async 'image-classification'(look) {
    const path = fixture('images/rgb.png');
    const forms = [pathToFileURL(path), readFileSync(path), await loadImage(path)];
    assertAlike(await look(forms), Array(3).fill(await look(path)));
    await assert.rejects(look(Buffer.from('no image')), /it is not a PNG/);
  },
};

for (const entry of CASES) {
  test(`${entry.task} gives what transformers does`, async (t) => {
    const run = await tinyPipeline(t, entry.task);
    await assertMatchesTransformers(run, entry);
    await MORE[entry.task](run);
  });
}

test('feature-extraction gives the vectors of SentenceEncoder', async (t) => {
  const embed = await tinyPipeline(t, 'feature-extraction', { maxBatch: 3 });
  const encoder = await models.SentenceEncoder.fromPretrained(tinySource('feature-extraction'));
  const texts = Array.from({ length: 40 }, (_, i) => 'a b c '.repeat((i * 7) % 9));
  const vectorsOf = (tensor) => tensor.unbind(0).map((row) => row.toFloat32());
  const all = [{}, { promptName: 'query' }, { prompt: '', truncateDim: 3, normalizeEmbeddings: true }];
  const expected = all.map((options) => vectorsOf(encoder.encode(texts, options)));
  assertAlike(await Promise.all(all.map((options) => embed(texts, options))), expected);
  assertAlike(await embed(texts[1]), expected[0][1]);
  await assert.rejects(embed(texts, { truncation: false }), /too long: the model reads 16 tokens/);
});

test('calls that run together each get their own adapters', async (t) => {
  const source = tinySource('text-classification');
  const tokenizer = await models.loadTokenizer(source);
  const [adapters, expected] = [{}, new Map()];
  for (const [seed, name] of [undefined, 'red', 'blue'].entries()) {
    const model = await models.AutoModelForSequenceClassification.fromPretrained(source);
    if (name) adapters[name] = randomAdapters(model, seed);
    expected.set(name, noGrad(() => model.forward([tokenizer.encode(TEXTS[0])]).max()).item());
  }
  const classify = await tinyPipeline(t, 'text-classification', { adapters });
  const names = ['red', undefined, 'blue', 'red', undefined];
  const results = await Promise.all(names.map((adapter) => classify(TEXTS[0], { adapter, functionToApply: 'none' })));
  assertAlike(
    results.map(([{ score }]) => score),
    names.map((name) => expected.get(name)),
  );
  assert.equal(new Set(expected.values()).size, 3);
  await assert.rejects(classify('a', { adapter: 'blu' }), /no adapter 'blu'. Did you mean 'blue'\? It has: red, blue/);
});

test('a pipeline that cannot load says why', async () => {
  const source = tinySource('fill-mask');
  await assert.rejects(models.pipeline('summarization', source), /the task must be 'text-generation' or/);
  await assert.rejects(models.pipeline('fill-mask', `${source}/none`), /there is no such folder/);
  await assert.rejects(models.pipeline('fill-mask', source, { dtype: 'int32' }), /dtype must be/);
  await assert.rejects(models.pipeline('fill-mask', source, { maxQueue: 0 }), /maxQueue must be a whole number/);
});
