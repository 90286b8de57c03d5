// Transforms that resize, cut or mirror an image.

import { pad, type Tensor } from '../../core/index.js';
import { checkOptions } from '../../core/options.js';
import { check, checkChoice, checkWhole } from '../../io/checks.js';
import { resample, type Interpolation } from '../resample.js';
import { between, checkPositiveRange, checkProbability, makeTransform, randomCorner } from './transform.js';
import type { Pair, Transform } from './transform.js';

/** A number stands for a square, except in `resize`. A pair is `[height, width]`. */
type Size = number | Pair;

const MAX_SIDE = 65_536;
const CROP_ATTEMPTS = 10;

/** Resizes with antialiasing. A number is the new length of the shorter side, and keeps the proportions. */
export function resize(size: Size, options: { interpolation?: Interpolation } = {}): Transform {
  checkOptions('resize', options, ['interpolation']);
  const [interpolation, target] = [checkInterpolation('resize', options.interpolation), checkSize('resize', size)];
  return makeTransform('resize', (image, sides) => {
    const scaled = typeof size === 'number' && sides.map((side) => Math.floor((size * side) / Math.min(...sides)));
    return resample(image, scaled || target, interpolation);
  });
}

/** Cuts out the middle. An image that is too small is padded with zeros. */
export function centerCrop(size: Size): Transform {
  const target = checkSize('centerCrop', size);
  return makeTransform('centerCrop', (image, sides) => {
    const [rows, columns] = sides.map((side, dim) => Math.max(target[dim] - side, 0) / 2);
    const margins = [Math.floor(columns), Math.ceil(columns), Math.floor(rows), Math.ceil(rows)];
    const corner = sides.map((side, dim) => roundHalfToEven(Math.max(side - target[dim], 0) / 2));
    return crop(rows || columns ? pad(image, margins) : image, corner, target);
  });
}

/** Cuts at a random place, after adding `padding` zeros on every side. */
export function randomCrop(size: Size, options: { padding?: number } = {}): Transform {
  checkOptions('randomCrop', options, ['padding']);
  const [target, padding] = [
    checkSize('randomCrop', size),
    checkWhole('randomCrop', 'padding', options.padding ?? 0, 0),
  ];
  return makeTransform('randomCrop', (image, sides, random) => {
    const padded = sides.map((side) => side + 2 * padding);
    if (padded.some((side, dim) => side < target[dim])) {
      throw new Error(`randomCrop: needs an image of at least ${target.join(' × ')}, got ${padded.join(' × ')}`);
    }
    const source = padding ? pad(image, [padding, padding, padding, padding]) : image;
    return crop(source, randomCorner(padded, target, random), target);
  });
}

/** Cuts out a random share `scale` of the area, with a width-to-height `ratio` in a range, and resizes it. */
export function randomResizedCrop(
  size: Size,
  options: { scale?: Pair; ratio?: Pair; interpolation?: Interpolation } = {},
): Transform {
  const op = 'randomResizedCrop';
  checkOptions(op, options, ['scale', 'ratio', 'interpolation']);
  const { scale = [0.08, 1], ratio = [3 / 4, 4 / 3] } = options;
  for (const [name, range] of Object.entries({ scale, ratio })) checkPositiveRange(op, name, range);
  const [interpolation, target] = [checkInterpolation(op, options.interpolation), checkSize(op, size)];
  return makeTransform(op, (image, [height, width], random) => {
    for (let attempt = 0; attempt < CROP_ATTEMPTS; attempt++) {
      const area = height * width * between(scale, random);
      const aspect = ratio[0] * (ratio[1] / ratio[0]) ** random();
      const cut = [Math.sqrt(area / aspect), Math.sqrt(area * aspect)].map(Math.round);
      if (cut[0] < 1 || cut[1] < 1 || cut[0] > height || cut[1] > width) continue;
      return resample(crop(image, randomCorner([height, width], cut, random), cut), target, interpolation);
    }
    // Nothing fitted, so take as much of the middle as the ratio allows.
    const allowed = [Math.min(height, width / ratio[0]), Math.min(width, height * ratio[1])];
    const [rows, columns] = allowed.map((side) => Math.max(Math.round(side), 1));
    return resample(centerCrop([rows, columns])(image), target, interpolation);
  });
}

/** Mirrors left and right with probability `p`. */
export function randomHorizontalFlip(p = 0.5): Transform {
  return randomFlip('randomHorizontalFlip', -1, p);
}

/** Mirrors top and bottom with probability `p`. */
export function randomVerticalFlip(p = 0.5): Transform {
  return randomFlip('randomVerticalFlip', -2, p);
}

function randomFlip(op: string, dim: number, p: number): Transform {
  checkProbability(op, p);
  return makeTransform(op, (image, _, random) => (random() < p ? image.flip([dim]) : image));
}

function crop(image: Tensor, [top, left]: readonly number[], [height, width]: readonly number[]): Tensor {
  return image.narrow(-2, top, height).narrow(-1, left, width);
}

/** Python's `round`, which decides where torchvision cuts when the margin is odd. */
function roundHalfToEven(value: number): number {
  return Number.isInteger(value) ? value : 2 * Math.round(value / 2);
}

function checkSize(op: string, size: Size): number[] {
  const sides = typeof size === 'number' ? [size, size] : size;
  check(Array.isArray(sides) && sides.length === 2, op, 'size must be a number or [height, width]', size);
  return sides.map((side) => checkWhole(op, 'size', side, 1, MAX_SIDE));
}

function checkInterpolation(op: string, interpolation: Interpolation = 'bilinear'): Interpolation {
  return checkChoice(op, 'interpolation', interpolation, ['bilinear', 'bicubic', 'nearest']);
}
