// A pipeline's worker. It loads the model, and then takes turns: read what has arrived, run one step.

import { setImmediate } from 'node:timers/promises';
import { parentPort, receiveMessageOnPort, workerData } from 'node:worker_threads';
import { setDefaultDevice } from '../../core/index.js';
import { errorIn } from '../../io/checks.js';
import { Ticket, type Port, type Runner } from './ticket.js';
import { LOADING, type FromWorker, type Setup, type ToWorker } from './protocol.js';
import { LOADERS } from './tasks/index.js';

const channel = parentPort!;
const send = (message: FromWorker): void => channel.postMessage(message);

class Scheduler implements Port {
  readonly send = send;
  /** The open tickets of each call. */
  readonly #tickets = new Map<number, Set<Ticket>>();
  /** Those that the runner has not been given yet, oldest first. */
  readonly #waiting = new Set<Ticket>();
  #isWorking = false;

  constructor(readonly runner: Runner) {}

  receive(message: ToWorker): void {
    if ('cancel' in message) return this.#tickets.get(message.cancel)?.forEach((ticket) => ticket.cancel());
    const ticket = new Ticket(message, this);
    this.#tickets.set(message.call, (this.#tickets.get(message.call) ?? new Set<Ticket>()).add(ticket));
    this.#waiting.add(ticket);
    if (!this.#isWorking) this.#work().catch(die);
  }

  poll(): void {
    for (let next; (next = receiveMessageOnPort(channel));) this.receive(next.message);
  }

  forget(ticket: Ticket): void {
    const siblings = this.#tickets.get(ticket.order.call);
    if (siblings?.delete(ticket) && siblings.size === 0) this.#tickets.delete(ticket.order.call);
    this.#waiting.delete(ticket);
  }

  async #work(): Promise<void> {
    const { runner } = this;
    this.#isWorking = true;
    while (this.#waiting.size > 0 || runner.isBusy) {
      // Messages arrive only while the event loop turns.
      await setImmediate();
      for (const ticket of this.#waiting) {
        if (!runner.hasRoom) break;
        this.#waiting.delete(ticket);
        await runner.add(ticket).catch((error: unknown) => ticket.fail(error, 'WEFT_BAD_REQUEST'));
      }
      if (runner.isBusy) runner.step();
    }
    this.#isWorking = false;
  }
}

/** Throws outside any promise, so that the worker ends whatever Node is told to do with a rejection. */
function die(error: unknown): void {
  process.nextTick(() => {
    throw error;
  });
}

async function start({ setup, env }: { setup: Setup; env: NodeJS.ProcessEnv }): Promise<void> {
  Object.assign(process.env, env);
  process.on('warning', ({ message }) => send({ kind: 'warning', message }));
  setDefaultDevice(setup.options.device!);
  const scheduler = new Scheduler(await LOADERS[setup.task](setup));
  // Until there is a listener, messages wait in the channel.
  channel.on('message', (message: ToWorker) => scheduler.receive(message));
  // Node reports the loader's warnings a tick late.
  await setImmediate();
  send({ kind: 'result', call: LOADING, index: 0, result: null });
}

start(workerData).catch((cause: unknown) => send({ kind: 'unloadable', message: errorIn('pipeline', cause).message }));
