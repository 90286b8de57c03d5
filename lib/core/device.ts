// Devices, and the settings of the back ends.

import './bridge.js';
import { chosenDevice, native } from './native.js';
import { checkOptions, describeValue } from './options.js';

/** The built-in kinds of device. */
export const DeviceType = Object.freeze({ CPU: 'cpu', CUDA: 'cuda', WEBGPU: 'webgpu' } as const);

export type DeviceType = (typeof DeviceType)[keyof typeof DeviceType];

/** A `Device`, or its name, such as `'cpu'` or `'cuda:1'`. */
export type DeviceLike = Device | string;

/** Names a device. Whether it exists is checked when it is used. */
export class Device {
  readonly type: string;
  readonly index: number;

  constructor(type: string, index?: number) {
    const parts = typeof type === 'string' ? /^([^:\s]+)(?::(\d+))?$/.exec(type) : null;
    if (!parts) throw new Error(`Device: needs a name such as 'cpu' or 'cuda:1', got ${describeValue(type)}`);
    this.type = parts[1];
    this.index = index ?? Number(parts[2] ?? 0);
    if (!Number.isSafeInteger(this.index) || this.index < 0) {
      throw new Error(`Device: index must be a whole number of 0 or more, got ${describeValue(index)}`);
    }
    Object.freeze(this);
  }

  toString(): string {
    return this.index === 0 ? this.type : `${this.type}:${this.index}`;
  }
}

const DEVICES = native.deviceNames().map((name) => new Device(name));

/** A device as native ops take it. Anything else passes through, for the op to refuse. */
export function deviceName(device: DeviceLike | undefined): string | undefined {
  return device instanceof Device ? device.toString() : device;
}

/** @internal Lists the device that the addon has just added. */
export function addDevice(name: string): Device {
  return DEVICES[DEVICES.push(new Device(name)) - 1];
}

export function deviceNumbered(number: number): Device {
  return DEVICES[number];
}

/** The devices that the loaded addon can drive on this machine, then those that were registered. */
export function availableDevices(): Device[] {
  return [...DEVICES];
}

/** Where new tensors and modules go. */
export function defaultDevice(): Device {
  return DEVICES[native.defaultDevice()];
}

export function setDefaultDevice(device: DeviceLike): void {
  native.setDefaultDevice('setDefaultDevice', String(device));
}

/** Waits for all queued work. Reading a tensor does so by itself; this is for timing. */
export function synchronize(): void {
  native.synchronize();
}

const MAX_THREADS = 1024;

/** Sets how many threads the CPU's kernels use, for the whole process. Results do not depend on it. */
export function setNumThreads(count: number): void {
  if (!Number.isInteger(count) || count < 1 || count > MAX_THREADS) {
    throw new Error(`setNumThreads: needs a whole number from 1 to ${MAX_THREADS}, got ${describeValue(count)}`);
  }
  native.setThreadCount(count);
}

export function getNumThreads(): number {
  return native.threadCount();
}

/** Choices between speed and exactness on a GPU. The CPU is always exact and repeatable. */
export interface GpuSettings {
  /** Lets float32 products and convolutions round their operands to TensorFloat-32. Off by default. */
  allowTf32: boolean;
  /** Makes the same inputs give the same bits on the same GPU, even where that is slower. Off by default. */
  deterministic: boolean;
}

export function getGpuSettings(): GpuSettings {
  return native.gpuSettings();
}

/** Changes the settings that are given, for this thread. */
export function setGpuSettings(settings: Partial<GpuSettings>): void {
  checkOptions('setGpuSettings', settings ?? null, ['allowTf32', 'deterministic']);
  const given = Object.entries(settings).filter(([, value]) => value !== undefined);
  for (const [name, value] of given) {
    if (typeof value !== 'boolean') {
      throw new Error(`setGpuSettings: ${name} must be true or false, got ${describeValue(value)}`);
    }
  }
  native.setGpuSettings({ ...native.gpuSettings(), ...Object.fromEntries(given) });
}

native.setDefaultDevice('WEFT_DEVICE', chosenDevice);
if (process.env.WEFT_SIMD) native.forceSimd(process.env.WEFT_SIMD);
