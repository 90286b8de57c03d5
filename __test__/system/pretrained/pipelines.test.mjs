// Pipelines of published models, against transformers', live. It downloads them, and espeak-ng speaks for Whisper.
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { loadWav, saveNpy } from '@weft-ml/framework';
import { pipeline } from '@weft-ml/framework/models';
import { newFolder, readJson } from '../../helpers/models.mjs';
import { assertMatchesTransformers } from '../../helpers/pipelines.mjs';
import { ROOT } from '../../helpers/processes.mjs';

const folder = newFolder();

function speak(name, text) {
  const file = join(folder, name);
  execFileSync('espeak-ng', ['-v', 'en-us', '-s', '140', '-w', file, text]);
  saveNpy(`${file}.npy`, loadWav(file, { sampleRate: 16000 }).waveform);
  return `${file}.npy`;
}

const short = { maxNewTokens: 16 };
const trade = 'Weavers from Aberystwyth sold tweed to Harrods in London, and shipped the rest to New Zealand.';
const mill = 'The mill opened in 1874. It has twelve looms, which a water wheel drives.';

const CASES = [
  ['text-generation', 'distilbert/distilgpt2', ['The old loom', short], ['Wool is warm because', short]],
  ['text2text-generation', 'google/flan-t5-small', ['Describe a loom.', short], [`Summarize: ${mill}`, short]],
  [
    'automatic-speech-recognition',
    'openai/whisper-tiny',
    [speak('long', 'The weather is cold today, so please close the window.')],
    [speak('short', 'Good morning.'), { language: 'en' }],
  ],
  [
    'text-classification',
    'distilbert/distilbert-base-uncased-finetuned-sst-2-english',
    ['A fine, soft cloth.'],
    ['It tore within a week.', { topK: null }],
  ],
  [
    'text-classification',
    'cross-encoder/ms-marco-MiniLM-L6-v2',
    [{ text: 'When did the mill open?', textPair: mill }],
    [{ text: 'When did the mill open?', textPair: trade }, { functionToApply: 'none' }],
  ],
  [
    'token-classification',
    'dslim/bert-base-NER',
    ...['none', 'simple', 'first', 'max', 'average'].map((aggregationStrategy) => [trade, { aggregationStrategy }]),
  ],
  [
    'question-answering',
    'distilbert/distilbert-base-cased-distilled-squad',
    [['What drives the looms?', mill], { topK: 3 }],
    [['When did the mill open?', `${trade} `.repeat(22) + mill]],
  ],
  [
    'fill-mask',
    'distilbert/distilbert-base-uncased',
    ['Sweaters are made of [MASK].'],
    ['[MASK] is cold', { topK: 2 }],
  ],
  ['image-classification', 'microsoft/resnet-50', ['docs/pictures/pinn.png'], ['examples/data/shoes/sandal/1.png']],
].map(([task, source, ...calls]) => ({
  task,
  source,
  calls: calls.map(([input, options = {}]) => ({ input, options })),
}));

const file = join(folder, 'cases.json');
writeFileSync(file, JSON.stringify(CASES));
execFileSync(process.env.PYTHON ?? 'python3', ['scripts/fixtures/pipelines.py', file], { cwd: ROOT, stdio: 'pipe' });

for (const entry of readJson(file)) {
  test(`${entry.task} with ${entry.source} gives what it does in transformers`, async (t) => {
    const run = await pipeline(entry.task, entry.source);
    t.after(run.close);
    t.diagnostic(JSON.stringify(entry.calls[0].expected).slice(0, 200));
    await assertMatchesTransformers(run, entry, 1e-3);
  });
}
