// Finds and loads the addon built for this platform.

import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';

type Addon = typeof import('../../index.js');

const FOLDER = join(__dirname, '..', '..', 'native');

function loadAddon(): Addon {
  const prefix = `weft-cpu.${process.platform}-${process.arch}`;
  const files = existsSync(FOLDER) ? readdirSync(FOLDER) : [];
  const file = files.find((name) => name.startsWith(prefix) && name.endsWith('.node'));
  if (file === undefined) {
    throw new Error(`Weft needs its addon, and found no ${prefix}*.node in ${FOLDER}. Build it: npm run build:native`);
  }
  const addon = { exports: {} };
  process.dlopen(addon, join(FOLDER, file));
  return addon.exports as Addon;
}

/** @internal */
export const native: Addon = loadAddon();
