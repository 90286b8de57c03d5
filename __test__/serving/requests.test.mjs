// How a pipeline treats calls that overlap, leave, fail or flood it, and a worker that dies.
import assert from 'node:assert/strict';
import { getEventListeners } from 'node:events';
import { test } from 'node:test';
import * as models from '@weft-ml/framework/models';
import { collect, ENDLESS, randomAdapters, tinyPipeline, tinySource } from '../helpers/pipelines.mjs';
import { runNode } from '../helpers/processes.mjs';

const SHORT = { maxNewTokens: 5 };

for (const [task, auto] of [
  ['text-generation', models.AutoModelForCausalLM],
  ['text2text-generation', models.AutoModelForSeq2SeqLM],
]) {
  test(`${task}: calls join and leave a running batch, and write what generate does`, async (t) => {
    const source = tinySource(task);
    const [plain, tuned] = [await auto.fromPretrained(source), await auto.fromPretrained(source)];
    const tokenizer = await models.loadTokenizer(source);
    const write = await tinyPipeline(t, task, { maxBatch: 4, adapters: { tuned: randomAdapters(tuned, 1) } });
    const calls = [
      ['The loom holds the warp', { maxNewTokens: 80, eosTokenId: null }],
      ['a', { maxNewTokens: 7, eosTokenId: null }],
      ['weft', { maxNewTokens: 20, temperature: 1.5, seed: 3 }],
      ['weft', { maxNewTokens: 12, adapter: 'tuned' }],
      ['the shuttle', { maxNewTokens: 9, repetitionPenalty: 2, stopStrings: 'e' }],
      ['warp and weft', { maxNewTokens: 8, quantizedCache: true }],
    ];
    // Each call starts at the second token of the one before.
    async function from(index) {
      const [[text, options], tokens] = [calls[index], []];
      let later;
      const next = () => (later ??= index + 1 < calls.length ? from(index + 1) : []);
      await write(text, { ...options, onToken: (token) => tokens.push(token) === 2 && next() });
      return [tokens, ...(await next())];
    }
    const expected = calls.map(([text, { adapter, ...options }]) => {
      const ids = tokenizer.encode(text);
      const all = (adapter ? tuned : plain).generate(ids, { ...options, tokenizer });
      return all.slice(task === 'text-generation' ? ids.length : 1);
    });
    assert.deepEqual(await from(0), expected);

    const endless = write.stream('a', ENDLESS);
    await endless.next();
    await write('b', SHORT);
    await endless.return();
  });
}

