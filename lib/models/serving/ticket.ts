// Inside the worker: one input on its way to a result, and what works on such tickets.

import type { Fault, FromWorker, Order, Piece } from './protocol.js';

/** The worker's end of the channel. */
export interface Port {
  send(message: FromWorker): void;
  /** Takes in what has arrived, from inside a long step. */
  poll(): void;
  forget(ticket: Ticket): void;
}

export class Ticket<Input = unknown, Options = unknown> {
  /** False once nobody waits for it. */
  isOpen = true;
  /** Frees what it holds. */
  onCancel: (() => void) | undefined;
  readonly input: Input;
  readonly options: Options & { adapter?: string };
  readonly #port: Port;

  constructor(
    readonly order: Order,
    port: Port,
  ) {
    [this.input, this.options, this.#port] = [order.input as Input, order.options as Ticket['options'] & Options, port];
  }

  emit(piece: Piece): void {
    const { call, index, streams } = this.order;
    if (streams && this.isOpen) this.#port.send({ kind: 'piece', call, index, piece });
  }

  finish(result: unknown): void {
    if (this.#close()) this.#port.send({ kind: 'result', call: this.order.call, index: this.order.index, result });
  }

  fail(error: unknown, code?: Fault): void {
    const message = error instanceof Error ? error.message : String(error);
    if (this.#close()) this.#port.send({ kind: 'error', call: this.order.call, message, code });
  }

  cancel(): void {
    if (this.#close()) this.onCancel?.();
  }

  /** Lets work that cannot return to the event loop learn that it was cancelled. */
  throwIfCancelled(): void {
    this.#port.poll();
    if (!this.isOpen) throw new Error('the call was cancelled');
  }

  #close(): boolean {
    const wasOpen = this.isOpen;
    this.isOpen = false;
    this.#port.forget(this);
    return wasOpen;
  }
}

export interface Runner {
  /** Whether to add another ticket now. Decoded images and sounds are too large for a whole queue of them. */
  readonly hasRoom: boolean;
  readonly isBusy: boolean;
  /** Reads a ticket's input, and throws if that is bad. */
  add(ticket: Ticket): Promise<void>;
  /** Runs the model once. A ticket that fails, fails alone. */
  step(): void;
}
