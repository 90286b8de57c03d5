// Layers that move pixels or add a border, and have no parameters.
import { fold, pad, pixelShuffle, pixelUnshuffle, unfold } from '../core/index.js';
import type { Extent, FoldOptions, PadOptions, Tensor } from '../core/index.js';
import { anyNumber, check, count, integer, oneOrEach, readOptions, size } from '../core/rules.js';
import { Module } from './module.js';

/** Turns `[..., channels × r², height, width]` into `[..., channels, height × r, width × r]`. */
export class PixelShuffle extends Module {
  constructor(readonly upscaleFactor: number) {
    super();
    check('PixelShuffle', 'upscaleFactor', upscaleFactor, size);
  }

  forward(input: Tensor): Tensor {
    return pixelShuffle(input, this.upscaleFactor);
  }
}

/** Undoes `PixelShuffle`. */
export class PixelUnshuffle extends Module {
  constructor(readonly downscaleFactor: number) {
    super();
    check('PixelUnshuffle', 'downscaleFactor', downscaleFactor, size);
  }

  forward(input: Tensor): Tensor {
    return pixelUnshuffle(input, this.downscaleFactor);
  }
}

function readWindow(name: string, kernelSize: Extent, options: FoldOptions | undefined): FoldOptions {
  const steps = oneOrEach(size, 2);
  check(name, 'kernelSize', kernelSize, steps);
  return readOptions<FoldOptions>(name, options, {
    dilation: [steps, 1],
    padding: [oneOrEach(count, 2), 0],
    stride: [steps, 1],
  });
}

/** Lays the windows of an image side by side: `[batch, channels × taps, windows]`. */
export class Unfold extends Module {
  private readonly window: FoldOptions;

  constructor(
    readonly kernelSize: Extent,
    options?: FoldOptions,
  ) {
    super();
    this.window = readWindow('Unfold', kernelSize, options);
  }

  forward(input: Tensor): Tensor {
    return unfold(input, this.kernelSize, this.window);
  }
}

/** Puts the windows of `Unfold` back in an image, and adds where they overlap. */
export class Fold extends Module {
  private readonly window: FoldOptions;

  constructor(
    readonly outputSize: Extent,
    readonly kernelSize: Extent,
    options?: FoldOptions,
  ) {
    super();
    check('Fold', 'outputSize', outputSize, oneOrEach(size, 2));
    this.window = readWindow('Fold', kernelSize, options);
  }

  forward(input: Tensor): Tensor {
    return fold(input, this.outputSize, this.kernelSize, this.window);
  }
}

/** Pads the last `dims` dims. `padding` is one number for all sides, or left, right, top and bottom. */
export abstract class Padding extends Module {
  readonly padding: number[];

  protected constructor(
    name: string,
    dims: number,
    padding: Extent,
    private readonly filling: PadOptions,
  ) {
    super();
    check(name, 'padding', padding, oneOrEach(integer, 2 * dims));
    this.padding = typeof padding === 'number' ? Array<number>(2 * dims).fill(padding) : [...padding];
  }

  forward(input: Tensor): Tensor {
    return pad(input, this.padding, this.filling);
  }
}

/** Pads a signal with zeros. */
export class ZeroPad1d extends Padding {
  constructor(padding: Extent) {
    super('ZeroPad1d', 1, padding, {});
  }
}

/** Pads an image with zeros. */
export class ZeroPad2d extends Padding {
  constructor(padding: Extent) {
    super('ZeroPad2d', 2, padding, {});
  }
}

/** Pads a signal with `value`. */
export class ConstantPad1d extends Padding {
  constructor(padding: Extent, value: number) {
    super('ConstantPad1d', 1, padding, { value: check('ConstantPad1d', 'value', value, anyNumber) });
  }
}

/** Pads an image with `value`. */
export class ConstantPad2d extends Padding {
  constructor(padding: Extent, value: number) {
    super('ConstantPad2d', 2, padding, { value: check('ConstantPad2d', 'value', value, anyNumber) });
  }
}

/** Pads a signal with its mirror image. */
export class ReflectionPad1d extends Padding {
  constructor(padding: Extent) {
    super('ReflectionPad1d', 1, padding, { mode: 'reflect' });
  }
}

/** Pads an image with its mirror image. */
export class ReflectionPad2d extends Padding {
  constructor(padding: Extent) {
    super('ReflectionPad2d', 2, padding, { mode: 'reflect' });
  }
}

/** Pads a signal by repeating its edges. */
export class ReplicationPad1d extends Padding {
  constructor(padding: Extent) {
    super('ReplicationPad1d', 1, padding, { mode: 'replicate' });
  }
}

/** Pads an image by repeating its edges. */
export class ReplicationPad2d extends Padding {
  constructor(padding: Extent) {
    super('ReplicationPad2d', 2, padding, { mode: 'replicate' });
  }
}

/** Pads a signal by wrapping around. */
export class CircularPad1d extends Padding {
  constructor(padding: Extent) {
    super('CircularPad1d', 1, padding, { mode: 'circular' });
  }
}

/** Pads an image by wrapping around. */
export class CircularPad2d extends Padding {
  constructor(padding: Extent) {
    super('CircularPad2d', 2, padding, { mode: 'circular' });
  }
}
