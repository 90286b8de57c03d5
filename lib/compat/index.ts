// The API of @mni-ml/framework 0.3, on Weft's public one. docs/compat.md lists what it covers.

export * from './functions.js';
export { KvCache } from './kv-cache.js';
export { Conv1d, Conv2d, Embedding, Linear, ReLU, Sigmoid, Tanh } from './layers.js';
export { Module, Parameter, type ParameterValue } from './module.js';
export { native } from './native.js';
export { Adam, type AdamOptions, GradScaler, Optimizer, SGD } from './optimizers.js';
export { type Shape, Tensor, type TensorLike } from './tensor.js';
