// Trains a small network with most kinds of kernel in it, through a checkpoint, and prints its losses as JSON.
// It needs only the package, so that it runs wherever that is installed. It fails if the network does not learn.
import assert from 'node:assert/strict';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import * as ml from '@weft-ml/framework';

class Network extends ml.Module {
  conv = new ml.Conv2d(1, 8, 3, { padding: 1 });
  norm = new ml.LayerNorm(16);
  head = new ml.Linear(128, 4);

  forward(images) {
    const rows = this.norm.forward(ml.maxPool2d(this.conv.forward(images).relu(), 2).flatten(2)).unsqueeze(1);
    return this.head.forward(ml.scaledDotProductAttention(rows, rows, rows).flatten(1));
  }
}

function learner() {
  const model = new Network();
  const optimizer = new ml.AdamW(model.parameters(), { lr: 0.01 });
  const step = (images, labels) => {
    optimizer.zeroGrad();
    const loss = ml.crossEntropyLoss(model.forward(images), labels);
    loss.backward();
    optimizer.step();
    return loss;
  };
  return { state: { model, optimizer }, step };
}

ml.manualSeed(0);
const batch = [ml.randn([16, 1, 8, 8]), ml.randint(0, 4, [16])];
const lossesOf = (step) => Array.from({ length: 8 }, () => step(...batch).item());
const [first, second] = [learner(), learner()];
const losses = lossesOf(first.step);

const folder = mkdtempSync(join(tmpdir(), 'weft-'));
ml.saveCheckpoint(join(folder, 'run.safetensors'), first.state);
ml.loadCheckpoint(join(folder, 'run.safetensors'), second.state);
rmSync(folder, { recursive: true });
losses.push(...lossesOf(ml.compile(second.step)));

assert.ok(losses.at(-1) < losses[0] / 4, `it did not learn: ${losses}`);
console.log(JSON.stringify(losses));
