import assert from 'node:assert/strict';
import { test } from 'node:test';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { readJsonl } from '@weft-ml/framework';
import { LFS_POINTER, naming, scratchFile } from '../helpers/files.mjs';

const read = (content, options) => readJsonl(scratchFile('rows.jsonl', content), options);

test('any values read alike however they were saved', () => {
  const values = fc.array(fc.jsonValue({ stringUnit: 'grapheme', maxDepth: 2 }), { minLength: 1 });
  const newline = fc.constantFrom('\n', '\r\n', '\r', '\n\n', ' \t\n', '\n\uFEFF');
  const save = fc.constantFrom(
    (text) => text,
    (text) => `\uFEFF${text}\n`,
    (text) => Buffer.from(`\uFEFF${text}`, 'utf16le'),
    (text) => gzipSync(text),
  );
  const property = fc.property(values, newline, save, (rows, newline, save) => {
    const lines = rows.map((row) => JSON.stringify(row));
    assert.equal(JSON.stringify(read(save(lines.join(newline)))), JSON.stringify(rows));
  });
  fc.assert(property, { seed: 1, numRuns: 100 });
});

test("Python's NaN and Infinity are numbers, except inside strings", () => {
  const [row] = read('{"a": [NaN, -Infinity, Infinity], "b": "NaN \\" NaN\u2028", "__proto__": {"c": 1}}');
  assert.deepEqual(Object.entries(row), [
    ['a', [NaN, -Infinity, Infinity]],
    ['b', 'NaN " NaN\u2028'],
    ['__proto__', { c: 1 }],
  ]);
});

test('an error names the file, the line and the cause', () => {
  for (const [content, cause] of [
    ['{"a":1}\r\n\r\n{"a":', /line 3 is not JSON: \{"a":/],
    ["{'a': NaN}", /line 1 is not JSON/],
    ['{"a":1}{"a":2}', /line 1 is not JSON/],
    ['[\n  {"a": 1}\n]', /line 1 .* one JSON document/],
    ['\x1b[2J', /^\P{Cc}*$/u],
    [LFS_POINTER, /Git LFS/],
    [undefined, /no such file/],
  ]) {
    const path = scratchFile('bad.jsonl', content);
    assert.throws(() => readJsonl(path), naming(`readJsonl: ${path}`, cause));
  }
});
