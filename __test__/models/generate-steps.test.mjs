// The compiled steps of `generate`, and what it keeps between calls, against the model's own forward pass.
import assert from 'node:assert/strict';
import { describe, mock, test } from 'node:test';
import { autocast, defaultDevice, detectAnomaly, Linear, memoryStats } from '@weft-ml/framework';
import { noGrad, Parameter, profile, scope, Tensor } from '@weft-ml/framework';
import { AutoModelForCausalLM, GPT2, Llama, PromptCache } from '@weft-ml/framework/models';
import { offered } from '../helpers/compare.mjs';
import { casePath, readCase } from '../helpers/families.mjs';
import { greedyText, loadDecoder, nextLogits, smallLlama } from '../helpers/generation.mjs';
import { someIds, strongAdapters, tokensRead } from '../helpers/generation.mjs';
import { newFolder } from '../helpers/models.mjs';
import { assertNear } from '../helpers/modules.mjs';

/** Compares the logits of every `nth` step with those of the whole text so far. */
function assertSteps(model, prompts, { tolerance = 2e-4, nth = 1, ...options }) {
  const steps = [];
  const logitsProcessor = (texts, logits) => void steps.push([texts, logits]);
  model.generate(prompts, { eosTokenId: null, logitsProcessor, ...options });
  assert.equal(steps.length, options.maxNewTokens);
  for (const [texts, logits] of steps.filter((_, step) => (steps.length - 1 - step) % nth === 0)) {
    texts.forEach((text, row) => assertNear(logits.select(0, row), nextLogits(model, text).to('float32'), tolerance));
  }
}

/** Only a plan fuses ops. */
const hasFused = (work) => profile(work).rows.some(({ op }) => op.includes('+'));

/** A replay runs no JS, so no block adds to its input through the method. */
function isReplayed(model) {
  const write = () => model.generate([1], { maxNewTokens: 4, eosTokenId: null });
  write();
  const { mock: additions } = mock.method(Tensor.prototype, 'add');
  write();
  const count = additions.callCount();
  additions.restore();
  return count === 0;
}

// On the CPU, float64 takes the decomposition that other devices use.
for (const dtype of offered(['float32', 'float64'])) {
  describe(`in ${dtype}`, () => {
    for (const name of ['gpt2-lm', 'llama-lm', 'mistral-lm', 'qwen2-lm', 'qwen3-lm', 'gemma3-lm']) {
      test(`${name} replays its steps, with the logits of its forward pass`, async () => {
        const model = await loadDecoder(name, { dtype });
        assertSteps(model, someIds(9), { maxNewTokens: 5 });
        assertSteps(model, [someIds(1), someIds(12, 1), someIds(5, 2)], { maxNewTokens: 5 });
        assert.ok(isReplayed(model));
      });
    }

    for (const name of ['t5-lm', 'whisper-lm']) {
      test(`${name} replays its steps too`, async () => {
        const { Auto, expected } = readCase(casePath(`decoders/${name}`));
        const model = await Auto.fromPretrained(casePath(`decoders/${name}`), { dtype });
        const [{ input, attentionMask }, steps] = [expected, []];
        const logitsProcessor = (texts, logits) => void steps.push([texts, logits]);
        const options = { maxNewTokens: 6, eosTokenId: null, logitsProcessor };
        const extras = name === 't5-lm' ? { attentionMask } : { suppressTokens: [], beginSuppressTokens: [] };
        assert.ok(hasFused(() => model.generate(input, { ...options, ...extras })));
        for (const [decoderInputIds, logits] of steps) {
          assertNear(logits, model.forward(input, { decoderInputIds, attentionMask }).select(1, -1), 2e-4);
        }
      });
    }

    test('long prompts are read in chunks, with windows of any size', async () => {
      for (const slidingWindow of [1, 37, 300]) {
        const model = await loadDecoder('gemma3-lm', { dtype, config: { slidingWindow, maxPositionEmbeddings: 600 } });
        assertSteps(model, [someIds(20, 1), someIds(slidingWindow === 37 ? 515 : 560)], { maxNewTokens: 3, nth: 2 });
      }
    });

    test('prompts of one shape share a plan', () => {
      const model = smallLlama().to(dtype);
      for (let seed = 0; seed < 4; seed++) {
        assertSteps(model, [someIds(10 - seed, seed), someIds(20, seed)], { maxNewTokens: 2 });
      }
    });

    test('the cache grows with the text', () => {
      const model = smallLlama({ headDim: 40, numHiddenLayers: 1 }).to(dtype);
      assertSteps(model, [someIds(3), someIds(8)], { maxNewTokens: 275, nth: 137 });
    });
  });
}

