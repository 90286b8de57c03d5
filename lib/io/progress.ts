// A progress bar around any loop. It redraws one line on a terminal, and prints plain lines to a log.

import { Tensor } from '../core/index.js';
import { printable } from '../core/options.js';
import { check, checkChoice, checkWhole, isPlainObject } from './checks.js';

export interface ProgressOptions {
  /** Shown before the bar. */
  label?: string;
  /** How many items there are. By default the iterable's `length` or `size`, if it has one. */
  total?: number;
  /** How many items were done before this loop, as on a resumed run. */
  initial?: number;
  /** With 'bytes', each item is a chunk that counts for its `byteLength`. */
  unit?: 'items' | 'bytes';
  /** Default `process.stderr`. */
  stream?: { write(text: string): unknown; isTTY?: boolean; columns?: number };
}

export interface Progress {
  /** Shows values beside the bar, such as `{ loss }`, until they are replaced. */
  show(metrics: Record<string, number | string | Tensor>): void;
}

const OP = 'progress';
const REDRAW_MS = { terminal: 100, log: 10_000 };
const BAR_WIDTH = 24;

/** Yields the items of `iterable` while showing how far the loop is, its rate and the time left. */
export function progress<T>(
  iterable: Iterable<T> & AsyncIterable<T>,
  options?: ProgressOptions,
): Progress & Iterable<T> & AsyncIterable<T>;
export function progress<T>(iterable: Iterable<T>, options?: ProgressOptions): Progress & Iterable<T>;
export function progress<T>(iterable: AsyncIterable<T>, options?: ProgressOptions): Progress & AsyncIterable<T>;
export function progress<T>(
  iterable: Iterable<T> | AsyncIterable<T>,
  options: ProgressOptions = {},
): Progress & Iterable<T> & AsyncIterable<T> {
  const isSync = Symbol.iterator in Object(iterable);
  check(isSync || Symbol.asyncIterator in Object(iterable), OP, 'needs something to loop over', iterable);
  const bar = new Bar({ ...options, total: options.total ?? sizeOf(iterable) });
  return {
    show: (metrics) => bar.show(metrics),
    *[Symbol.iterator]() {
      if (!isSync) throw new Error(`${OP}: this iterable is async, so loop with \`for await\``);
      bar.start();
      try {
        for (const item of iterable as Iterable<T>) {
          yield item;
          bar.advance(item);
        }
      } finally {
        bar.end();
      }
    },
    async *[Symbol.asyncIterator]() {
      bar.start();
      try {
        for await (const item of iterable) {
          yield item;
          bar.advance(item);
        }
      } finally {
        bar.end();
      }
    },
  };
}

function sizeOf(iterable: object): number | undefined {
  try {
    const { length, size } = iterable as { length?: unknown; size?: unknown };
    return [length, size].find(Number.isSafeInteger) as number | undefined;
  } catch {
    // A DataLoader whose sampler has no length throws when asked, and can still be looped over.
    return undefined;
  }
}

class Bar {
  readonly #label: string;
  readonly #total?: number;
  readonly #initial: number;
  readonly #inBytes: boolean;
  readonly #stream: NonNullable<ProgressOptions['stream']>;
  readonly #onTerminal: boolean;
  readonly #metrics = new Map<string, number | string>();
  #done = 0;
  #startedAt = 0;
  #drawnAt = 0;

  constructor({ label = '', total, initial = 0, unit = 'items', stream = process.stderr }: ProgressOptions) {
    check(typeof label === 'string', OP, 'label must be a string', label);
    check(typeof stream?.write === 'function', OP, 'stream must have a write method', stream);
    this.#label = label;
    this.#total = total === undefined ? undefined : checkWhole(OP, 'total', total, 0);
    this.#initial = checkWhole(OP, 'initial', initial, 0);
    this.#inBytes = checkChoice(OP, 'unit', unit, ['items', 'bytes']) === 'bytes';
    this.#stream = stream;
    this.#onTerminal = stream.isTTY === true && process.env.TERM !== 'dumb';
  }

