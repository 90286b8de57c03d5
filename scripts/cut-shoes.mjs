// Writes examples/data/shoes: the first few shoes of each kind in the Fashion-MNIST slice, as a folder of PNG files.

import { mkdirSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { fashionMnist } from '@weft-ml/framework';
import sharp from 'sharp';

const EACH = 20;
const KINDS = { sandal: 5, sneaker: 7, 'ankle-boot': 9 };

const data = fileURLToPath(new URL('../examples/data', import.meta.url));
const { train } = await fashionMnist({ root: `${data}/fashion-mnist`, download: false });
const samples = Array.from({ length: train.length }, (_, index) => train.get(index));

for (const [kind, label] of Object.entries(KINDS)) {
  mkdirSync(`${data}/shoes/${kind}`, { recursive: true });
  const shoes = samples.filter((sample) => sample[1].item() === label).slice(0, EACH);
  for (const [index, [image]] of shoes.entries()) {
    const pixels = image.mul(255).round().to('uint8').toTypedArray();
    const picture = sharp(pixels, { raw: { width: 28, height: 28, channels: 1 } }).toColourspace('b-w');
    await picture.png({ compressionLevel: 9 }).toFile(`${data}/shoes/${kind}/${index + 1}.png`);
  }
}
