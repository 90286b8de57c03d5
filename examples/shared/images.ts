// The pictures that the image examples learn from.

import { join } from 'node:path';
import { datasets, type MnistData } from '@weft-ml/framework';

export const IMAGE_FLAGS = { digits: false, data: '' };

/** The kept slice of Fashion-MNIST; or with `digits` MNIST, downloaded once; or the IDX files in the folder `data`. */
export function loadImages({ digits, data }: { digits: boolean; data: string }): Promise<MnistData> {
  if (digits) return datasets.mnist({ root: data || undefined });
  return datasets.fashionMnist({ root: data || join(__dirname, '..', 'data', 'fashion-mnist'), download: false });
}
