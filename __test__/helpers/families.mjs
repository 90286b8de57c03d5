// The tests that every family and head passes, against a case that scripts/fixtures/family_cases.py wrote.
import assert from 'node:assert/strict';
import { cpSync, existsSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { autocast, cat, compile, load, loadMetadata, noGrad, zerosLike } from '@weft-ml/framework';
import * as models from '@weft-ml/framework/models';
import { newFolder, readJson } from './models.mjs';
import { assertNear, snapshot } from './modules.mjs';

export const casePath = (path) => fileURLToPath(new URL(`../fixtures/${path}`, import.meta.url));

/** A copy of a folder. In each JSON file that `files` names, an object is merged in, an array replaces all, and null deletes. */
export function editedCopy(source, files) {
  const folder = newFolder();
  cpSync(source, folder, { recursive: true });
  for (const [name, changes] of Object.entries(files)) {
    const path = join(folder, name);
    const merged = Array.isArray(changes) || !existsSync(path) ? changes : { ...readJson(path), ...changes };
    if (changes === null) rmSync(path);
    else writeFileSync(path, JSON.stringify(merged));
  }
  return folder;
}

const EXTRAS = ['attentionMask', 'tokenTypeIds', 'positionIds', 'decoderInputIds'];
const camelCase = (name) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());

export function readCase(folder) {
  const file = join(folder, 'expected.safetensors');
  const expected = load(file);
  const extras = Object.fromEntries(Object.entries(expected).filter(([key]) => EXTRAS.includes(key)));
  const { auto } = loadMetadata(file);
  return { auto, Auto: models[auto], expected, extras };
}

export function testCase(folder) {
  const { Auto, expected, extras } = readCase(folder);
  const { input, labels, output } = expected;
  const savedKeys = Object.keys(load(join(folder, 'model.safetensors'))).sort();
  const lossOf = (model) => (labels ? model.loss(input, labels, extras) : model.forward(input, extras).sin().mean());

  function assertGradients(model) {
    const loss = lossOf(model);
    assertNear(loss, expected.loss);
    loss.backward();
    const [parameters, state] = [new Map(model.namedParameters()), model.stateDict()];
    const gradients = savedKeys.map((key) => parameters.get(key)?.grad ?? zerosLike(state[key]).to('float32'));
    assertNear(cat(gradients.map((gradient) => gradient.flatten())), expected.gradients, 1e-4);
  }

  test("gives transformers' output, loss and gradients, through a clone", async () => {
    const original = await Auto.fromPretrained(folder);
    const model = original.clone();
    for (const parameter of original.parameters()) parameter.detach().zero_();
    assert.deepEqual(model.loadingInfo, { freshKeys: [], unusedKeys: [] });
    assertNear(model.forward(input, extras), output);
    assertGradients(model);
  });

  if (readJson(folder, 'config.json').model_type !== 'resnet') {
    test('gives the same gradients with checkpointing', async () => {
      const model = await Auto.fromPretrained(folder);
      model.gradientCheckpointing = true;
      assertGradients(model);
    });
  }

  test('compiles', async () => {
    const model = await Auto.fromPretrained(folder);
    const run = compile(() => noGrad(() => [model.forward(input, extras), lossOf(model)]));
    const [found, loss] = Array.from({ length: 4 }, () => run()).at(-1);
    assertNear(found, output);
    assertNear(loss, expected.loss);
  });

  test('runs in 16 bits', async () => {
    const [half, full] = [await Auto.fromPretrained(folder, { dtype: 'float16' }), await Auto.fromPretrained(folder)];
    assert.equal(half.forward(input, extras).dtype, 'float16');
    assertNear(lossOf(half), expected.loss, 0.05);
    const mixed = autocast('float16', () => lossOf(full));
    assertNear(mixed, expected.loss, 0.05);
    mixed.backward();
  });

  test('saves the same keys, weights and settings', async () => {
    const [model, saved] = [await Auto.fromPretrained(folder), newFolder()];
    model.savePretrained(saved);
    const again = await Auto.fromPretrained(saved);
    assert.equal(snapshot(again), snapshot(model));
    assert.deepEqual(again.config, model.config);
    assert.deepEqual(Object.keys(load(saved)).sort(), savedKeys);
    assert.deepEqual(readJson(saved, 'config.json').architectures, readJson(folder, 'config.json').architectures);
  });

  const rates = Object.keys(expected).flatMap((key) => key.match(/(?<=^dropped\.).*/) ?? []);
  for (const rate of rates) {
    test(`has ${rate} where transformers has it`, async () => {
      const config = Object.fromEntries(rates.map((name) => [camelCase(name), Number(name === rate)]));
      const model = await Auto.fromPretrained(folder, { config });
      assertNear(model.train().forward(input, extras), expected[`dropped.${rate}`], 1e-4);
    });
  }
}
