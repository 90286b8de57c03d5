// The batching engine behind `pipeline`: each request must get what it would get alone.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { memoryStats } from '@weft-ml/framework';
import { LoRA } from '@weft-ml/framework/models';
import { Engine } from '../../dist/models/generation/engine.js';
import { offered } from '../helpers/compare.mjs';
import { greedyText, loadDecoder, smallLlama, someIds, strongAdapters, tokensRead } from '../helpers/generation.mjs';

function drain(engine) {
  const finished = [];
  while (engine.pending > 0) finished.push(...engine.step());
  return finished;
}

function assertWrote(request, text) {
  assert.ifError(request.error);
  assert.deepEqual(request.tokens, text.slice(request.promptLength));
}

for (const dtype of offered(['float32', 'float64'])) {
  test(`requests that join and leave at any step get their own greedy texts, in ${dtype}`, async () => {
    const gemma = await loadDecoder('gemma3-lm', { dtype, config: { maxPositionEmbeddings: 64 } });
    for (const model of [smallLlama().to(dtype), gemma]) {
      const engine = new Engine(model, { maxBatch: 3, chunkSize: 16 });
      const requests = [1, 40, 3, 7, 17, 2, 33, 40].map((length, index) => {
        const [prompt, maxNewTokens] = [someIds(length, index % 3), 2 + ((index * 5) % 7)];
        if (index % 2) engine.step();
        return [engine.add(prompt, { maxNewTokens, eosTokenId: null }), greedyText(model, prompt, maxNewTokens)];
      });
      drain(engine);
      for (const [request, text] of requests) assertWrote(request, text);
    }
  });
}

test('each request has its own options, as in generate', () => {
  const model = smallLlama({ maxPositionEmbeddings: 32 });
  const all = [
    { temperature: 2, seed: 1 },
    { topK: 5, seed: 2, repetitionPenalty: 3 },
    { eosTokenId: greedyText(model, someIds(5), 3).at(-1) },
    { noRepeatNgramSize: 1, suppressTokens: [0] },
    { numBeams: 3 },
    { quantizedCache: true },
    { slidingWindow: true, maxNewTokens: 40 },
    { maxNewTokens: 0 },
  ].map((options) => ({ maxNewTokens: 8, ...options }));
  const texts = all.map((options) => model.generate(someIds(5), options));
  const engine = new Engine(model);
  const requests = all.map((options) => engine.add(someIds(5), options));
  assert.equal(drain(engine).length, all.length);
  requests.forEach((request, index) => assertWrote(request, texts[index]));
  assert.deepEqual(
    requests.map(({ finishReason }) => finishReason === 'stop').flatMap((is, i) => (is ? i : [])),
    [2],
  );
});

test("a request's rotary rates follow its own length", () => {
  const model = smallLlama({ ropeScaling: { ropeType: 'dynamic', factor: 10 }, maxPositionEmbeddings: 20 });
  const prompts = [someIds(18), someIds(70), someIds(3), someIds(75)];
  const texts = prompts.map((prompt) => model.generate(prompt, { maxNewTokens: 8 }));
  const engine = new Engine(model, { chunkSize: 16, maxBatch: 3 });
  const requests = prompts.map((prompt) => engine.add(prompt, { maxNewTokens: 8 }));
  drain(engine);
  requests.forEach((request, index) => assertWrote(request, texts[index]));
});

test('a long prompt holds up nobody', () => {
  const engine = new Engine(smallLlama(), { chunkSize: 10 });
  const [long, short] = [someIds(100), [1, 2]].map((prompt) => engine.add(prompt, { maxNewTokens: 50 }));
  for (let step = 0; step < 8; step++) assert.ok(tokensRead(() => engine.step()) <= 11);
  assert.deepEqual([long.tokens.length, short.tokens.length], [0, 7]);
});

