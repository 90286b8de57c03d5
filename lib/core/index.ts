// Tensors, ops and gradients.

export type { MoveOptions, MoveTarget } from './move-target.js';
export {
  type HookHandle,
  type Operand,
  Tensor,
  type TensorJson,
  type TensorData,
  type TensorDataOptions,
  type TensorOptions,
} from './tensor.js';
export * from './autograd.js';
export * from './compare.js';
export * from './derivatives.js';
export {
  availableDevices,
  defaultDevice,
  Device,
  type DeviceLike,
  DeviceType,
  getGpuSettings,
  getNumThreads,
  type GpuSettings,
  setDefaultDevice,
  setGpuSettings,
  setNumThreads,
  synchronize,
} from './device.js';
export { DType } from './dtype.js';
export type { NestedArray, TypedArray } from './host-data.js';
export { keep, memoryStats, type MemoryStats, scope } from './memory.js';
export * from './modes.js';
export * from './ops/index.js';
