// `weft serve`, as OpenAI's own client sees it.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { Readable } from 'node:stream';
import { test } from 'node:test';
import { AutoModelForCausalLM, loadTokenizer, saveGguf, SentenceEncoder } from '@weft-ml/framework/models';
import OpenAI from 'openai';
import { scratchFile } from '../helpers/files.mjs';
import { tinyModel } from '../helpers/gguf.mjs';
import { assertAlike, collect, randomAdapters, tinySource } from '../helpers/pipelines.mjs';
import { ROOT, runNode } from '../helpers/processes.mjs';
import { tinyTokenizer } from '../helpers/text.mjs';

/** Runs the command until the test ends, and gives a client for it. */
async function serve(t, ...args) {
  const stdio = ['ignore', 'pipe', 'inherit'];
  const child = spawn(process.execPath, ['bin/weft.js', 'serve', '--port', '0', ...args], { cwd: ROOT, stdio });
  const exit = once(child, 'exit');
  t.after(() => child.kill() && exit);
  const [line] = await Promise.race([once(child.stdout, 'data'), exit]);
  const [baseURL] = /http:\/\/127\.0\.0\.1:\d+\/v1/.exec(line);
  return new OpenAI({ baseURL, apiKey: 'thread', maxRetries: 0 });
}

test('a language model', async (t) => {
  const source = tinySource('text-generation');
  const [plain, tuned] = await Promise.all([0, 1].map(() => AutoModelForCausalLM.fromPretrained(source)));
  const tokenizer = await loadTokenizer(source);
  const flags = ['--name=tiny', '--api-key=thread', '--max-body=20000', '--max-batch=1', '--max-queue=4'];
  const client = await serve(t, source, ...flags, `--adapter=tuned=${randomAdapters(tuned, 1)}`);
  const messages = [{ role: 'user', content: 'a loom' }];
  const greedy = { model: 'tiny', temperature: 0, max_tokens: 12 };
  const chat = (fields, options) => client.chat.completions.create({ ...greedy, messages, ...fields }, options);
  const complete = (fields) => client.completions.create({ ...greedy, prompt: 'a loom', ...fields });

  const prompt = tokenizer.encode(tokenizer.applyChatTemplate(messages, { addGenerationPrompt: true }));
  const written = (model, ids, maxNewTokens = 12) =>
    tokenizer.decode(model.generate(ids, { maxNewTokens }).slice(ids.length), { skipSpecialTokens: true });
  const usage = { prompt_tokens: prompt.length, completion_tokens: 12, total_tokens: prompt.length + 12 };

  await t.test('is listed with its adapters, which a request chooses as its model', async () => {
    const ids = (await client.models.list()).data.map(({ id }) => id);
    assert.deepEqual([ids, (await client.models.retrieve('tuned')).id], [['tiny', 'tuned'], 'tuned']);
    assert.equal((await chat({ model: 'tuned' })).choices[0].message.content, written(tuned, prompt));
    await assert.rejects(chat({ model: 'other' }), { status: 404, code: 'model_not_found' });
  });

  await t.test('chats, streamed or not', async () => {
    const parts = [{ role: 'user', content: [{ type: 'text', text: 'a loom' }] }];
    const streaming = { ...greedy, messages, stream_options: { include_usage: true } };
    for (const reply of [
      await chat({ messages: parts, frequency_penalty: 0, logprobs: null, user: 'someone' }),
      await chat({ top_k: -1, tool_choice: 'auto', parallel_tool_calls: false, service_tier: 'auto', metadata: {} }),
      await chat({ top_k: 0, safety_identifier: 'someone', prompt_cache_key: 'looms' }),
      await client.chat.completions.stream(streaming).finalChatCompletion(),
    ]) {
      const [{ message, finish_reason }] = reply.choices;
      assert.deepEqual([message.role, message.content, finish_reason], ['assistant', written(plain, prompt), 'length']);
      assert.deepEqual(reply.usage, usage);
    }
  });

  await t.test('completes several prompts, and ends before a stop', async () => {
    const texts = ['a loom', 'weft'].map((text) => written(plain, tokenizer.encode(text), 40));
    const { choices } = await complete({ prompt: ['a loom', 'weft'], max_tokens: 40, n: 2 });
    assert.deepEqual(
      choices.map(({ text }) => text),
      [texts[0], texts[0], texts[1], texts[1]],
    );
    // One stop spans tokens, and the start of the other comes without its end.
    const stop = [texts[0].slice(9, 15), `${texts[0].slice(0, 4)}never`];
    const chunks = await collect(await complete({ max_tokens: 40, stop, stream: true }));
    assert.equal(chunks.map(({ choices }) => choices[0].text).join(''), texts[0].split(stop[0])[0]);
    assert.equal(chunks.at(-1).choices[0].finish_reason, 'stop');
  });

  await t.test('samples by default, and repeats itself for a seed', async () => {
    const draw = async () => (await complete({ temperature: undefined, seed: 5, n: 2 })).choices.map((c) => c.text);
    const texts = await draw();
    assert.notEqual(texts[0], texts[1]);
    assert.deepEqual(await draw(), texts);
  });

  await t.test('refuses what it cannot honour, and names the field', async () => {
    const image = { type: 'image_url', image_url: { url: 'data:,' } };
    for (const [param, fields] of Object.entries({
      tools: { tools: [{ type: 'function', function: { name: 'weave' } }] },
      response_format: { response_format: { type: 'json_object' } },
      presence_penalty: { presence_penalty: 0.5 },
      logprobs: { logprobs: true },
      reasoning_effort: { reasoning_effort: 'low' },
      temperature: { temperature: 'hot' },
      messages: { messages: [] },
      'messages[0].name': { messages: [{ ...messages[0], name: 'weaver' }] },
      'messages[0].content[0].type': { messages: [{ role: 'user', content: [image] }] },
    })) {
      await assert.rejects(chat(fields), { status: 400, param, type: 'invalid_request_error' });
    }
    await assert.rejects(chat({ max_tokens: 9000, stream: true }), { status: 400, message: /8192 tokens at most/ });
    await assert.rejects(complete({ n: 5 }), { status: 429 });
  });

  await t.test('checks the key, the size of the body, and its JSON', async () => {
    await assert.rejects(client.withOptions({ apiKey: 'wrong' }).models.list(), OpenAI.AuthenticationError);
    await assert.rejects(complete({ prompt: 'a'.repeat(1e6) }), { status: 413 });
    const headers = { authorization: 'Bearer thread' };
    const post = async (path, body) =>
      (await fetch(`${client.baseURL}/${path}`, { method: 'POST', headers, body, duplex: 'half' })).status;
    assert.equal(await post('completions', Readable.from(Array(30).fill(Buffer.alloc(1000)))), 413);
    const statuses = [await post('completions', '{'), await post('completions', '[]')];
    assert.deepEqual([...statuses, await post('models', '{}'), await post('images', '{}')], [400, 400, 405, 404]);
  });

  await t.test('stops for a client that has left', async () => {
    // Each would otherwise keep its place in the queue.
    for (let turn = 0; turn < 6; turn++) {
      for await (const chunk of await chat({ max_tokens: 8000, stream: true })) if (chunk) break;
    }
    assert.deepEqual((await chat({})).usage, usage);
  });

  await t.test('embeds', async () => {
    const { data } = await client.embeddings.create({ model: 'tiny', input: 'a loom' });
    assertAlike(data[0].embedding, (await SentenceEncoder.fromPretrained(source)).encode('a loom').toArray());
  });
});

