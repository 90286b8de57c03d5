// Checks a tokenizer against what scripts/fixtures/text.py recorded from transformers.
import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { loadTokenizer } from '@weft-ml/framework/models';
import { newFolder } from './models.mjs';

/** For each tiny tokenizer, its `files` and its recorded results. */
export const TINY = JSON.parse(
  gunzipSync(readFileSync(new URL('../fixtures/text/tokenizers.json.gz', import.meta.url))),
);

export function folderWith(files) {
  const folder = newFolder();
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
  return folder;
}

export const tinyTokenizer = (name, options) => loadTokenizer(folderWith(TINY[name].files), options);

export function streamed(tokenizer, ids, options) {
  const stream = tokenizer.decodeStream(options);
  return [...ids.map((id) => stream.push(id)), stream.end()];
}

/** Where characters combine, Weft's offsets cover all of them, and Python's only the first. */
const COMBINES = /[\p{M}\u0e33\u1160-\u11ff\u3131-\u318e\uff9e]|\r\n/u;
/** Python's offsets are off by one once SentencePiece has removed a first character. */
const STARTS_WITH_CONTROL = /(^|>)(?![\t\n\r])\p{Cc}/u;

export function assertMatchesPython(tokenizer, { settings, singles, batches, words, windows, chats, template }) {
  for (const [name, value] of Object.entries(settings)) {
    assert.equal(tokenizer[name], value ?? (name === 'modelMaxLength' ? Infinity : undefined), name);
  }
  for (const { text, encoding, decoded } of singles) {
    const found = tokenizer.encodeWithOffsets(text);
    if (COMBINES.test(text) || STARTS_WITH_CONTROL.test(text)) found.offsets = encoding.offsets;
    assert.deepEqual({ text, ...found }, { text, ...encoding });
    assert.deepEqual(tokenizer.encode(text), encoding.inputIds);
    for (const skipSpecialTokens of [false, true]) {
      const expected = decoded[Number(skipSpecialTokens)];
      assert.equal(tokenizer.decode(encoding.inputIds, { skipSpecialTokens }), expected);
      assert.equal(streamed(tokenizer, encoding.inputIds, { skipSpecialTokens }).join(''), expected);
    }
  }
  for (const { texts, options, expected } of batches) {
    const batch = Object.values(tokenizer.encodeBatch(texts, options));
    assert.ok(batch.every(({ dtype }) => dtype === 'int64'));
    assert.deepEqual([options, ...batch.map((part) => part.toArray())], [options, ...expected]);
  }
  assert.deepEqual(tokenizer.encodeWithOffsets(words[0]), words[1]);

  // After the first window, Python gives the second text type 1, even for a model that has no such type.
  const [[question, textPair], expected] = windows;
  const found = tokenizer.encodeWindows(question, { textPair, truncation: 'onlySecond', maxLength: 20, stride: 3 });
  const comparable = (encoding, index) => (index === 0 ? encoding : { ...encoding, tokenTypeIds: null });
  assert.deepEqual(found.map(comparable), expected.map(comparable));

  const chatTemplate = tokenizer.chatTemplate ? undefined : template;
  for (const { messages, options, text } of chats) {
    assert.equal(tokenizer.applyChatTemplate(messages, { ...options, chatTemplate }), text);
  }
}
