// Teaches a pretrained GPT-2 to write like a text file. Ctrl-C stops it, and the same command goes on.
//
//   node --import tsx examples/finetune-gpt2.ts                          a short text kept in this repository
//   node --import tsx examples/finetune-gpt2.ts --text FILE --steps 200  your own
//   node --import tsx examples/finetune-gpt2.ts --lora                   trains under 1% as many weights
//   node --import tsx examples/finetune-gpt2.ts --steps 3 --context 16   a trial, in seconds

import { AdamW, clipGradNorm, CosineAnnealingLR, compile, crossEntropyLoss, manualSeed } from '@weft-ml/framework';
import { GPT2, loadTokenizer, LoRA } from '@weft-ml/framework/models';
import { readFlags, run } from './shared/command-line.js';
import { fingerprint, trainResumably } from './shared/resumable.js';
import { DEFAULT_TEXT, nextTokenLoader, readTextFile } from './shared/text.js';

/** Adapters start from nothing, so they need larger steps than weights that are nearly right already. */
const LORA_SPEEDUP = 20;

run(async () => {
  const { out, prompt, tokens, ...settings } = readFlags({
    text: DEFAULT_TEXT,
    model: 'distilbert/distilgpt2',
    lora: false,
    steps: 30,
    batch: 4,
    context: 128,
    lr: 1e-4,
    out: 'out/finetune-gpt2',
    prompt: 'In winter, the weaver',
    tokens: 60,
  });
  const text = readTextFile(settings.text);
  const tokenizer = await loadTokenizer(settings.model);
  const loader = nextTokenLoader(tokenizer.encode(text), settings.context, settings.batch);
  const model = await GPT2.fromPretrained(settings.model);

  manualSeed(0);
  const lora = settings.lora ? new LoRA(model, { rank: 8, alpha: 16 }) : undefined;
  const trained = lora ?? model;
  const weights = trained.parameters();
  const optimizer = new AdamW(weights, { lr: settings.lr * (lora ? LORA_SPEEDUP : 1) });
  const schedule = new CosineAnnealingLR(optimizer, { tMax: settings.steps });

  console.log(`Training ${weights.reduce((sum, { size }) => sum + size, 0).toLocaleString('en')} weights`);
  model.train();
  await trainResumably({
    out,
    steps: settings.steps,
    settings: { ...settings, text: fingerprint(text) },
    parts: { trained, optimizer, schedule, loader },
    step: compile(([inputs, targets]) => {
      optimizer.zeroGrad();
      const loss = crossEntropyLoss(model.forward(inputs), targets);
      loss.backward();
      clipGradNorm(weights, 1);
      optimizer.step();
      schedule.step();
      return loss;
    }),
    save() {
      lora?.merge();
      model.savePretrained(out);
      tokenizer.savePretrained(out);
    },
  });

  console.log(`Saved to ${out}, which GPT2.fromPretrained and Python's transformers load. A sample:\n`);
  const start = tokenizer.encode(prompt || '\n');
  const sample = model.generate(start, { maxNewTokens: tokens, temperature: 0.8, topP: 0.95, slidingWindow: true });
  console.log(tokenizer.decode(sample, { skipSpecialTokens: true }));
});
