import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { DataLoader, LengthGroupedSampler, manualSeed } from '@weft-ml/framework';
import * as models from '@weft-ml/framework/models';
import { tinyTokenizer } from '../helpers/text.mjs';

const [bert, qwen, llama, t5] = await Promise.all(['bert', 'qwen2', 'llama', 't5'].map((name) => tinyTokenizer(name)));
const arrays = (batch) => Object.fromEntries(Object.entries(batch).map(([name, value]) => [name, value.toArray()]));

/** The text of each run of labelled tokens. */
function labelledRuns(tokenizer, labels) {
  const runs = [[]];
  for (const label of labels) {
    if (label === -100) runs.push([]);
    else runs.at(-1).push(label);
  }
  return runs.filter((run) => run.length > 0).map((run) => tokenizer.decode(run));
}

test('classification takes classes by name or index, scores, and a number for each class', () => {
  const examples = [
    { text: 'the loom', textPair: 'holds the warp', label: 'b' },
    { inputIds: bert.encode('weft'), label: 0 },
  ];
  const { labels, ...inputs } = models.classificationCollator(bert, { labels: ['a', 'b'] })(examples);
  assert.deepEqual([labels.dtype, labels.toArray()], ['int64', [1, 0]]);
  const pair = arrays(bert.encodeBatch(['the loom'], { textPairs: ['holds the warp'] }));
  for (const [name, rows] of Object.entries(arrays(inputs))) assert.deepEqual(rows[0], pair[name][0]);
  assert.equal(inputs.attentionMask.select(0, 1).sum().item(), examples[1].inputIds.length);

  const scores = models.classificationCollator(t5, { regression: true })([{ text: 'a', label: 2 }]);
  assert.deepEqual([Object.keys(scores), scores.labels.dtype], [['inputIds', 'attentionMask', 'labels'], 'float32']);
  const collate = models.classificationCollator(bert);
  assert.deepEqual(collate([{ text: 'a', label: [1, 0, 1] }]).labels.shape, [1, 3]);
  for (const label of [0.5, 'b', -1, undefined])
    assert.throws(() => collate([{ text: 'a', label }]), /a label must be/);
  assert.throws(
    () => models.classificationCollator(bert, { labels: ['a'] })([{ text: 'a', label: 1 }]),
    /one of the 1 labels/,
  );
  assert.throws(() => collate([{ body: 'a', label: 0 }]), /an example's text must be/);
  assert.throws(() => models.classificationCollator(Promise.resolve(bert)), /await loadTokenizer/);
});

test("token classification labels each word's first token", () => {
  const words = ['shuttlewarp', 'the', '3.5'];
  const collate = models.tokenClassificationCollator(bert, { labels: ['O', 'TOOL'] });
  const { labels } = collate([
    { words, labels: ['TOOL', 'O', 1] },
    { words: ['the'], labels: [0] },
  ]);
  const ofWord = (word, label) => bert.encode(word, { addSpecialTokens: false }).map((_, i) => (i ? -100 : label));
  const expected = [-100, ...ofWord(words[0], 1), ...ofWord(words[1], 0), ...ofWord(words[2], 1), -100];
  assert.deepEqual(labels.toArray(), [expected, expected.map((_, i) => (i === 1 ? 0 : -100))]);
  assert.throws(() => collate([{ words, labels: [0] }]), /labels must be an array of 3/);
});

describe('causal language modelling', () => {
  const messages = ['What is a loom?', 'A frame.', 'A frame.', 'Yes 🧵'].map((content, turn) => ({
    role: turn % 2 ? 'assistant' : 'user',
    content,
  }));
  const each = (body) => `{% for m in messages %}${body}{% endfor %}`;
  const prompt = '{% if add_generation_prompt %}<assistant>{% endif %}';
  const learned = (tokenizer, chatTemplate, chat = messages) =>
    labelledRuns(tokenizer, models.encodeChat(tokenizer, chat, { chatTemplate }).labels);

  test('ignores padding, but not an end token with the same id', async () => {
    const gpt2 = await tinyTokenizer('gpt2');
    const { inputIds, labels } = arrays(models.causalLMCollator(gpt2)([{ text: 'a<|endoftext|>' }, { text: 'a b c' }]));
    assert.deepEqual(labels[1], inputIds[1]);
    assert.deepEqual(labelledRuns(gpt2, labels[0]), ['a<|endoftext|>']);
  });

  test('labels a completion and its end', () => {
    const { labels } = arrays(models.causalLMCollator(llama)([{ prompt: 'The loom', completion: ' holds' }]));
    assert.deepEqual(labelledRuns(llama, labels[0]), ['holds</s>']);
  });

  test("labels each of the assistant's turns, and nothing else", () => {
    const { inputIds, labels } = arrays(models.causalLMCollator(qwen)([{ messages }]));
    assert.equal(qwen.decode(inputIds[0]), qwen.applyChatTemplate(messages));
    assert.deepEqual(labelledRuns(qwen, labels[0]), ['A frame.<|im_end|>\n', 'Yes 🧵<|im_end|>\n']);
  });

  test('finds the turns where a template rewrites earlier ones, or has no generation prompt', () => {
    const thinksLast = each("<{{ m.role }}>{{ '<think/>' if loop.last and m.role == 'assistant' }}{{ m.content }}</s>");
    assert.deepEqual(learned(qwen, thinksLast + prompt), ['A frame.</s>', '<think/>Yes 🧵</s>']);
    const systemLast = each(
      "{% if m.role == 'user' %}[{{ 'Be brief. ' if loop.revindex < 3 }}{{ m.content }}]{% else %} {{ m.content }}</s>{% endif %}",
    );
    assert.deepEqual(
      learned(llama, systemLast).map((turn) => turn.trim()),
      ['A frame.</s>', 'Yes 🧵</s>'],
    );
  });

  test("labels a tool's call, and not its result", () => {
    const template =
      each('<{{ m.role }}>{{ m.tool_calls | tojson if m.tool_calls else m.content }}{{ eos_token }}') + prompt;
    const chat = [
      messages[0],
      { role: 'assistant', content: null, tool_calls: [{ name: 'f' }] },
      { role: 'tool', content: '7' },
    ];
    assert.deepEqual(learned(qwen, template, chat), ['[{"name": "f"}]<|im_end|>']);
  });

  test('refuses a batch with nothing to learn', () => {
    assert.throws(() => models.causalLMCollator(qwen, { maxLength: 5 })([{ messages }]), /has no token to learn/);
    assert.throws(() => models.encodeChat(qwen, messages.slice(0, 1)), /needs a message with the role 'assistant'/);
    const { labels } = models.causalLMCollator(qwen, { maxLength: 2, truncationSide: 'left' })([{ messages }]);
    assert.deepEqual(labelledRuns(qwen, labels.toArray()[0]), ['<|im_end|>\n']);
  });
});

test('sequence to sequence pads the targets to their own length', () => {
  const batch = models.seq2SeqCollator(t5, { maxTargetLength: 3 })([
    { text: 'a', target: 'the loom holds the warp' },
    { text: 'the loom holds the warp', labels: [7] },
  ]);
  const target = [...t5.encode('the loom holds the warp').slice(0, 2), t5.eosTokenId];
  assert.deepEqual(batch.labels.toArray(), [target, [7, -100, -100]]);
});

test("masking has BERT's shares, spares special tokens, and follows the seed", () => {
  const [collate, text] = [models.maskedLMCollator(bert), 'the loom holds the warp '.repeat(2000)];
  const draw = () => (manualSeed(3), arrays(collate([{ text }, { text: '' }])));
  const [{ inputIds, labels }, original] = [draw(), bert.encode(text)];
  assert.deepEqual(draw().inputIds, inputIds);
  assert.ok([labels[0][0], labels[0].at(-1), ...labels[1]].every((label) => label === -100));
  assert.deepEqual(
    labels[0].map((label, i) => (label === -100 ? inputIds[0][i] : label)),
    original,
  );
  const chosen = [...original.keys()].filter((i) => labels[0][i] !== -100);
  const share = (holds) => chosen.filter(holds).length / chosen.length;
  assert.ok(Math.abs(chosen.length / original.length - 0.15) < 0.015);
  assert.ok(Math.abs(share((i) => inputIds[0][i] === bert.maskTokenId) - 0.8) < 0.04);
  assert.ok(Math.abs(share((i) => inputIds[0][i] === original[i]) - 0.1) < 0.03);
  assert.notEqual(
    models
      .maskedLMCollator(bert, { mlmProbability: 0 })([{ text: 'the' }])
      .labels.max()
      .item(),
    -100,
  );
  assert.throws(() => models.maskedLMCollator(t5), /maskTokenId/);
});

describe('LengthGroupedSampler', () => {
  const lengths = Array.from({ length: 1200 }, (_, index) => 1 + ((index * 7919) % 200));
  const indices = [...lengths.keys()];
  const loaderOf = (batchSize, options) =>
    new DataLoader(indices, {
      batchSize,
      collate: (batch) => batch,
      sampler: new LengthGroupedSampler(lengths, options),
    });
  const sorted = (some) => some.toSorted((a, b) => a - b);

  test('visits each sample once, with little padding, in a new order each epoch', () => {
    const loader = loaderOf(16);
    const [first, second] = [[...loader], [...loader]];
    assert.deepEqual(sorted(first.flat()), indices);
    assert.equal(lengths[first[0][0]], 200);
    const padded = first.reduce((sum, batch) => sum + batch.length * Math.max(...batch.map((i) => lengths[i])), 0);
    assert.ok(padded < 1.1 * lengths.reduce((a, b) => a + b));
    assert.notDeepEqual(first, second);
    assert.deepEqual([...loaderOf(16)], first);
    assert.notDeepEqual([...loaderOf(16, { seed: 1 })], first);
  });

  test('resumes on other ranks with another batch size', () => {
    const [loader, seen] = [loaderOf(12), []];
    for (const batch of loader) if (seen.push(...batch) === 120) break;
    for (const rank of [0, 1, 2]) {
      const resumed = loaderOf(4, { numReplicas: 3, rank });
      resumed.loadStateDict(loader.stateDict());
      seen.push(...[...resumed].flat());
    }
    assert.deepEqual(sorted(seen), indices);
  });
});
