// Transforms of each pixel's colour.

import { tensor, where, type Tensor } from '../../core/index.js';
import { check } from '../../io/checks.js';
import { permutation } from '../random.js';
import { inFloat } from '../resample.js';
import {
  between,
  checkProbability,
  isPair,
  makeTransform,
  perChannel,
  type Pair,
  type Transform,
} from './transform.js';

/** `(image - mean) / std`, with one value for each channel or one for all. */
export function normalize(mean: number | readonly number[], std: number | readonly number[]): Transform {
  const [means, deviations] = [[mean].flat(), [std].flat()];
  check(means.every(Number.isFinite), 'normalize', 'mean must be finite numbers', mean);
  const positive = deviations.every((value) => Number.isFinite(value) && value > 0);
  check(positive, 'normalize', 'std must be numbers above 0', std);
  return makeTransform('normalize', (image) => {
    check(image.dtype.includes('float'), 'normalize', 'needs a float image, such as pixels.div(255)', image.dtype);
    return image.sub(perChannel('normalize', means, image)).div(perChannel('normalize', deviations, image));
  });
}

/** A number is the largest change either way, and a pair is the range to draw from. */
export interface ColorJitterOptions {
  /** Factors around 1. */
  brightness?: number | Pair;
  contrast?: number | Pair;
  saturation?: number | Pair;
  /** A turn of the colour wheel, within ±0.5. */
  hue?: number | Pair;
}

const ADJUSTMENTS = {
  brightness: (image: Tensor, factor: number) => image.mul(factor),
  contrast: (image: Tensor, factor: number) => gray(image).mean([-3, -2, -1], true).lerp(image, factor),
  saturation: (image: Tensor, factor: number) => gray(image).lerp(image, factor),
  hue: turnHue,
};

/** Changes brightness, contrast, saturation and hue by random amounts, in a random order. */
export function colorJitter(options: ColorJitterOptions = {}): Transform {
  const steps = Object.entries(ADJUSTMENTS).flatMap(([name, adjust]) => {
    const given = options[name as keyof ColorJitterOptions] ?? 0;
    const [centre, least, most] = name === 'hue' ? [0, -0.5, 0.5] : [1, 0, Infinity];
    const range = typeof given === 'number' ? [Math.max(centre - given, least), centre + given] : given;
    const valid = isPair(range) && least <= range[0] && range[0] <= range[1] && range[1] <= most;
    const needs =
      name === 'hue' ? 'a number from 0 to 0.5, or [low, high] within ±0.5' : 'a number or [low, high], not below 0';
    check(valid, 'colorJitter', `${name} must be ${needs}`, given);
    return range.every((end) => end === centre) ? [] : [{ adjust, range }];
  });
  return makeTransform('colorJitter', (image, _, random) =>
    asShades('colorJitter', image, (shades) =>
      Array.from(permutation(steps.length, random), (i) => steps[i]).reduce(
        (result, { adjust, range }) => adjust(result, between(range, random)).clamp(0, 1),
        shades,
      ),
    ),
  );
}

/** Turns the image gray with probability `p`. It keeps its number of channels. */
export function randomGrayscale(p = 0.1): Transform {
  checkProbability('randomGrayscale', p);
  return makeTransform('randomGrayscale', (image, _, random) =>
    asShades('randomGrayscale', image, (shades) =>
      random() < p ? gray(shades).expand(shades.shape).contiguous() : shades,
    ),
  );
}

/** Runs `change` on values from 0 to 1. */
function asShades(op: string, image: Tensor, change: (shades: Tensor) => Tensor): Tensor {
  const { dtype, shape } = image;
  check(dtype === 'uint8' || dtype.includes('float'), op, 'needs a float or uint8 image', dtype);
  if (shape.at(-3) !== 1 && shape.at(-3) !== 3) {
    throw new Error(`${op}: needs an image of [..., 1 or 3, height, width], got [${shape.join(', ')}]`);
  }
  return inFloat(image, (values) => (dtype === 'uint8' ? change(values.div(255)).mul(255) : change(values)));
}

function forChannels(values: number[], { dtype, device }: Tensor): Tensor {
  return tensor(values, { shape: [3, 1, 1], dtype, device });
}

/** Luma, by ITU-R 601. */
function gray(image: Tensor): Tensor {
  return image.shape.at(-3) === 1 ? image : image.mul(forChannels([0.2989, 0.587, 0.114], image)).sum(-3, true);
}

/** A turn keeps each pixel's highest and lowest value. Hue is counted in sixths of the wheel here. */
function turnHue(image: Tensor, turn: number): Tensor {
  if (image.shape.at(-3) === 1) return image;
  const [[red, green, blue], highest] = [image.chunk(3, -3), image.max(-3, true)];
  const chroma = highest.sub(image.min(-3, true));
  const sector = (a: Tensor, b: Tensor, centre: number) =>
    a
      .sub(b)
      .div(chroma.maskedFill(chroma.eq(0), 1))
      .add(centre);
  const unlessRed = where(highest.eq(green), sector(blue, red, 2), sector(red, green, 4));
  const hue = where(highest.eq(red), sector(green, blue, 0), unlessRed).add(6 * turn);
  const phase = hue.add(forChannels([5, 3, 1], image)).remainder(6);
  return highest.sub(chroma.mul(phase.minimum(phase.neg().add(4)).clamp(0, 1)));
}
