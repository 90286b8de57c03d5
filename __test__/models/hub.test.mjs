import assert from 'node:assert/strict';
import { readdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { load, save } from '@weft-ml/framework';
import { GPT2, loadTokenizer } from '@weft-ml/framework/models';
import { mockHub } from '../helpers/hub.mjs';
import { expectedOf, fixture, newFolder } from '../helpers/models.mjs';
import { assertNear } from '../helpers/modules.mjs';

/** A sharded model with no generation_config.json, and its tokenizer. */
function repository() {
  const [folder, map] = [newFolder(), {}];
  const weights = Object.entries(load(fixture('gpt2/model.safetensors')));
  [weights.slice(0, 5), weights.slice(5)].forEach((shard, n) => {
    save(join(folder, `part-${n}.safetensors`), Object.fromEntries(shard));
    for (const [key] of shard) map[key] = `part-${n}.safetensors`;
  });
  return {
    ...Object.fromEntries(readdirSync(folder).map((name) => [name, readFileSync(join(folder, name))])),
    'model.safetensors.index.json': JSON.stringify({ weight_map: map }),
    'config.json': readFileSync(fixture('gpt2/config.json')),
    'tokenizer.json': readFileSync(fixture('tokenizer/tokenizer.json')),
    'chat_template.jinja': '{{ messages }}',
    'additional_chat_templates/tools.jinja': '{{ tools }}',
  };
}

async function assertLoads(options) {
  const { ids, logits } = expectedOf('gpt2');
  assertNear((await GPT2.fromPretrained('me/model', options)).forward(ids), logits);
  const folder = newFolder();
  (await loadTokenizer('me/model', options)).savePretrained(folder);
  assert.equal(readFileSync(join(folder, 'chat_template.jinja'), 'utf8'), '{{ messages }}');
  assert.equal(readFileSync(join(folder, 'additional_chat_templates/tools.jinja'), 'utf8'), '{{ tools }}');
}

for (const recorded of [true, false]) {
  test(`a cached model loads without the Hub, ${recorded ? 'with' : 'without'} records of missing files`, async (t) => {
    const hub = await mockHub(t, repository());
    const warn = t.mock.method(process, 'emitWarning', () => {});
    await assertLoads();
    if (!recorded) rmSync(join(hub.folder, '.no_exist'), { recursive: true });
    hub.fail(429, { 'retry-after': 200 });
    hub.waits.length = 0;
    await assertLoads();
    await assertLoads({ revision: hub.commit });
    await hub.stop();
    await assertLoads();
    assert.deepEqual(hub.waits, []);
    process.env.TRANSFORMERS_OFFLINE = '1';
    await assertLoads();
    assert.equal(warn.mock.callCount(), recorded ? 0 : 6);
  });
}

test('a cached model costs one request', async (t) => {
  const hub = await mockHub(t, repository());
  await GPT2.fromPretrained('me/model');
  hub.requests.length = 0;
  await GPT2.fromPretrained('me/model');
  assert.equal(hub.requests.length, 1);
});

test("a model's files come from one commit, though the branch moves", async (t) => {
  const hub = await mockHub(t, repository());
  hub.intercept = () => void (hub.requests.length === 2 && hub.push('b'.repeat(40), { 'config.json': '{}' }));
  const { ids, logits } = expectedOf('gpt2');
  assertNear((await GPT2.fromPretrained('me/model')).forward(ids), logits);
  assert.deepEqual(readdirSync(join(hub.folder, 'snapshots')), ['a'.repeat(40)]);
});

test('a first download does not take a file that fails for one that is missing', async (t) => {
  const hub = await mockHub(t, repository());
  hub.intercept = ({ url }, response) => /generation_config|chat_template\./.test(url) && response.writeHead(503).end();
  await assert.rejects(GPT2.fromPretrained('me/model'), /generation_config.json: .*status 503/);
  await assert.rejects(loadTokenizer('me/model'), /chat_template.jinja: .*status 503/);
});

test('failures name what is missing', async (t) => {
  await mockHub(t, { 'config.json': readFileSync(fixture('gpt2/config.json')) });
  await assert.rejects(
    GPT2.fromPretrained('me/model', { revision: 'v9' }),
    /me\/model: the repository has no revision/,
  );
  await assert.rejects(GPT2.fromPretrained('me/other'), /no such folder, and the Hub has no such repository/);
  await assert.rejects(loadTokenizer('me/model'), /me\/model: tokenizer.json: the repository has no such file/);
  await assert.rejects(GPT2.fromPretrained('me/model'), /there is no model.safetensors/);
});