test('with room for one request', async (t) => {
  // Work that went on after its caller had left would keep the next call waiting for ever.
  const write = await tinyPipeline(t, 'text-generation', { maxBatch: 1, maxQueue: 20 });
  const forever = { maxNewTokens: 1e9, eosTokenId: null, slidingWindow: true };
  const usual = await write('a', SHORT);

  await t.test('a stream gives whole characters, which join to the text', async () => {
    const tokenizer = await models.loadTokenizer(tinySource('text-generation'));
    // The three bytes of a character are each a token, and a ban on repeats leaves several orders to be drawn.
    const bytes = tokenizer.encode('織');
    const suppressTokens = [...Array(tokenizer.vocabSize).keys()].filter((id) => !bytes.includes(id));
    const options = { maxNewTokens: 300, suppressTokens, temperature: 100, seed: 1 };
    const [pieces, text] = [await collect(write.stream('a', options)), await write('a', options)];
    assert.equal(bytes.length, 3);
    assert.match(text, /織/);
    assert.equal(pieces.join(''), text);
    assert.ok(pieces.length > 10 && pieces.every((piece) => piece !== '' && piece.isWellFormed()));
  });

  await t.test('leaving the loop stops the work', async () => {
    for await (const piece of write.stream('a', forever)) if (piece) break;
    assert.equal(await write('a', SHORT), usual);
  });

  await t.test('a signal stops calls that run and calls that wait', async () => {
    const [controller, reason] = [new AbortController(), new Error('gone')];
    const { signal } = controller;
    const stream = write.stream('a', { ...forever, signal });
    await stream.next();
    const waiting = Promise.allSettled(Array.from({ length: 12 }, () => write('b', { ...forever, signal })));
    assert.equal(getEventListeners(signal, 'abort').length, 1);
    controller.abort(reason);
    await assert.rejects(stream.next(), reason);
    assert.ok((await waiting).every((outcome) => outcome.reason === reason));
    assert.equal(getEventListeners(signal, 'abort').length, 0);
    await assert.rejects(write('a', { signal }), reason);
    assert.equal(await write('a', SHORT), usual);
  });

  await t.test('a signal stops a beam search', async () => {
    const options = { ...ENDLESS, numBeams: 16, signal: AbortSignal.timeout(30) };
    await assert.rejects(write('a', options), { name: 'TimeoutError' });
    assert.equal(await write('a', SHORT), usual);
  });

  await t.test('a slow reader holds up nobody', async () => {
    const options = { maxNewTokens: 40, eosTokenId: null };
    const slow = write.stream('a', options);
    const { value: first } = await slow.next();
    assert.equal(await write('a', options), first + (await collect(slow)).join(''));
  });

  await t.test('a bad request rejects alone', async () => {
    const bad = [
      [[42], /input must be a string, or an array of one or more messages/],
      [['a', { maxNewTokens: 9000 }], /reads 8192 tokens at most/],
      [['\x01'.repeat(9000)], /the prompt is too long/],
      [['a'.repeat(1e6)], /the text is too long/],
      [['a', { max_new_tokens: 1 }], /Did you mean 'maxNewTokens'/],
      [['a', { logitsProcessor() {} }], /unknown option 'logitsProcessor'/],
      [['a', SHORT, 1], /takes only \(input, options\)/],
      [[[{ role: 'user', content: 'a', call() {} }]], /needs plain values/],
    ];
    const good = write('a', SHORT);
    for (const [values, message] of bad) await assert.rejects(write(...values), { message, code: 'WEFT_BAD_REQUEST' });
    await assert.rejects(collect(write.stream(['a', 'b'])), /input must be a string/);
    await assert.rejects(write('a', { ...forever, onToken: () => assert.fail('mine') }), /mine/);
    assert.equal(await good, usual);
  });

  await t.test('a full queue refuses at once, and empties again', async () => {
    const calls = Array.from({ length: 20 }, () => write('a', SHORT));
    await assert.rejects(write('a', SHORT), { code: 'WEFT_QUEUE_FULL', message: /20 calls wait or run/ });
    assert.deepEqual(await Promise.all(calls), Array(20).fill(usual));
    assert.equal(await write('a', SHORT), usual);
  });

  await t.test('when the worker dies its calls reject, and the next call starts another', async () => {
    const stream = write.stream('a', forever);
    await stream.next();
    const rejections = [write('b'), collect(stream)].map((call) => assert.rejects(call, { code: 'WEFT_WORKER_DIED' }));
    await Promise.all([...rejections, write.worker.terminate()]);
    assert.equal(await write('a', SHORT), usual);
  });

  await t.test('closing rejects what is running, and what comes later', async () => {
    await Promise.all([assert.rejects(write('a', forever), { code: 'WEFT_CLOSED' }), write.close()]);
    await assert.rejects(write('a'), /the pipeline is closed/);
  });
});

test('a short call does not wait for all of a long one', async (t) => {
  const embed = await tinyPipeline(t, 'feature-extraction', { maxBatch: 2 });
  const controller = new AbortController();
  const long = embed(Array(1e6).fill('a b c'), { signal: controller.signal });
  assert.equal((await embed('a')).length, 5);
  controller.abort();
  await assert.rejects(long, { name: 'AbortError' });
});

test("an open pipeline lets the program end, passes its warnings on, and ignores the program's flags", () => {
  const code = `
    import { pipeline } from '@weft-ml/framework/models';
    process.on('warning', ({ message }) => console.log(/fresh/.test(message)));
    const classify = await pipeline('text-classification', process.argv[1], { labels: ['only'] });
    console.log((await classify('a loom'))[0].label);`;
  const { status, stdout, stderr } = runNode(['--input-type=module', '-e', code, tinySource('text-classification')]);
  assert.deepEqual([status, stdout], [0, 'true\nonly\n'], stderr);
});
