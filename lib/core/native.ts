// Loads the addon that WEFT_DEVICE calls for, or without that setting, the best one that has been built, and connects
// this copy of the package to it. src/node/copies.rs says how several copies share it.

import { totalmem } from 'node:os';
import { setInterval } from 'node:timers';
import { types } from 'node:util';
import { isMainThread } from 'node:worker_threads';
import { type Addon, chooseAddon } from './addons.js';

const IDLE_CHECK_MS = 2000;

const asked = process.env.WEFT_DEVICE || undefined;
const { backend, addon } = chooseAddon(asked);

/** @internal What answers the addon's requests. bridge.ts sets it. */
export const requests: { handle?: (request: number, ...details: unknown[]) => unknown } = {};

// The addon holds the handler weakly. It is kept alive by this object, whose number every call reads.
const copy = { number: 0, handler: (request: number, ...details: unknown[]) => requests.handle?.(request, ...details) };
const [number, current] = addon.connect(copy.handler, Math.min(totalmem(), process.constrainedMemory() || Infinity));
copy.number = number;

// The timer holds only a native function, and so keeps no copy alive.
if (number === 1) setInterval(addon.tidy, IDLE_CHECK_MS).unref();

function enter(): void {
  if (current[0] !== copy.number) addon.enter(copy.number);
}

/** The addon makes its errors in Node's main realm, whose `Error` is not that of a `vm` context such as Jest's. */
function inThisRealm(error: unknown): unknown {
  if (error instanceof Error || !types.isNativeError(error)) return error;
  // The addon's errors have N-API codes, such as GenericFailure. Those of a user's callback are left alone.
  const isFromAddon = /^[A-Z][a-z]/.test((error as { code?: string }).code ?? '');
  return isFromAddon ? Object.setPrototypeOf(error, Error.prototype) : error;
}

type NativeFunction = (...values: unknown[]) => unknown;

function connected(call: NativeFunction): NativeFunction {
  return (...values) => {
    try {
      enter();
      return call(...values);
    } catch (error) {
      throw inThisRealm(error);
    }
  };
}

/** @internal The addon's functions, each of which first makes this copy the current one. */
export const native = Object.fromEntries(
  Object.entries(addon).map(([name, call]) => [name, connected(call as NativeFunction)]),
) as unknown as Addon;

const call = addon.opCaller();

/** @internal Runs an op. It repeats the body of `connected`, whose rest arguments would slow every op. */
export function callOp(op: number, result: object): number {
  try {
    enter();
    return call(op, result);
  } catch (error) {
    throw inThisRealm(error);
  }
}

/** @internal The default device to start with. */
export const chosenDevice: string = asked ?? native.bestDevice();

if (!asked && chosenDevice === 'cpu' && backend !== 'cpu' && isMainThread) {
  process.emitWarning(`Running on the CPU, because ${native.deviceAbsence(backend)}`, {
    type: 'WeftWarning',
    detail: 'Run `npx weft doctor` to see more, or set WEFT_DEVICE=cpu to choose the CPU.',
  });
}
