// What quantising costs in quality, on published weights.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { noGrad } from '@weft-ml/framework';
import { AutoModelForCausalLM, loadTokenizer, SentenceEncoder } from '@weft-ml/framework/models';

const TEXT = readFileSync(new URL('../../../examples/data/text/almanac.txt', import.meta.url), 'utf8');

test("GPT-2's perplexity grows by at most 1% in int8, and 15% in int4", async (t) => {
  const repo = 'openai-community/gpt2';
  const ids = (await loadTokenizer(repo)).encode(TEXT.slice(0, 8000)).slice(0, 1024);
  async function perplexity(quantize) {
    const model = await AutoModelForCausalLM.fromPretrained(repo, { quantize });
    return Math.exp(noGrad(() => model.loss(ids, ids)).item());
  }
  const original = await perplexity(undefined);
  for (const [quantize, most] of Object.entries({ int8: 1.01, int4: 1.15 })) {
    const ratio = (await perplexity(quantize)) / original;
    t.diagnostic(`${quantize}: ${ratio.toFixed(4)}`);
    assert.ok(ratio <= most, `${quantize} multiplies it by ${ratio}`);
  }
});

test("MiniLM's int8 embeddings have a cosine of at least 0.99 with float32's", async (t) => {
  const texts = ['Hi', 'Café naïve: 3.5 µm, 織機!', ...TEXT.split(/(?<=\.)\s+/).slice(0, 30)];
  const embed = async (quantize) =>
    (await SentenceEncoder.fromPretrained('sentence-transformers/all-MiniLM-L6-v2', { quantize })).encode(texts);
  const lowest = (await embed('int8'))
    .mul(await embed(undefined))
    .sum(1)
    .min()
    .item();
  t.diagnostic(`the lowest is ${lowest.toFixed(4)}`);
  assert.ok(lowest >= 0.99, `the lowest is ${lowest}`);
});
