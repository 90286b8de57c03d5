// Reading GGUF files that Python's `gguf` package wrote. scripts/fixtures/gguf_files.py made them.
import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { describe, test } from 'node:test';
import { load } from '@weft-ml/framework';
import * as models from '@weft-ml/framework/models';
import fc from 'fast-check';
import { assertClearError, assertClose, valuesOf } from '../helpers/compare.mjs';
import { fixture, LFS_POINTER, naming, scratchFile, scratchFolder } from '../helpers/files.mjs';
import { changed, errorOf, logitsOf } from '../helpers/gguf.mjs';
import { hash, mockHub } from '../helpers/hub.mjs';

const { AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification, Llama, loadTokenizer } = models;
const { ids, ...expected } = load(fixture('gguf/expected.safetensors'));
const pathOf = (name) => fixture(`gguf/${name === 'mistral' ? 'mistral-00001-of-00003' : name}.gguf`);
const loaded = (path, options) => AutoModelForCausalLM.fromPretrained(path, options);
const assertIs = (model, name) => assertClose(logitsOf(model, ids), valuesOf(expected[name]), name, 1e-4);

for (const name of Object.keys(expected)) {
  test(`${name} gives the logits of transformers, also once saved as a folder`, async () => {
    const [model, folder] = [await loaded(pathOf(name)), scratchFolder()];
    assertIs(model, name);
    assert.deepEqual([model.training, model.loadingInfo], [false, { freshKeys: [], unusedKeys: [] }]);
    model.savePretrained(folder);
    assertIs(await loaded(folder), name);
  });
}

test('each type stays as stored, and unpacks to exactly the values of the gguf package', async () => {
  const [packed, plain] = [await loaded(pathOf('types')), await loaded(pathOf('types'), { dtype: 'float32' })];
  const digest = (weight) => hash('sha256', weight.add(0).toFloat32());
  for (const [key, { type, sha256 }] of Object.entries(JSON.parse(readFileSync(fixture('gguf/types.json'))))) {
    const [{ weight }, floats] = [packed, plain].map((model) => new Map(model.namedModules()).get(key));
    assert.deepEqual([weight.format, digest(weight.unpack()), digest(floats.weight)], [type, sha256, sha256]);
  }
  assert.ok(errorOf(logitsOf(packed, ids), logitsOf(plain, ids)) < 0.03);
  assert.equal(plain.lmHead.weight, plain.model.embedTokens.weight);
  const narrow = await loaded(pathOf('types'), { dtype: 'bfloat16' });
  assert.deepEqual(new Set(narrow.parameters().map(({ dtype }) => dtype)), new Set(['bfloat16']));
});

test('quantize and config apply to a GGUF file as to a folder', async () => {
  const model = await loaded(pathOf('types'), { quantize: 'int8', config: { eosTokenId: 5 } });
  assert.deepEqual([model.model.layers[0].selfAttn.vProj.weight.format, model.config.eosTokenId], ['Q8_0', 5]);
  assert.ok(errorOf(logitsOf(model, ids), logitsOf(await loaded(pathOf('types')), ids)) < 0.05);
});

test('a backbone, a classifier and the Llama class load from it', async () => {
  const whole = await Llama.fromPretrained(pathOf('types'));
  const backbone = await AutoModel.fromPretrained(pathOf('types'));
  assert.deepEqual(logitsOf(backbone, ids), logitsOf(whole.model, ids));
  const classifier = await AutoModelForSequenceClassification.fromPretrained(pathOf('types'), { labels: 3 });
  assert.deepEqual(classifier.loadingInfo.freshKeys, ['score.weight']);
  assert.deepEqual(logitsOf(classifier, ids.unsqueeze(0)).shape, [1, 3]);
  await assert.rejects(Llama.fromPretrained(pathOf('qwen2')), /qwen2/);
  await assert.rejects(models.AutoModelForMaskedLM.fromPretrained(pathOf('qwen2')), /has no model for maskedLM/);
});

