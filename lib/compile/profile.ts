// `profile`: where the time of a function goes, kernel by kernel.

import { writeFileSync } from 'node:fs';
import { native } from '../core/native.js';
import { callSynchronous, describeValue } from '../core/options.js';

/** The runs of one kernel, for one op, on one set of shapes. */
export interface ProfileRow {
  kernel: string;
  /** The op that asked for it, forward or backward. Fused ops are joined by `+`. */
  op: string;
  shapes: string;
  calls: number;
  ms: number;
  /** The arithmetic that the runs need, and the bytes of their operands. */
  flops: number;
  bytes: number;
}

type KernelEvent = ReturnType<typeof native.finishProfile>[number];

const SHOWN_ROWS = 40;
const MAX_TEXT_WIDTH = 60;

function abridged(text: string): string {
  return text.length > MAX_TEXT_WIDTH ? `${text.slice(0, MAX_TEXT_WIDTH - 3)}...` : text;
}

/** What `profile` found. Printing it gives a table. */
export class Profile<Result = unknown> {
  /** The slowest first. */
  readonly rows: ProfileRow[];
  /** The time inside kernels. The rest of `ms` is JS, the tape, and the profiler's own work. */
  readonly kernelMs: number;
  readonly #events: KernelEvent[];

  /** @internal */
  constructor(
    events: KernelEvent[],
    readonly ms: number,
    readonly result: Result,
    /** How many kernels the CPU ran meanwhile. For work on a GPU, 0 shows that none of it fell back. */
    readonly cpuKernels: number,
  ) {
    const rows = new Map<string, ProfileRow>();
    for (const { kernel, op, shapes, ms, flops, bytes } of events) {
      const key = `${kernel} ${op} ${shapes}`;
      const row = rows.get(key) ?? { kernel, op, shapes, calls: 0, ms: 0, flops: 0, bytes: 0 };
      rows.set(key, {
        ...row,
        calls: row.calls + 1,
        ms: row.ms + ms,
        flops: row.flops + flops,
        bytes: row.bytes + bytes,
      });
    }
    this.#events = events;
    this.rows = [...rows.values()].sort((a, b) => b.ms - a.ms);
    this.kernelMs = this.rows.reduce((total, row) => total + row.ms, 0);
  }

  toString(): string {
    const rate = (amount: number, ms: number) => (amount > 0 && ms > 0 ? (amount / ms / 1e6).toFixed(1) : '-');
    const header = ['ms', '%', 'calls', 'GFLOP/s', 'GB/s', 'kernel', 'op', 'shapes'];
    const cells = this.rows.slice(0, SHOWN_ROWS).map((row) => {
      const share = ((100 * row.ms) / (this.kernelMs || 1)).toFixed(1);
      const rates = [rate(row.flops, row.ms), rate(row.bytes, row.ms)];
      return [
        row.ms.toFixed(3),
        share,
        String(row.calls),
        ...rates,
        row.kernel,
        abridged(row.op),
        abridged(row.shapes),
      ];
    });
    const table = [header, ...cells];
    const widths = header.map((_, column) => Math.max(...table.map((line) => line[column].length)));
    const pad = (cell: string, i: number) =>
      i < header.indexOf('kernel') ? cell.padStart(widths[i]) : cell.padEnd(widths[i]);
    return [
      `${this.#events.length} kernels took ${this.kernelMs.toFixed(3)} ms of ${this.ms.toFixed(3)} ms`,
      ...table.map((line) => line.map(pad).join('  ').trimEnd()),
      ...(this.rows.length > SHOWN_ROWS ? [`and ${this.rows.length - SHOWN_ROWS} more in .rows`] : []),
    ].join('\n');
  }

  /** @internal */
  [Symbol.for('nodejs.util.inspect.custom')](): string {
    return this.toString();
  }

  /** Writes a Chrome trace, which Perfetto and chrome://tracing open, and returns `path`. */
  saveTrace(path: string): string {
    if (typeof path !== 'string') throw new Error(`Profile.saveTrace: needs a path, got ${describeValue(path)}`);
    const traceEvents = this.#events.map(({ kernel, op, startMs, ms, ...args }) => ({
      name: `${kernel} ${op}`,
      cat: kernel,
      ph: 'X',
      ts: startMs * 1e3,
      dur: ms * 1e3,
      pid: 0,
      tid: 0,
      args,
    }));
    writeFileSync(path, JSON.stringify({ traceEvents }));
    return path;
  }
}

/** Calls `fn` once and times each kernel in it, eager or compiled. A GPU is waited for after each. */
export function profile<Result>(fn: () => Result): Profile<Result> {
  native.beginProfile();
  const [began, cpuKernels] = [performance.now(), native.cpuKernelsRun()];
  try {
    const result = callSynchronous('profile', fn);
    const ms = performance.now() - began;
    return new Profile(native.finishProfile(), ms, result, native.cpuKernelsRun() - cpuKernels);
  } catch (error) {
    native.finishProfile();
    throw error;
  }
}
