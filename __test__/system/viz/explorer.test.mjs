// The explorer in headless Chromium, with the network blocked. CHROMIUM names the browser if it is not Debian's.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { pathToFileURL } from 'node:url';
import * as ml from '@weft-ml/framework';
import { chromium } from 'playwright-core';
import { scratchFolder } from '../../helpers/files.mjs';

const executablePath = process.env.CHROMIUM ?? '/usr/bin/chromium';
const browser = await chromium.launch({ executablePath, args: ['--disable-background-networking'] });
after(() => browser.close());
const folder = scratchFolder();

async function open(t, model, options) {
  const page = await browser.newPage({ offline: true });
  const address = pathToFileURL(
    ml.visualize(model, { path: join(folder, 'model.html'), open: false, ...options }),
  ).href;
  const problems = [];
  page.on('pageerror', (error) => problems.push(error.message));
  page.on('request', (request) => request.url() !== address && problems.push(request.url()));
  t.after(() => page.close().then(() => assert.deepEqual(problems, [])));
  await page.goto(address);
  return page;
}

const click = async (page, neuron) =>
  page.mouse.click(...(await page.evaluate((one) => globalThis.positionOf(one), neuron)));

async function assertShows(page, id, expected) {
  const shown = Number(await page.textContent(`#${id}`));
  assert.ok(Math.abs(shown - expected) <= 1e-5 * Math.abs(expected), `${id} is ${shown}, not ${expected}`);
}

test('a neuron shows the value and the gradient that the library computes, by mouse and by keyboard', async (t) => {
  ml.manualSeed(0);
  const layers = [
    new ml.Linear(784, 256),
    new ml.Tanh(),
    new ml.Linear(256, 128),
    new ml.Tanh(),
    new ml.Linear(128, 10),
  ];
  const [model, x] = [new ml.Sequential(...layers), ml.randn([4, 784])];
  const hidden = new ml.Sequential(...layers.slice(0, 3)).forward(x);
  const [gradient] = ml.grad(ml.crossEntropyLoss(layers[4].forward(hidden.tanh()), [0, 1, 2, 3]), [hidden]);
  ml.watch(model);
  ml.crossEntropyLoss(model.forward(x), [0, 1, 2, 3]).backward();

  const page = await open(t, model);
  assert.match(await page.textContent('#counts'), /234,752 connections/);
  await click(page, { column: 2, index: 37 });
  await assertShows(page, 'value', hidden.get([3, 37]));
  await assertShows(page, 'gradient', gradient.get([3, 37]));
  await page.keyboard.press('+');
  await page.keyboard.press('ArrowDown');
  await assertShows(page, 'gradient', gradient.get([3, 38]));
});

test('after train the values are there, and before it the page says how to get them', async (t) => {
  const model = new ml.Sequential(new ml.Linear(2, 3), new ml.ReLU(), new ml.Linear(3, 2));
  assert.match(await (await open(t, model)).textContent('#notes'), /No values yet.*watch\(model\)/);
  ml.train(model, ml.randn([16, 2]), ml.randint(0, 2, [16]), { epochs: 5, batchSize: 8 });
  const page = await open(t, model);
  await click(page, { column: 2, index: 1 });
  for (const id of ['#value', '#gradient']) assert.ok(Math.abs(await page.textContent(id)) > 0);
});

test('names stay text', async (t) => {
  const name = '</script></title><img src=x onerror="throw 1"><!--"];';
  const model = new ml.Sequential();
  model[name] = new ml.Linear(2, 2);
  const page = await open(t, model, { title: name });
  await click(page, { column: 1, index: 0 });
  assert.deepEqual(
    [await page.title(), await page.textContent('h1'), await page.locator('img').count()],
    [name, name, 0],
  );
  assert.ok((await page.textContent('#details')).includes(name));
});

test('convolutions and attention appear by channel and head, and a large model is summarised', async (t) => {
  const headingAt = async (model, column) => {
    const page = await open(t, model);
    await click(page, { column, index: 1 });
    return page.textContent('h2');
  };
  assert.equal(await headingAt(new ml.Conv2d(3, 4, 3), 1), 'Channel 1');
  assert.equal(await headingAt(new ml.Embedding(9, 4), 0), 'Token 1');
  assert.equal(await headingAt(new ml.MultiHeadAttention(8, 2), 1), 'Head 1');
  assert.match(await (await open(t, new ml.Linear(3000, 3000))).textContent('#notes'), /summarised/);
});
