// Each generating family under each head, against the fixtures of scripts/fixtures/decoders.py.
import assert from 'node:assert/strict';
import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { cat, noGrad } from '@weft-ml/framework';
import { casePath, readCase, testCase } from '../helpers/families.mjs';
import { readJson } from '../helpers/models.mjs';
import { assertNear } from '../helpers/modules.mjs';

function testTexts(folder) {
  const { Auto, expected } = readCase(folder);
  const { prompts, cases } = readJson(folder, 'generations.json');

  test("writes transformers' texts, alone and in a batch", async () => {
    const model = await Auto.fromPretrained(folder);
    for (const { options, texts } of cases) {
      const message = JSON.stringify(options);
      if (prompts) {
        assert.deepEqual(model.generate(prompts[0], options), texts[0], message);
        assert.deepEqual(model.generate(prompts, options), texts, message);
        continue;
      }
      const length = Math.max(...texts.map((text) => text.length));
      const padded = texts.map((text) => Array.from({ length }, (_, i) => text[i] ?? model.config.padTokenId));
      assert.deepEqual(model.generate(expected.input.select(0, 0), options).toArray(), texts[0], message);
      assert.deepEqual(model.generate(expected.input, options).toArray(), padded, message);
    }
  });
}

function testCache(folder) {
  const { Auto, expected } = readCase(folder);
  const { input, attentionMask, output } = expected;

  test('reads padded texts in pieces through a cache', async () => {
    const model = await Auto.fromPretrained(folder);
    for (const sizes of [[5, 4], [2, 1, 5, 1], Array(9).fill(1)]) {
      const cache = model.createCache(3, 9);
      const read = (piece) =>
        model.forward(piece, { cache, attentionMask: attentionMask.narrow(1, 0, cache[0].length + piece.shape[1]) });
      assertNear(
        noGrad(() => cat(input.split(sizes, 1).map(read), 1)),
        output,
      );

      const alone = model.createCache(1, 9);
      const pieces = noGrad(() =>
        input
          .select(0, 0)
          .split(sizes)
          .map((ids) => model.forward(ids, { cache: alone })),
      );
      assertNear(cat(pieces), output.select(0, 0));
    }
  });
}

for (const name of readdirSync(casePath('decoders'))) {
  const folder = casePath(`decoders/${name}`);
  describe(name, () => {
    testCase(folder);
    if (existsSync(join(folder, 'generations.json'))) testTexts(folder);
    if (/^(?!t5|whisper).*-lm$/.test(name)) testCache(folder);
  });
}
