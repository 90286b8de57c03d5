import { fashionMnist, mnist } from './mnist.js';

export { loadWav, type LoadedWav, type LoadWavOptions } from './audio/index.js';
export type { Collated } from './collate.js';
export { readCsv, type CsvOptions, type CsvTable } from './csv/index.js';
export { ConcatDataset, Dataset, randomSplit, Subset, TensorDataset, type DatasetLike } from './dataset.js';
export { ImageFolder, loadImage, type ImageFolderOptions, type LoadImageOptions } from './image.js';
export { readJsonl, type JsonlOptions } from './jsonl.js';
export { DataLoader, type DataLoaderOptions, type DataLoaderState } from './loader.js';
export { fashionMnist, type MnistData, type MnistOptions } from './mnist.js';
export type { Random } from './random.js';
export { WeightedRandomSampler } from './samplers.js';
export { IterableDataset } from './stream.js';
export * as transforms from './transforms/index.js';
export type { BatchTransform, Transform } from './transforms/index.js';

/** Well-known data sets, read from a folder or downloaded once. */
export const datasets = { mnist, fashionMnist };
