// Trains a small GPT from nothing to write a character at a time. Ctrl-C stops it, and the same command goes on.
//
//   node --import tsx examples/char-gpt.ts                            a short text, which it soon knows by heart
//   node --import tsx examples/char-gpt.ts --text FILE --steps 5000   a megabyte or more teaches it to spell
//   node --import tsx examples/char-gpt.ts --steps 20                 a trial, in seconds
//   mpirun -n 2 node --import tsx examples/char-gpt.ts                two processes, or GPUs, share each batch

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { AdamW, clipGradNorm, compile, crossEntropyLoss, LambdaLR, manualSeed } from '@weft-ml/framework';
import { DistributedDataParallel, initProcessGroup } from '@weft-ml/framework';
import { GPT2 } from '@weft-ml/framework/models';
import { readFlags, run } from './shared/command-line.js';
import { fingerprint, trainResumably } from './shared/resumable.js';
import { DEFAULT_TEXT, nextTokenLoader, readTextFile } from './shared/text.js';

const WARMUP_STEPS = 50;

run(async () => {
  const { out, prompt, characters, ...settings } = readFlags({
    text: DEFAULT_TEXT,
    steps: 800,
    batch: 16,
    context: 64,
    width: 96,
    layers: 3,
    heads: 4,
    lr: 3e-3,
    out: 'out/char-gpt',
    prompt: '',
    characters: 400,
  });
  const group = initProcessGroup();
  const text = readTextFile(settings.text);

  // A token is a character, and its id is its place in the text's own alphabet.
  const alphabet = [...new Set(text)].sort();
  const ids = new Map(alphabet.map((character, id) => [character, id]));
  const encode = (source: string) =>
    Array.from(source, (character) => {
      const id = ids.get(character);
      if (id === undefined) throw new Error(`The prompt has '${character}', which the text never uses`);
      return id;
    });
  const encoded = encode(text);
  const loader = nextTokenLoader(encoded, settings.context, settings.batch, group);
  const start = prompt ? encode(prompt) : encoded.slice(0, 1);

  manualSeed(0);
  const model = new GPT2({
    vocabSize: alphabet.length,
    nPositions: settings.context,
    nEmbd: settings.width,
    nLayer: settings.layers,
    nHead: settings.heads,
    bosTokenId: null,
    eosTokenId: null,
  });
  const shared = new DistributedDataParallel(model, group);
  const optimizer = new AdamW(model.parameters(), { lr: settings.lr, beta2: 0.99 });
  // Adam's first steps rest on few gradients, so the learning rate climbs before it falls.
  const schedule = new LambdaLR(optimizer, (step) => Math.min((step + 1) / WARMUP_STEPS, 1 - step / settings.steps));

  if (group.rank === 0) console.log(`Training on ${encoded.length} characters, of ${alphabet.length} kinds`);
  await trainResumably({
    out,
    group,
    steps: settings.steps,
    settings: { ...settings, text: fingerprint(text) },
    parts: { model, optimizer, schedule, loader },
    step: compile(([inputs, targets]) => {
      optimizer.zeroGrad();
      const loss = crossEntropyLoss(shared.forward(inputs), targets);
      loss.backward();
      clipGradNorm(model.parameters(), 1);
      optimizer.step();
      schedule.step();
      return loss;
    }),
    save() {
      model.savePretrained(out);
      writeFileSync(join(out, 'alphabet.json'), JSON.stringify(alphabet));
    },
  });

  if (group.rank > 0) return;
  console.log(`Saved to ${out}. A sample:\n`);
  const sample = model.generate(start, { maxNewTokens: characters, temperature: 0.7, slidingWindow: true });
  console.log(sample.map((id) => alphabet[id]).join(''));
});
