// The options of generate that no fixture covers, and the sampler. decoders.test.mjs has the penalties and beam search.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { getRngState, manualSeed, noGrad, rand, tensor } from '@weft-ml/framework';
import { AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoModelForSpeechSeq2Seq } from '@weft-ml/framework/models';
import { Sampler } from '@weft-ml/framework/models';
import { casePath, readCase } from '../helpers/families.mjs';
import { valuesOf } from '../helpers/modules.mjs';

const model = await AutoModelForCausalLM.fromPretrained(casePath('decoders/llama-lm'));
const ids = (rows) => tensor(rows, { dtype: 'int64' });

/** Options that make a model write `tokens` after a prompt of one. */
const forcing = (tokens) => ({
  maxNewTokens: tokens.length,
  eosTokenId: null,
  logitsProcessor([text], logits) {
    logits.fill_(-Infinity).set([null, tokens[text.length - 1]], 0);
  },
});

describe('seed', () => {
  const options = { temperature: 2, eosTokenId: null };

  test('draws as manualSeed does, whatever else draws meanwhile', () => {
    manualSeed(7);
    const expected = model.generate([[5], [6, 7]], options);
    assert.deepEqual(model.generate([[5], [6, 7]], { ...options, seed: 7, onToken: () => rand([1]) }), expected);
    assert.notDeepEqual(model.generate([[5], [6, 7]], { ...options, seed: 8 }), expected);
  });

  test('leaves the global stream alone', () => {
    const before = valuesOf(getRngState());
    model.generate([5], { ...options, seed: 1 });
    assert.deepEqual(valuesOf(getRngState()), before);
  });
});

describe('Sampler', () => {
  const logits = tensor([0.5, 0.02, 0.3, 0.12, 0.06]).log();

  for (const [options, weights] of [
    [{}, [0.5, 0.02, 0.3, 0.12, 0.06]],
    [{ minP: 0.2 }, [0.5, 0, 0.3, 0.12, 0]],
    [{ minP: 0.2, temperature: 0.5 }, [0.25, 0, 0.09, 0, 0]],
    [{ minP: 0.1, topK: 3 }, [0.5, 0, 0.3, 0.12, 0]],
    [{ minP: 1 }, [1, 0, 0, 0, 0]],
    [{ topP: 0.7 }, [0.5, 0, 0.3, 0, 0]],
  ]) {
    test(`draws in the right shares with ${JSON.stringify(options)}`, () => {
      const draws = 4000;
      const drawn = new Sampler({ ...options, seed: 0 }).sample(logits.expand(draws, 5)).toArray();
      const total = weights.reduce((sum, weight) => sum + weight);
      for (const [token, weight] of weights.entries()) {
        const [chance, share] = [weight / total, drawn.filter((id) => id === token).length / draws];
        assert.ok(
          Math.abs(share - chance) <= 4 * Math.sqrt((chance * (1 - chance)) / draws),
          `token ${token}: ${share}`,
        );
      }
    });
  }

  test('topP over a large vocabulary draws as if all of it were sorted', () => {
    manualSeed(0);
    for (const spread of [1, 20]) {
      const many = rand([12, 5000])
        .log()
        .mul(-spread / 8);
      const [quick, sorted] = [undefined, 5000].map((topK) => new Sampler({ topP: 0.8, topK, seed: 1 }).sample(many));
      assert.deepEqual(quick.toArray(), sorted.toArray());
    }
  });

  test('keeps leading dims, and goes on in its stream', () => {
    const sampler = new Sampler({ seed: 3 });
    assert.deepEqual(sampler.sample(logits).shape, []);
    const [first, second] = [0, 1].map(() => sampler.sample(logits.expand(4, 10, 5)));
    assert.deepEqual(first.shape, [4, 10]);
    assert.notDeepEqual(first.toArray(), second.toArray());
    assert.throws(() => sampler.sample(ids([1, 2])), /Sampler.sample: needs float logits/);
  });
});

describe('stopStrings', () => {
  const PIECES = ['a', 'b', 'ab', 'bcd', ' ', [0xc3], [0xa9], [0xa9, 0x21]].map((piece) => Buffer.from(piece));
  const tokenizer = { decode: (tokens) => Buffer.concat(tokens.map((id) => PIECES[id])).toString() };
  const written = (tokens, stopStrings, more) =>
    tokenizer.decode(model.generate([0], { ...forcing(tokens), stopStrings, tokenizer, ...more }).slice(1));

  test('ends a text with the token that completes one', () => {
    assert.equal(written([4, 0, 3, 4, 4], 'abc'), ' abcd');
    assert.equal(written([4, 0, 3, 4, 4], ['x', 'd ']), ' abcd ');
    assert.equal(written([4, 5, 7, 4], 'é'), ' é!');
    assert.equal(written([4, 0, 3, 4, 4], 'abc', { numBeams: 2 }), ' abcd');
  });

  test('counts one that starts in the prompt, and not one that lies within it', () => {
    assert.equal(written([1, 4, 4], 'ab'), 'b');
    assert.equal(written([1, 4, 4], 'a'), 'b  ');
  });
});

test('logitsProcessor sees each text, and may return new logits', () => {
  const seen = [];
  const countUp = (texts, logits) => {
    seen.push(texts);
    return logits.scatter(
      1,
      texts.map((text) => [text.at(-1) + 1]),
      1e4,
    );
  };
  const texts = model.generate([[5], [9, 10]], { maxNewTokens: 2, logitsProcessor: [() => {}, countUp] });
  assert.deepEqual(texts, [
    [5, 6, 7],
    [9, 10, 11, 12],
  ]);
  assert.deepEqual(seen, [
    [[5], [9, 10]],
    [
      [5, 6],
      [9, 10, 11],
    ],
  ]);
});

