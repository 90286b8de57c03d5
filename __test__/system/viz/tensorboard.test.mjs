// PYTHON must have TensorBoard, as the one from scripts/python-env.sh does.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { test } from 'node:test';
import { SummaryWriter, tensor } from '@weft-ml/framework';
import { scratchFolder } from '../../helpers/files.mjs';

const READER = `
import json, sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
log = EventAccumulator(sys.argv[1]).Reload()
print(json.dumps({tag: [[event.step, event.value] for event in log.Scalars(tag)] for tag in log.Tags()["scalars"]}))`;

test("TensorBoard's own reader loads the log", () => {
  const [folder, odd] = [scratchFolder(), '"]; </script> é'.repeat(20)];
  const writer = new SummaryWriter(folder);
  writer.addScalar('train/loss', 2.5);
  writer.addScalar('train/loss', tensor(0.25));
  writer.addScalar(odd, -1, 2 ** 40);
  const found = JSON.parse(execFileSync(process.env.PYTHON ?? '.venv/bin/python', ['-c', READER, folder]));
  assert.deepEqual(found, {
    'train/loss': [
      [0, 2.5],
      [1, 0.25],
    ],
    [odd]: [[2 ** 40, -1]],
  });
});
