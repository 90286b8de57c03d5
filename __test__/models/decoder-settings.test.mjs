// How the generating families read their files, and what they refuse.
import assert from 'node:assert/strict';
import { cpSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { load, ones, rand, save, tensor } from '@weft-ml/framework';
import * as models from '@weft-ml/framework/models';
import { casePath, readCase } from '../helpers/families.mjs';
import { newFolder, readJson } from '../helpers/models.mjs';
import { assertNear } from '../helpers/modules.mjs';

const pathOf = (name) => casePath(`decoders/${name}`);
const loadCase = (name, options, folder = pathOf(name)) => readCase(pathOf(name)).Auto.fromPretrained(folder, options);

/** A copy of a case, with `changes` in its config.json. */
function changed(name, changes) {
  const folder = newFolder();
  cpSync(pathOf(name), folder, { recursive: true });
  writeFileSync(join(folder, 'config.json'), JSON.stringify({ ...readJson(folder, 'config.json'), ...changes }));
  return folder;
}

describe('the spellings of transformers 4', () => {
  const older = { rope_parameters: undefined, layer_types: undefined };
  const yarn = { type: 'yarn', factor: 4, beta_fast: 0.8, beta_slow: 0.1, attention_factor: null };
  const gemma = { ...older, sliding_window_pattern: 2 };

  for (const [name, changes] of [
    ['llama-yarn', { ...older, rope_theta: 30, rope_scaling: yarn, original_max_position_embeddings: 6 }],
    ['qwen2-lm', older],
    ['gemma3-base', { ...gemma, rope_scaling: { rope_type: 'linear', factor: 3 } }],
    ['gemma3-class', { ...gemma, rope_theta: 1e6, rope_local_base_freq: 5 }],
    ['t5-gated-lm', { tie_word_embeddings: false, scale_decoder_outputs: undefined }],
  ]) {
    test(`give the same ${name}`, async () => {
      const { expected, extras } = readCase(pathOf(name));
      assertNear((await loadCase(name, {}, changed(name, changes))).forward(expected.input, extras), expected.output);
    });
  }
});

test("T5's output layer is tied unless the file holds one of its own", async () => {
  const isTied = (model) => model.lmHead.weight === model.baseModel.shared.weight;
  assert.equal(isTied(await loadCase('t5-lm')), true);
  assert.equal(isTied(await loadCase('t5-gated-lm')), false);
  const file = join(changed('t5-gated-lm', {}), 'model.safetensors');
  save(file, Object.fromEntries(Object.entries(load(file)).filter(([key]) => key !== 'lm_head.weight')));
  assert.equal(isTied(await loadCase('t5-gated-lm', {}, join(file, '..'))), true);
});

for (const [name, auto, freshKeys, isUnused] of [
  ['llama-lm', 'AutoModelForQuestionAnswering', ['qa_outputs.weight', 'qa_outputs.bias'], /^lm_head/],
  ['qwen3-answers', 'AutoModelForSequenceClassification', ['score.weight'], /^qa_outputs/],
  ['t5-gated-lm', 'AutoModelForQuestionAnswering', ['qa_outputs.weight', 'qa_outputs.bias'], /^lm_head/],
  ['t5-lm', 'AutoModelForTokenClassification', ['classifier.weight', 'classifier.bias'], /^decoder/],
  ['t5-class', 'AutoModelForSeq2SeqLM', [], /^classification_head/],
  ['t5-class', 'AutoModelForTokenClassification', ['classifier.weight', 'classifier.bias'], /decoder|classification_/],
  ['whisper-lm', 'AutoModelForCausalLM', [], /^model\.encoder/],
  ['whisper-lm', 'AutoModel', [], /^proj_out/],
]) {
  test(`${auto} takes the backbone of ${name}`, async (t) => {
    t.mock.method(process, 'emitWarning', () => {});
    const { loadingInfo } = await models[auto].fromPretrained(pathOf(name));
    assert.deepEqual(loadingInfo.freshKeys, freshKeys);
    assert.ok(loadingInfo.unusedKeys.length > 0 && loadingInfo.unusedKeys.every((key) => isUnused.test(key)));
  });
}

for (const [name, changes, message] of [
  ['mistral-lm', { layer_types: ['full_attention', 'sliding_attention'] }, /sets layer_types/],
  ['qwen2-lm', { layer_types: ['full_attention', 'linear_attention'] }, /layerTypes must be an array, each 'full_/],
  ['qwen2-lm', { layer_types: ['full_attention'] }, /one for each of 2 layers, got 1/],
  ['qwen3-lm', { use_sliding_window: false }, /layer 1 has sliding attention, and no slidingWindow/],
  ['llama-lm', { head_dim: 2e9 }, /headDim must be even, and 65536 at most/],
  ['llama-longrope', { head_dim: 4 }, /shortFactor must be an array of 2/],
  ['gemma3-lm', { attn_logit_softcapping: 50 }, /sets attn_logit_softcapping to 50/],
  ['gemma3-lm', { use_bidirectional_attention: true }, /sets use_bidirectional_attention/],
  ['gemma3-lm', { rope_parameters: { sliding_attention: { rope_type: 'linear', factor: 2 } } }, /sliding_attention/],
  ['t5-lm', { feed_forward_proj: 'gated-mish' }, /feedForwardProj must be .*got 'gated-mish'/],
  ['whisper-lm', { decoder_attention_heads: 3 }, /decoderAttentionHeads must divide dModel/],
]) {
  test(`refuses ${name} with ${JSON.stringify(changes)}`, () =>
    assert.rejects(loadCase(name, {}, changed(name, changes)), message));
}

test('a decoder with no padding token classifies at the end of the mask', async () => {
  const { expected, extras } = readCase(pathOf('gpt2-class'));
  const model = await loadCase('gpt2-class', { config: { padTokenId: null } });
  assertNear(model.forward(expected.input, extras), expected.output);
  assert.throws(() => model.forward(expected.input), /needs an attentionMask, or config.padTokenId/);
});

test("Whisper's positions start as sinusoids, and are not trained", async () => {
  const model = models.AutoModelForSpeechSeq2Seq.fromConfig('whisper', { ...(await loadCase('whisper-lm')).config });
  const { weight } = model.unfreeze().baseModel.encoder.embedPositions;
  const angles = [0, 1, 2, 3].map((pair) => 3 * 10000 ** (-pair / 3));
  assertNear(weight.select(0, 3), [...angles.map(Math.sin), ...angles.map(Math.cos)]);
  assert.equal(weight.requiresGrad, false);
});

test('bad input is refused with its cause', async () => {
  const [gpt2, t5, whisper] = await Promise.all(['gpt2-lm', 't5-lm', 'whisper-lm'].map((name) => loadCase(name)));
  const [features, classifier] = [rand([1, 3, 10]), await loadCase('t5-class')];
  const augmented = await loadCase('whisper-lm', { config: { applySpecAugment: true } });
  for (const [attempt, message] of [
    [() => gpt2.loss([Array(25).fill(3)], [Array(25).fill(3)]), /GPT2: reads 24 tokens at most, got 25/],
    [() => gpt2.forward([4, 5], { tokenTypeIds: tensor([0, 0], { dtype: 'int64' }) }), /got all 0. Leave them out/],
    [() => gpt2.forward([4, 20]).toArray(), /GPT2: the token ids: .*got 20/],
    [() => t5.loss([[4, 20]], [[3]]).item(), /T5: the token ids: .*got 20/],
    [() => whisper.loss(features, ones([1, 2])), /loss: labels must be integer token ids, got float32/],
    [() => t5.forward([[4, 5]]), /T5: decoderInputIds must be token ids.*got undefined/],
    [() => t5.forward([[4, 5]], { decoderInputIds: [[1], [1]] }), /for each of 1 inputs, got 2/],
    [() => t5.forward([[4, 5]], { decoderInputIds: [[1]], positionIds: ones([1, 2]) }), /unknown option 'positionIds'/],
    [() => t5.loss([[4, 5]], [[20, 3]]).item(), /labels must be from 0 to 19 for 20 classes, got 20/],
    [() => classifier.forward([[4, 5]]), /classifies a text at its end token, 2, got a text with none/],
    [() => whisper.loss(features, [Array(17).fill(3)]), /Whisper: the decoder: reads 16 tokens at most, got 17/],
    [() => augmented.train().loss(features, [[3]]), /applySpecAugment is not implemented/],
  ]) {
    assert.throws(attempt, message);
  }
});