test('a bad request fails alone', () => {
  const model = smallLlama({ maxPositionEmbeddings: 32 });
  const engine = new Engine(model);
  assert.throws(() => engine.add('text'), /Pass tokenizer.encode/);
  assert.throws(() => engine.add([20]), /below 20/);
  assert.throws(() => engine.add(someIds(30), { maxNewTokens: 3 }), /reads 32 tokens at most/);
  assert.throws(() => engine.add([1], { maxTokens: 3 }), /Did you mean/);
  assert.throws(() => engine.add([1], { adapter: strongAdapters(smallLlama()) }), /made for another model/);
  const failing = [
    { onToken: () => assert.fail('broken') },
    { onToken: () => engine.step() },
    { logitsProcessor: (_, logits) => logits.mul(NaN), doSample: true },
  ].map((options) => engine.add([1, 2], options));
  const good = engine.add([3], { maxNewTokens: 6 });
  assert.equal(drain(engine).length, 4);
  assert.ok(failing.every(({ finishReason, error }) => finishReason === 'error' && error instanceof Error));
  assertWrote(good, greedyText(model, [3], 6));
});

test('a request can be cancelled at any time', () => {
  const model = smallLlama();
  const engine = new Engine(model, { maxBatch: 3 });
  const first = engine.add([1], {
    onToken: () => first.tokens.length === 3 && [first, second].forEach((r) => r.cancel()),
  });
  const [second, third, waiting, last] = [2, 3, 4, 5].map((id) => engine.add([id], { maxNewTokens: 6 }));
  waiting.cancel();
  assert.deepEqual(drain(engine), [third, last]);
  assert.deepEqual(
    [first, second, waiting].map(({ tokens }) => tokens.length),
    [3, 2, 0],
  );
  assert.equal(second.finishReason, 'cancelled');
  assertWrote(third, greedyText(model, [3], 6));
  assertWrote(last, greedyText(model, [5], 6));
});

test('a request that is stopped leaves its cache for the next turn, and one that is cancelled does not', () => {
  for (const [end, reused] of Object.entries({ stop: 32, cancel: 0 })) {
    const [engine, prompt] = [new Engine(smallLlama()), someIds(30)];
    const first = engine.add(prompt, { onToken: () => first.tokens.length === 3 && first[end]() });
    drain(engine);
    const next = engine.add([...prompt, ...first.tokens, 1], { maxNewTokens: 1 });
    drain(engine);
    assert.equal(next.reused, reused);
  }
});

test('the next turns of two chats reuse their caches', () => {
  const model = smallLlama();
  const engine = new Engine(model);
  const ask = (prompt) => {
    const request = engine.add(prompt, { maxNewTokens: 4 });
    drain(engine);
    assertWrote(request, greedyText(model, prompt, 4));
    return [request.reused, [...prompt, ...request.tokens]];
  };
  const [[none, first], [opening, second]] = [0, 1].map((id) => ask([...someIds(20), ...Array(30).fill(id)]));
  assert.deepEqual([none, opening], [0, 20]);
  assert.deepEqual([ask([...first, 1, 2])[0], ask([...second, 3])[0]], [53, 53]);
});

test('requests with different adapters are right, and switching records nothing anew', (t) => {
  const model = smallLlama();
  const prompt = someIds(20);
  const choices = [{ rank: 2 }, { targets: ['v_proj'], modulesToSave: ['norm'] }].map((options) => {
    const adapter = strongAdapters(model, options);
    const text = greedyText(model, prompt, 6);
    adapter.remove();
    return [adapter, text];
  });
  choices.push([undefined, greedyText(model, prompt, 6)], choices[0]);
  const engine = new Engine(model);
  const round = () => {
    const requests = choices.map(([adapter]) => engine.add(prompt, { adapter, maxNewTokens: 6 }));
    drain(engine);
    requests.forEach((request, index) => assertWrote(request, choices[index][1]));
  };
  round();
  // The prompts are cached by now, so only recording a step would put adapters on the model.
  const activations = t.mock.method(LoRA.prototype, 'activate');
  round();
  assert.equal(activations.mock.callCount(), 0);
});

test('memory is flat, and closing frees it', () => {
  const model = smallLlama();
  const [engine, empty] = [new Engine(model, { maxBatch: 4 }), memoryStats().liveBytes];
  const [early, late] = [0, 1].map((round) => {
    for (let i = 0; i < 60; i++) engine.add(someIds(1 + (i % 30), round * 60 + i), { maxNewTokens: 1 + (i % 5) });
    drain(engine);
    return memoryStats().liveBytes;
  });
  assert.ok(late <= 1.05 * early, `${early}, then ${late}`);
  engine.close();
  assert.ok(memoryStats().liveBytes - empty < (early - empty) / 4);
});
