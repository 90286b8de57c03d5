// Finds and loads an addon. There is one for each back end, and each holds the CPU too. One that was built here lies in
// native/, and one that was installed in a package of its own.

import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';

export type Addon = typeof import('../../index.js');

const ROOT = join(__dirname, '..', '..');
const FOLDER = join(ROOT, 'native');
/** The preferred first. */
export const GPU_BACKENDS = { cuda: 'CUDA', webgpu: 'WebGPU' };

export type GpuBackend = keyof typeof GPU_BACKENDS;
type Backend = 'cpu' | GpuBackend;

const PLATFORM = `${process.platform}-${process.arch}`;
const ABI = ({ linux: '-gnu', win32: '-msvc' } as Partial<Record<string, string>>)[process.platform] ?? '';

const prefixOf = (backend: Backend): string => `weft-${backend}.${PLATFORM}`;
const packageOf = (backend: Backend): string =>
  `@weft-ml/framework${backend === 'cpu' ? '' : `-${backend}`}-${PLATFORM}${ABI}`;
const versionIn = (folder: string): string =>
  (JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8')) as { version: string }).version;

export function findAddon(backend: Backend): string | undefined {
  const files = existsSync(FOLDER) ? readdirSync(FOLDER) : [];
  const file = files.find((name) => name.startsWith(prefixOf(backend)) && name.endsWith('.node'));
  if (file) return join(FOLDER, file);
  try {
    return createRequire(__filename).resolve(packageOf(backend));
  } catch {
    return undefined;
  }
}

export function describeMissing(backend: Backend): string {
  return (
    `found no ${prefixOf(backend)}*.node in ${FOLDER}, and no package ${packageOf(backend)}. ` +
    `Install that package, or in a clone of Weft, build it: npm run build:native${backend === 'cpu' ? '' : `:${backend}`}`
  );
}

export interface Loaded {
  backend: Backend;
  path: string;
  addon: Addon;
}

function load(backend: Backend): Loaded | undefined {
  const path = findAddon(backend);
  return path === undefined ? undefined : { backend, path, addon: loadAddon(path) };
}

/** Loads the addon for a device, or with none named, the one that can drive the most. */
export function chooseAddon(device: string | undefined): Loaded {
  const gpuBackends = Object.keys(GPU_BACKENDS) as GpuBackend[];
  const asked = gpuBackends.find((backend) => backend === device?.split(':')[0]);
  const chosen = asked ? load(asked) : device ? (load('cpu') ?? best(gpuBackends)) : (best(gpuBackends) ?? load('cpu'));
  if (chosen) return chosen;
  if (!asked) throw new Error(`Weft needs its addon, and ${describeMissing('cpu')}`);
  throw new Error(`WEFT_DEVICE: '${device}' needs the ${GPU_BACKENDS[asked]} addon, and ${describeMissing(asked)}`);
}

/** The first that has a real GPU; or else one with a software adapter, which can still be asked for; or else any. */
function best(backends: GpuBackend[]): Loaded | undefined {
  const tried: Loaded[] = [];
  for (const backend of backends) {
    const loaded = load(backend);
    if (loaded && loaded.addon.bestDevice() !== 'cpu') return loaded;
    if (loaded) tried.push(loaded);
  }
  return tried.find(({ addon }) => addon.deviceNames().length > 1) ?? tried[0];
}

function loadAddon(path: string): Addon {
  const failure = (reason: string, remedy: string): string => `Weft could not load ${path}: ${reason}. ${remedy}`;
  if (dirname(path) !== FOLDER) {
    const [found, needed] = [dirname(path), ROOT].map(versionIn);
    const remedy = `Install version ${needed} of its package`;
    if (found !== needed) throw new Error(failure(`it is for version ${found}, and this is ${needed}`, remedy));
  }
  const addon = { exports: {} };
  try {
    process.dlopen(addon, path);
  } catch (cause) {
    const remedy =
      'It is damaged, or was built for another system or C library. ' +
      'Install Weft again on this machine, or install it from git, which builds the addon here';
    throw new Error(failure((cause as Error).message.replace(`${path}: `, ''), remedy), { cause });
  }
  return addon.exports as Addon;
}
