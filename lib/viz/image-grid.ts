// A batch of images as one picture.

import { noGrad, Tensor } from '../core/index.js';
import { library } from '../core/lazy.js';
import { finite, listOf, optional, readOptions, size, text, unchecked } from '../core/rules.js';
import { check, type FilePath } from '../io/checks.js';
import { escapeXml, picturePath, writePicture } from './output.js';

export interface ImageGridOptions {
  /** Ends in `.png` or `.svg`. Default `images.png`. */
  path?: FilePath;
  /** By default the grid is about square. */
  columns?: number;
  /** The factor to enlarge each image by. By default enough to make it about 64 pixels wide. */
  scale?: number;
  /** The values that stand for black and white. By default 0 and 255 for uint8, else the lowest and the highest. */
  range?: readonly [number, number];
  /** A caption for each image. */
  labels?: readonly string[];
  title?: string;
}

const OP = 'imageGrid';
const [GAP, MARGIN, CAPTION, TITLE] = [4, 12, 18, 28];
const MAX_PIXELS = 2 ** 25;

/** Rows of RGB bytes, image after image. */
function toPixels(images: Tensor, range: ImageGridOptions['range']): Uint8Array {
  const values = images.detach().to('cpu').to('float32');
  const finiteValues = values.maskedSelect(values.isFinite());
  const extremes = finiteValues.size > 0 ? [finiteValues.min().item(), finiteValues.max().item()] : [0, 1];
  const [low, high] = range ?? (images.dtype === 'uint8' ? [0, 255] : extremes);
  const bytes = values
    .sub(low)
    .mul(255 / (high - low || 1))
    .clamp(0, 255)
    .round()
    .to('uint8');
  return bytes.expand(-1, 3, -1, -1).permute(0, 2, 3, 1).toTypedArray() as Uint8Array;
}

/** Draws `[n, height, width]` or `[n, 1 or 3, height, width]` images side by side. Resolves to the path. */
export async function imageGrid(images: Tensor, options?: ImageGridOptions): Promise<string> {
  check(images instanceof Tensor, OP, 'needs a tensor of images', images);
  const batch = images.dims === 3 ? images.unsqueeze(1) : images;
  const [count, channels, height, width] = batch.shape;
  const isBatch = batch.dims === 4 && batch.size > 0 && (channels === 1 || channels === 3);
  check(isBatch, OP, 'needs the shape [n, height, width] or [n, 1 or 3, height, width], with no 0', images.shape);
  const {
    columns = 1,
    scale = 1,
    range,
    labels,
    title,
    ...rest
  } = readOptions<ImageGridOptions>(OP, options, {
    path: [unchecked, 'images.png'],
    columns: [size, Math.ceil(Math.sqrt(count))],
    scale: [size, Math.max(1, Math.round(64 / Math.max(height, width)))],
    range: [optional(listOf(finite, 2))],
    labels: [optional(listOf(text, count))],
    title: [optional(text)],
  });
  const path = picturePath(OP, rest.path!);
  const [cellWidth, cellHeight] = [width * scale + GAP, height * scale + GAP + (labels ? CAPTION : 0)];
  const top = MARGIN + (title ? TITLE : 0);
  const canvasWidth = Math.min(columns, count) * cellWidth - GAP + 2 * MARGIN;
  const canvasHeight = Math.ceil(count / columns) * cellHeight - GAP + top + MARGIN;
  check(
    canvasWidth * canvasHeight <= MAX_PIXELS,
    OP,
    `the picture can have at most ${MAX_PIXELS} pixels`,
    canvasWidth * canvasHeight,
  );

  const [pixels, canvas] = [noGrad(() => toPixels(batch, range)), Buffer.alloc(3 * canvasWidth * canvasHeight, 255)];
  const texts = title
    ? [`<text x="${MARGIN}" y="${MARGIN + 14}" font-size="15" font-weight="bold">${escapeXml(title)}</text>`]
    : [];
  for (let image = 0; image < count; image++) {
    const [left, upper] = [MARGIN + (image % columns) * cellWidth, top + Math.floor(image / columns) * cellHeight];
    for (let y = 0; y < height * scale; y++) {
      for (let x = 0; x < width * scale; x++) {
        const from = 3 * ((image * height + Math.floor(y / scale)) * width + Math.floor(x / scale));
        for (let c = 0; c < 3; c++) canvas[3 * ((upper + y) * canvasWidth + left + x) + c] = pixels[from + c];
      }
    }
    const position = `x="${left + (width * scale) / 2}" y="${upper + height * scale + 13}"`;
    if (labels) texts.push(`<text ${position} font-size="11" text-anchor="middle">${escapeXml(labels[image])}</text>`);
  }
  const png = await library('sharp')(canvas, { raw: { width: canvasWidth, height: canvasHeight, channels: 3 } })
    .png()
    .toBuffer();
  const extent = `width="${canvasWidth}" height="${canvasHeight}"`;
  const svg =
    `<svg xmlns="http://www.w3.org/2000/svg" ${extent} viewBox="0 0 ${canvasWidth} ${canvasHeight}" font-family="sans-serif" fill="#1f2937">` +
    `<image ${extent} style="image-rendering:pixelated" href="data:image/png;base64,${png.toString('base64')}"/>` +
    `${texts.join('')}</svg>`;
  return writePicture(OP, path, svg, 1);
}
