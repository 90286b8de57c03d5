// The peak memory of loading a model of Llama 3.2 1B's shape with `quantize`, and of tuning it with LoRA.
// The weights are random. They are written, and each case is run, in a process of its own.
//
//   node out/bench/qlora.js [LAYERS]

import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import * as ml from '@weft-ml/framework';
import { AutoModelForCausalLM, LoRA, type Quantization } from '@weft-ml/framework/models';
import { table } from './markdown.js';

const [VOCABULARY, TOKENS, STEPS] = [128256, 512, 2];

function write(folder: string, layers: number): void {
  const sizes = { hiddenSize: 2048, intermediateSize: 8192, numAttentionHeads: 32, numKeyValueHeads: 8 };
  const config = { ...sizes, vocabSize: VOCABULARY, numHiddenLayers: layers, tieWordEmbeddings: true };
  AutoModelForCausalLM.fromConfig('llama', config).to('bfloat16').savePretrained(folder);
}

async function tune(folder: string, quantize: Quantization): Promise<string[]> {
  const peak = (): string => (process.resourceUsage().maxRSS / 1024).toFixed(0);
  let start = performance.now();
  const seconds = (): string => ((performance.now() - start) / 1000).toFixed(1);
  const model = (await AutoModelForCausalLM.fromPretrained(folder, { quantize })).train();
  const loading = [seconds(), peak()];
  model.gradientCheckpointing = true;
  const optimizer = new ml.AdamW(new LoRA(model, { rank: 16, alpha: 32 }).parameters(), 1e-4);
  const ids = ml.randint(0, VOCABULARY, [1, TOKENS]);
  for (let step = 0; step < STEPS; step++) {
    start = performance.now();
    optimizer.zeroGrad();
    model.loss(ids, ids).backward();
    optimizer.step();
    ml.synchronize();
  }
  return [quantize, ...loading, seconds(), peak()];
}

function compare(layers: string): string {
  const folder = mkdtempSync(join(tmpdir(), 'weft-qlora-'));
  const child = (...args: string[]): string => execFileSync(process.execPath, [__filename, ...args]).toString();
  try {
    child('write', folder, layers);
    const rows = ['int8', 'int4'].map((quantize): string[] => JSON.parse(child('tune', folder, quantize)));
    const title = `QLoRA, ${layers} layers, ${TOKENS} tokens`;
    return table([title, 'Loading, s', 'Loading, MiB', 'A step, s', 'Tuning, MiB'], rows);
  } finally {
    rmSync(folder, { recursive: true });
  }
}

const [job = '16', folder, setting] = process.argv.slice(2);
if (job === 'write') write(folder, Number(setting));
else if (job === 'tune') void tune(folder, setting as Quantization).then((row) => console.log(JSON.stringify(row)));
else console.log(compare(job));
