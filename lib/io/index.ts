export type { FilePath } from './checks.js';
export { hubFile, type HubFileOptions } from './hub/index.js';
export { load, loadMetadata, loadNpy, loadNpz, save, saveNpy, type LoadOptions } from './tensors.js';
export { progress, type Progress, type ProgressOptions } from './progress.js';
