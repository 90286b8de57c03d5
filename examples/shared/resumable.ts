// A training loop that can be stopped, and that then goes on exactly where it was.

import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { loadCheckpoint, type ProcessGroup, progress, saveCheckpoint, type Tensor, tensor } from '@weft-ml/framework';

export interface Training<Batch> {
  /** The folder that holds the checkpoint until the run is complete. */
  out: string;
  steps: number;
  /** What makes this run the one it is. A checkpoint made with other settings is refused. */
  settings: Record<string, string | number | boolean>;
  /** Everything that training changes. */
  parts: { loader: AsyncIterable<Batch> } & Record<string, object>;
  /** Learns from one batch, and returns the loss. */
  step(batch: Batch): Tensor;
  /** Saves the finished model. The checkpoint is deleted only after that. */
  save(): void;
  /** The ranks that train together. Rank 0 alone prints and saves. */
  group?: ProcessGroup;
}

/** A short stand-in for the training data, to put in `settings`. */
export function fingerprint(data: string): string {
  return createHash('sha256').update(data).digest('hex').slice(0, 12);
}

export async function trainResumably<Batch>({ out, steps, settings, parts, step, save, group }: Training<Batch>) {
  const leads = !group?.rank;
  mkdirSync(out, { recursive: true });
  const path = join(out, 'checkpoint.safetensors');
  let done = existsSync(path) ? resume(path, settings, parts) : 0;

  let interrupted = false;
  const interrupt = () => (interrupted = true);
  process.on('SIGINT', interrupt).on('SIGTERM', interrupt);
  if (leads) console.log(`${done > 0 ? `Resuming after step ${done}` : 'Starting'}. Ctrl-C saves and stops.`);
  let nextSave = performance.now() + 10_000;

  const stream = leads ? process.stderr : { write: () => undefined };
  const batches = progress(take(parts.loader, steps - done), {
    label: 'Training',
    total: steps,
    initial: done,
    stream,
  });
  for await (const batch of batches) {
    batches.show({ loss: step(batch) });
    done++;
    // Node runs signal handlers between turns of its event loop. Without this, Ctrl-C would never be seen.
    await setImmediate();
    // A signal reaches the ranks at different moments, and they must stop after the same step.
    const stops = group && group.size > 1 ? group.allReduce(tensor(+interrupted), 'max').item() > 0 : interrupted;
    // Some ends give no warning, so it also saves now and then, but spends only a twentieth of its time on that.
    if (leads && (stops || performance.now() > nextSave)) {
      const start = performance.now();
      saveCheckpoint(path, { ...parts, settings, done });
      nextSave = performance.now() + Math.max(10_000, 20 * (performance.now() - start));
    }
    if (stops) break;
  }
  if (done < steps) {
    if (leads) console.log(`Stopped after step ${done} of ${steps}. Run the same command again to go on.`);
    group?.barrier();
    process.exit(130);
  }
  if (leads) {
    save();
    rmSync(path, { force: true });
  }
  process.off('SIGINT', interrupt).off('SIGTERM', interrupt);
}

/** Restores `parts` and the random state, and returns how many steps were done. */
function resume(path: string, settings: Training<unknown>['settings'], parts: object): number {
  const saved = loadCheckpoint(path, { settings, done: 0 });
  const changed = Object.keys(settings).filter((name) => saved.settings[name] !== settings[name]);
  if (changed.length > 0) {
    const was = changed.map((name) => `${name} was ${saved.settings[name]}`).join(', ');
    throw new Error(`${path} is from an unfinished run in which ${was}. Delete it, or choose another --out`);
  }
  loadCheckpoint(path, parts);
  return saved.done;
}

/** The next `count` batches, over as many epochs as that takes. */
async function* take<Batch>(loader: AsyncIterable<Batch>, count: number): AsyncGenerator<Batch> {
  while (count > 0) {
    for await (const batch of loader) {
      yield batch;
      if (--count === 0) return;
    }
  }
}
