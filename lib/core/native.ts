// Loads the addon that WEFT_DEVICE calls for, or without that setting, the best one that has been built.

import { isMainThread } from 'node:worker_threads';
import { type Addon, bestDevice, chooseAddon, findAddon, loadAddon } from './addons.js';

const asked = process.env.WEFT_DEVICE || undefined;
const path = chooseAddon(asked);

/** @internal */
export const native: Addon = loadAddon(path);

/** @internal The default device to start with. */
export const chosenDevice: string = asked ?? bestDevice(native);

if (!asked && chosenDevice === 'cpu' && path === findAddon('cuda') && isMainThread) {
  process.emitWarning(`Running on the CPU, because ${native.deviceAbsence('cuda')}`, {
    type: 'WeftWarning',
    detail: 'Run `npx weft doctor` to see more, or set WEFT_DEVICE=cpu to choose the CPU.',
  });
}
