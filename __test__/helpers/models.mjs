// What the tests of lib/models share. scripts/fixtures/models.py made the fixtures.
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { load } from '@weft-ml/framework';
import { GPT2, Llama, ResNet } from '@weft-ml/framework/models';

export const LANGUAGE_MODELS = ['gpt2', 'gpt2-untied', 'llama', 'llama-3', 'llama-linear'];

export const fixture = (name) => fileURLToPath(new URL(`../fixtures/models/${name}`, import.meta.url));
export const classOf = (name) => (name.startsWith('gpt2') ? GPT2 : name.startsWith('llama') ? Llama : ResNet);
export const loadModel = (name, options) => classOf(name).fromPretrained(fixture(name), options);
export const expectedOf = (name) => load(fixture(`${name}/expected.safetensors`));
export const readJson = (...path) => JSON.parse(readFileSync(join(...path), 'utf8'));

const scratch = mkdtempSync(join(tmpdir(), 'weft-models-'));
process.on('exit', () => rmSync(scratch, { recursive: true, force: true }));

export const newFolder = () => mkdtempSync(join(scratch, 'folder-'));

/** A copy of a fixture, with `changes` in its config.json. */
export function copyOf(name, changes = {}) {
  const folder = newFolder();
  cpSync(fixture(name), folder, { recursive: true });
  writeFileSync(join(folder, 'config.json'), JSON.stringify({ ...readJson(folder, 'config.json'), ...changes }));
  return folder;
}
