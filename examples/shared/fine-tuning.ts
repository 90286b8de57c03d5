// What the examples that use the Trainer share.

import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { randomSplit, type Trainer, type TrainerResult } from '@weft-ml/framework';

export const supportFile = (name: string): string => join(__dirname, '../data/support', name);

const MOST_HELD_OUT = 1000;

/** Splits off a fifth of the rows, to score the model on. The split is the same in every run. */
export function holdOut<Row>(rows: Row[]): [training: Row[], heldOut: Row[]] {
  if (rows.length < 5) throw new Error(`The file must have at least 5 examples, got ${rows.length}`);
  const count = Math.min(Math.floor(rows.length / 5), MOST_HELD_OUT);
  const [training, heldOut] = randomSplit(rows, [rows.length - count, count], { seed: 0 });
  return [training.indices.map((index) => rows[index]), heldOut.indices.map((index) => rows[index])];
}

/** Trains, and has rank 0 `finish`. Ctrl-C leaves a checkpoint in `out`, from which the same command goes on. */
export async function trainAndSave(
  trainer: Pick<Trainer, 'train' | 'isMain'>,
  out: string,
  finish: (result: TrainerResult) => void,
) {
  const stopper = new AbortController();
  const stop = () => stopper.abort();
  process.once('SIGINT', stop).once('SIGTERM', stop);
  if (trainer.isMain) console.log('Training. Ctrl-C saves and stops.');
  const result = await trainer.train({ signal: stopper.signal }).catch((error: Error) => {
    if (error.name !== 'AbortError') throw error;
    if (trainer.isMain) console.log('Stopped. Run the same command again to go on.');
    process.exit(130);
  });
  process.off('SIGINT', stop).off('SIGTERM', stop);
  if (!trainer.isMain) return;
  finish(result);
  rmSync(join(out, 'checkpoint.safetensors'), { force: true });
}
