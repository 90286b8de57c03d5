// Antialiased resizing as PIL and torchvision do it. Each output pixel is a weighted sum of the input pixels near it,
// first along rows and then along columns, so a resize is two matrix products.

import { cat, tensor, type Tensor } from '../core/index.js';

export type Interpolation = 'bilinear' | 'bicubic' | 'nearest';

/** Each filter's weight at a distance, and the distance beyond which that is 0. */
const FILTERS = {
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
  const values = image.dtype === 'float64' ? image : image.to('float32');
  const resized = resizeBoth(values, (source, size) => filterRows(source, size, FILTERS[interpolation]));
  if (image.dtype.includes('float')) return resized.to(image.dtype);
  return (image.dtype === 'uint8' ? resized.clamp(0, 255) : resized).round().to(image.dtype);
}

function pickNearest(image: Tensor, size: number): Tensor {
  const scale = image.shape[image.dims - 1] / size;
  const nearest = Array.from({ length: size }, (_, pixel) => Math.floor((pixel + 0.5) * scale));
  return image.indexSelect(-1, nearest);
}

function filterRows(image: Tensor, size: number, filter: (typeof FILTERS)['bilinear']): Tensor {
  const inputSize = image.shape[image.dims - 1];
  if (inputSize === size) return image;
  const scale = inputSize / size;
  // Stretching the filter when shrinking lets every input pixel count. That is the antialiasing.
  const filterScale = Math.max(scale, 1);
  const centre = (pixel: number) => (pixel + 0.5) * scale;
  const windowStart = (pixel: number) => Math.max(Math.round(centre(pixel) - filter.support * filterScale), 0);
  const windowEnd = (pixel: number) => Math.min(Math.round(centre(pixel) + filter.support * filterScale), inputSize);

  const blocks = [];
  for (let start = 0; start < size; start += BLOCK) {
    const count = Math.min(BLOCK, size - start);
    const bandStart = windowStart(start);
    const band = windowEnd(start + count - 1) - bandStart;
    const weights = new Float64Array(band * count);
    for (let pixel = start; pixel < start + count; pixel++) {
      for (let input = windowStart(pixel); input < windowEnd(pixel); input++) {
        const distance = Math.abs(input + 0.5 - centre(pixel)) / filterScale;
        weights[(input - bandStart) * count + pixel - start] = filter.weight(distance);
      }
    }
    const matrix = tensor(weights, { shape: [band, count], dtype: image.dtype, device: image.device });
    blocks.push(image.narrow(-1, bandStart, band).matmul(matrix.div(matrix.sum(0, true))));
  }
  return cat(blocks, -1);
}
