// Image files to pixels, through sharp.

import { library } from '../core/lazy.js';

export interface Pixels {
  /** `[height, width, channels]`, where the channels are RGB or RGBA. */
  values: Uint8Array | Float32Array;
  shape: number[];
  /** The value of white. */
  maxValue: number;
  /** Whether the file has one colour channel, which `values` repeats. */
  isGray: boolean;
}

type Image = ReturnType<ReturnType<typeof library<'sharp'>>>;

/** libvips's names for sample types, and NumPy's. */
const SAMPLE_TYPES: Partial<Record<string, string>> = {
  char: 'int8',
  short: 'int16',
  int: 'int32',
  uint: 'uint32',
  float: 'float32',
};
/** The number of colour channels in each of libvips's colour spaces that does not have 3. */
const COLOUR_CHANNELS: Partial<Record<string, number>> = { 'b-w': 1, grey16: 1, cmyk: 4 };
/** These have a fixed range whatever their sample type, and libvips converts them to RGB. */
const DEVICE_INDEPENDENT = ['lab', 'labs', 'xyz'];

export async function decodeImage(bytes: Uint8Array): Promise<Pixels> {
  // Colour profiles are ignored, as they were by PIL when the pretrained models were trained.
  const image = library('sharp')(bytes, { autoOrient: true, ignoreIcc: true, failOn: 'error' });
  const { depth, space, channels } = await image.metadata();
  const colours = COLOUR_CHANNELS[space] ?? 3;
  if (channels > colours + 1) {
    throw new Error(`needs gray or colour, with alpha at most, got ${channels} bands. Save them as an .npy`);
  }
  const isGray = colours === 1;
  if (depth === 'uchar' || depth === 'ushort' || DEVICE_INDEPENDENT.includes(space)) {
    const maxValue = depth === 'ushort' ? 65535 : 255;
    if (space === 'cmyk') return { ...(await decodeCmyk(image, maxValue)), maxValue, isGray };
    return {
      ...(await readPixels(image, depth === 'ushort' ? 'rgb16' : 'srgb', depth !== 'ushort')),
      maxValue,
      isGray,
    };
  }
  if (depth === 'float' && (space === 'b-w' || space === 'scrgb')) {
    const pixels = isGray ? await decodeFloatGray(image, channels === 2) : await readPixels(image, space);
    return { ...pixels, maxValue: 1, isGray };
  }
  // libvips widens gray float16 to float32, but labels it as 16-bit gray, which sharp would round to whole numbers.
  const type = depth === 'float' && space === 'grey16' ? 'float16' : (SAMPLE_TYPES[depth] ?? depth);
  throw new Error(
    `needs samples of uint8, uint16, or float32 in gray or RGB, got ${type} in ${space}. ` +
      'Convert the image, or save it as an .npy',
  );
}

/** sharp changes no value of an image that is already in `space`. */
async function readPixels(image: Image, space: string, asBytes = false): Promise<Pick<Pixels, 'values' | 'shape'>> {
  const output = image.toColourspace(space).raw({ depth: asBytes ? 'uchar' : 'float' });
  const { data, info } = await output.toBuffer({ resolveWithObject: true });
  const values = asBytes ? data : new Float32Array(data.buffer, data.byteOffset, data.length / 4);
  return { values, shape: [info.height, info.width, info.channels] };
}

/** sharp's own conversion to RGB would round floats to whole numbers, and it gives a gray image one band at a time. */
async function decodeFloatGray(image: Image, hasAlpha: boolean) {
  const alpha = hasAlpha ? await readPixels(image.clone().extractChannel(1), 'b-w') : undefined;
  const gray = await readPixels(image, 'b-w');
  const channels = alpha ? 4 : 3;
  const values = new Float32Array(channels * gray.values.length).map(
    (_, at) => (alpha && at % 4 === 3 ? alpha : gray).values[Math.floor(at / channels)],
  );
  return { values, shape: [gray.shape[0], gray.shape[1], channels] };
}

/** sharp would apply a printing profile. PIL takes each ink as the absence of one colour, and so does this. */
async function decodeCmyk(image: Image, maxValue: number) {
  const { values: inks, shape } = await readPixels(image.pipelineColourspace('cmyk'), 'cmyk', maxValue === 255);
  const [height, width, bands] = shape;
  const channels = bands - 1;
  const values = new Float32Array(height * width * channels).map((_, at) => {
    const [pixel, channel] = [bands * Math.floor(at / channels), at % channels];
    if (channel === 3) return inks[pixel + 4];
    return Math.round(((maxValue - inks[pixel + channel]) * (maxValue - inks[pixel + 3])) / maxValue);
  });
  return { values, shape: [height, width, channels] };
}
