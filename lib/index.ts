export * from './core/index.js';
export * from './nn/index.js';
export * from './optim/index.js';
export * from './data/index.js';
export * from './io/index.js';
export { progress, type Progress, type ProgressOptions } from './viz/progress.js';
export * from './checkpoint/index.js';
export * from './compile/index.js';