test('a GGUF file writes with adapters over its packed weights, and embeds', async (t) => {
  const [model, tokenizer] = [scratchFile('tiny.gguf'), await tinyTokenizer('qwen2')];
  await saveGguf(model, tinyModel('qwen2', { tieWordEmbeddings: true }), tokenizer, { type: 'Q4_0' });
  const tuned = await AutoModelForCausalLM.fromPretrained(model);
  const client = await serve(t, model, `--adapter=tuned=${randomAdapters(tuned, 1)}`);

  const ids = tokenizer.encode('a loom');
  const { choices } = await client.completions.create({ model: 'tuned', prompt: 'a loom', temperature: 0 });
  const written = tuned.generate(ids, { maxNewTokens: 16 }).slice(ids.length);
  assert.equal(choices[0].text, tokenizer.decode(written, { skipSpecialTokens: true }));

  const { data } = await client.embeddings.create({ model, input: 'a loom' });
  assertAlike(data[0].embedding, (await SentenceEncoder.fromPretrained(model)).encode('a loom').toArray());
});

test('an embedding model', async (t) => {
  const [model, input] = [tinySource('feature-extraction'), ['a b', 'loom']];
  const [client, encoder] = [await serve(t, model), await SentenceEncoder.fromPretrained(model)];
  const embed = async (fields) =>
    (await client.embeddings.create({ model, input, ...fields })).data.map(({ embedding }) => embedding);
  for (const encoding_format of [undefined, 'float']) {
    assertAlike(await embed({ encoding_format }), encoder.encode(input).toArray());
  }
  const short = encoder.encode(input, { truncateDim: 3, normalizeEmbeddings: true });
  assertAlike(await embed({ dimensions: 3 }), short.toArray());
  assert.equal((await client.models.retrieve(model)).id, model);
  await assert.rejects(embed({ dimensions: 6 }), { status: 400, param: 'dimensions' });
  await assert.rejects(embed({ input: [1, 2] }), { status: 400, param: 'input' });
  await assert.rejects(embed({ input: 'a '.repeat(20) }), { status: 400, message: /too long/ });
  await assert.rejects(client.completions.create({ model, prompt: 'a' }), { status: 400, message: /cannot write/ });
  await assert.rejects(client.models.list({ headers: { origin: 'https://example.com' } }), { status: 403 });
});

test('a bad command line gets a short error', () => {
  for (const [args, message] of [
    [['./no/such/folder'], /^weft serve: .\/no\/such\/folder: there is no such folder\n$/],
    [['a', '--api-key='], /the API key must not be empty/],
    [['a', '--port=http'], /--port must be a whole number/],
  ]) {
    const { status, stderr } = runNode(['bin/weft.js', 'serve', ...args]);
    assert.equal(status, 1);
    assert.match(stderr, message);
  }
});
