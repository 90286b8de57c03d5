// What published models write, against transformers, live. It downloads them, and espeak-ng speaks for Whisper.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { loadWav, save } from '@weft-ml/framework';
import * as models from '@weft-ml/framework/models';
import { newFolder, readJson } from '../../helpers/models.mjs';

const folder = newFolder();

function speak(voice, text) {
  const file = join(folder, `${voice}.wav`);
  execFileSync('espeak-ng', ['-v', voice, '-s', '140', '-w', file, text]);
  return loadWav(file, { sampleRate: 16000 }).waveform;
}

const sounds = {
  english: speak('en-us', 'The weather is cold today, so please close the window.'),
  german: speak('de', 'Guten Morgen, wie geht es dir heute?'),
};
const [translate, short] = [
  'translate English to German: The weaver sells blue cloth at the market.',
  { maxNewTokens: 20 },
];

/** Each call is a text or the name of a sound, and the options. */
const REQUESTS = [
  {
    auto: 'AutoModelForCausalLM',
    repo: 'distilbert/distilgpt2',
    calls: [
      ['The old loom', { ...short, repetitionPenalty: 1.3, stopStrings: ['loom', 'ut it'] }],
      ['The old loom', { ...short, numBeams: 3, noRepeatNgramSize: 2 }],
    ],
  },
  {
    auto: 'AutoModelForSeq2SeqLM',
    repo: 'google-t5/t5-small',
    calls: [
      [translate, short],
      [translate, { ...short, numBeams: 4, lengthPenalty: 2, earlyStopping: true }],
    ],
  },
  { auto: 'AutoModelForSeq2SeqLM', repo: 'google/flan-t5-small', calls: [['Describe a loom.', short]] },
  {
    auto: 'AutoModelForSpeechSeq2Seq',
    repo: 'openai/whisper-tiny',
    calls: [
      ['english', {}],
      ['german', { ...short, language: 'german', task: 'translate', numBeams: 2 }],
    ],
  },
];

save(join(folder, 'sounds.safetensors'), sounds);
writeFileSync(join(folder, 'requests.json'), JSON.stringify(REQUESTS));
const script = fileURLToPath(new URL('generation.py', import.meta.url));
execFileSync(process.env.PYTHON ?? 'python3', [script, folder], { stdio: 'pipe' });
const expected = readJson(folder, 'texts.json');

for (const [index, { auto, repo, calls }] of REQUESTS.entries()) {
  test(`${repo} writes what it does in transformers`, async (t) => {
    const [model, tokenizer] = [await models[auto].fromPretrained(repo), await models.loadTokenizer(repo)];
    for (const [call, [given, options]] of calls.entries()) {
      const ids = sounds[given]
        ? model
            .generate((await models.loadProcessor(repo))(sounds[given]), options)
            .flatten()
            .toArray()
        : model.generate(tokenizer.encode(given), { ...options, tokenizer });
      t.diagnostic(JSON.stringify(tokenizer.decode(ids)));
      assert.deepEqual(ids, expected[index][call]);
    }
  });
}
