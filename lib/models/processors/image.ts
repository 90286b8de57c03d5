// The image processors of ViT and ConvNext: resize, crop, rescale and normalize.

import { noGrad, Tensor } from '../../core/index.js';
import { FILTERS } from '../../data/resample.js';
import { describeValue } from '../../core/options.js';
import {
  finite,
  flag,
  formatShape,
  isFloat,
  isPlainObject,
  numberRule,
  oneOf,
  oneOrEach,
  positive,
} from '../../core/rules.js';
import type { Rule } from '../../core/rules.js';
import { resizeAndCrop, type Bitmap, type Side } from './resize.js';
import type { Settings } from './settings.js';

/** One row of the model's input. */
export interface Features {
  values: Float32Array;
  shape: readonly number[];
}

export type ImageFamily = 'ViT' | 'ConvNext';
type Size = number | { height: number; width: number } | { shortest_edge: number };

const side = numberRule('a whole number from 1 to 8192', (n) => Number.isInteger(n) && n >= 1 && n <= 8192);
const DEFAULTS = { ViT: { size: 224, resample: 2 }, ConvNext: { size: 384, resample: 3 } };
/** From this size on, ConvNext squeezes the whole image into the square. */
const CONVNEXT_CROPS_BELOW = 384;

function sizeRule(...forms: string[]): Rule {
  return {
    needs: `${side.needs}, or ${forms.map((form) => `{ ${form} }`).join(' or ')}`,
    accepts(size) {
      if (!isPlainObject(size)) return side.accepts(size);
      const names = Object.keys(size).filter((name) => size[name] !== null);
      return forms.includes(names.sort().join(', ')) && names.every((name) => side.accepts(size[name]));
    },
  };
}

/** Makes a function from `[channels, height, width]` or a batch of such, to a row for each image. */
export function imageProcessor(family: ImageFamily, settings: Settings): (images: unknown) => Features[] {
  const sidesOf = readGeometry(family, settings);
  const filter =
    FILTERS[settings.read('resample', oneOf(2, 3), DEFAULTS[family].resample) === 2 ? 'bilinear' : 'bicubic'];
  const factor = settings.read('rescale_factor', positive, 1 / 255);
  const scale = settings.read('do_rescale', flag, true) ? factor : 1;
  const means = [settings.read<number | number[]>('image_mean', oneOrEach(finite), [0.5, 0.5, 0.5])].flat();
  const deviations = [settings.read<number | number[]>('image_std', oneOrEach(positive), 0.5)].flat();
  const normalizes = settings.read('do_normalize', flag, true);
  settings.read('data_format', oneOf('channels_first'), 'channels_first');
  settings.ignore('do_convert_rgb', 'input_data_format');
  settings.refuseTheRest();

  return (images) =>
    toBitmaps(images).map((bitmap) => {
      const [height, width] = sidesOf(bitmap.shape.slice(1));
      const { values: pixels, shape } = resizeAndCrop(bitmap, height, width, filter);
      const [channels, area] = [Math.max(shape[0], means.length), shape[1] * shape[2]];
      const values = new Float32Array(channels * area);
      for (let channel = 0; channel < channels; channel++) {
        const [mean, deviation] = normalizes ? [means, deviations].map((all) => all[channel] ?? all[0]) : [0, 1];
        // A gray image stands for every channel.
        const from = (channel % shape[0]) * area;
        for (let at = 0; at < area; at++) values[channel * area + at] = (pixels[from + at] * scale - mean) / deviation;
      }
      return { values, shape: [channels, shape[1], shape[2]] };
    });
}

/** Makes a function that says, for an image's height and width, what becomes of each. */
function readGeometry(family: ImageFamily, settings: Settings): (sides: number[]) => Side[] {
  const isViT = family === 'ViT';
  const forms = isViT ? ['height, width', 'shortest_edge'] : ['shortest_edge'];
  const size = settings.read<Size>('size', sizeRule(...forms), DEFAULTS[family].size);
  const cropSize = settings.read<Size>('crop_size', sizeRule('height, width'), 224);
  const isSquare = settings.read('default_to_square', flag, isViT);
  const resizes = settings.read('do_resize', flag, true);
  // ConvNext crops as part of resizing, so for it another crop is left unread, and is refused.
  let crop = isViT && settings.read('do_center_crop', flag, false) ? sidesIn(cropSize) : undefined;
  let [exact, shortest] = typeof size === 'number' && !isSquare ? [undefined, size] : [sidesIn(size), shortestIn(size)];
  if (!isViT) {
    const share = settings.read(
      'crop_pct',
      numberRule('a number from 0.1 to 1', (n) => n >= 0.1 && n <= 1),
      224 / 256,
    );
    const edge = shortest ?? (size as number);
    if (resizes) crop = [edge, edge];
    [exact, shortest] = edge < CONVNEXT_CROPS_BELOW ? [undefined, Math.floor(edge / share)] : [[edge, edge], undefined];
  }
  return (sides) => {
    const scaled = () => sides.map((length) => Math.floor(((shortest as number) * length) / Math.min(...sides)));
    return (resizes ? (exact ?? scaled()) : sides).map((resized, dim) => ({
      resized,
      cropped: crop?.[dim] ?? resized,
    }));
  };
}

function sidesIn(size: Size): number[] | undefined {
  if (typeof size === 'number') return [size, size];
  return 'height' in size && size.height ? [size.height, size.width] : undefined;
}

function shortestIn(size: Size): number | undefined {
  return typeof size === 'object' && 'shortest_edge' in size ? size.shortest_edge : undefined;
}

/** 8-bit gray or RGB pixels, with transparency on white. */
function toBitmaps(images: unknown): Bitmap[] {
  if (!(images instanceof Tensor))
    throw new Error(`needs an image: a tensor, a path or a file's bytes, got ${describeValue(images)}`);
  if (![3, 4].includes(images.dims) || ![1, 3, 4].includes(images.shape[images.dims - 3]) || images.size === 0) {
    throw new Error(
      `needs [channels, height, width] with 1, 3 or 4 channels, or a batch of such, got ${formatShape(images.shape)}`,
    );
  }
  if (!isFloat(images) && images.dtype !== 'uint8')
    throw new Error(`needs a float or uint8 image, got ${images.dtype}`);
  return noGrad(() => {
    let levels = (images.dims === 3 ? images.unsqueeze(0) : images).to('float32');
    if (isFloat(images)) levels = levels.mul(255);
    const [least, most] = [levels.min().item(), levels.max().item()];
    if (!(least >= -0.5 && most < 255.5)) {
      throw new Error(`needs a float image to be from 0 to 1, got values from ${least / 255} to ${most / 255}`);
    }
    if (levels.shape[1] === 4)
      levels = levels
        .narrow(1, 0, 3)
        .sub(255)
        .mul(levels.narrow(1, 3, 1).div(255))
        .add(255);
    const bytes = levels.round().to('uint8');
    return Array.from({ length: bytes.shape[0] }, (_, index) => ({
      values: bytes.select(0, index).toTypedArray() as Uint8Array,
      shape: bytes.shape.slice(1),
    }));
  });
}
