// Tiny tokenizers of every family, against transformers.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { loadTokenizer } from '@weft-ml/framework/models';
import fc from 'fast-check';
import { newFolder } from '../helpers/models.mjs';
import { assertMatchesPython, folderWith, streamed, TINY, tinyTokenizer } from '../helpers/text.mjs';

async function savedAndLoaded(tokenizer) {
  const folder = newFolder();
  tokenizer.savePretrained(folder);
  return loadTokenizer(folder);
}

for (const [name, recorded] of Object.entries(TINY)) {
  describe(name, () => {
    test('gives the results of transformers, also once saved', async () => {
      const tokenizer = await tinyTokenizer(name);
      assertMatchesPython(tokenizer, recorded);
      assertMatchesPython(await savedAndLoaded(tokenizer), recorded);
    });

    test("a stream of any ids joins to decode's text, in whole characters", async () => {
      const tokenizer = await tinyTokenizer(name);
      const anyIds = fc.array(fc.nat(tokenizer.vocabSize + 5), { maxLength: 60, size: 'max' });
      const property = fc.property(anyIds, fc.boolean(), (ids, skipSpecialTokens) => {
        const pieces = streamed(tokenizer, ids, { skipSpecialTokens });
        assert.equal(pieces.join(''), tokenizer.decode(ids, { skipSpecialTokens }));
        assert.ok(pieces.every((piece) => piece.isWellFormed()));
      });
      fc.assert(property, { seed: 1, numRuns: 60 });
    });
  });
}

for (const name of ['gpt2', 'llama', 't5']) {
  test(`${name} takes a word of more tokens than a call has room for as arguments`, async () => {
    const tokenizer = await tinyTokenizer(name);
    const text = 'wefthe'.repeat(50_000);
    assert.equal(tokenizer.decode(tokenizer.encode(text), { skipSpecialTokens: true }), text);
  });
}

test('a run of a million letters is one word', async () => {
  const run = 'the'.repeat(400_000);
  const { wordIds, offsets } = (await tinyTokenizer('gpt2')).encodeWithOffsets(`織 ${run}, 機`);
  assert.deepEqual([offsets[wordIds.indexOf(1)][0], offsets[wordIds.lastIndexOf(1)][1]], [1, run.length + 2]);
});

test('a stream holds back the first bytes of a character, and goes on from a prompt', async () => {
  const tokenizer = await tinyTokenizer('llama');
  assert.deepEqual(streamed(tokenizer, tokenizer.encode('🦄').slice(-4)), ['', '', '', '🦄', '']);
  const [prompt, whole] = ['The loom', 'The loom holds'].map((text) => tokenizer.encode(text));
  assert.equal(streamed(tokenizer, whole.slice(prompt.length), { prompt }).join(''), ' holds');
});

test('offsets cover a letter with its combining accent', async () => {
  const { offsets } = (await tinyTokenizer('qwen2')).encodeWithOffsets('e\u0301');
  assert.deepEqual(offsets.at(-1), [0, 2]);
});

describe('a folder without tokenizer.json', () => {
  const modelOf = (name) => JSON.parse(TINY[name].files['tokenizer.json']).model;
  const lines = Object.keys(modelOf('bert').vocab).sort((a, b) => modelOf('bert').vocab[a] - modelOf('bert').vocab[b]);

  test('loads from vocab.txt, however its lines end', async () => {
    for (const text of [`${lines.join('\n')}\n`, `\uFEFF${lines.join('\r\n')}`]) {
      const files = { 'vocab.txt': text, 'tokenizer_config.json': '{"do_lower_case": false}' };
      const tokenizer = await loadTokenizer(folderWith(files));
      assertMatchesPython(tokenizer, TINY['bert-cased']);
      assertMatchesPython(await savedAndLoaded(tokenizer), TINY['bert-cased']);
    }
  });

  test("loads from vocab.json and merges.txt, as the model's type says", async () => {
    const { vocab, merges } = modelOf('gpt2');
    const files = {
      'vocab.json': JSON.stringify(vocab),
      'merges.txt': ['#version: 0.2', ...merges.map((pair) => pair.join(' '))].join('\n'),
    };
    assertMatchesPython(await loadTokenizer(folderWith(files)), TINY.gpt2);
    const roberta = folderWith({
      ...files,
      'config.json': '{"model_type": "roberta"}',
      'special_tokens_map.json': '{"mask_token": {"content": "<mask>", "lstrip": true}}',
    });
    assertMatchesPython(await loadTokenizer(roberta, { addPrefixSpace: true }), TINY.roberta);
  });

  test('is refused if its class is unknown, or a file is missing', async () => {
    const config = { 'tokenizer_config.json': '{"tokenizer_class": "BertJapaneseTokenizer"}' };
    await assert.rejects(loadTokenizer(folderWith({ 'vocab.txt': 'a\nb', ...config })), /BertJapaneseTokenizer cannot/);
    await assert.rejects(loadTokenizer(folderWith({ 'vocab.json': '{}' })), /has no merges.txt/);
  });
});

