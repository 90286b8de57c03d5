// The networks of the model families. architectures.py builds the same ones in PyTorch.

import * as ml from '@weft-ml/framework';

export type Network = ml.Module & { forward(input: ml.Tensor): ml.Tensor };

class Residual extends ml.Module {
  constructor(
    readonly body: Network,
    readonly shortcut: Network = new ml.Identity(),
  ) {
    super();
  }

  forward(x: ml.Tensor): ml.Tensor {
    return this.body.forward(x).add(this.shortcut.forward(x));
  }
}

function convNorm(from: number, to: number, kernel: number, stride = 1, groups = 1): Network {
  const conv = new ml.Conv2d(from, to, kernel, { stride, padding: kernel >> 1, groups, bias: false });
  return new ml.Sequential(conv, new ml.BatchNorm2d(to));
}

function imageClassifier(layers: Network[], width: number, classes: number): Network {
  return new ml.Sequential(...layers, new ml.AdaptiveAvgPool2d(1), new ml.Flatten(), new ml.Linear(width, classes));
}

/** A basic block at each width. All but the first halve the image. */
export function resnet(widths: number[], classes: number): Network {
  const blocks = widths.flatMap((to, i) => {
    const [from, stride] = i === 0 ? [to, 1] : [widths[i - 1], 2];
    const body = new ml.Sequential(convNorm(from, to, 3, stride), new ml.ReLU(), convNorm(to, to, 3));
    return [new Residual(body, i === 0 ? undefined : convNorm(from, to, 1, stride)), new ml.ReLU()];
  });
  return imageClassifier([convNorm(3, widths[0], 3), new ml.ReLU(), ...blocks], widths.at(-1)!, classes);
}

/** MobileNetV2's blocks: two at each width after the stem's, of which the first halves the image. */
export function mobileNet(widths: number[], classes: number): Network {
  const block = (from: number, to: number, stride: number, wide = 4 * from): Network =>
    new ml.Sequential(
      convNorm(from, wide, 1),
      new ml.SiLU(),
      convNorm(wide, wide, 3, stride, wide),
      new ml.SiLU(),
      convNorm(wide, to, 1),
    );
  const blocks = widths.slice(1).flatMap((to, i) => [block(widths[i], to, 2), new Residual(block(to, to, 1))]);
  return imageClassifier([convNorm(3, widths[0], 3, 2), new ml.SiLU(), ...blocks], widths.at(-1)!, classes);
}

function doubleConv(from: number, to: number): Network {
  return new ml.Sequential(convNorm(from, to, 3), new ml.ReLU(), convNorm(to, to, 3), new ml.ReLU());
}

/** One level of a U-Net, around `depth` narrower images of more channels. */
class UNetLevel extends ml.Module {
  readonly encode: Network;
  readonly below: Network;
  readonly decode: Network;

  constructor(from: number, width: number, depth: number) {
    super();
    this.encode = doubleConv(from, width);
    this.below = depth === 1 ? doubleConv(width, 2 * width) : new UNetLevel(width, 2 * width, depth - 1);
    this.decode = doubleConv(3 * width, width);
  }

  forward(x: ml.Tensor): ml.Tensor {
    const skip = this.encode.forward(x);
    const coarse = this.below.forward(ml.maxPool2d(skip, 2));
    return this.decode.forward(ml.cat([skip, ml.interpolate(coarse, { scaleFactor: 2, mode: 'bilinear' })], 1));
  }
}

/** Gives each pixel's logits, with the classes last. */
export class UNet extends ml.Module {
  readonly layers: Network;

  constructor(width: number, depth: number, classes: number) {
    super();
    this.layers = new ml.Sequential(new UNetLevel(3, width, depth), new ml.Conv2d(width, classes, 1));
  }

  forward(images: ml.Tensor): ml.Tensor {
    return this.layers.forward(images).permute(0, 2, 3, 1);
  }
}

export class RecurrentModel extends ml.Module {
  readonly embedding: ml.Embedding;
  readonly recurrent: ml.LSTM | ml.GRU;
  readonly head: ml.Linear;

  constructor(cell: 'LSTM' | 'GRU', vocabulary: number, width: number, numLayers: number) {
    super();
    this.embedding = new ml.Embedding(vocabulary, width);
    this.recurrent = new ml[cell](width, width, { numLayers, batchFirst: true });
    this.head = new ml.Linear(width, vocabulary);
  }

  forward(ids: ml.Tensor): ml.Tensor {
    return this.head.forward(this.recurrent.forward(this.embedding.forward(ids)).output);
  }
}

/** A click model: each field picks a row of one large table, and a small network reads them. */
export function tableModel(rows: number, width: number, fields: number): Network {
  const head = [new ml.Linear(fields * width, 128), new ml.ReLU(), new ml.Linear(128, 2)];
  return new ml.Sequential(new ml.Embedding(rows, width), new ml.Flatten(), ...head);
}