  show(metrics: Parameters<Progress['show']>[0]): void {
    check(isPlainObject(metrics), OP, 'show needs an object such as { loss }', metrics);
    for (const [name, metric] of Object.entries(metrics)) {
      const value = metric instanceof Tensor && metric.size === 1 ? Number(metric.item()) : metric;
      const showable = typeof value === 'number' || typeof value === 'string';
      check(showable, OP, `${name} must be a number, a string or a tensor of one element`, metric);
      this.#metrics.set(name, value);
    }
  }

  start(): void {
    this.#done = this.#initial;
    this.#startedAt = this.#drawnAt = performance.now();
    if (this.#onTerminal) this.#draw(false);
  }

  advance(item: unknown): void {
    this.#done += this.#inBytes ? (item as ArrayBufferView).byteLength : 1;
    const due = performance.now() - this.#drawnAt >= REDRAW_MS[this.#onTerminal ? 'terminal' : 'log'];
    if (due && this.#done !== this.#total) this.#draw(false);
  }

  end(): void {
    this.#draw(true);
  }

  #draw(last: boolean): void {
    this.#drawnAt = performance.now();
    // Control characters in a label or a metric would break the line, or drive the terminal.
    const join = (parts: string[]) =>
      printable(
        parts
          .filter(Boolean)
          .join('  ')
          .replace(/\p{Cc}/gu, ' '),
      );
    const statistics = this.#statistics(last);
    if (!this.#onTerminal) return void this.#stream.write(`${join([this.#label, ...statistics])}\n`);

    // A line that wraps cannot be redrawn, so the bar shrinks first, and then the line is cut.
    const columns = (this.#stream.columns || 80) - 1;
    const width = Math.min(BAR_WIDTH, columns - join([this.#label, ...statistics]).length - 2);
    let bar = '';
    if (this.#total && width > 0) {
      bar = '█'.repeat(Math.floor(width * Math.min(1, this.#done / this.#total))).padEnd(width, '░');
    }
    this.#stream.write(`\r${join([this.#label, bar, ...statistics]).slice(0, columns)}\x1b[K${last ? '\n' : ''}`);
  }

  #statistics(last: boolean): string[] {
    const amount = this.#inBytes ? formatBytes : String;
    const seconds = (this.#drawnAt - this.#startedAt) / 1000;
    const rate = seconds > 0 ? (this.#done - this.#initial) / seconds : 0;
    const left = (this.#total ?? 0) - this.#done;
    return [
      amount(this.#done) + (this.#total === undefined ? '' : `/${amount(this.#total)}`),
      rate === 0 ? '' : this.#inBytes ? `${formatBytes(rate)}/s` : formatRate(rate),
      !last && left > 0 && rate > 0 ? `${formatTime(left / rate)} left` : formatTime(seconds),
      ...Array.from(this.#metrics, ([name, value]) => `${name} ${formatMetric(value)}`),
    ];
  }
}

function formatRate(rate: number): string {
  return rate < 1 ? `${(1 / rate).toFixed(1)} s each` : `${rate.toFixed(rate < 100 ? 1 : 0)}/s`;
}

function formatBytes(bytes: number): string {
  const step = Math.min(4, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${(bytes / 1000 ** step).toFixed(step ? 1 : 0)} ${['B', 'kB', 'MB', 'GB', 'TB'][step]}`;
}

function formatTime(seconds: number): string {
  const whole = Math.round(seconds);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  const twoDigits = (value: number) => String(value).padStart(2, '0');
  return `${hours ? `${hours}:${twoDigits(minutes)}` : minutes}:${twoDigits(whole % 60)}`;
}

function formatMetric(value: number | string): string {
  return typeof value === 'string' || Number.isInteger(value) ? String(value) : value.toPrecision(4);
}
