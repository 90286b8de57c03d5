// Runs every TypeScript sample in the README and docs/, and checks their links. Some samples download models.
//
// A sample may use any export, and the names in `setting`. A line that ends `// throws` must throw, and one that ends
// in a comment of a number must give it. A block after `<!-- from: FILE -->` is an excerpt, and must be in that file.
import assert from 'node:assert/strict';
import * as fs from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { transformSync } from 'esbuild';
import { assertClearError } from '../../helpers/compare.mjs';
import { scratchFolder } from '../../helpers/files.mjs';
import { ROOT } from '../../helpers/processes.mjs';

const require = createRequire(import.meta.url);
const [ml, models] = [require('@weft-ml/framework'), require('@weft-ml/framework/models')];
const PAGES = [
  'README.md',
  ...fs
    .readdirSync(join(ROOT, 'docs'))
    .filter((name) => name.endsWith('.md'))
    .map((name) => `docs/${name}`),
];
const AsyncFunction = (async () => {}).constructor;

/** Enters a folder with the files that samples name, and gives the variables that they take for granted. */
function setting() {
  process.chdir(scratchFolder());
  const model = new ml.Sequential(new ml.Linear(784, 16), new ml.ReLU(), new ml.Linear(16, 10));
  const [x, y, optimizer] = [ml.randn([40, 784]), ml.randint(0, 10, [40]), new ml.AdamW(model.parameters())];
  const dataset = new ml.TensorDataset(x, y);
  const lossOf = (inputs, labels) => ml.crossEntropyLoss(model.forward(inputs), labels);
  const [loader, scheduler] = [new ml.DataLoader(dataset, { batchSize: 8 }), new ml.StepLR(optimizer, { stepSize: 9 })];
  ml.save('model.safetensors', model.stateDict());
  fs.writeFileSync('iris.csv', 'petal length,petal width,species\n1.4,0.2,setosa\n4.7,1.4,versicolor\n');
  fs.writeFileSync('tickets.csv', 'id,body,label\n1,"Charged twice, again",billing\n2,It crashes,bug\n');
  fs.writeFileSync('speech.wav', 'UklGRigAAABXQVZFZm10IBAAAAABAAEAQB8AAIA+AAACABAAZGF0YQQAAAAAQADA', 'base64');
  fs.writeFileSync('reviews.jsonl', '{"text": "Good", "stars": 5}\n');
  fs.symlinkSync(join(ROOT, 'examples'), 'examples');
  return { model, x, y, optimizer, dataset, lossOf, loader, scheduler, step: (batch) => batch.mean() };
}

function mustThrow(attempt) {
  assert.throws(attempt, (error) => (assertClearError(error, '[\\w.]+'), !(error instanceof ReferenceError)));
}

function run(sample, variables) {
  const checked = sample
    .replace(
      /^import (\{[^}]*\}|\* as \w+) from ('.*');/gm,
      (_, names, from) => `const ${names.replace('* as ', '').replace(/type \w+,?/g, '')} = require(${from});`,
    )
    .replace(/^(.*;) \/\/ throws.*$/gm, 'mustThrow(() => { $1 });')
    .replace(/^(.*); \/\/ (-?\d+)$/gm, 'assert.equal($1, $2);');
  const scope = { ...ml, ...models, existsSync: fs.existsSync, require, assert, mustThrow, ...variables };
  const { code } = transformSync(checked, { loader: 'ts' });
  return new AsyncFunction(...Object.keys(scope), `{${code}}`)(...Object.values(scope));
}

const squeezed = (text) => text.replace(/\s+/g, '');

for (const page of PAGES) {
  const text = fs.readFileSync(join(ROOT, page), 'utf8');
  test(`${page} links to files that exist`, () => {
    for (const [, target] of text.replace(/```[^]*?```/g, '').matchAll(/\]\((?!https?:|#)([^)#]+)/g)) {
      assert.ok(fs.existsSync(join(ROOT, dirname(page), target)), target);
    }
  });
  if (page === 'docs/api.md') continue;

  const blocks = [...text.matchAll(/(?:<!-- from: (\S+) -->\s*)?```(\w*)\n([^]*?)```/g)];
  for (const [, source, , block] of blocks.filter(([, source]) => source)) {
    test(`${page} quotes ${source}`, () =>
      assert.ok(squeezed(fs.readFileSync(join(ROOT, source), 'utf8')).includes(squeezed(block)), block));
  }
  const samples = blocks.filter(([, source, language]) => !source && language === 'ts');
  // The tutorial is one program, in pieces.
  if (page === 'docs/tutorial.md')
    test(`${page} runs`, () => run(samples.map((match) => match[3]).join('\n'), setting()));
  else
    for (const { 3: sample, index } of samples)
      test(`${page}:${text.slice(0, index).split('\n').length} runs`, () => run(sample, setting()));
}
