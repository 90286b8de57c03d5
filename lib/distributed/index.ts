// Training across processes and machines.

export { initProcessGroup, type ProcessGroup, type ProcessGroupOptions, type ReduceOp } from './group.js';
export { LengthGroupedSampler, type LengthGroupedSamplerOptions } from './length-sampler.js';
export { DistributedDataParallel } from './parallel.js';
export { DistributedSampler, type DistributedSamplerOptions } from './sampler.js';
export { shardOptimizer } from './sharding.js';
