// Finds and loads an addon. There is one for each back end, and each holds the CPU too. One that was built here lies in
// native/, and one that was installed in a package of its own.

import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { explainFailure, IS_PREBUILT, ownTarget, PLATFORM, TARGETS } from './platform.js';

export type Addon = typeof import('../../index.js');

const ROOT = join(__dirname, '..', '..');
const FOLDER = join(ROOT, 'native');
/** The preferred first. */
export const GPU_BACKENDS = { cuda: 'CUDA', webgpu: 'WebGPU' };

export type GpuBackend = keyof typeof GPU_BACKENDS;
type Backend = 'cpu' | GpuBackend;

const packagePrefixOf = (backend: Backend): string => `@weft-ml/framework${backend === 'cpu' ? '' : `-${backend}`}-`;
const packageOf = (backend: Backend, target = ownTarget()): string => packagePrefixOf(backend) + target;
const namesIn = (folder: string): string[] => (existsSync(folder) ? readdirSync(folder) : []);
const versionIn = (folder: string): string =>
  (JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8')) as { version: string }).version;

export const ownVersion = (): string => versionIn(ROOT);

export function findAddon(backend: Backend): string | undefined {
  const isBuilt = (name: string): boolean => name.startsWith(`weft-${backend}.${PLATFORM}`) && name.endsWith('.node');
  const built = namesIn(FOLDER).filter(isBuilt);
  const installed = TARGETS.flatMap((target) => {
    try {
      return createRequire(__filename).resolve(packageOf(backend, target));
    } catch {
      return [];
    }
  });
  const paths = [...built.map((name) => join(FOLDER, name)), ...installed];
  // Some package managers install the addons for both C libraries.
  return (paths.length > 1 && paths.find((path) => path.endsWith(`${ownTarget()}.node`))) || paths[0];
}

export function describeMissing(backend: Backend): string {
  const build = `npm run build:native${backend === 'cpu' ? '' : `:${backend}`}`;
  const missing = `found no weft-${backend}.${PLATFORM}*.node in ${FOLDER}`;
  if (backend === 'cuda' && (process.platform === 'darwin' || ownTarget().endsWith('musl'))) {
    return `there is none for ${ownTarget()}, where NVIDIA has no driver. Use WebGPU`;
  }
  if (!IS_PREBUILT) return `${missing}, and no package has one for ${PLATFORM}. In a clone of Weft, build it: ${build}`;
  const others = [...namesIn(FOLDER), ...namesIn(dirname(ROOT))].flatMap((name) => {
    const [, kind = 'cpu', target] =
      /^(?:weft|framework)-(?:(\w+)[.-])??((?:linux|darwin|win32)-[\w-]+)/.exec(name) ?? [];
    return kind === backend && target && !target.startsWith(PLATFORM) ? target : [];
  });
  const cause =
    others.length > 0 ? ` There is one for ${others.join(' and ')}, so Weft was installed for another system.` : '';
  return `${missing}, and no package ${packageOf(backend)}.${cause} Install that package, or in a clone of Weft, build it: ${build}`;
}

export interface Loaded {
  backend: Backend;
  path: string;
  addon: Addon;
}

function load(backend: Backend): Loaded | undefined {
  const path = findAddon(backend);
  return path === undefined ? undefined : { backend, path, addon: loadAddon(backend, path) };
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

function loadAddon(backend: Backend, path: string): Addon {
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
    const complaint = (cause as Error).message.replace(`${path}: `, '').trim().replace(/\.$/, '');
    throw new Error(failure(complaint, explainFailure(path, complaint, packageOf(backend))), { cause });
  }
  return addon.exports as Addon;
}
