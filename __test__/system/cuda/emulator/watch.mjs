// For tests of what the back end asks of the driver. Import it before Weft: it names the file that the emulator logs to.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { scratchFolder } from '../../../helpers/files.mjs';
import { runWithWeft } from '../../../helpers/processes.mjs';

/** A test's options, which skip it on a real GPU. */
export const EMULATED = { skip: !process.env.CUDA_EMULATOR && 'it needs the emulator' };

const LOG = (process.env.EMULATED_LOG = join(scratchFolder(), 'log'));

/** The lines that are logged during `work`, by this process or by its children. */
export function eventsOf(work) {
  writeFileSync(LOG, '');
  work();
  return eventsSoFar();
}

export const eventsSoFar = () => readFileSync(LOG, 'utf8').split('\n').slice(0, -1);

/** The kernels that `work` launches, but for Map and Reduce, each named once. */
export function kernelsOf(work) {
  const names = eventsOf(work).flatMap((line) => line.match(/^kernel (?!map$|reduce$|finish$)(.*)/)?.[1] ?? []);
  return [...new Set(names)].sort();
}

/** Runs `work` with some of the emulator's variables set. */
export function withSettings(settings, work) {
  Object.assign(process.env, settings);
  try {
    return work();
  } finally {
    for (const name of Object.keys(settings)) delete process.env[name];
  }
}

/** The messages of the warnings that `work` gives. */
export async function warningsOf(work) {
  const [messages, listener] = [[], ({ message }) => messages.push(message)];
  await setImmediate();
  process.on('warning', listener);
  try {
    work();
    await setImmediate();
  } finally {
    process.off('warning', listener);
  }
  return messages;
}

/** Runs `code` in a process of its own, on a machine with other `settings`. Gives its output, and its warnings. */
export function runOnMachine(settings, code) {
  const { status, stdout, stderr } = runWithWeft(code, { WEFT_DEVICE: 'cuda', ...settings });
  if (status !== 0) throw new Error(stderr);
  return { output: stdout.trim(), warnings: stderr.match(/(?<=WeftWarning: ).*/g) ?? [] };
}
