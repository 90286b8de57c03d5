// The calling thread's end of a pipeline. It keeps a worker running, hands it inputs, and settles the calls.

import { isFloat32Array } from 'node:util/types';
import { Worker } from 'node:worker_threads';
import { isPlainObject } from '../../core/rules.js';
import { errorIn, warn } from '../../io/checks.js';
import { LOADING, type Fault, type FromWorker, type Piece, type Setup, type ToWorker } from './protocol.js';

export interface Listeners {
  signal?: AbortSignal;
  onPiece?(piece: Piece, index: number): void;
}

export interface Call<Result = unknown> {
  /** One for each input. */
  results: Promise<Result[]>;
  /** Stops the work, and rejects the call unless it is settled. */
  cancel(): void;
}

interface Pending extends Listeners {
  inputs: readonly unknown[];
  options: object;
  sent: number;
  received: number;
  results: unknown[];
  resolve(results: unknown[]): void;
  reject(reason: unknown): void;
}

export class Connection {
  readonly #calls = new Map<number, Pending>();
  /** One listener serves all the calls of a signal, since Node warns of more than ten. */
  readonly #signals = new Map<AbortSignal, Set<number>>();
  #worker: Worker | undefined;
  #lastCall = LOADING;
  #closing: Promise<unknown> | undefined;

  constructor(
    readonly workerFile: string,
    readonly setup: Setup,
    readonly maxQueue: number,
  ) {}

  /** Starts the first worker, and waits for its model. */
  async open(): Promise<this> {
    await this.#add(LOADING, { inputs: [null], options: {}, sent: 1 });
    return this;
  }

  call<Result>(inputs: readonly unknown[], options: object, listeners: Listeners = {}): Call<Result> {
    if (this.#closing) throw this.#fault('WEFT_CLOSED', 'the pipeline is closed');
    listeners.signal?.throwIfAborted();
    if (this.#calls.size >= this.maxQueue) {
      throw this.#fault('WEFT_QUEUE_FULL', `the queue is full: ${this.maxQueue} calls wait or run, which is maxQueue`);
    }
    if (inputs.length === 0) return { results: Promise.resolve([]), cancel() {} };
    const id = ++this.#lastCall;
    const results = this.#add(id, { ...listeners, inputs, options, sent: 0 }) as Promise<Result[]>;
    this.#watch(id, listeners.signal);
    this.#feed(id);
    const cancel = () => this.#calls.has(id) && this.#fail(id, new Error(`${this.setup.task}: the call was cancelled`));
    return { results, cancel };
  }

  async close(): Promise<void> {
    await (this.#closing ??= this.#stop('WEFT_CLOSED', `${this.setup.task}: the pipeline was closed during the call`));
  }

  #add(id: number, call: Omit<Pending, 'received' | 'results' | 'resolve' | 'reject'>): Promise<unknown[]> {
    (this.#worker ??= this.#start()).ref();
    return new Promise((resolve, reject) =>
      this.#calls.set(id, { ...call, received: 0, results: [], resolve, reject }),
    );
  }

  #start(): Worker {
    const worker = new Worker(this.workerFile, {
      // Under Jest, `process.env` is a copy that a worker would not inherit.
      workerData: { setup: this.setup, env: { ...process.env } },
      // The program's own flags, such as --input-type, are not for this file. Warnings are passed on to this thread.
      execArgv: ['--no-warnings'],
    });
    const died = (how: string): void => {
      if (this.#worker === worker) void this.#stop('WEFT_WORKER_DIED', `${this.setup.task}: the worker died: ${how}`);
    };
    worker.on('message', (message: FromWorker) => this.#worker === worker && this.#receive(message));
    worker.on('error', (error) => died(error.message));
    worker.on('exit', (status) => died(`it exited with code ${status}`));
    return worker;
  }

  /** Ends the worker and rejects its calls. */
  async #stop(code: Fault | undefined, message: string): Promise<void> {
    const worker = this.#worker;
    this.#worker = undefined;
    for (const id of this.#calls.keys()) this.#fail(id, coded(message, code));
    await worker?.terminate();
  }

  /** A long call is sent a little at a time, so that copying it stalls nothing, and later calls need not wait for all. */
  #feed(id: number): void {
    const call = this.#calls.get(id)!;
    const { inputs, options, onPiece } = call;
    try {
      for (; call.sent < Math.min(inputs.length, call.received + 2 * this.setup.maxBatch); call.sent++) {
        this.#send({ call: id, index: call.sent, input: inputs[call.sent], options, streams: onPiece !== undefined });
      }
    } catch (cause) {
      const { message } = errorIn(`${this.setup.task}: needs plain values, which a worker can be sent`, cause);
      this.#fail(id, coded(message, 'WEFT_BAD_REQUEST'));
    }
  }

  #send(message: ToWorker): void {
    this.#worker?.postMessage(message);
  }

  #receive(message: FromWorker): void {
    if (!('call' in message)) {
      return message.kind === 'warning' ? warn(message.message) : void this.#stop(undefined, message.message);
    }
    const [id, call] = [message.call, this.#calls.get(message.call)];
    if (!call) return;
    if (message.kind === 'error') return this.#fail(id, coded(message.message, message.code));
    if (message.kind === 'piece') {
      try {
        return call.onPiece?.(message.piece, message.index);
      } catch (error) {
        return this.#fail(id, error);
      }
    }
    call.results[message.index] = inThisRealm(message.result);
    if (++call.received < call.inputs.length) this.#feed(id);
    else this.#remove(id)?.resolve(call.results);
  }

  #fail(id: number, reason: unknown): void {
    this.#send({ cancel: id });
    this.#remove(id)?.reject(reason);
  }

  #remove(id: number): Pending | undefined {
    const call = this.#calls.get(id);
    this.#calls.delete(id);
    const sharers = call?.signal && this.#signals.get(call.signal);
    if (sharers?.delete(id) && sharers.size === 0) {
      this.#signals.delete(call!.signal!);
      call!.signal!.removeEventListener('abort', this.#onAbort);
    }
    // With nothing to wait for, the process may end.
    if (this.#calls.size === 0) this.#worker?.unref();
    return call;
  }

  #watch(id: number, signal: AbortSignal | undefined): void {
    if (!signal) return;
    this.#signals.set(signal, (this.#signals.get(signal) ?? new Set<number>()).add(id));
    signal.addEventListener('abort', this.#onAbort);
  }

  readonly #onAbort = (): void => {
    for (const [signal, ids] of this.#signals) if (signal.aborted) ids.forEach((id) => this.#fail(id, signal.reason));
  };

  #fault(code: Fault, problem: string): Error {
    return coded(`${this.setup.task}: ${problem}`, code);
  }
}

export function coded(message: string, code: Fault | undefined): Error {
  return Object.assign(new Error(message), code && { code });
}

/** Messages are made in Node's main realm, whose arrays and objects fail a test runner's strict comparison. */
function inThisRealm(value: unknown): unknown {
  if (isFloat32Array(value)) return new Float32Array(value.buffer, value.byteOffset, value.length);
  if (Array.isArray(value)) return Array.from(value, inThisRealm);
  if (!isPlainObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, inThisRealm(each)]));
}