test('16-bit models, autocast and anomaly detection', () => {
  const options = { maxNewTokens: 4, tolerance: 0.05 };
  const model = smallLlama({ headDim: 32, initializerRange: 0.1 });
  assertSteps(model, someIds(9), options);
  autocast('bfloat16', () => assertSteps(model, someIds(9), options));
  detectAnomaly(() => assertSteps(model, someIds(9), { maxNewTokens: 4 }));
  for (const dtype of ['float16', 'bfloat16']) assertSteps(model.to(dtype), [someIds(9), someIds(2)], options);
});

test('quantised models replay their steps', async () => {
  for (const name of ['gpt2-lm', 'gemma3-lm']) {
    const model = await loadDecoder(name, { quantize: 'int8' });
    assertSteps(model, [someIds(9), someIds(2)], { maxNewTokens: 4, tolerance: 0.05 });
    assert.ok(isReplayed(model));
  }
});

test('a large cache of a quantised model is float16', async () => {
  const folder = newFolder();
  const sizes = { hiddenSize: 32, intermediateSize: 32, headDim: 128, numAttentionHeads: 8, numKeyValueHeads: 4 };
  smallLlama({ ...sizes, initializerRange: 0.05 }).savePretrained(folder);
  const model = await AutoModelForCausalLM.fromPretrained(folder, { quantize: 'int8' });
  const before = memoryStats().liveBytes;
  model.generate(someIds(250), { maxNewTokens: 6 });
  if (defaultDevice().type === 'cpu') assert.ok(memoryStats().liveBytes - before < 256 * 2048 * 3);
  assertSteps(model, [someIds(270), someIds(2)], { maxNewTokens: 3, nth: 2, tolerance: 0.02 });
});

test("rates that depend on the text's length are those of a KvCache, in chunks too", () => {
  const factors = { shortFactor: [1, 1, 1, 1], longFactor: [2, 3, 4, 5], originalMaxPositionEmbeddings: 12 };
  for (const [ropeScaling, maxPositionEmbeddings] of [
    [{ ropeType: 'dynamic', factor: 50 }, 12],
    [{ ropeType: 'longrope', ...factors }, 600],
  ]) {
    const model = smallLlama({ ropeScaling, maxPositionEmbeddings });
    const [prompts, cache] = [[someIds(9), [someIds(9), someIds(3)], someIds(530)], new PromptCache()];
    const logitsOf = (prompt, options) => {
      const steps = [];
      model.generate(prompt, { maxNewTokens: 6, logitsProcessor: (_, logits) => void steps.push(logits), ...options });
      return steps.at(-1);
    };
    const found = prompts.map((prompt) => logitsOf(prompt));
    const reused = [9, 11, 20, 25].map((length) => logitsOf(someIds(length), { cache }));
    model.registerForwardHook(() => {});
    prompts.forEach((prompt, index) => assertNear(found[index], logitsOf(prompt), 1e-3));
    [9, 11, 20, 25].forEach((length, index) => assertNear(reused[index], logitsOf(someIds(length)), 1e-3));
  }
});

const CHANGES = {
  'a weight is written': (model) => noGrad(() => model.model.layers[0].selfAttn.vProj.weight.mul_(-1)),
  'a weight is replaced': ({ model: { layers } }) => {
    layers[0].mlp.upProj.weight = new Parameter(layers[0].mlp.upProj.weight.neg());
  },
  'a layer is replaced': ({ model: { layers } }) => void (layers[0].mlp.downProj = new Linear(24, 16).eval()),
  'blocks are swapped': ({ model: { layers } }) => void layers.reverse(),
  'a setting changes': ({ model: { layers } }) => void (layers[0].inputLayernorm.eps = 100),
  'a hook is added': ({ model: { layers } }) => layers[0].mlp.registerForwardHook((_, __, output) => output.neg()),
  'adapters are added': (model) => strongAdapters(model),
};

