// Calls a user's back end on behalf of src/node/backends.rs, and checks what it returns.

import { types } from 'node:util';
import { BackendAction, LaunchOutcome } from '../core/generated.js';
import { describeValue, usersErrors } from '../core/options.js';
import { tracing } from '../core/tracing.js';
import { readLaunch } from './description.js';
import type { Backend, KernelName } from './protocol.js';

/** Launches so far, by kernel. A kernel that has had none is left out. */
export interface BackendStats {
  /** Those that the back end ran itself. */
  ran: Partial<Record<KernelName, number>>;
  /** Those that went through the CPU. */
  fallbacks: Partial<Record<KernelName | 'host', number>>;
}

export class Adapter {
  readonly stats: BackendStats = { ran: {}, fallbacks: {} };
  readonly #buffers = new Map<number, unknown>();
  #buffersMade = 0;

  constructor(
    readonly name: string,
    readonly backend: Backend,
    readonly isStrict: boolean,
  ) {}

  serve(action: BackendAction, details: unknown[]): unknown {
    const [number, offset, last] = details as [number, number, unknown];
    switch (action) {
      case BackendAction.Allocate:
        return this.#allocate(number);
      case BackendAction.Free:
        return this.#free(number);
      case BackendAction.Read:
        return this.#read(this.#buffers.get(number), offset, last as number);
      case BackendAction.Write:
        return this.#write(this.#buffers.get(number), offset, new Uint8Array(last as ArrayBuffer));
      case BackendAction.Synchronize:
        return this.#call('synchronize', () => this.backend.synchronize?.());
      case BackendAction.Run:
        return this.#run(...(details as [KernelName, string]));
    }
  }

  #fault(problem: string, got: unknown): Error {
    return new Error(`back end '${this.name}': ${problem}, got ${describeValue(got)}`);
  }

  /** Every call to the user's code goes through here. */
  #call<T>(name: string, work: () => T): T {
    // Any op that it calls is refused, and a recording must not take note of it.
    const tracer = tracing.current;
    tracing.current = undefined;
    let result: T;
    try {
      result = work();
    } catch (error) {
      if (error instanceof Error) usersErrors.add(error);
      throw error;
    } finally {
      tracing.current = tracer;
    }
    if (types.isPromise(result)) throw this.#fault(`${name} must be synchronous`, result);
    return result;
  }

  /** Gives the buffer's number, or 0 for no memory. */
  #allocate(bytes: number): number {
    const buffer = this.#call('allocate', () => this.backend.allocate(bytes));
    if (buffer === null) return 0;
    if (buffer === undefined) throw this.#fault('allocate must return a buffer, or null when out of memory', buffer);
    this.#buffers.set(++this.#buffersMade, buffer);
    return this.#buffersMade;
  }

  /** It happens long after the tensor was freed, perhaps in a timer, so there is no caller to throw to. */
  #free(number: number): void {
    const buffer = this.#buffers.get(number);
    this.#buffers.delete(number);
    try {
      this.#call('free', () => this.backend.free(buffer));
    } catch (error) {
      const reason = error instanceof Error ? error.message : describeValue(error);
      process.emitWarning(`back end '${this.name}': free failed: ${reason}`, { type: 'WeftWarning' });
    }
  }

  #read(buffer: unknown, offset: number, length: number): Uint8Array {
    const bytes = this.#call('read', () => this.backend.read(buffer, offset, length));
    if (!types.isUint8Array(bytes)) throw this.#fault('read must return a Uint8Array', bytes);
    if (bytes.length !== length) throw this.#fault(`read must return the ${length} bytes asked for`, bytes.length);
    return bytes;
  }

  #write(buffer: unknown, offset: number, bytes: Uint8Array): void {
    this.#call('write', () => this.backend.write(buffer, offset, bytes));
  }

  #run(name: KernelName, json: string): LaunchOutcome {
    const launch = readLaunch(json, this.#buffers);
    const kernels = this.backend.kernels as Partial<Record<KernelName, (launch: object) => unknown>>;
    const hasRun = launch !== undefined && this.#call(name, () => kernels[name]!(launch)) !== false;
    if (!hasRun && this.isStrict) return LaunchOutcome.Refuse;
    const counts = hasRun ? this.stats.ran : this.stats.fallbacks;
    counts[name] = (counts[name] ?? 0) + 1;
    return hasRun ? LaunchOutcome.Ran : LaunchOutcome.FallBack;
  }
}
