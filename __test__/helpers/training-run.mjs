// A small training run that checkpoints after every step and resumes if its file exists.
// Usage: training-run.mjs PATH [KILL_AT_STEP]
import { existsSync } from 'node:fs';
import * as ml from '@weft-ml/framework';

const [path, killAt] = [process.argv[2], Number(process.argv[3])];
ml.manualSeed(0);
const dataset = new ml.TensorDataset(ml.randn([40, 6]), ml.randint(0, 3, [40]));
const layers = [new ml.Linear(6, 16), new ml.BatchNorm1d(16), new ml.ReLU(), new ml.Dropout(0.3), new ml.Linear(16, 3)];
const model = new ml.Sequential(...layers);
const optimizer = new ml.AdamW(model.parameters(), 0.01);
const scheduler = new ml.OneCycleLR(optimizer, { maxLr: 0.05, totalSteps: 15 });
const loader = new ml.DataLoader(dataset, { batchSize: 8, shuffle: true });
const parts = { model, optimizer, scheduler, loader };
const { losses } = existsSync(path) ? ml.loadCheckpoint(path, parts) : { losses: [] };

while (loader.epoch < 3) {
  for (const [x, y] of loader) {
    optimizer.zeroGrad();
    const loss = ml.crossEntropyLoss(model.forward(x), y);
    loss.backward();
    optimizer.step();
    scheduler.step();
    losses.push(loss.item());
    if (losses.length === killAt) process.kill(process.pid, 'SIGKILL');
    ml.saveCheckpoint(path, { ...parts, losses });
  }
}
