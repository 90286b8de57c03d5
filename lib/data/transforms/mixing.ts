// Transforms of a whole batch, which mix each image and its label with the one before it.

import { oneHot, tensor, Tensor } from '../../core/index.js';
import { onBehalfOf } from '../../core/options.js';
import { Beta } from '../../distributions/gamma.js';
import { check, checkWhole } from '../../io/checks.js';
import { drawSeed, seededRandom } from '../random.js';
import { inFloat } from '../resample.js';
import { inImage } from './degrade.js';
import type { Pair } from './transform.js';

/** Takes class numbers or probabilities, and gives probabilities. It draws from the stream that `manualSeed` sets. */
export type BatchTransform = (images: Tensor, labels: Tensor) => [images: Tensor, labels: Tensor];

export interface MixingOptions {
  /** An image's own share is drawn from `Beta(alpha, alpha)`. Default 1. */
  alpha?: number;
  /** Needed for labels that are class numbers. */
  numClasses?: number;
}

const blend = (batch: Tensor, share: number): Tensor => batch.roll(1, 0).lerp(batch, share);

/** Fades each image into its neighbour. */
export function mixUp(options: MixingOptions = {}): BatchTransform {
  return makeMixing('mixUp', 2, options, (images, share) => [inFloat(images, (values) => blend(values, share)), share]);
}

/** Pastes a rectangle from its neighbour into each image. */
export function cutMix(options: MixingOptions = {}): BatchTransform {
  return makeMixing('cutMix', 3, options, (images, share) => {
    const [random, [height, width]] = [seededRandom(drawSeed()), images.shape.slice(-2)];
    const [rows, columns] = [height, width].map((side): Pair => {
      const [middle, reach] = [Math.floor(random() * side), Math.floor((Math.sqrt(1 - share) * side) / 2)];
      return [Math.max(middle - reach, 0), Math.min(middle + reach, side)];
    });
    const box = inImage(images, rows, columns);
    // The border may have cut the rectangle short.
    const kept = 1 - ((rows[1] - rows[0]) * (columns[1] - columns[0])) / (height * width);
    return [images.clone().set(box, images.slice(...box).roll(1, 0)), kept];
  });
}

/** `mix` gives the images, and how much of each is still its own. */
function makeMixing(
  op: string,
  leastDims: number,
  { alpha = 1, numClasses }: MixingOptions,
  mix: (images: Tensor, share: number) => [Tensor, number],
): BatchTransform {
  check(Number.isFinite(alpha) && alpha > 0, op, 'alpha must be a number above 0', alpha);
  if (numClasses !== undefined) checkWhole(op, 'numClasses', numClasses, 1);
  return (images, labels) => {
    const isBatch = images instanceof Tensor && images.dims >= leastDims && images.size > 0;
    check(isBatch, op, 'needs a batch of images, and then their labels', images);
    check(labels instanceof Tensor, op, 'needs the labels as a tensor', labels);
    const [[count], [rows, classes = numClasses]] = [images.shape, labels.shape];
    if (labels.dims > 2 || rows !== count || classes !== (numClasses ?? classes)) {
      const needs = `[${count}] or [${count}, ${numClasses ?? 'classes'}]`;
      throw new Error(`${op}: needs labels of shape ${needs}, got [${labels.shape.join(', ')}]`);
    }
    check(classes !== undefined, op, 'needs numClasses for labels that are class numbers', numClasses);
    const targets = labels.dims === 2 ? labels : onBehalfOf(op, () => oneHot(labels, classes));
    const [mixed, share] = mix(images, new Beta(tensor(alpha, { device: 'cpu' }), alpha).sample().item());
    return [mixed, blend(targets.dtype.includes('float') ? targets : targets.to('float32'), share)];
  };
}
