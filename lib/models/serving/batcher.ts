// Runs a model that reads each input once. Waiting inputs of about the same length share a pass, so little is padding.

import { defaultDevice, noGrad } from '../../core/index.js';
import { useAdapter, type Adapters } from './adapters.js';
import type { Ticket, Runner } from './ticket.js';

/** One row of a batch. */
export interface Row {
  /** In tokens. */
  length: number;
  /** Only rows of the same kind can share a pass. */
  kind?: string;
}

export interface BatchTask<Input, Options, R extends Row, Output> {
  /** The rows for an input, and how their outputs become its result. It throws on a bad input. */
  read(input: Input, options: Options): Reading<R, Output> | Promise<Reading<R, Output>>;
  /** An output for each row. */
  run(rows: R[]): Output[];
  /** Whether a row takes so much memory that only the next batch is read ahead. */
  isBulky?: boolean;
}

export interface Reading<R, Output> {
  rows: R[];
  finish(outputs: Output[]): unknown;
}

interface Entry<R, Output> {
  ticket: Ticket;
  row: R;
  /** How many rows of its call came before it. */
  rank: number;
  deliver(output: Output): void;
}

/** A longer pass would be no more efficient, and would keep other calls and cancellations waiting. */
const TOKENS_A_PASS = { cpu: 1024, gpu: 16_384 };
/** A batch may be this much larger than its texts. */
const PADDING = 1.2;

export class Batcher<Input, Options, R extends Row, Output> implements Runner {
  readonly #budget = defaultDevice().type === 'cpu' ? TOKENS_A_PASS.cpu : TOKENS_A_PASS.gpu;
  /** Oldest first. */
  #ready: Entry<R, Output>[] = [];
  #turns = 0;

  constructor(
    readonly task: BatchTask<Input, Options, R, Output>,
    readonly adapters: Adapters,
    readonly maxBatch: number,
  ) {}

  get hasRoom(): boolean {
    return !this.task.isBulky || this.#ready.length < this.maxBatch;
  }

  get isBusy(): boolean {
    return this.#ready.length > 0;
  }

  async add(ticket: Ticket<Input, Options>): Promise<void> {
    const { rows, finish } = await this.task.read(ticket.input, ticket.options);
    const outputs: Output[] = [];
    let missing = rows.length;
    for (const [place, row] of rows.entries()) {
      const deliver = (output: Output): void => {
        outputs[place] = output;
        if (--missing === 0) ticket.finish(finish(outputs));
      };
      this.#ready.push({ ticket, row, rank: ticket.order.index + place, deliver });
    }
  }

  step(): void {
    const open = this.#ready.filter(({ ticket }) => ticket.isOpen);
    const batch = new Set(open.length > 0 ? this.#choose(open) : []);
    this.#ready = open.filter((entry) => !batch.has(entry));
    if (batch.size > 0) this.#run([...batch]);
  }

  /** The row whose turn it is, and those nearest to it in length. */
  #choose(entries: Entry<R, Output>[]): Entry<R, Output>[] {
    // A new call goes before the later rows of a long one. Every 8th turn is the oldest row's, so that none starves.
    const first = ++this.#turns % 8 === 0 ? entries[0] : entries.reduce((a, b) => (b.rank < a.rank ? b : a));
    const distance = ({ row }: Entry<R, Output>): number => Math.abs(row.length - first.row.length);
    const others = entries
      .filter(
        (e) =>
          e !== first && e.row.kind === first.row.kind && e.ticket.options.adapter === first.ticket.options.adapter,
      )
      .sort((a, b) => distance(a) - distance(b));
    const batch = [first];
    let [longest, tokens] = [first.row.length, first.row.length];
    for (const entry of others.slice(0, this.maxBatch - 1)) {
      [longest, tokens] = [Math.max(longest, entry.row.length), tokens + entry.row.length];
      const padded = longest * (batch.length + 1);
      // In a small pass, reading the weights costs more than any padding.
      if (padded > Math.min(this.#budget, Math.max(tokens * PADDING, this.#budget / 16))) break;
      batch.push(entry);
    }
    return batch;
  }

  #run(batch: Entry<R, Output>[]): void {
    let outputs: Output[];
    try {
      useAdapter(this.adapters, this.adapters.get(batch[0].ticket.options.adapter));
      outputs = noGrad(() => this.task.run(batch.map(({ row }) => row)));
    } catch (error) {
      // Only the row at fault is to fail.
      return batch.length > 1 ? batch.forEach((entry) => this.#run([entry])) : batch[0].ticket.fail(error);
    }
    for (const [place, { ticket, deliver }] of batch.entries()) {
      try {
        deliver(outputs[place]);
      } catch (error) {
        ticket.fail(error);
      }
    }
  }
}