test('a file is known by its first bytes, and may be in a repository', async (t) => {
  assertIs(await loaded(scratchFile('sha256-0123', readFileSync(pathOf('qwen3')))), 'qwen3');
  const parts = readdirSync(fixture('gguf')).filter((name) => name.startsWith('mistral'));
  await mockHub(t, Object.fromEntries(parts.map((name) => [`f32/${name}`, readFileSync(fixture(`gguf/${name}`))])));
  const source = 'me/model/f32/mistral-00001-of-00003.gguf';
  assertIs(await loaded(source, { revision: 'main' }), 'mistral');
  assert.equal((await loadTokenizer(source)).bosTokenId, 1);
  await assert.rejects(loaded('me/model/other.gguf'), /no such file here, nor from the Hub's me\/model/);
  await assert.rejects(loaded('other.gguf'), /there is no such file/);
  await assert.rejects(loaded(pathOf('qwen3'), { revision: 'main' }), /revision is for a Hub repository/);
});

describe('the tokenizer', () => {
  const pieces = (tokenizer, text) => tokenizer.encode(text).map((id) => tokenizer.idToToken(id));

  test('joins by score, and of equal scores the leftmost first', async () => {
    const tokenizer = await loadTokenizer(pathOf('llama-3'));
    assert.deepEqual(pieces(tokenizer, 'aba'), ['<s>', '▁a', 'ba']);
    assert.deepEqual(pieces(tokenizer, 'b     b'), ['<s>', '▁', 'b', '▁▁▁▁', '▁', 'b']);
    assert.deepEqual(pieces(tokenizer, 'é\ufeff<b>a?'), [
      '<s>',
      '▁',
      '<0xC3>',
      '<0xA9>',
      '\ufeff',
      '<b>',
      '▁a',
      '<unk>',
    ]);
    assert.equal(
      tokenizer.decode([...tokenizer.encode(' ab é<b><|im_end|>'), 19], { skipSpecialTokens: true }),
      ' ab é<b>',
    );
    assert.deepEqual(pieces(await loadTokenizer(pathOf('llama-3'), { addPrefixSpace: false }), 'ab'), ['<s>', 'ab']);
  });

  test('has the chat templates, and the end of a turn stops generation', async () => {
    const [tokenizer, model] = [await loadTokenizer(pathOf('llama-3')), await loaded(pathOf('llama-3'))];
    const [messages, end] = [[{ role: 'user', content: 'ab' }], tokenizer.tokenToId('<|im_end|>')];
    assert.equal(tokenizer.applyChatTemplate(messages), '<s>ab<|im_end|>');
    assert.equal(tokenizer.applyChatTemplate(messages, { tools: [{}, {}] }), '2');
    assert.deepEqual(model.config.eosTokenId, [tokenizer.eosTokenId, end]);
    const text = model.generate([1], {
      maxNewTokens: 9,
      suppressTokens: [...Array(20).keys()].filter((id) => id !== end),
    });
    assert.deepEqual(text, [1, end]);
  });
});

describe('a file that cannot be read', () => {
  const HUGE = 2n ** 60n;
  const renamed = (from, to) => (bytes, after) => bytes.write(to, after(from) - from.length);
  const number = (key, skipped, value) => (bytes, after) => bytes.writeUInt32LE(value, after(key) + skipped);
  const FAULTS = {
    'no bytes': [() => Buffer.alloc(0), /is empty/],
    'a Git LFS pointer': [() => Buffer.from(LFS_POINTER), /git lfs pull/],
    'another format': [(bytes) => bytes.write('ggjt'), /not a GGUF file/],
    'another version': [(bytes) => bytes.writeUInt32LE(4, 4), /version 4/],
    'the other byte order': [(bytes) => bytes.writeUInt32BE(3, 4), /big-endian/],
    'too many tensors': [(bytes) => bytes.writeBigUInt64LE(HUGE, 8), /claims \d+ tensors/],
    'too many settings': [(bytes) => bytes.writeBigUInt64LE(HUGE, 16), /claims \d+ settings/],
    'too many tokens': [number('tokenizer.ggml.tokens', 12, 99), /tokenizer.ggml.tokens claims \d+ items/],
    'too long a string': [number('general.architecture', 4, 2 ** 31), /general.architecture needs 2147483648 bytes/],
    'a value of no type': [number('qwen2.block_count', 0, 77), /unknown type 77/],
    'a cut tensor': [(bytes) => bytes.subarray(0, -40), /truncated or damaged: output.weight ends at/],
    'a tensor beyond its end': [number('output.weight', 28, 1), /output.weight ends at/],
    'tensors that overlap': [number('output.weight', 24, 32), /overlaps/],
    'a tensor out of line': [number('output.weight', 24, 4), /multiple of 32/],
    'another type': [number('output.weight', 20, 10), /output.weight has the type Q2_K/],
    'rows that are not whole blocks': [number('output.weight', 20, 8), /output.weight: Q8_0 needs rows of/],
    'another family': [renamed('qwen2', 'mamba'), /architecture "mamba"/],
    'a missing setting': [renamed('qwen2.block_count', 'q_'), /lacks qwen2.block_count/],
    'a setting of 0': [number('qwen2.attention.head_count', 4, 0), /qwen2.attention.head_count must be/],
    'more layers than it holds': [number('qwen2.block_count', 4, 4000), /lacks the tensor blk.2.attn_norm.weight/],
    'fewer layers than it holds': [number('qwen2.block_count', 4, 1), /blk.1.*no place for/],
    'a size that its tensors lack': [number('qwen2.feed_forward_length', 4, 2 ** 31), /blk.0.ffn_gate.weight must be/],
    'another scaling': [renamed('yarn', 'ntk2'), /qwen2.rope.scaling.type must be .*ntk2/],
  };
  for (const [fault, [change, message]] of Object.entries(FAULTS)) {
    test(`has ${fault}`, async () => {
      const path = changed('qwen2', change);
      await assert.rejects(loaded(path), naming(path, message));
    });
  }

  test('has a setting that is not implemented', async () => {
    const path = changed('qwen3', number('qwen3.attention.value_length', 4, 2));
    await assert.rejects(loaded(path), /sets qwen3.attention.value_length to 2, and only 6 is supported/);
    const clamped = changed('qwen2', renamed('qwen2.rope.scaling.factor', 'qwen2.attention.clamp_kqv'));
    await assert.rejects(loaded(clamped), /sets qwen2.attention.clamp_kqv to 4, which is not supported/);
  });

  test('is a later part, or lacks one', async () => {
    await assert.rejects(loaded(fixture('gguf/mistral-00002-of-00003.gguf')), /part 2 of a split model/);
    const alone = scratchFile('m-00001-of-00003.gguf', readFileSync(pathOf('mistral')));
    await assert.rejects(loaded(alone), /m-00002-of-00003.gguf: .*no such file/);
  });

  test('is cut anywhere', async () => {
    for (let length = 1; length < 2500; length += 37) {
      await assert.rejects(loaded(changed('qwen2', (bytes) => bytes.subarray(0, length))), /truncated or damaged/);
    }
  });

  test('with any byte of its header changed, loads or says why not', async () => {
    const property = fc.asyncProperty(fc.nat(2400), fc.nat(255), async (place, byte) => {
      const path = changed('qwen2', (bytes) => void (bytes[place] = byte));
      for (const read of [loaded, loadTokenizer]) {
        await read(path).catch((error) => {
          assertClearError(error, '[\\w.]+');
          assert.equal(error.cause.constructor, Error, error.message);
        });
      }
    });
    await fc.assert(property, { seed: 1, numRuns: 150 });
  });
});
