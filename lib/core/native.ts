// Loads the addon that WEFT_DEVICE calls for, or without that setting, the best one that has been built.

import { isMainThread } from 'node:worker_threads';
import { type Addon, chooseAddon } from './addons.js';

const asked = process.env.WEFT_DEVICE || undefined;
const { backend, addon } = chooseAddon(asked);

/** @internal */
export const native: Addon = addon;

/** @internal The default device to start with. */
export const chosenDevice: string = asked ?? native.bestDevice();

if (!asked && chosenDevice === 'cpu' && backend !== 'cpu' && isMainThread) {
  process.emitWarning(`Running on the CPU, because ${native.deviceAbsence(backend)}`, {
    type: 'WeftWarning',
    detail: 'Run `npx weft doctor` to see more, or set WEFT_DEVICE=cpu to choose the CPU.',
  });
}