describe('nothing stale is used', () => {
  for (const [name, change] of Object.entries(CHANGES)) {
    test(`after ${name}`, () => {
      const [model, cache, options] = [smallLlama(), new PromptCache(), { maxNewTokens: 8 }];
      const before = model.generate(someIds(7), options);
      assert.deepEqual(model.generate(someIds(7), { ...options, cache }), before);
      change(model);
      const after = greedyText(model, someIds(7), 8);
      assert.notDeepEqual(after, before);
      assert.deepEqual(model.generate(someIds(7), options), after);
      assertSteps(model, before, { maxNewTokens: 3, cache });
    });
  }

  test('after a change between two tokens, even one that is undone', () => {
    const [model, cache] = [smallLlama(), new PromptCache()];
    const lora = strongAdapters(model);
    const write = (options) => {
      let count = 0;
      lora.remove();
      const onToken = () => (++count === 5 ? lora.activate() : count === 10 && lora.remove());
      return model.generate(someIds(4), { maxNewTokens: 12, onToken, ...options });
    };
    const text = write({ cache });
    assert.notDeepEqual(text, greedyText(model, someIds(4), 12));
    assertSteps(model, text, { maxNewTokens: 2, cache });
    model.registerForwardHook(() => {});
    assert.deepEqual(write(), text);
  });

  test('after a text that left NaN in the cache', () => {
    for (const dtype of offered(['float32', 'float64'])) {
      const model = smallLlama().to(dtype);
      const row = model.model.embedTokens.weight.detach().select(0, 19);
      row.fill_(NaN);
      model.generate(Array(20).fill(19), { maxNewTokens: 4 });
      row.fill_(1);
      assertSteps(model, [1, 2], { maxNewTokens: 4 });
    }
  });
});

test("a user's code runs for every token", () => {
  let calls = 0;
  class Counted extends Llama {
    forward(...inputs) {
      calls++;
      return super.forward(...inputs);
    }
  }
  const [hooked, adapted, gpt2] = [
    smallLlama(),
    smallLlama(),
    new GPT2({ vocabSize: 20, nEmbd: 8, nLayer: 1, nHead: 2 }),
  ];
  hooked.model.norm.registerForwardHook(() => void calls++);
  strongAdapters(adapted);
  assert.ok(isReplayed(adapted));
  adapted.model.layers[1].mlp.upProj.registerForwardPreHook(() => void calls++);
  gpt2.transformer.h[0].mlp.activation = (x) => (calls++, x);
  for (const model of [new Counted(hooked.config), hooked, adapted, gpt2]) {
    calls = 0;
    model.generate([1, 2], { maxNewTokens: 9, eosTokenId: null });
    assert.equal(calls, 9);
    assert.ok(!isReplayed(model));
  }
});

test('it can be called from onToken, and inside a scope', () => {
  const [model, cache] = [smallLlama(), new PromptCache()];
  const [outer, inner] = [greedyText(model, someIds(5), 6), greedyText(model, someIds(3, 1), 4)];
  for (const options of [{}, { cache }, {}, { cache }]) {
    const onToken = () => assert.deepEqual(model.generate(someIds(3, 1), { maxNewTokens: 4, ...options }), inner);
    const write = () => model.generate(someIds(5), { maxNewTokens: 6, onToken, ...options });
    assert.deepEqual(scope(write), outer);
  }
});

test('memory follows the text and not maxNewTokens, and a large cache is not kept', () => {
  const model = smallLlama({ maxPositionEmbeddings: 131072, headDim: 128, numKeyValueHeads: 4 });
  const before = memoryStats().liveBytes;
  const onToken = () => assert.fail(`holds ${memoryStats().liveBytes - before < 4e6 ? 'little' : 'much'}`);
  assert.throws(() => model.generate([1], { maxNewTokens: 131000, onToken }), /holds little/);
  model.generate(Array(160).fill([1]), { maxNewTokens: 1 });
  assert.ok(memoryStats().liveBytes - before < 1e6);
});

describe('PromptCache', () => {
  test('has the next turn read only what is new', () => {
    const [model, cache] = [smallLlama(), new PromptCache()];
    const first = model.generate(someIds(30), { maxNewTokens: 5, cache });
    assert.equal(cache.length, 34);
    const readOf = (prompt, options) => tokensRead(() => model.generate(prompt, { maxNewTokens: 1, ...options }));
    assert.equal(readOf([...first, 4, 5, 6], { cache }), 4);
    assert.equal(readOf([...first, 4, 5, 6], { cache }), 1);
    assert.deepEqual([readOf(first), readOf(first)], [35, 35]);
    for (const prompt of [[...first, ...someIds(300)], [...someIds(12), 0, 0, 0], [7]]) {
      assertSteps(model, prompt, { maxNewTokens: 3, cache });
    }
    assertSteps(smallLlama({ initializerRange: 0.2 }), [7, 1], { maxNewTokens: 3, cache });
    cache.clear();
    assert.equal(cache.length, 0);
  });

  test('refuses what is not one text', async () => {
    const [model, cache] = [smallLlama(), new PromptCache()];
    assert.throws(() => model.generate([[1], [2]], { cache }), /a cache holds one text/);
    assert.throws(() => model.generate([1], { cache, numBeams: 2 }), /a cache holds one text/);
    assert.throws(() => model.generate([1], { cache, quantizedCache: true }), /a cache holds one text/);
    assert.throws(() => model.generate([1], { cache: model.createCache(1, 4) }), /cache must be a PromptCache/);
  });
});