test("truncation falls back on the tokenizer's own length, and is otherwise never silent", async () => {
  const tokenizer = await tinyTokenizer('bert');
  const long = 'the loom '.repeat(20);
  assert.deepEqual(tokenizer.encodeBatch([long], { truncation: true }).inputIds.shape, [1, 16]);
  assert.ok(tokenizer.encodeBatch([long]).inputIds.shape[1] > 40);
  assert.deepEqual(tokenizer.encodeBatch([]).inputIds.shape, [0, 0]);
  for (const [options, error] of [
    [{ maxLength: 8, truncation: false }, /truncation is off, so the input must have 8 tokens at most/],
    [{ padding: 'maxLength' }, /must have 16 tokens at most/],
    [{ maxLength: 1 }, /leave room for 2 special tokens, got 1/],
    [{ maxLength: 8, truncation: 'onlySecond', textPairs: ['a'] }, /the other text must have fewer than 5/],
    [{ textPairs: ['a', 'b'] }, /textPairs must be an array of 1/],
    [{ max_length: 8 }, /max_length/],
  ]) {
    assert.throws(() => tokenizer.encodeBatch([long], options), error);
  }
  assert.throws(() => tokenizer.encodeBatch(long), /encodeBatch: texts must be an array/);
  assert.throws(() => tokenizer.encodeWindows(long, { stride: 14 }), /stride must be less than the 14/);
});

test('settings given at loading take effect, and are saved', async () => {
  const options = { padToken: '<pad>', paddingSide: 'left', modelMaxLength: 5, chatTemplate: '{{ pad_token }}' };
  const tokenizer = await savedAndLoaded(await tinyTokenizer('gpt2', options));
  const { inputIds } = tokenizer.encodeBatch(['a'], { padding: 'maxLength' });
  assert.equal(tokenizer.decode(inputIds.select(0, 0)), '<pad><pad><pad><pad>a');
  assert.equal(tokenizer.applyChatTemplate([{ role: 'user', content: '' }]), '<pad>');

  const whisper = await savedAndLoaded(await tinyTokenizer('whisper', { language: 'zh', task: 'transcribe' }));
  assert.equal(
    whisper.decode(whisper.encode('a')),
    '<|startoftranscript|><|zh|><|transcribe|><|notimestamps|>a<|endoftext|>',
  );
  await assert.rejects(tinyTokenizer('whisper', { language: 'xx' }), /no token <\|xx\|>/);
  await assert.rejects(tinyTokenizer('bert', { language: 'en' }), /for the tokenizer of Whisper/);
  await assert.rejects(tinyTokenizer('bert', { addPrefixSpace: true }), /addPrefixSpace/);
});

test('chat templates are found by name, in files or in the config', async () => {
  const messages = [{ role: 'user', content: 'Hi' }];
  const fromFiles = await tinyTokenizer('qwen2');
  assert.match(fromFiles.applyChatTemplate(messages, { chatTemplate: 'tool_use' }), /^Tools!/);
  assert.throws(
    () => fromFiles.applyChatTemplate(messages, { chatTemplate: 'rag' }),
    /named 'rag'. It has default, tool_use/,
  );
  assert.throws(() => fromFiles.applyChatTemplate([...messages, { role: 'system' }]), /the system speaks first/);
  assert.throws(() => fromFiles.applyChatTemplate('Hi'), /messages must be an array/);

  const chat_template = [{ name: 'default', template: '{{ messages[0].content }}\r\n!' }];
  const files = { ...TINY.gpt2.files, 'tokenizer_config.json': JSON.stringify({ chat_template }) };
  assert.equal((await loadTokenizer(folderWith(files))).applyChatTemplate(messages), 'Hi\n!');
  const without = await tinyTokenizer('gpt2');
  assert.throws(() => without.applyChatTemplate(messages), /has no chat template/);
});

test('a stage that is not implemented is refused by name', async () => {
  const definition = { ...JSON.parse(TINY.gpt2.files['tokenizer.json']), pre_tokenizer: { type: 'UnicodeScripts' } };
  const folder = folderWith({ 'tokenizer.json': JSON.stringify(definition) });
  await assert.rejects(loadTokenizer(folder), /the pre-tokenizer "UnicodeScripts" is not supported/);
});
