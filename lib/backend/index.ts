// Back ends that users write.

export type { BackendStats } from './adapter.js';
export type { BinaryOp, Program, ProgramNode, UnaryOp } from './program.js';
export {
  type Backend,
  BACKEND_PROTOCOL,
  type KernelName,
  type Kernels,
  type Launch,
  type RandomKey,
  type TensorView,
} from './protocol.js';
export { type BackendOptions, backendStats, registerBackend } from './register.js';
export { type BackendReport, checkBackend } from './suite.js';
