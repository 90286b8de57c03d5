// A lock between callers, threads and processes: a file that names its holder, who keeps touching it.
// Lock packages install signal handlers, and with those Ctrl-C cannot stop a synchronous training loop.

import { promises as files } from 'node:fs';
import { hostname } from 'node:os';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { library } from '../core/lazy.js';

const POLL_MS = 100;
const TOUCH_MS = 2000;
const ABANDONED_AFTER_MS = 30_000;

/** A holder that is too busy to touch the lock loses it, so `work` must do no harm if two run it at once. */
export async function withLock<T>(path: string, work: () => Promise<T>): Promise<T> {
  const holder = `${hostname()}\n${process.pid}\n${library('node:crypto').randomUUID()}`;
  await files.mkdir(dirname(path), { recursive: true });
  while (!(await acquire(path, holder))) await sleep(POLL_MS);
  const touch = (): unknown => files.utimes(path, new Date(), new Date()).catch(() => undefined);
  const timer = setInterval(touch, TOUCH_MS).unref();
  try {
    return await work();
  } finally {
    clearInterval(timer);
    await release(path, holder);
  }
}

async function acquire(path: string, holder: string): Promise<boolean> {
  try {
    await files.writeFile(path, holder, { flag: 'wx' });
    return true;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'EEXIST') throw error;
  }
  const other = await holderOf(path);
  const stats = await files.lstat(path).catch(() => undefined);
  if (stats && (Date.now() - stats.mtimeMs > ABANDONED_AFTER_MS || hasEnded(other))) await release(path, other);
  return false;
}

async function release(path: string, holder: string): Promise<void> {
  if ((await holderOf(path)) === holder) await files.rm(path, { force: true });
}

function holderOf(path: string): Promise<string> {
  return files.readFile(path, 'utf8').catch(() => '');
}

function hasEnded(holder: string): boolean {
  const [host, pid] = holder.split('\n');
  try {
    // Signal 0 only asks whether the process exists.
    if (host === hostname() && Number(pid) > 0) process.kill(Number(pid), 0);
    return false;
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'ESRCH';
  }
}
