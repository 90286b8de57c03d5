// Antialiased resizing as PIL and torchvision do it. Each output pixel is a weighted sum of the input pixels near it,
// first along rows and then along columns, so a resize is two matrix products.

import { cat, tensor, type Tensor } from '../core/index.js';

export type Interpolation = 'bilinear' | 'bicubic' | 'nearest';

/** A filter's weight at a distance, and the distance beyond which that is 0. */
export interface Filter {
  support: number;
  weight(distance: number): number;
}

export const FILTERS: Record<'bilinear' | 'bicubic', Filter> = {
  bilinear: { support: 1, weight: (x: number) => 1 - x },
  bicubic: {
    support: 2,
    weight: (x: number) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((-0.5 * x + 2.5) * x - 4) * x + 2),
  },
};

/** Output pixels in one product. Nearly all of the full matrix would be zeros, and a block needs only its own band. */
const BLOCK = 64;

/** Resizes the last two dims. */
export function resample(image: Tensor, [height, width]: readonly number[], interpolation: Interpolation): Tensor {
  const resizeBoth = (source: Tensor, resize: (source: Tensor, size: number) => Tensor) =>
    resize(resize(source, width).transpose(-2, -1), height).transpose(-2, -1).contiguous();
  if (interpolation === 'nearest') return resizeBoth(image, pickNearest);
  return inFloat(image, (values) =>
    resizeBoth(values, (source, size) => filterRows(source, size, FILTERS[interpolation])),
  );
}

/** Runs `compute` in float32 or float64, and rounds the result to the image's dtype. */
export function inFloat(image: Tensor, compute: (values: Tensor) => Tensor): Tensor {
  const result = compute(image.dtype === 'float64' ? image : image.to('float32'));
  if (image.dtype.includes('float')) return result.to(image.dtype);
  return (image.dtype === 'uint8' ? result.clamp(0, 255) : result).round().to(image.dtype);
}

function pickNearest(image: Tensor, size: number): Tensor {
  const scale = image.shape[image.dims - 1] / size;
  const nearest = Array.from({ length: size }, (_, pixel) => Math.floor((pixel + 0.5) * scale));
  return image.indexSelect(-1, nearest);
}

/** The input pixels that one output pixel is made of: the first, and the weights, which add up to 1. */
export function filterWindow(filter: Filter, inputSize: number, size: number, pixel: number) {
  const scale = inputSize / size;
  // Stretching the filter when shrinking lets every input pixel count. That is the antialiasing.
  const filterScale = Math.max(scale, 1);
  const centre = (pixel + 0.5) * scale;
  const start = Math.max(Math.round(centre - filter.support * filterScale), 0);
  const end = Math.min(Math.round(centre + filter.support * filterScale), inputSize);
  const weights = new Float64Array(end - start);
  let total = 0;
  for (let tap = 0; tap < weights.length; tap++) {
    total += weights[tap] = filter.weight(Math.abs(start + tap + 0.5 - centre) / filterScale);
  }
  return { start, weights: weights.map((weight) => weight / total) };
}

function filterRows(image: Tensor, size: number, filter: Filter): Tensor {
  const inputSize = image.shape[image.dims - 1];
  if (inputSize === size) return image;
  const blocks = [];
  for (let first = 0; first < size; first += BLOCK) {
    const count = Math.min(BLOCK, size - first);
    const windows = Array.from({ length: count }, (_, pixel) => filterWindow(filter, inputSize, size, first + pixel));
    const [bandStart, last] = [windows[0].start, windows[count - 1]];
    const band = last.start + last.weights.length - bandStart;
    const values = new Float64Array(count * band);
    windows.forEach(({ start, weights }, pixel) => values.set(weights, pixel * band + start - bandStart));
    const matrix = tensor(values, { shape: [count, band], dtype: image.dtype, device: image.device });
    blocks.push(image.narrow(-1, bandStart, band).matmul(matrix.transpose(0, 1)));
  }
  return cat(blocks, -1);
}
