/// <reference lib="es2022" preserve="true" />
/// <reference lib="esnext.disposable" preserve="true" />

export * from './core/index.js';
export * from './nn/index.js';
export * from './distributions/index.js';
export * from './optim/index.js';
export * from './data/index.js';
export * from './io/index.js';
export * from './viz/index.js';
export * from './checkpoint/index.js';
export * from './compile/index.js';
export * from './onnx/index.js';
export * from './training/index.js';
export * from './backend/index.js';
export * from './distributed/index.js';
