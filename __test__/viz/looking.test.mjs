// Graphs, summaries, plots and watching. The explorer's page is tested in viz/.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import sharp from 'sharp';
import { assertRefuses, valuesOf } from '../helpers/compare.mjs';
import { scratchFolder } from '../helpers/files.mjs';
import { runWithWeft } from '../helpers/processes.mjs';

const folder = scratchFolder();
const NAMES = ['</script><b>', '"]; x -> y; z [label="', 'a\\', '&lt;', '{a|b}'];
const mlp = () => new ml.Sequential(new ml.Linear(4, 6), new ml.ReLU(), new ml.Dropout(0.2), new ml.Linear(6, 3));

const ENTITIES = { lt: '<', gt: '>', amp: '&', quot: '"' };
const textsIn = (svg) =>
  [...svg.matchAll(/<text[^>]*>([^<]*)<\/text>/g)].map(([, text]) =>
    text.replace(/&(#\d+|\w+);/g, (_, name) => ENTITIES[name] ?? String.fromCharCode(name.slice(1))),
  );

test('a graph has the names, shapes and ops, and names stay text', async () => {
  const leaves = NAMES.map((name) => ml.ones([2, 3], { requiresGrad: true, name }));
  const loss = ml.stack(leaves).relu().sum();
  assert.equal(ml.graph(loss).match(/^ {2}n\d+ -> n\d+;$/gm).length, NAMES.length + 2);
  const svg = await ml.graph(loss, { format: 'svg' });
  assert.equal(svg.match(/class="node"/g).length, NAMES.length + 3);
  for (const text of [...NAMES, 'stack', 'relu', 'sum', '[5, 2, 3]']) assert.ok(textsIn(svg).includes(text), text);
  assertRefuses('graph', () => ml.graph(ml.ones([1])), /requires a gradient/);
});

test('plots and grids keep names as text, and their PNGs open', async () => {
  const curves = Object.fromEntries(NAMES.map((name) => [name, [1, NaN, 3]]));
  const [images, path] = [ml.rand([NAMES.length, 8, 8]), join(folder, 'picture.svg')];
  for (const draw of [() => ml.plot(curves, { path }), () => ml.imageGrid(images, { path, labels: NAMES })]) {
    const texts = textsIn(readFileSync(await draw(), 'utf8'));
    for (const name of NAMES) assert.ok(texts.includes(name), `${name} is not among ${texts}`);
  }
  assert.equal((await sharp(await ml.plot([1, 2], { path: join(folder, 'plot.png') })).metadata()).width, 1280);
  const grid = await ml.imageGrid(ml.tensor([[[0, 1]]]), { path: join(folder, 'grid.png'), scale: 1 });
  const row = await sharp(grid).extract({ left: 12, top: 12, width: 2, height: 1 }).greyscale().raw().toBuffer();
  assert.deepEqual([...row], [0, 255]);
  await assert.rejects(ml.plot([1], { path: 'plot.gif' }), /^Error: plot: .*\.svg or \.png/);
});

test('a text that names a property of every object stays text, and changes no prototype', async () => {
  const keys = Object.getOwnPropertyNames(Object.prototype);
  const builtIns = [Object.prototype, Function.prototype, Array.prototype, ...keys.map((key) => ({})[key])];
  const snapshot = () => builtIns.map((object) => Reflect.ownKeys(object));
  const [before, path] = [snapshot(), join(folder, 'keys.svg')];
  for (const key of keys) {
    const options = { path, title: key, xLabel: key, yLabel: key };
    const count = (svg) => textsIn(svg).filter((text) => text === key).length;
    assert.equal(count(readFileSync(await ml.plot({ [key]: [1, 2] }, options), 'utf8')), 4, key);
    const grid = await ml.imageGrid(ml.rand([1, 2, 2]), { path, title: key, labels: [key] });
    assert.equal(count(readFileSync(grid, 'utf8')), 2, key);
    assert.equal(count(await ml.graph(ml.ones([1], { requiresGrad: true, name: key }).neg(), { format: 'svg' })), 1);
  }
  assert.deepEqual(snapshot(), before);
});

test('no name can drive the terminal', () => {
  const name = '\x1b]0;title\x07\x9b2J\r\u202E\u2028';
  const model = new { [name]: class extends ml.Module {} }[name]();
  model[name] = new ml.Linear(1, 1);
  const written = [ml.summary(model), String(model)];
  const bar = ml.progress([1], { label: name, stream: { write: (text) => written.push(text) } });
  for (const item of bar) bar.show({ [name]: name, item });
  assert.throws(
    () => bar.show({ [name]: null }),
    (error) => !error.message.includes('\x1b'),
  );
  assert.match(written.join(''), /title[^]*title[^]*title/);
  assert.doesNotMatch(written.join('').replaceAll('\n', ''), /[\p{Cc}\u202E\u2028]/u);
});

test('a summary counts parameters and gives shapes', () => {
  const model = mlp();
  model.at(0).freeze();
  assert.match(ml.summary(model, [5, 4]), /0 \(Linear\) +\[5, 6\] +30\n[^]*51 parameters, of which 21 are trained/);
  assert.equal(model.training, true);
});

test('a summary indents by nesting, however many dots a key has', () => {
  const model = new (class Net extends ml.Module {
    stem = new ml.Linear(1, 1);
    encoder = { layers: [new ml.Sequential(new ml.Linear(1, 1))] };
  })();
  const names = ml.summary(model).match(/^ *\S+(?= \()/gm);
  assert.deepEqual(names, ['  stem', '  encoder.layers.0', '    encoder.layers.0.0']);
});

test('watching changes no result and holds no more memory as it goes', () => {
  for (const wrap of [(fn) => fn, ml.compile]) {
    const run = (isWatched) => {
      ml.manualSeed(0);
      const model = mlp();
      const optimizer = new ml.SGD(model.parameters(), 0.1);
      if (isWatched) ml.watch(model);
      const step = wrap((x) => {
        optimizer.zeroGrad();
        model.forward(x).square().mean().backward();
        optimizer.step();
      });
      const liveAfter = (steps) => {
        for (let i = 0; i < steps; i++) ml.scope(() => step(ml.randn([8, 4])));
        return ml.memoryStats().liveBytes;
      };
      assert.ok(liveAfter(10) >= liveAfter(200));
      return model.parameters().flatMap(valuesOf);
    };
    assert.deepEqual(run(true), run(false));
  }
});

test('importing Weft loads no other package', () => {
  const { stdout } = runWithWeft(
    "console.log(Object.keys(require.cache).filter((path) => path.includes('node_modules')))",
  );
  assert.equal(stdout, '[]\n');
});
