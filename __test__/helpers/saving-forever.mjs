// Saves checkpoints without pause, each with every weight equal to its `step`. Prints a line after the first.
import { writeSync } from 'node:fs';
import { init, Linear, saveCheckpoint } from '@weft-ml/framework';

const model = new Linear(512, 512);
for (let step = 1; step < 10_000; step++) {
  for (const parameter of model.parameters()) init.constant_(parameter, step);
  saveCheckpoint(process.argv[2], { model, step });
  if (step === 1) writeSync(1, 'saved\n');
}
