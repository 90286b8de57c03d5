// SentenceEncoder against the vectors of sentence-transformers, from scripts/fixtures/sentences.py.
import assert from 'node:assert/strict';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { load, loadMetadata } from '@weft-ml/framework';
import { SentenceEncoder } from '@weft-ml/framework/models';
import { casePath, editedCopy } from '../helpers/families.mjs';
import { newFolder, readJson } from '../helpers/models.mjs';
import { assertNear } from '../helpers/modules.mjs';

const folder = casePath('sentences');
const expected = load(join(folder, 'expected.safetensors'));
const texts = JSON.parse(loadMetadata(join(folder, 'expected.safetensors')).texts);
const modules = readJson(folder, 'modules.json');

/** The transformer alone, without the files of sentence-transformers. */
function plainCopy(files = {}) {
  return editedCopy(folder, {
    'modules.json': null,
    'sentence_bert_config.json': null,
    'config_sentence_transformers.json': null,
    'tokenizer_config.json': { model_max_length: undefined },
    ...files,
  });
}

test('runs pooling, Dense and Normalize modules, with prompts and a limit on length', async () => {
  const encoder = await SentenceEncoder.fromPretrained(folder);
  assert.deepEqual([encoder.width, encoder.maxSeqLength], [5, 16]);
  for (const batchSize of [1, 4, 32]) assertNear(encoder.encode(texts, { batchSize }), expected.full);
  assertNear(encoder.encode(texts, { promptName: 'query' }), expected.query);
  assertNear(encoder.encode(texts, { prompt: '', truncateDim: 3, normalizeEmbeddings: true }), expected.short);
  assertNear(encoder.encode(texts[1]), expected.full.select(0, 1));
  assert.deepEqual(encoder.encode([]).shape, [0, 5]);
});

test('averages the tokens of a plain model', async () => {
  assertNear((await SentenceEncoder.fromPretrained(plainCopy())).encode(texts), expected.plain);
});

for (const pooling of ['cls', 'max', 'mean', 'mean_sqrt_len_tokens', 'weightedmean', 'lasttoken']) {
  test(`pools by ${pooling}, also once saved`, async () => {
    const [encoder, saved] = [await SentenceEncoder.fromPretrained(plainCopy(), { pooling }), newFolder()];
    assertNear(encoder.encode(texts), expected[pooling]);
    encoder.savePretrained(saved);
    assertNear((await SentenceEncoder.fromPretrained(saved)).encode(texts), expected[pooling]);
  });
}

test('lower-cases all but the special tokens', async () => {
  const source = plainCopy({ 'sentence_bert_config.json': { do_lower_case: true } });
  assertNear((await SentenceEncoder.fromPretrained(source)).encode(texts), expected.lowercase);
});

test("has sentence-transformers' ranking loss and its gradient", async () => {
  const encoder = await SentenceEncoder.fromPretrained(folder);
  const loss = encoder.loss(texts.slice(0, 2), texts.slice(2, 4), { negatives: texts.slice(4) });
  assertNear(loss, expected.loss);
  loss.backward();
  const parameters = new Map(encoder.model.namedParameters());
  assertNear(parameters.get('embeddings.position_embeddings.weight').grad, expected.gradient, 1e-4);
});

test('encode has no dropout and no gradient, and embed has both', async () => {
  const encoder = (await SentenceEncoder.fromPretrained(folder)).train();
  assertNear(encoder.encode(texts), expected.full);
  assert.equal(encoder.encode(texts).requiresGrad, false);
  assert.ok(encoder.embed(texts).requiresGrad);
  assert.ok(encoder.embed(texts).sub(expected.full).abs().max().item() > 1e-3);
});

test('saves its stages, prompts and length', async () => {
  const [encoder, saved] = [await SentenceEncoder.fromPretrained(folder), newFolder()];
  [encoder.maxSeqLength, encoder.prompts.topic, encoder.defaultPromptName] = [7, 't ', 'topic'];
  encoder.savePretrained(saved);
  const again = await SentenceEncoder.fromPretrained(saved);
  assert.deepEqual([again.maxSeqLength, again.defaultPromptName], [7, 'topic']);
  assertNear(again.encode(texts), encoder.encode(texts));
});

test('names what it cannot load or encode', async () => {
  const loading = (files) => SentenceEncoder.fromPretrained(editedCopy(folder, files));
  const lstm = { type: 'sentence_transformers.models.LSTM', path: '2_LSTM' };
  await assert.rejects(loading({ 'modules.json': [...modules, lstm] }), /modules.json: needs a .* Normalize, LSTM/);
  const outside = { ...modules[1], path: '../1_Pooling' };
  await assert.rejects(loading({ 'modules.json': [modules[0], outside] }), /must be the name of a subfolder/);
  await assert.rejects(loading({ '2_Dense/config.json': { use_residual: true } }), /2_Dense: .*use_residual/);
  await assert.rejects(loading({ '1_Pooling/config.json': { pooling_mode: 'median' } }), /pooling_mode must be/);
  const lacking = editedCopy(folder, {});
  rmSync(join(lacking, '3_Dense/model.safetensors'));
  await assert.rejects(SentenceEncoder.fromPretrained(lacking), /has no 3_Dense\/model.safetensors/);

  const encoder = await SentenceEncoder.fromPretrained(folder);
  assert.throws(() => encoder.encode([1]), /encode: texts must be a string/);
  assert.throws(() => encoder.encode(texts, { promptName: 'title' }), /no prompt 'title'. The model has: .*query/);
  assert.throws(() => (encoder.maxSeqLength = 21), /maxSeqLength must be a whole number from 1 to 20/);
  assert.throws(() => encoder.loss(texts, ['one']), /positives must be an array of 6/);
});
