import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { tensor } from '@weft-ml/framework';
import { loadTokenizer } from '@weft-ml/framework/models';
import { fixture, newFolder, readJson } from '../helpers/models.mjs';

test("a tokenizer gives Python's ids, and the same text back", async () => {
  const folder = newFolder();
  (await loadTokenizer(fixture('tokenizer'))).savePretrained(folder);
  const tokenizer = await loadTokenizer(folder);
  for (const [text, ids] of Object.entries(readJson(fixture('tokenizer'), 'expected.json'))) {
    assert.deepEqual(tokenizer.encode(text), ids);
    assert.deepEqual(tokenizer.encode(text, { addSpecialTokens: false }), ids.slice(1));
    assert.equal(tokenizer.decode(ids), `<s>${text}`);
    assert.equal(tokenizer.decode(tensor(ids, { dtype: 'int64' }), { skipSpecialTokens: true }), text);
  }
  assert.equal(tokenizer.decode([]), '');
  await assert.rejects(loadTokenizer(newFolder()), /has no tokenizer.json/);
});

test('decode skips the ids that pad a vocabulary', async () => {
  const tokenizer = await loadTokenizer(fixture('tokenizer'));
  for (const [text, ids] of Object.entries(readJson(fixture('tokenizer'), 'expected.json'))) {
    assert.equal(tokenizer.decode(ids.flatMap((id) => [id, 999])), `<s>${text}`);
  }
  assert.equal(tokenizer.decode([999, 2 ** 31]), '');
  assert.throws(() => tokenizer.decode([-100]), /decode: ids must be/);
});

test('savePretrained hands on the other files byte for byte, also once their folder is gone', async () => {
  const [source, target] = [newFolder(), newFolder()];
  (await loadTokenizer(fixture('tokenizer'))).savePretrained(source);
  const files = {
    'chat_template.jinja': Buffer.from('{{ messages }}\r\n'),
    'additional_chat_templates/tools.jinja': Buffer.from('{{ tools }}'),
    'special_tokens_map.json': Buffer.from('{"bos_token":"<s>"}'),
    'tokenizer.model': Buffer.of(0, 255, 13),
    'merges.txt': Buffer.of(),
  };
  mkdirSync(join(source, 'additional_chat_templates'));
  for (const [name, bytes] of Object.entries(files)) writeFileSync(join(source, name), bytes);
  const tokenizer = await loadTokenizer(source);
  rmSync(source, { recursive: true });
  tokenizer.savePretrained(target);
  for (const [name, bytes] of Object.entries(files)) assert.deepEqual(readFileSync(join(target, name)), bytes);
});
