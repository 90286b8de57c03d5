// An exported encoder in onnxruntime-web, in headless Chromium. CHROMIUM names the browser if it is not Debian's.
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { basename, dirname, extname, join } from 'node:path';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { chromium } from 'playwright-core';
import { casePath, readCase } from '../../helpers/families.mjs';
import { scratchFile, serve } from '../../helpers/files.mjs';

const RUNTIME = dirname(createRequire(import.meta.url).resolve('onnxruntime-web'));
const TYPES = { '.mjs': 'text/javascript', '.wasm': 'application/wasm' };
const FOLDER = casePath('encoders/bert-class');

test('BERT classifies texts of another length in a browser', async (t) => {
  const { Auto, expected } = readCase(FOLDER);
  const model = await Auto.fromPretrained(FOLDER);
  const [path, axes] = [scratchFile('model.onnx'), { 0: 'batch', 1: 'time' }];
  const example = [expected.input, { attentionMask: ml.onesLike(expected.input) }];
  await ml.exportOnnx(path, model, example, { dynamicAxes: { input: axes, attentionMask: axes } });

  const { url } = await serve(t, ({ url: wanted }, response) => {
    const file = wanted === '/model.onnx' ? path : wanted.startsWith('/ort') && join(RUNTIME, basename(wanted));
    response
      .writeHead(200, { 'content-type': TYPES[extname(wanted)] ?? 'text/html' })
      .end(file ? readFileSync(file) : '');
  });
  const executablePath = process.env.CHROMIUM ?? '/usr/bin/chromium';
  const browser = await chromium.launch({ executablePath, args: ['--disable-background-networking'] });
  t.after(() => browser.close());
  const page = await browser.newPage();
  await page.goto(url);

  const input = ml.randint(0, model.config.vocabSize, [5, 11]);
  const attentionMask = ml.ones([5, 11], { dtype: 'int64' }).tril(6);
  const feeds = Object.entries({ input, attentionMask }).map(([name, x]) => [name, x.flatten().toArray(), x.shape]);
  const { data, shape } = await page.evaluate(async (given) => {
    const ort = await import('/ort.wasm.min.mjs');
    const session = await ort.InferenceSession.create('/model.onnx');
    const tensors = given.map(([name, values, dims]) => [name, new ort.Tensor('int64', values, dims)]);
    const { output } = await session.run(Object.fromEntries(tensors));
    return { data: [...output.data], shape: output.dims };
  }, feeds);
  ml.assertClose(ml.tensor(data, { shape }), model.forward(input, { attentionMask }), { rtol: 1e-4, atol: 1e-4 });
});