test('suppressed tokens are not written', () => {
  const [, first, second] = model.generate([5], { maxNewTokens: 2, eosTokenId: null });
  assert.notEqual(model.generate([5], { beginSuppressTokens: [first] })[1], first);
  const text = model.generate([5], { suppressTokens: [first, second] }).slice(1);
  assert.ok(text.length > 0 && !text.includes(first) && !text.includes(second));
});

test('padded prompts keep their padding, on either side, and it changes nothing', () => {
  const options = { maxNewTokens: 6, eosTokenId: null, repetitionPenalty: 1.5 };
  const alone = model.generate([8, 9], options).slice(2);
  const attentionMask = ids([
    [0, 1, 1],
    [1, 1, 0],
  ]);
  const found = model.generate(
    ids([
      [1, 8, 9],
      [8, 9, 1],
    ]),
    { ...options, attentionMask },
  );
  assert.deepEqual(found.toArray(), [
    [1, 8, 9, ...alone],
    [8, 9, 1, ...alone],
  ]);
});

test('a beam search as wide as the vocabulary finds the likeliest text, with an 8-bit cache too', () => {
  const pairs = Array.from({ length: 400 }, (_, i) => [5, Math.floor(i / 20), i % 20]);
  const chances = noGrad(() => model.forward(pairs).logSoftmax(-1).narrow(1, 0, 2));
  const best = chances
    .gather(2, ids(pairs).narrow(1, 1, 2).unsqueeze(2))
    .sum([1, 2])
    .argmax()
    .item();
  for (const quantizedCache of [false, true]) {
    assert.deepEqual(
      model.generate([5], { numBeams: 25, maxNewTokens: 2, eosTokenId: null, quantizedCache }),
      pairs[best],
    );
  }
});

test('T5 finds the padding of a tensor by its mask, or else by its token', async () => {
  const t5 = await AutoModelForSeq2SeqLM.fromPretrained(casePath('decoders/t5-gated-lm'));
  const options = { maxNewTokens: 6, minNewTokens: 6 };
  const expected = t5.generate([[8, 9, 4], [11]], options);
  assert.deepEqual(
    t5
      .generate(
        ids([
          [8, 9, 4],
          [11, 1, 1],
        ]),
        options,
      )
      .toArray(),
    expected,
  );
  const attentionMask = ids([
    [1, 1, 1],
    [1, 0, 0],
  ]);
  assert.deepEqual(
    t5
      .generate(
        ids([
          [8, 9, 4],
          [11, 7, 7],
        ]),
        { ...options, attentionMask },
      )
      .toArray(),
    expected,
  );
});

test('Whisper takes a language for each row, detects one, and writes to the end of its context', async () => {
  const folder = casePath('decoders/whisper-lm');
  const [whisper, { input }] = [await AutoModelForSpeechSeq2Seq.fromPretrained(folder), readCase(folder).expected];
  const languagesOf = (options) => whisper.generate(input, options).select(1, 1).toArray();
  assert.deepEqual(languagesOf({ language: ['en', 'German', '<|fr|>'] }), [14, 16, 15]);
  assert.deepEqual(
    whisper.detectLanguage(input),
    languagesOf().map((id) => ['en', 'fr', 'de'][id - 14]),
  );
  assert.deepEqual(whisper.generate(input, { eosTokenId: null }).shape, [3, 16]);

  assert.throws(() => whisper.generate(input, { language: 'Klingon' }), /no language "Klingon". Its codes are: /);
  assert.throws(() => whisper.generate(input, { language: ['en'] }), /one for each of 3 rows, got 1/);
  assert.throws(() => whisper.generate(input, { maxNewTokens: 13 }), /reads 16 tokens at most, .* Ask for fewer$/);
  assert.throws(
    () => whisper.generate(rand([3, 12])),
    /needs features of shape \[batch, 3, 10\].*got float32 \[3, 12\]/,
  );
});

test('options that do not fit together are refused', () => {
  for (const [options, message] of [
    [{ stopStrings: 'x' }, /stopStrings needs the option tokenizer/],
    [{ stopStrings: [''] }, /stopStrings must be a string that is not empty/],
    [{ numBeams: 2, topK: 3 }, /a beam search does not sample/],
    [{ numBeams: 2, onToken() {} }, /onToken cannot follow a beam search/],
    [{ numBeams: 2, logitsProcessor: (_, logits) => logits.fill_(-Infinity) }, /every continuation of prompt 0/],
    [{ numBeams: 1e9 }, /numBeams must be a whole number from 1 to 4096/],
    [{ lengthPenalty: 2 }, /are for a beam search/],
    [{ minP: 0.1, doSample: false }, /are for sampling/],
    [{ minNewTokens: 5, maxNewTokens: 4 }, /minNewTokens must be at most maxNewTokens, got 5 and 4/],
    [{ repetitionPenalty: 0 }, /repetitionPenalty must be a number above 0/],
    [{ suppressTokens: [20] }, /each of suppressTokens must be a whole number below 20/],
    [{ logitsProcessor: (_, logits) => logits.select(0, 0) }, /must return nothing, or logits \[1, 20\], got \[20\]/],
    [{ attentionMask: ids([1, 1]) }, /attentionMask must have the shape of the prompts, got \[2\]/],
    [{ attentionMask: ids([0]) }, /attentionMask hides all of prompt 0/],
  ]) {
    assert.throws(() => model.generate([5], options), message);
  }
});
