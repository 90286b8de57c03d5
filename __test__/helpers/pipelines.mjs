// What the tests of pipelines share. scripts/fixtures/pipelines.py made the tiny models, and ran transformers on them.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { loadNpy, manualSeed, noGrad, randn } from '@weft-ml/framework';
import { LoRA, pipeline } from '@weft-ml/framework/models';
import { fixture } from './files.mjs';
import { newFolder, readJson } from './models.mjs';
import { ROOT } from './processes.mjs';
import { folderWith, TINY } from './text.mjs';

export const CASES = readJson(fixture('pipelines/cases.json'));
/** Options under which the tiny language model writes for many seconds. */
export const ENDLESS = { maxNewTokens: 8000, eosTokenId: null };

/** A folder with the tiny model of a task, and its tokenizer. */
export function tinySource(task) {
  if (task === 'feature-extraction') return fixture('sentences');
  const { tokenizer } = CASES.find((each) => each.task === task);
  const folder = folderWith(TINY[tokenizer]?.files ?? {});
  cpSync(fixture(`pipelines/${task}`), folder, { recursive: true });
  return folder;
}

/** The pipeline of a tiny model, until the test ends. Its `worker` is the thread that it started with. */
export async function tinyPipeline(t, task, options) {
  const [run, [worker]] = await Promise.all([pipeline(task, tinySource(task), options), once(process, 'worker')]);
  t.after(run.close);
  return Object.assign(run, { worker });
}

/** Puts random adapters on `model`, and saves them. */
export function randomAdapters(model, seed) {
  manualSeed(seed);
  const [lora, folder] = [new LoRA(model, { rank: 2 }), newFolder()];
  noGrad(() => lora.parameters().forEach((weight) => weight.copy_(randn(weight.shape))));
  lora.savePretrained(folder);
  return folder;
}

export async function collect(stream) {
  const pieces = [];
  for await (const piece of stream) pieces.push(piece);
  return pieces;
}

/** Deep equality, with numbers to within `tolerance`. */
export function assertAlike(found, expected, tolerance = 1e-4) {
  const snapped = (value, like) => {
    if (typeof value === 'number') return Math.abs(value - like) <= tolerance ? like : value;
    if (typeof value !== 'object') return value;
    if ('length' in value) return value.map((each, i) => snapped(each, like?.[i]));
    return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, snapped(each, like?.[key])]));
  };
  assert.deepEqual(snapped(found, expected), expected);
}

/** Makes all of a case's calls at once, so that they share steps, and compares with what transformers gave. */
export async function assertMatchesTransformers(run, { task, calls }, tolerance) {
  const argumentsOf = (input) => {
    if (task === 'automatic-speech-recognition') return [loadNpy(input.startsWith('__') ? join(ROOT, input) : input)];
    if (task === 'image-classification') return [join(ROOT, input)];
    return task === 'question-answering' ? input : [input];
  };
  const results = await Promise.all(calls.map(({ input, options }) => run(...argumentsOf(input), options)));
  for (const [i, { expected }] of calls.entries()) assertAlike(results[i], expected, tolerance);
}
