// Transforms that take detail away.

import { pad, tensor, type Tensor } from '../../core/index.js';
import { check } from '../../io/checks.js';
import type { Random } from '../random.js';
import { inFloat } from '../resample.js';
import {
  between,
  checkChannelValues,
  checkPositiveRange,
  checkProbability,
  isPair,
  makeTransform,
} from './transform.js';
import { perChannel, randomCorner, type Pair, type Transform } from './transform.js';

/** Blurs by a `sigma` drawn from a range. `kernelSize` is odd: one number, or `[width, height]` as in torchvision. */
export function gaussianBlur(kernelSize: number | Pair, sigma: number | Pair = [0.1, 2]): Transform {
  const op = 'gaussianBlur';
  const sizes = typeof kernelSize === 'number' ? [kernelSize, kernelSize] : kernelSize;
  check(
    isPair(sizes) && sizes.every((size) => size % 2 === 1),
    op,
    'kernelSize must be one or two odd numbers',
    kernelSize,
  );
  const range = checkPositiveRange(op, 'sigma', typeof sigma === 'number' ? [sigma, sigma] : sigma);
  const [across, down] = sizes.map((size) => (size - 1) / 2);
  return makeTransform(op, (image, [height, width], random) => {
    if (down >= height || across >= width) {
      throw new Error(
        `${op}: needs an image larger than ${down} × ${across}, half the kernel, got ${height} × ${width}`,
      );
    }
    const spread = between(range, random);
    return inFloat(image, (values) => {
      const padded = pad(values.reshape([-1, 1, height, width]), [across, across, down, down], { mode: 'reflect' });
      // The kernel is a row times a column, so two thin passes do.
      const [row, column] = sizes.map((size) => bellCurve(size, spread, values));
      return padded
        .conv2d(row.reshape([1, 1, 1, -1]))
        .conv2d(column.reshape([1, 1, -1, 1]))
        .reshape(values.shape);
    });
  });
}

function bellCurve(size: number, sigma: number, { dtype, device }: Tensor): Tensor {
  const heights = Array.from({ length: size }, (_, tap) => Math.exp(-(((tap - (size - 1) / 2) / sigma) ** 2) / 2));
  const total = heights.reduce((a, b) => a + b);
  return tensor(
    heights.map((height) => height / total),
    { dtype, device },
  );
}

export interface ErasingOptions {
  /** Default 0.5. */
  p?: number;
  /** The share of the area. Default `[0.02, 0.33]`. */
  scale?: Pair;
  /** Height over width. Default `[0.3, 3.3]`. */
  ratio?: Pair;
  /** A number, one for each channel, or `'random'` for normal noise. Default 0. */
  value?: number | readonly number[] | 'random';
}

const ERASING_ATTEMPTS = 10;

/** Overwrites a random rectangle in a copy of the image. */
export function randomErasing(options: ErasingOptions = {}): Transform {
  const op = 'randomErasing';
  const { p = 0.5, scale = [0.02, 0.33], ratio = [0.3, 3.3], value = 0 } = options;
  checkProbability(op, p);
  check(
    isPair(scale) && 0 <= scale[0] && scale[0] <= scale[1] && scale[1] <= 1,
    op,
    'scale must be [low, high], from 0 to 1',
    scale,
  );
  checkPositiveRange(op, 'ratio', ratio);
  const fills = value === 'random' ? undefined : checkChannelValues(op, 'value', value);
  return makeTransform(op, (image, [height, width], random) => {
    check(fills !== undefined || image.dtype.includes('float'), op, "value 'random' needs a float image", image.dtype);
    const filling = fills && perChannel(op, fills, image);
    if (random() >= p) return image;
    for (let attempt = 0; attempt < ERASING_ATTEMPTS; attempt++) {
      const [area, aspect] = [height * width * between(scale, random), ratio[0] * (ratio[1] / ratio[0]) ** random()];
      const [rows, columns] = [Math.sqrt(area * aspect), Math.sqrt(area / aspect)].map(Math.round);
      if (rows >= height || columns >= width) continue;
      const [top, left] = randomCorner([height, width], [rows, columns], random);
      const patch = filling ?? noise([...image.shape.slice(-3, -2), rows, columns], image, random);
      return image.clone().set(inImage(image, [top, top + rows], [left, left + columns]), patch);
    }
    return image;
  });
}

/** The index of some rows and columns of every plane. */
export function inImage({ dims }: Tensor, rows: Pair, columns: Pair): (Pair | null)[] {
  return [...Array<null>(dims - 2).fill(null), rows, columns];
}

/** By the Box-Muller transform, so that it comes from the sample's own stream. */
function noise(shape: number[], { dtype, device }: Tensor, random: Random): Tensor {
  const values = new Float32Array(shape.reduce((a, b) => a * b));
  const normal = () => Math.sqrt(-2 * Math.log1p(-random())) * Math.cos(2 * Math.PI * random());
  return tensor(values.map(normal), { shape, dtype, device });
}
