export type { FilePath } from './checks.js';
export { hubFile, type HubFileOptions } from './hub.js';
export { load, loadMetadata, loadNpy, loadNpz, save, saveNpy, type LoadOptions } from './tensors.js';
