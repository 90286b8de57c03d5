// saveGguf, checked by reading its files back. system/gguf runs them in llama.cpp.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { test } from 'node:test';
import { noGrad } from '@weft-ml/framework';
import {
  AutoModel,
  AutoModelForCausalLM,
  loadTokenizer,
  LoRA,
  saveGguf,
  SentenceEncoder,
} from '@weft-ml/framework/models';
import { scratchFile, scratchFolder } from '../helpers/files.mjs';
import { errorOf, FAMILIES, logitsOf, shaken, tinyModel } from '../helpers/gguf.mjs';
import { TINY, tinyTokenizer } from '../helpers/text.mjs';

const bytePairs = await tinyTokenizer('gpt2');

async function saved(model, options, tokenizer = bytePairs) {
  const path = scratchFile('model.gguf');
  await saveGguf(path, model, tokenizer, options);
  return path;
}

const unpacked = (path) => AutoModelForCausalLM.fromPretrained(path, { dtype: 'float32' });

async function assertKept(model, options, limit = 0.005) {
  const error = errorOf(logitsOf(await unpacked(await saved(model, options))), logitsOf(model));
  assert.ok(error < limit, `the logits are off by ${error}`);
}

for (const [name, [modelType, settings]] of Object.entries(FAMILIES)) {
  test(`${name} comes back`, () => assertKept(tinyModel(modelType, settings)));
}

test('each type is as near as its bits allow, and a quantised model is written as it is', async () => {
  const model = tinyModel('llama', { intermediateSize: 40 });
  for (const [type, limit] of Object.entries({ F16: 0.002, Q8_0: 0.02, Q4_0: 0.3 })) {
    await assertKept(model, { type }, limit);
    const path = await saved(model, { type });
    const packed = await AutoModelForCausalLM.fromPretrained(path);
    const { upProj, downProj } = packed.model.layers[0].mlp;
    const formats = [upProj, downProj, packed.lmHead].map(({ weight }) => weight.format);
    assert.deepEqual(formats, [type, 'F16', type === 'Q4_0' ? 'Q8_0' : type]);
    const states = [path, await saved(packed, { type })].map(async (file) => (await unpacked(file)).stateDict());
    assert.deepEqual(...(await Promise.all(states)));
  }
});

test('adapters are in the file whether merged or not, and the model stays as it was', async () => {
  const model = tinyModel('llama', { tieWordEmbeddings: true });
  const before = logitsOf(model);
  for (const options of [{ targets: (key) => /q_proj|lm_head/.test(key) }, { modulesToSave: ['lm_head', 'norm'] }]) {
    const lora = shaken(new LoRA(model, options));
    assert.ok(errorOf(logitsOf(model), before) > 0.1);
    await assertKept(model);
    await assert.rejects(saved(lora), /the model and not its adapters/);
    lora.remove();
    assert.deepEqual(logitsOf(model), before);
  }
  shaken(new LoRA(model)).merge();
  await assertKept(model);
});

test('adapters over quantised weights are merged into the file', async () => {
  const model = await AutoModelForCausalLM.fromPretrained(await saved(tinyModel('llama'), { type: 'Q8_0' }));
  const before = logitsOf(model);
  shaken(new LoRA(model));
  assert.ok(errorOf(logitsOf(model), before) > 0.2);
  await assertKept(model, { type: 'Q8_0' }, 0.05);
});

test('a file embeds texts by their last token, or as its pooling_type says', async () => {
  const path = await saved(tinyModel('qwen3', { tieWordEmbeddings: true }), { type: 'Q8_0' });
  const [model, texts] = [await AutoModel.fromPretrained(path), ['a loom and its weft', 'wool']];
  async function assertPools(pool) {
    const encoder = await SentenceEncoder.fromPretrained(path);
    assert.match(String(encoder), /Q8_0/);
    const vectors = encoder.encode(texts).unbind();
    for (const [i, text] of texts.entries()) {
      assert.ok(errorOf(vectors[i], pool(noGrad(() => model.forward(bytePairs.encode(text))))) < 0.02);
    }
  }
  await assertPools((features) => features.slice(-1));

  // A key that has no effect gives up its place, and two bytes of the model's name make up the length.
  const entry = (key, type, ...value) => Buffer.concat([sized(key), Buffer.from([type, 0, 0, 0]), ...value]);
  const sized = (text) => Buffer.concat([Buffer.from([text.length, 0, 0, 0, 0, 0, 0, 0]), Buffer.from(text)]);
  const bytes = [
    [
      entry('qwen3.vocab_size', 4, Buffer.from([160, 1, 0, 0])),
      entry('qwen3.pooling_type', 4, Buffer.from([1, 0, 0, 0])),
    ],
    [sized('Qwen3ForCausalLM'), sized('Qwen3ForCausal')],
  ].reduce(
    (all, [old, fresh]) => all.replace(old.toString('latin1'), fresh.toString('latin1')),
    readFileSync(path, 'latin1'),
  );
  writeFileSync(path, bytes, 'latin1');
  await assertPools((features) => features.mean(0));
});

