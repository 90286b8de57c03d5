// Runs each fine-tuning example as a user would, on its own data and a tiny model.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import {
  AutoModelForCausalLM,
  AutoModelForSequenceClassification,
  Llama,
  loadTokenizer,
} from '@weft-ml/framework/models';
import { LoRA, SentenceEncoder } from '@weft-ml/framework/models';
import { casePath } from '../../helpers/families.mjs';
import { newFolder } from '../../helpers/models.mjs';
import { ROOT, runNode } from '../../helpers/processes.mjs';

const ENCODER = casePath('sentences');
const command = (name, out, flags) => ['--import', 'tsx', `examples/${name}.ts`, '--out', out, ...flags];

function runExample(name, out, ...flags) {
  const { status, stdout, stderr } = runNode(command(name, out, flags));
  assert.equal(status, 0, stderr);
  return stdout + stderr;
}

test('classify-text reads a CSV from Excel, and ends with the same weights when it is stopped and resumed', async () => {
  const [whole, broken] = [newFolder(), newFolder()];
  const rows = Array.from({ length: 30 }, (_, i) => `${i};"a; ""text"" ${i}";${['café', 'thé'][i % 2]}\r\n`);
  writeFileSync(join(whole, 'own.csv'), `\uFEFFid;body;kind\r\n${rows.join('')}`);
  const flags = [
    '--model',
    ENCODER,
    '--tokens',
    '16',
    '--csv',
    join(whole, 'own.csv'),
    '--text',
    'body',
    '--label',
    'kind',
    '--epochs',
    '12',
  ];
  assert.match(
    runExample('classify-text', whole, ...flags),
    /On 6 held-out rows: accuracy [01]\.\d\d[^]*": (café|thé)/,
  );
  assert.deepEqual((await AutoModelForSequenceClassification.fromPretrained(whole)).config.id2label, ['café', 'thé']);

  const child = spawn(process.execPath, command('classify-text', broken, flags), { cwd: ROOT });
  child.stderr.on('data', (text) => String(text).includes('epoch 1 ') && !child.killed && child.kill('SIGINT'));
  assert.deepEqual(await once(child, 'close'), [130, null]);
  assert.match(runExample('classify-text', broken, ...flags), /Resuming after step [1-9]/);
  assert.deepEqual(...[whole, broken].map((folder) => readFileSync(join(folder, 'model.safetensors'))));
  assert.ok(!existsSync(join(broken, 'checkpoint.safetensors')));
});

test('tune-embeddings changes the vectors, and searches', async () => {
  const out = newFolder();
  const output = runExample('tune-embeddings', out, '--model', ENCODER, '--epochs', '1');
  assert.match(output, /for \d of 8 held-out queries[^]*Nearest to .*\n( {2}-?\d\.\d\d {2}\w.*\n){3}/);
  const [before, after] = await Promise.all([ENCODER, out].map((folder) => SentenceEncoder.fromPretrained(folder)));
  assert.ok(!before.encode('a note').equal(after.encode('a note')));
});

test('finetune-chat saves adapters that load, and names a chat that it cannot read', async () => {
  const [base, out] = [newFolder(), newFolder()];
  const tokenizer = await loadTokenizer(ENCODER);
  tokenizer.savePretrained(base);
  const turns = '{% for m in messages %}[CLS] {{ m.content }} [SEP] {% endfor %}';
  writeFileSync(join(base, 'chat_template.jinja'), `${turns}{% if add_generation_prompt %}[CLS] {% endif %}`);
  const sizes = { hiddenSize: 8, intermediateSize: 8, numHiddenLayers: 1, numAttentionHeads: 2 };
  new Llama({ ...sizes, vocabSize: tokenizer.vocabSize }).savePretrained(base);

  assert.match(runExample('finetune-chat', out, '--model', base, '--epochs', '1'), /Perplexity on 4 [^]*Without them:/);
  const lora = await LoRA.fromPretrained(await AutoModelForCausalLM.fromPretrained(base), out);
  assert.ok([...lora.adapters.values()].every((adapter) => adapter.up.weight.ne(0).any().item()));

  writeFileSync(join(out, 'own.jsonl'), '{"messages": []}\n{"text": "hello"}\n');
  assert.match(
    runNode(command('finetune-chat', out, ['--chats', join(out, 'own.jsonl')])).stderr,
    /Chat 2 of .*"messages"/,
  );

  const chat = (content, role = 'assistant') =>
    `${JSON.stringify({
      messages: [
        { role: 'user', content },
        { role, content: 'yes' },
      ],
    })}\n`;
  const own = ['--chats', join(out, 'own.jsonl'), '--model', base, '--epochs', '1', '--batch', '1', '--tokens', '16'];
  writeFileSync(join(out, 'own.jsonl'), chat('hi').repeat(5) + chat('hi', 'bot'));
  assert.match(runNode(command('finetune-chat', out, own)).stderr, /Chat 6 of .*'assistant'/);
  writeFileSync(join(out, 'own.jsonl'), chat('hi').repeat(5) + chat('long '.repeat(20)));
  assert.match(runExample('finetune-chat', out, ...own), /Left out 1 of 6 chats[^]*Perplexity on 1 /);
});
