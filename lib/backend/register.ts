// Adds devices that users write in JS.

import { backendRequests } from '../core/bridge.js';
import { addDevice, Device, type DeviceLike, DeviceType } from '../core/device.js';
import { isDType } from '../core/dtype.js';
import { native } from '../core/native.js';
import { checkOptions, describeValue } from '../core/options.js';
import { Adapter, type BackendStats } from './adapter.js';
import { type Backend, BACKEND_PROTOCOL, KERNEL_NAMES } from './protocol.js';

export interface BackendOptions {
  /** Makes a launch that would go through the CPU throw instead. Off by default. */
  strict?: boolean;
}

/** By the device's number. */
const adapters = new Map<number, Adapter>();

backendRequests.run = (device, action, ...details) => adapters.get(device as number)!.serve(action as number, details);

const adapterNamed = (name: string): Adapter | undefined => [...adapters.values()].find((one) => one.name === name);

function need(holds: boolean, requirement: string, got: unknown): void {
  if (!holds) throw new Error(`registerBackend: ${requirement}, got ${describeValue(got)}`);
}

function checkName(name: string): void {
  const isWord = typeof name === 'string' && /^[a-z][\w-]*$/i.test(name);
  need(isWord, "name must be a letter, then letters, digits, '-' or '_'", name);
  const isBuiltIn = isDType(name) || Object.values<string>(DeviceType).includes(name);
  need(!isBuiltIn, 'name must not be that of a built-in device or a dtype', name);
  need(!adapterNamed(name), 'name must not be registered already', name);
}

function checkMembers(backend: Backend): void {
  need(typeof backend === 'object' && backend !== null, 'needs a back end { allocate, free, read, write }', backend);
  const { allocate, free, read, write, synchronize = () => {}, kernels = {}, protocol = 1 } = backend;
  checkOptions('registerBackend: kernels', kernels, KERNEL_NAMES);
  const written = Object.entries(kernels).filter(([, kernel]) => kernel !== undefined);
  for (const [key, value] of [...Object.entries({ allocate, free, read, write, synchronize }), ...written]) {
    need(typeof value === 'function', `the back end's ${key} must be a function`, value);
  }
  const isSpoken = Number.isInteger(protocol) && protocol >= 1 && protocol <= BACKEND_PROTOCOL;
  need(isSpoken, `this version of Weft speaks protocols up to ${BACKEND_PROTOCOL}`, protocol);
}

/** Adds a device called `name` to this thread. It cannot be removed. Tensors, gradients, modules and `compile` work on it. */
export function registerBackend<Memory>(name: string, backend: Backend<Memory>, options?: BackendOptions): Device {
  checkName(name);
  checkMembers(backend as Backend);
  const { strict = false } = options ?? {};
  need(typeof strict === 'boolean', 'strict must be true or false', strict);
  const written = KERNEL_NAMES.filter((kernel) => backend.kernels?.[kernel] !== undefined);
  adapters.set(native.registerBackend(name, written), new Adapter(name, backend as Backend, strict));
  return addDevice(name);
}

/** How many launches a registered back end has run, and how many went through the CPU. */
export function backendStats(device: DeviceLike): BackendStats {
  const adapter = adapterNamed(String(device).replace(/:0$/, ''));
  if (!adapter) {
    const given = describeValue(device instanceof Device ? String(device) : device);
    throw new Error(`backendStats: needs a device from registerBackend, got ${given}`);
  }
  return { ran: { ...adapter.stats.ran }, fallbacks: { ...adapter.stats.fallbacks } };
}
