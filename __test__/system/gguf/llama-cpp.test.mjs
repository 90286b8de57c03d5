// GGUF files between Weft and llama.cpp, which `bash scripts/llama-cpp.sh` installs. $LLAMA_CPP may name its folder.
import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { tensor } from '@weft-ml/framework';
import { AutoModelForCausalLM, loadTokenizer, LoRA, saveGguf } from '@weft-ml/framework/models';
import { scratchFile } from '../../helpers/files.mjs';
import { errorOf, FAMILIES, IDS, logitsOf, shaken, tinyModel } from '../../helpers/gguf.mjs';
import { ROOT } from '../../helpers/processes.mjs';
import { TINY, tinyTokenizer } from '../../helpers/text.mjs';

const PROGRAMS = process.env.LLAMA_CPP ?? join(process.env.VENV ?? join(ROOT, '.venv'), 'llama.cpp', 'bin');

async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}

/** Runs a file in llama-server until the test ends, and gives a function that posts to it. */
async function serve(t, path) {
  const port = await freePort();
  const exact = ['--cache-type-k', 'f32', '--cache-type-v', 'f32', '--flash-attn', 'off'];
  const args = [
    '-m',
    path,
    '--host',
    '127.0.0.1',
    '--port',
    port,
    '-t',
    1,
    '-c',
    256,
    '-np',
    1,
    '--no-warmup',
    ...exact,
  ];
  const server = spawn(join(PROGRAMS, 'llama-server'), args, { stdio: ['ignore', 'ignore', 'pipe'] });
  let log = '';
  server.stderr.on('data', (text) => (log += text));
  t.after(() => server.kill('SIGKILL'));
  await once(server, 'spawn');
  const url = `http://127.0.0.1:${port}`;
  while (!(await fetch(`${url}/health`).catch(() => undefined))?.ok) {
    assert.ok(server.exitCode === null && server.signalCode === null, log);
    await sleep(20);
  }
  return async (route, body) => {
    const response = await fetch(`${url}/${route}`, { method: 'POST', body: JSON.stringify(body) });
    const result = await response.json();
    assert.ok(response.ok, JSON.stringify(result));
    return result;
  };
}

const centred = (values) => values.sub(values.mean());

/** llama.cpp gives log probabilities, which are the logits less a constant. */
async function assertSameLogits(post, model, limit, prompt = IDS) {
  const { vocabSize } = model.config;
  const ours = logitsOf(model, prompt).select(0, -1);
  // The server reports only on a token that is a whole character.
  const request = { prompt, n_predict: 1, n_probs: vocabSize, temperature: 0, grammar: 'root ::= "e"' };
  const [{ top_logprobs }] = (await post('completion', request)).completion_probabilities;
  const theirs = Array(vocabSize);
  for (const { id, logprob } of top_logprobs) theirs[id] = logprob;
  const error = errorOf(centred(tensor(theirs)), centred(ours));
  assert.ok(error < limit, `the logits are off by ${error}`);
}

async function saved(model, tokenizer, type) {
  const path = scratchFile(`${type}.gguf`);
  await saveGguf(path, model, tokenizer, { type });
  return path;
}

const unpacked = (path) => AutoModelForCausalLM.fromPretrained(path, { dtype: 'float32' });

for (const [name, [modelType, settings, vocabulary]] of Object.entries(FAMILIES)) {
  test(`${name} with adapters has the same logits and tokens in llama.cpp`, async (t) => {
    const model = tinyModel(modelType, settings);
    shaken(new LoRA(model));
    const path = await saved(model, await tinyTokenizer(vocabulary), 'F16');
    const [post, tokenizer] = [await serve(t, path), await loadTokenizer(path)];
    await assertSameLogits(post, model, 0.02);
    for (const { text } of TINY[vocabulary].singles) {
      // Unlike the original tokenizers, llama.cpp composes no characters, and takes any </s> for a special token.
      const composed = vocabulary === 'qwen2' ? text.normalize() : text;
      const content = vocabulary === 'llama' ? composed : composed.replace('</s>', '');
      const { tokens } = await post('tokenize', { content, add_special: true });
      assert.deepEqual([content, tokenizer.encode(content)], [content, tokens]);
    }
  });
}

const WIDE = {
  hiddenSize: 256,
  intermediateSize: 256,
  numAttentionHeads: 8,
  numKeyValueHeads: 2,
  tieWordEmbeddings: true,
};

for (const type of ['Q8_0', 'Q4_0']) {
  test(`llama.cpp reads ${type} as Weft does`, async (t) => {
    const path = await saved(tinyModel('llama', WIDE), await tinyTokenizer('gpt2'), type);
    await assertSameLogits(await serve(t, path), await unpacked(path), 0.08);
  });
}

for (const type of ['BF16', 'Q5_0', 'Q4_K_M', 'Q5_K_M']) {
  test(`Weft reads the ${type} of llama-quantize as llama.cpp does`, async (t) => {
    const [path, source] = [
      scratchFile('out.gguf'),
      await saved(tinyModel('llama', WIDE), await tinyTokenizer('gpt2'), 'F16'),
    ];
    execFileSync(join(PROGRAMS, 'llama-quantize'), [source, path, type, '1'], { stdio: 'pipe' });
    await assertSameLogits(await serve(t, path), await AutoModelForCausalLM.fromPretrained(path), 0.1);
  });
}

test("Weft reads llama-gguf-split's parts", async () => {
  const path = await saved(tinyModel('llama'), await tinyTokenizer('gpt2'), 'Q8_0');
  execFileSync(join(PROGRAMS, 'llama-gguf-split'), ['--split-max-tensors', '8', path, `${path}-part`], {
    stdio: 'pipe',
  });
  const [whole, parts] = [await unpacked(path), await unpacked(`${path}-part-00001-of-00003.gguf`)];
  assert.deepEqual(parts.stateDict(), whole.stateDict());
});

test('a chat has the same prompt and the same greedy answer in llama.cpp', async (t) => {
  const chatTemplate =
    "{% for m in messages %}{{ m.role }}:\n{{ m.content }}<|endoftext|>\n{% endfor %}{{ 'assistant:\n' if add_generation_prompt }}";
  const [model, tokenizer] = [tinyModel('llama'), await tinyTokenizer('gpt2', { chatTemplate })];
  const post = await serve(t, await saved(model, tokenizer, 'F16'));
  const messages = [{ role: 'user', content: 'What is a loom?' }];
  const prompt = tokenizer.applyChatTemplate(messages, { addGenerationPrompt: true });
  assert.equal((await post('apply-template', { messages })).prompt, prompt);
  // The server fails on a text that is not UTF-8.
  const suppressTokens = [...Array(model.config.vocabSize).keys()].filter(
    (id) => !/^[ -~]+$/.test(tokenizer.decode([id])),
  );
  const request = { prompt, n_predict: 12, temperature: 0, logit_bias: suppressTokens.map((id) => [id, false]) };
  const { tokens } = await post('completion', { ...request, return_tokens: true });
  const ids = tokenizer.encode(prompt);
  assert.deepEqual(model.generate(ids, { maxNewTokens: 12, suppressTokens }).slice(ids.length), tokens);
});
