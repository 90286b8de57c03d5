// Published encoders against transformers and sentence-transformers, and Python's reading of what Weft saves.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { load, manualSeed, noGrad, randn, save } from '@weft-ml/framework';
import * as models from '@weft-ml/framework/models';
import { casePath, readCase } from '../../helpers/families.mjs';
import { newFolder } from '../../helpers/models.mjs';

const PUBLISHED = {
  'distilbert/distilbert-base-uncased-finetuned-sst-2-english': 'AutoModelForSequenceClassification',
  'cross-encoder/ms-marco-MiniLM-L6-v2': 'AutoModelForSequenceClassification',
  'microsoft/resnet-50': 'AutoModelForImageClassification',
};
const SENTENCE_MODELS = ['sentence-transformers/all-MiniLM-L6-v2'];
const TEXTS = [
  'Who weaves?',
  'The loom holds the warp, and the shuttle carries the weft.',
  'Café naïve: 3.5 µm, 織機!',
];

/** By name: what Python is to run, and what Weft found. */
const [jobs, found] = [{}, {}];

function addModel(name, model, auto, source, { input, ...extras }) {
  const given = join(newFolder(), 'given.safetensors');
  save(given, { input, ...extras });
  jobs[name] = { auto, source, given };
  found[name] = noGrad(() => model.forward(input, extras));
}

function addEncoder(name, encoder, source) {
  const texts = [...TEXTS, TEXTS[1].repeat(60)];
  jobs[name] = { source, texts };
  found[name] = encoder.encode(texts);
}

function savedCopy(model) {
  const folder = newFolder();
  model.savePretrained(folder);
  return folder;
}

async function inputsFor(repo, auto) {
  if (auto.includes('Image')) return { input: randn([2, 3, 224, 224]) };
  const tokenizer = await models.loadTokenizer(repo);
  const { inputIds, attentionMask, tokenTypeIds } = tokenizer.encodeBatch(TEXTS, { textPairs: TEXTS.toReversed() });
  return { input: inputIds, attentionMask, ...(tokenizer.usesTokenTypeIds && { tokenTypeIds }) };
}

manualSeed(0);
for (const [repo, auto] of Object.entries(PUBLISHED)) {
  addModel(repo, await models[auto].fromPretrained(repo), auto, repo, await inputsFor(repo, auto));
}
for (const repo of SENTENCE_MODELS) addEncoder(repo, await models.SentenceEncoder.fromPretrained(repo), repo);

for (const name of readdirSync(casePath('encoders'))) {
  const { auto, Auto, expected, extras } = readCase(casePath(`encoders/${name}`));
  const model = await Auto.fromPretrained(casePath(`encoders/${name}`));
  const given = { input: expected.input, ...extras };
  addModel(`${name}, saved`, model, auto, savedCopy(model), given);
  const fresh = Auto.fromConfig(model.modelType, model.config).eval();
  addModel(`${name}, new and saved`, fresh, auto, savedCopy(fresh), given);
}
for (const [name, source, options] of [
  ['sentences, saved', casePath('sentences')],
  ['MiniLM with other pooling, saved', SENTENCE_MODELS[0], { pooling: 'cls' }],
]) {
  const encoder = await models.SentenceEncoder.fromPretrained(source, options);
  addEncoder(name, encoder, savedCopy(encoder));
}

const [plan, results] = ['jobs.json', 'results.safetensors'].map((file) => join(newFolder(), file));
writeFileSync(plan, JSON.stringify(jobs));
const script = fileURLToPath(new URL('encoders.py', import.meta.url));
execFileSync(process.env.PYTHON ?? 'python3', [script, plan, results], { stdio: 'pipe' });
const python = load(results);

for (const [name, output] of Object.entries(found)) {
  test(`${name} gives Python's output`, (t) => {
    assert.deepEqual(output.shape, python[name].shape);
    // A tiny new ResNet can give nothing but zeros.
    const largest = python[name].abs().max().item() || 1;
    const error = output.sub(python[name]).abs().max().item() / largest;
    t.diagnostic(`${name}: off by ${error.toExponential(1)} of the largest value`);
    assert.ok(error <= 1e-4, `off by ${error} of the largest value`);
  });
}
