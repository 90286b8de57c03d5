// The check that image models make of their input.

import type { Index, Tensor } from '../core/index.js';
import { checkOptions } from '../core/options.js';
import { aTensor, check, formatShape, isFloat } from '../core/rules.js';
import type { ModelInputs } from './model.js';

/** A batch of images, each of `shape`. A dim that has a name in place of a length may have any. */
export function readImages(
  op: string,
  input: Index,
  inputs: ModelInputs | undefined,
  shape: readonly (number | string)[],
): Tensor {
  checkOptions(op, inputs, []);
  const images = check(op, 'the input', input as Tensor, aTensor);
  const fits = (length: number | string, dim: number) => typeof length === 'string' || length === images.shape[dim + 1];
  if (images.dims !== 4 || !shape.every(fits)) {
    throw new Error(`${op}: needs images of shape [batch, ${shape.join(', ')}], got ${formatShape(images.shape)}`);
  }
  if (!isFloat(images)) throw new Error(`${op}: needs float images, as loadProcessor gives them, got ${images.dtype}`);
  return images;
}
