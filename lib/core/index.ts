// Tensors, ops and gradients.

export type { MoveOptions, MoveTarget } from './move-target.js';
export { Tensor, type TensorJson, type TensorData, type TensorDataOptions, type TensorOptions } from './tensor.js';
export * from './autograd.js';
export * from './compare.js';
export * from './create.js';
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
export * from './functional/activation.js';
export * from './functional/loss.js';
export * from './functional/norm.js';
export * from './functional/product.js';
export * from './functional/shape.js';
export * from './functional/spatial.js';
export type { NestedArray, TypedArray } from './host-data.js';
export * from './memory.js';
export type { Operand } from './methods/elementwise.js';
export type { Index, SliceIndex } from './methods/indexing.js';
export type { Dims, Ranked } from './methods/reduction.js';
export * from './modes.js';
