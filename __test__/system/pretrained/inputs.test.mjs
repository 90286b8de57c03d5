// Published tokenizers and processors against transformers, live. It downloads no weights.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { test } from 'node:test';
import { load } from '@weft-ml/framework';
import { loadProcessor, loadTokenizer } from '@weft-ml/framework/models';
import { newFolder, readJson } from '../../helpers/models.mjs';
import { ROOT } from '../../helpers/processes.mjs';
import { assertMatchesPython } from '../../helpers/text.mjs';

const TOKENIZERS = [
  'google-bert/bert-base-uncased',
  'google-bert/bert-base-cased',
  'google-bert/bert-base-multilingual-cased',
  'FacebookAI/roberta-base',
  'FacebookAI/xlm-roberta-base',
  'sentence-transformers/all-mpnet-base-v2',
  'openai-community/gpt2',
  'google-t5/t5-small',
  'openai/whisper-tiny',
];
/** It has only a vocab.txt. Python also reads it as Weft saves it. */
const VOCABULARY_ONLY = 'distilbert/distilbert-base-uncased-finetuned-sst-2-english';
const PROCESSORS = ['google/vit-base-patch16-224', 'microsoft/resnet-50', 'openai/whisper-tiny'];

function python(script, sources) {
  const file = join(newFolder(), 'results');
  execFileSync(process.env.PYTHON ?? 'python3', [join(ROOT, 'scripts/fixtures', script), file, ...sources], {
    stdio: 'pipe',
  });
  return file;
}

test('published tokenizers give the results of transformers', async (t) => {
  const saved = newFolder();
  (await loadTokenizer(VOCABULARY_ONLY)).savePretrained(saved);
  const recorded = readJson(python('text.py', [...TOKENIZERS, VOCABULARY_ONLY, saved]));
  for (const [source, results] of Object.entries(recorded)) {
    await t.test(source, async () => assertMatchesPython(await loadTokenizer(source), results));
  }
  assert.deepEqual(recorded[saved], recorded[VOCABULARY_ONLY]);
});

test('published processors give the results of transformers', async (t) => {
  const recorded = load(python('processors.py', PROCESSORS));
  for (const [name, wanted] of Object.entries(recorded).filter(([name]) => name.includes('/'))) {
    const [repo, backend] = name.split(' by ');
    const isSound = repo.includes('whisper');
    const inputs = isSound ? ['sound0', 'sound1'] : ['image0', 'image1', 'image2'];
    const found = (await loadProcessor(repo))(inputs.map((input) => recorded[input]));
    assert.deepEqual(found.shape, wanted.shape);
    const errors = found.sub(wanted).abs();
    const [error, share] = [errors.max().item(), errors.gt(1e-4).to('float32').mean().item()];
    t.diagnostic(`${name}: off by ${error.toExponential(1)} at most, and by over 1e-4 in ${(100 * share).toFixed(2)}%`);
    // torchvision's own resizing differs from PIL's by a level or two of 255.
    assert.ok(error <= (backend ? 0.04 : isSound ? 1e-4 : 1e-6), name);
  }
});
