// Image files as tensors, and a folder of them as a dataset.

import { readdirSync, realpathSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { cat, onesLike, tensor, type DeviceLike, type Tensor } from '../core/index.js';
import { checkOptions } from '../core/options.js';
import { check, checkChoice, checkPath, errorIn, type FilePath } from '../io/checks.js';
import { readWholeFile } from '../io/read.js';
import { Dataset, resolveIndex } from './dataset.js';
import { decodeImage } from './decode-image.js';
import type { Random } from './random.js';
import type { Transform } from './transforms/index.js';

export interface LoadImageOptions {
  /** 3, 1 or 4 channels, whatever the file has. Default 'rgb'. Except in 'rgba', transparency shows white. */
  mode?: 'rgb' | 'gray' | 'rgba';
  device?: DeviceLike;
}

const UNSUPPORTED = 'it is not a PNG, JPEG, WebP, GIF, TIFF or AVIF image. Convert it to one';
const OUT_OF_RANGE = 'its samples are too wide, as float64 is, or its header is damaged. Convert it to float32';
const MODES = ['rgb', 'gray', 'rgba'] as const;
/** The shares of red, green and blue in brightness (ITU-R 601), as PIL and torchvision use. */
const LUMA = [0.299, 0.587, 0.114];

/** Decodes a file, or its bytes, to float32 `[channels, height, width]` from 0 to 1, turned upright. Floats stay as stored. */
export async function loadImage(source: FilePath | Uint8Array, options: LoadImageOptions = {}): Promise<Tensor> {
  const { device } = options;
  const mode = checkChoice('loadImage', 'mode', options.mode ?? 'rgb', MODES);
  const input = source instanceof Uint8Array ? source : checkPath('loadImage', source);
  const decode = () => decodeImage(typeof input === 'string' ? readWholeFile(input) : input);
  const { values, shape, maxValue, isGray } = await withLimitedConcurrency(decode).catch((cause: Error) => {
    cause.message = cause.message
      .replace(/^Input buffer contains unsupported image format.*/s, UNSUPPORTED)
      .replace(/^.*tiff2vips: samples out of range.*/s, OUT_OF_RANGE);
    throw errorIn(typeof input === 'string' ? `loadImage: ${input}` : 'loadImage', cause);
  });

  let image = tensor(values, { shape, device }).permute(2, 0, 1).contiguous().div(maxValue);
  if (mode === 'rgba') return shape[2] === 4 ? image : cat([image, onesLike(image.narrow(0, 0, 1))], 0);
  if (shape[2] === 4) {
    const alpha = image.narrow(0, 3, 1);
    image = image.narrow(0, 0, 3).sub(1).mul(alpha).add(1);
  }
  if (mode === 'rgb') return image;
  return isGray ? image.narrow(0, 0, 1).clone() : image.mul(tensor(LUMA, { shape: [3, 1, 1], device })).sum(0, true);
}

/** The last decode in each of four queues. Decoding a few batches of full-size photos at once would fill the memory. */
const queues = new Array<Promise<unknown>>(4).fill(Promise.resolve());

function withLimitedConcurrency<T>(work: () => Promise<T>): Promise<T> {
  const result = (queues.shift() as Promise<unknown>).then(work);
  // The queue keeps neither the pixels nor the failure.
  const forget = () => {};
  queues.push(result.then(forget, forget));
  return result;
}

export interface ImageFolderOptions extends LoadImageOptions {
  /** Applied to each image. Batching needs it to give them all one size. */
  transform?: Transform;
}

/** Some of these cannot be decoded. They are listed so that they give an error, and are not silently skipped. */
const IMAGE_NAME = /\.(png|jpe?g|jfif|webp|gif|tiff?|avif|heic|heif|bmp|p[pg]m)$/i;

/** Images sorted into one folder for each class, as in `root/cat/1.jpg`. It is async: loop over its loader with `for await`. */
export class ImageFolder extends Dataset<Promise<[image: Tensor, label: number]>> {
  /** The folders' names, sorted. A label is an index into them. */
  readonly classes: string[];
  readonly samples: { path: string; label: number }[];
  readonly #transform?: Transform;
  readonly #options: LoadImageOptions;

  constructor(root: FilePath, options: ImageFolderOptions = {}) {
    super();
    checkOptions('ImageFolder', options, ['transform', 'mode', 'device']);
    const { transform, ...imageOptions } = options;
    check(!transform || typeof transform === 'function', 'ImageFolder', 'transform must be a function', transform);
    checkChoice('ImageFolder', 'mode', options.mode ?? 'rgb', MODES);
    this.#transform = transform;
    this.#options = imageOptions;
    const folder = checkPath('ImageFolder', root);
    try {
      this.classes = visibleNames(folder).filter((name) => isFolder(join(folder, name)));
      if (this.classes.length === 0) throw new Error('needs a folder inside it for each class, as in cat/1.jpg');
      this.samples = this.classes.flatMap((name, label) => {
        const paths = imagesUnder(join(folder, name), [realpathSync(folder)]);
        if (paths.length === 0) throw new Error(`the class folder '${name}' holds no images`);
        return paths.map((path) => ({ path, label }));
      });
    } catch (cause) {
      throw errorIn(`ImageFolder: ${folder}`, cause);
    }
  }

  get length(): number {
    return this.samples.length;
  }

  async get(index: number, random?: Random): Promise<[image: Tensor, label: number]> {
    const { path, label } = this.samples[resolveIndex('ImageFolder.get', index, this.length)];
    const image = await loadImage(path, this.#options);
    try {
      return [this.#transform ? this.#transform(image, random) : image, label];
    } catch (cause) {
      throw errorIn(`ImageFolder: ${path}`, cause);
    }
  }
}

/** Leaves out what operating systems and editors add: `.DS_Store`, `._1.jpg`, `.ipynb_checkpoints`, `__MACOSX`. */
function visibleNames(folder: string): string[] {
  return readdirSync(folder)
    .filter((name) => !name.startsWith('.') && name !== '__MACOSX')
    .sort();
}

function isFolder(path: string): boolean {
  return statSync(path, { throwIfNoEntry: false })?.isDirectory() ?? false;
}

/** `ancestors` are the real paths of the folders above, which a symbolic link may lead back to. */
function imagesUnder(folder: string, ancestors: string[]): string[] {
  const real = realpathSync(folder);
  if (ancestors.includes(real)) return [];
  return visibleNames(folder).flatMap((name) => {
    const path = join(folder, name);
    if (isFolder(path)) return imagesUnder(path, [...ancestors, real]);
    return IMAGE_NAME.test(name) ? [path] : [];
  });
}
