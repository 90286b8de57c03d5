// The addons that have been built for this platform. One for each back end may lie in native/, and each holds the CPU.

import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';

export type Addon = typeof import('../../index.js');

const FOLDER = join(__dirname, '..', '..', 'native');
const BUILD_COMMANDS = { cpu: 'npm run build:native', cuda: 'npm run build:native:cuda' };

type Backend = keyof typeof BUILD_COMMANDS;

const prefixOf = (backend: Backend): string => `weft-${backend}.${process.platform}-${process.arch}`;

export function findAddon(backend: Backend): string | undefined {
  const files = existsSync(FOLDER) ? readdirSync(FOLDER) : [];
  const file = files.find((name) => name.startsWith(prefixOf(backend)) && name.endsWith('.node'));
  return file && join(FOLDER, file);
}

export function describeMissing(backend: Backend): string {
  return `found no ${prefixOf(backend)}*.node in ${FOLDER}. Build it: ${BUILD_COMMANDS[backend]}`;
}

/** The addon to load for a device, or with none named, the one that can drive the most. */
export function chooseAddon(device: string | undefined): string {
  if (device?.split(':')[0] === 'cuda') {
    const path = findAddon('cuda');
    if (!path) throw new Error(`WEFT_DEVICE: '${device}' needs the CUDA addon, and ${describeMissing('cuda')}`);
    return path;
  }
  const path = device ? (findAddon('cpu') ?? findAddon('cuda')) : (findAddon('cuda') ?? findAddon('cpu'));
  if (!path) throw new Error(`Weft needs its addon, and ${describeMissing('cpu')}`);
  return path;
}

export function loadAddon(path: string): Addon {
  const addon = { exports: {} };
  process.dlopen(addon, path);
  return addon.exports as Addon;
}

/** The first GPU that an addon can drive, or else the CPU. */
export function bestDevice(addon: Addon): string {
  return addon.deviceNames()[1] ?? 'cpu';
}
