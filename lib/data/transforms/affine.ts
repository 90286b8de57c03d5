// Transforms that turn, shift, scale and shear an image. Each output pixel looks up where it came from.

import { affineGrid, cat, gridSample, onesLike, tensor, type Tensor } from '../../core/index.js';
import { check, checkChoice, checkFlag } from '../../io/checks.js';
import { inFloat } from '../resample.js';
import { between, checkChannelValues, checkPositiveRange, isPair, makeTransform, perChannel } from './transform.js';
import type { Pair, Transform } from './transform.js';

export interface WarpOptions {
  /** Default `'nearest'`. */
  interpolation?: 'nearest' | 'bilinear';
  /** `[x, y]` from the top left corner. By default the middle. */
  center?: Pair;
  /** What comes in from outside the image: a number, or one for each channel. Default 0. */
  fill?: number | readonly number[];
}

export interface AffineOptions extends WarpOptions {
  /** The largest shift, as shares of `[width, height]`. */
  translate?: Pair;
  scale?: Pair;
  /** In degrees, like the rotation. Four numbers are a range along x and then one along y. */
  shear?: number | Pair | readonly [number, number, number, number];
}

/** Maps an output pixel to its source: `[[a, b, x], [c, d, y]]`, with both measured in pixels from the middle. */
type Lookup = number[][];

const RADIANS = Math.PI / 180;

/** Turns anticlockwise by an angle within ±`degrees`, or in `[low, high]`. `expand` makes room for the corners. */
export function randomRotation(degrees: number | Pair, options: WarpOptions & { expand?: boolean } = {}): Transform {
  const op = 'randomRotation';
  const [angles, warp] = [checkAngles(op, 'degrees', degrees), makeWarp(op, options)];
  const expand = checkFlag(op, 'expand', options.expand ?? false);
  if (expand && options.center) throw new Error(`${op}: expand turns about the middle, so it takes no center`);
  return makeTransform(op, (image, sides, random) => {
    const lookup = lookupFor(sides, options.center, { angle: -between(angles, random) });
    return warp(image, lookup, expand ? boundingBox(sides, lookup) : sides);
  });
}

/** Turns clockwise, as torchvision's does, and shifts, scales and shears, each by a random amount. */
export function randomAffine(degrees: number | Pair, options: AffineOptions = {}): Transform {
  const op = 'randomAffine';
  const { translate = [0, 0], scale = [1, 1], shear = 0 } = options;
  const [angles, warp] = [checkAngles(op, 'degrees', degrees), makeWarp(op, options)];
  const areShares = isPair(translate) && translate.every((share) => share >= 0 && share <= 1);
  check(areShares, op, 'translate must be two shares from 0 to 1', translate);
  checkPositiveRange(op, 'scale', scale);
  const byAxis = Array.isArray(shear) && shear.length === 4 ? [shear.slice(0, 2), shear.slice(2)] : [shear, 0];
  const shears = byAxis.map((range) => checkAngles(op, 'shear', range));
  return makeTransform(op, (image, sides, random) => {
    const lookup = lookupFor(sides, options.center, {
      angle: between(angles, random),
      shift: translate.map((share, axis) => Math.round(between([-share, share], random) * sides[1 - axis])),
      scale: between(scale, random),
      shear: shears.map((range) => between(range, random)),
    });
    return warp(image, lookup, sides);
  });
}

function checkAngles(op: string, name: string, given: unknown): Pair {
  const range = typeof given === 'number' ? [-given, given] : given;
  check(isPair(range) && range[0] <= range[1], op, `${name} must be a number of 0 or more, or [low, high]`, given);
  return range;
}

/** The inverse of: shear along x and y, turn and scale, all about the centre, and then shift. */
function lookupFor(
  [height, width]: number[],
  center: Pair | undefined,
  { angle = 0, shift = [0, 0], scale = 1, shear = [0, 0] },
): Lookup {
  const [turn, shearX, shearY] = [angle, ...shear].map((degrees) => degrees * RADIANS);
  const [a, c] = [Math.cos, Math.sin].map((wave) => wave(turn - shearY) / Math.cos(shearY));
  const [b, d] = [-a * Math.tan(shearX) - Math.sin(turn), Math.cos(turn) - c * Math.tan(shearX)];
  const centre = center ? [center[0] - width / 2, center[1] - height / 2] : [0, 0];
  const [x, y] = centre.map((position, axis) => position + shift[axis]);
  // Shears and turns keep areas, so the determinant is 1.
  return [
    [d, -b],
    [-c, a],
  ].map(([u, v], axis) => [u / scale, v / scale, centre[axis] - (u * x + v * y) / scale]);
}

/** The size that holds a turned image. It grows by whole pixels on both sides, except in a quarter turn. */
function boundingBox([height, width]: number[], [[cos, sin]]: Lookup): number[] {
  const SLACK = 1e-4;
  if (Math.abs(cos) < 1e-12) return [width, height];
  return [
    [height, width],
    [width, height],
  ].map(([own, other]) => {
    const growth = (Math.abs(cos) * own + Math.abs(sin) * other - own) / 2;
    return own + 2 * Math.ceil(growth - SLACK);
  });
}

function makeWarp(op: string, { interpolation = 'nearest', center, fill = 0 }: WarpOptions) {
  const mode = checkChoice(op, 'interpolation', interpolation, ['nearest', 'bilinear']);
  check(center === undefined || isPair(center), op, 'center must be [x, y]', center);
  const fills = checkChannelValues(op, 'fill', fill);
  return (image: Tensor, lookup: Lookup, [rows, columns]: number[]): Tensor =>
    inFloat(image, (values) => {
      const [{ dtype, device, shape }, [height, width]] = [values, values.shape.slice(-2)];
      // `affineGrid` measures both images from -1 to 1.
      const theta = lookup.map(([u, v, offset], axis) =>
        [u * columns, v * rows, 2 * offset].map((n) => n / [width, height][axis]),
      );
      const grid = affineGrid(tensor([theta], { dtype, device }), [1, 1, rows, columns]);
      // One more plane, of ones, tells how much of each output pixel lies on the image.
      const planes = values.reshape([1, -1, height, width]);
      const sampled = gridSample(cat([planes, onesLike(planes.narrow(1, 0, 1))], 1), grid, { mode }).squeeze(0);
      const [moved, cover] = sampled.split([planes.shape[1], 1]);
      const background = perChannel(op, fills, values);
      const result = moved.reshape([...shape.slice(0, -2), rows, columns]);
      return result.mul(cover.squeeze(0)).add(cover.squeeze(0).neg().add(1).mul(background));
    });
}
