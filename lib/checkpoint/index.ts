export { loadCheckpoint, saveCheckpoint } from './checkpoint.js';
export type { Stateful } from './encoding.js';
