// Keeps imports pointing one way: in src/ and in lib/, a folder uses only the layers before its own, and in lib/ no
// files import each other in a circle, even for types. docs/architecture.md draws the layers.

import { readdirSync, readFileSync } from 'node:fs';
import { posix } from 'node:path';

/** Lowest first. The folders of one layer do not use each other. */
const LAYERS = {
  src: ['error', 'tensor', 'expr', 'backend', 'autograd', 'ops', 'compile distributed io', 'registry', 'node', 'lib'],
  lib: [
    'core',
    'nn io backend distributions',
    'optim data',
    'checkpoint compile distributed',
    'viz onnx',
    'training',
    'models index',
    'compat cli',
  ],
};

function sourcesIn(root, ending) {
  const files = readdirSync(root, { recursive: true }).filter((file) => file.endsWith(ending));
  const code = (file) => readFileSync(`${root}/${file}`, 'utf8').replace(/^\s*(\/\/|\/?\*).*/gm, '');
  return files.map((file) => [`${root}/${file.replaceAll('\\', '/')}`, code(file)]);
}

const rust = sourcesIn('src', '.rs');
/** An exported macro is named from the crate's root, wherever it is defined. */
const homeOf = (name) =>
  rust.find(([, code]) => code.includes(`#[macro_export]\nmacro_rules! ${name} `))?.[0] ?? `src/${name}`;

/** The top-level modules that `crate::a::b` and `crate::{a::b, c}` name. Tests may use any. */
function rustImports(file, code) {
  if (/\btests(\.rs$|\/)/.test(file)) return [];
  const paths = code.split(/#\[cfg\(test\)\]\s*mod \w+ \{/)[0].matchAll(/\bcrate::(?:(\w+)|\{([^;]*)\};)/g);
  const heads = (list) =>
    /\{[^{}]*\}/.test(list) ? heads(list.replace(/\{[^{}]*\}/g, '')) : list.match(/(?<![:\w])\w+/g);
  return [...paths].flatMap(([, single, list]) => single ?? heads(list)).map(homeOf);
}

function typescriptImports(file, code) {
  const requests = code.matchAll(/(?:from|import) ?\(?'(\.[^']*)\.js'/g);
  return [...requests]
    .map(([, request]) => posix.join(file, '..', `${request}.ts`))
    .filter((path) => path.startsWith('lib/'));
}

const imports = new Map([
  ...rust.map(([file, code]) => [file, rustImports(file, code)]),
  ...sourcesIn('lib', '.ts').map(([file, code]) => [file, typescriptImports(file, code)]),
]);
const problems = new Set();

function placeOf(path) {
  const [root, folder] = path.split(/[/.]/);
  const layer = LAYERS[root].findIndex((names) => names.split(' ').includes(folder));
  if (layer < 0) problems.add(`${root}/${folder} has no layer. Give it one in scripts/check-layers.mjs`);
  return { folder, layer };
}

for (const [file, targets] of imports) {
  const from = placeOf(file);
  for (const target of targets) {
    const to = placeOf(target);
    if (to.folder !== from.folder && to.layer >= from.layer)
      problems.add(`${file} uses ${target}, which is not in a lower layer`);
  }
}

const visited = new Set();
function findCycles(file, trail) {
  if (trail.includes(file)) problems.add(`A cycle: ${[...trail.slice(trail.indexOf(file)), file].join(' -> ')}`);
  if (visited.has(file)) return;
  visited.add(file);
  for (const target of imports.get(file) ?? []) findCycles(target, [...trail, file]);
}
for (const file of imports.keys()) if (file.startsWith('lib/')) findCycles(file, []);

for (const problem of problems) console.error(problem);
process.exitCode = problems.size > 0 ? 1 : 0;