test('a window that llama.cpp would ignore is kept, with a warning', async () => {
  const qwen = { useSlidingWindow: true, maxWindowLayers: 1 };
  for (const [modelType, settings] of Object.entries({ mistral: {}, qwen2: qwen })) {
    const warning = once(process, 'warning');
    await assertKept(tinyModel(modelType, { slidingWindow: 4, ...settings }));
    assert.match((await warning)[0].message, /differ past 4 tokens/);
  }
});

for (const name of ['gpt2', 'qwen2', 'llama', 'gemma']) {
  test(`the tokenizer of ${name} comes back, also through a folder`, async () => {
    const [original, folder] = [await tinyTokenizer(name), scratchFolder()];
    const read = await loadTokenizer(await saved(tinyModel('llama'), {}, original));
    read.savePretrained(folder);
    // SentencePiece puts a space after each special token and before another space, where Python's Llama does not.
    // And it reaches a token such as </s> that no merge makes.
    const differs = (text) => ({ llama: /^[ ▁]|<\/?s>|<unk>|<pad>|<mask>/, gemma: /<\/s>/ })[name]?.test(text);
    for (const tokenizer of [read, await loadTokenizer(folder)]) {
      for (const { text, encoding, decoded } of TINY[name].singles.filter(({ text }) => !differs(text))) {
        assert.deepEqual([text, tokenizer.encode(text)], [text, encoding.inputIds]);
        assert.equal(tokenizer.decode(encoding.inputIds, { skipSpecialTokens: true }), decoded[1]);
      }
      for (const key of ['vocabSize', 'eosTokenId', 'padTokenId', 'chatTemplate']) {
        assert.equal(tokenizer[key], original[key], key);
      }
    }
  });
}

test("all of a model's end tokens are kept", async () => {
  const path = await saved(tinyModel('llama', { eosTokenId: [7, 8, 9, 10] }));
  assert.deepEqual((await unpacked(path)).config.eosTokenId, [bytePairs.eosTokenId, 7, 8, 9, 10]);
});

test('what llama.cpp would run differently is refused by name', async () => {
  const gpt2 = AutoModelForCausalLM.fromConfig('gpt2', { vocabSize: 8, nEmbd: 4, nLayer: 1, nHead: 1 });
  const backbone = AutoModel.fromConfig('gpt2', gpt2.config);
  const refusals = [
    [/family gpt2/, gpt2],
    [/causal language model/, backbone],
    [/activation relu/, tinyModel('llama', { hiddenAct: 'relu' })],
    [/attentionBias/, tinyModel('qwen3', { attentionBias: true })],
    [/scaling dynamic/, tinyModel('llama', { ropeScaling: { ropeType: 'dynamic', factor: 2 } })],
    [/the model only 100/, tinyModel('llama', { vocabSize: 100 })],
    [/has extra.weight/, Object.assign(tinyModel('llama'), { extra: gpt2.lmHead })],
    [/type must be .*Q2_K/, tinyModel('llama'), { type: 'Q2_K' }],
    [/WordPiece/, tinyModel('llama'), {}, await tinyTokenizer('bert')],
    [/splits a text/, tinyModel('llama'), {}, await tinyTokenizer('roberta')],
    [/tokenizer from loadTokenizer/, tinyModel('llama'), {}, { ...bytePairs }],
  ];
  for (const [message, ...args] of refusals) {
    await assert.rejects(saved(...args), (error) => /^saveGguf: /.test(error.message) && message.test(error.message));
  }
});

test('a save that fails halfway leaves the previous file whole', async () => {
  const model = tinyModel('llama');
  const path = await saved(model);
  const before = readFileSync(path);
  for (const value of [NaN, 1e6]) {
    noGrad(() => model.lmHead.weight.set([3, 3], value));
    await assert.rejects(saveGguf(path, model, bytePairs), /lm_head.weight holds a value of size/);
  }
  assert.deepEqual([readFileSync(path), readdirSync(dirname(path))], [before, ['model.gguf']]);
});
