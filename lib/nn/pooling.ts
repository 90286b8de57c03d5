// Layers that resize an image or a signal and have no parameters.
import { adaptiveAvgPool1d, adaptiveAvgPool2d, adaptiveAvgPool3d } from '../core/index.js';
import { adaptiveMaxPool1d, adaptiveMaxPool2d, adaptiveMaxPool3d } from '../core/index.js';
import { avgPool1d, avgPool2d, avgPool3d, interpolate, maxPool1d, maxPool2d, maxPool3d } from '../core/index.js';
import type { AvgPoolOptions, Extent, InterpolateOptions, MaxPoolOptions, Tensor } from '../core/index.js';
import {
  check,
  count,
  either,
  flag,
  nameArguments,
  oneOf,
  oneOrEach,
  optional,
  positive,
  readOptions,
  size,
} from '../core/rules.js';
import type { Schema } from '../core/rules.js';
import type { WindowArguments } from './conv.js';
import { Module } from './module.js';

type PoolOptions = Pick<MaxPoolOptions, 'stride' | 'padding' | 'ceilMode'>;

/** A window that slides over the last `dims` dims. */
export abstract class Pool<Options extends PoolOptions> extends Module {
  readonly kernelSize: Extent;
  protected readonly options: Options;

  protected constructor(
    name: string,
    dims: number,
    kernelSize: Extent,
    args: WindowArguments<Options>,
    own: Schema<Omit<Options, keyof PoolOptions>>,
  ) {
    super();
    this.kernelSize = check(name, 'kernelSize', kernelSize, oneOrEach(size, dims));
    const shared: Schema<PoolOptions> = {
      stride: [oneOrEach(size, dims), kernelSize],
      padding: [oneOrEach(count, dims), 0],
      ceilMode: [flag, false],
    };
    const options = nameArguments<Options>(name, args, ['stride', 'padding']);
    this.options = readOptions(name, options, { ...shared, ...own } as Schema<Options>);
  }

  protected override extraRepr(): string {
    return `kernelSize: ${JSON.stringify(this.kernelSize)}, stride: ${JSON.stringify(this.options.stride)}`;
  }
}

/** The largest value in each window of `[batch, channels, length]`. */
export class MaxPool1d extends Pool<MaxPoolOptions> {
  constructor(kernelSize: Extent, ...rest: WindowArguments<MaxPoolOptions>) {
    super('MaxPool1d', 1, kernelSize, rest, { dilation: [oneOrEach(size, 1), 1] });
  }

  forward(input: Tensor): Tensor {
    return maxPool1d(input, this.kernelSize, this.options);
  }
}

/** The largest value in each window of `[batch, channels, height, width]`. */
export class MaxPool2d extends Pool<MaxPoolOptions> {
  constructor(kernelSize: Extent, ...rest: WindowArguments<MaxPoolOptions>) {
    super('MaxPool2d', 2, kernelSize, rest, { dilation: [oneOrEach(size, 2), 1] });
  }

  forward(input: Tensor): Tensor {
    return maxPool2d(input, this.kernelSize, this.options);
  }
}

/** The mean of each window of `[batch, channels, length]`. */
export class AvgPool1d extends Pool<AvgPoolOptions> {
  constructor(kernelSize: Extent, ...rest: WindowArguments<AvgPoolOptions>) {
    super('AvgPool1d', 1, kernelSize, rest, { countIncludePad: [flag, true] });
  }

  forward(input: Tensor): Tensor {
    return avgPool1d(input, this.kernelSize, this.options);
  }
}

/** The mean of each window of `[batch, channels, height, width]`. */
export class AvgPool2d extends Pool<AvgPoolOptions> {
  constructor(kernelSize: Extent, ...rest: WindowArguments<AvgPoolOptions>) {
    super('AvgPool2d', 2, kernelSize, rest, { countIncludePad: [flag, true] });
  }

  forward(input: Tensor): Tensor {
    return avgPool2d(input, this.kernelSize, this.options);
  }
}

/** The largest value in each window of `[batch, channels, depth, height, width]`. */
export class MaxPool3d extends Pool<MaxPoolOptions> {
  constructor(kernelSize: Extent, ...rest: WindowArguments<MaxPoolOptions>) {
    super('MaxPool3d', 3, kernelSize, rest, { dilation: [oneOrEach(size, 3), 1] });
  }

  forward(input: Tensor): Tensor {
    return maxPool3d(input, this.kernelSize, this.options);
  }
}

/** The mean of each window of `[batch, channels, depth, height, width]`. */
export class AvgPool3d extends Pool<AvgPoolOptions> {
  constructor(kernelSize: Extent, ...rest: WindowArguments<AvgPoolOptions>) {
    super('AvgPool3d', 3, kernelSize, rest, { countIncludePad: [flag, true] });
  }

  forward(input: Tensor): Tensor {
    return avgPool3d(input, this.kernelSize, this.options);
  }
}

/** One size for all dims, or one for each. Null keeps the input's. */
type OutputSize = number | readonly (number | null)[];

/** Pools an input of any size down to `outputSize`. */
export abstract class AdaptivePool extends Module {
  protected constructor(
    name: string,
    dims: number,
    readonly outputSize: OutputSize,
  ) {
    super();
    check(name, 'outputSize', outputSize, oneOrEach(either(count, oneOf(null)), dims));
  }
}

/** Averages a signal of any size, down to `outputSize`. */
export class AdaptiveAvgPool1d extends AdaptivePool {
  constructor(outputSize: OutputSize) {
    super('AdaptiveAvgPool1d', 1, outputSize);
  }

  forward(input: Tensor): Tensor {
    return adaptiveAvgPool1d(input, this.outputSize);
  }
}

/** Averages an image of any size, down to `outputSize`. */
export class AdaptiveAvgPool2d extends AdaptivePool {
  constructor(outputSize: OutputSize) {
    super('AdaptiveAvgPool2d', 2, outputSize);
  }

  forward(input: Tensor): Tensor {
    return adaptiveAvgPool2d(input, this.outputSize);
  }
}

/** Averages a volume of any size, down to `outputSize`. */
export class AdaptiveAvgPool3d extends AdaptivePool {
  constructor(outputSize: OutputSize) {
    super('AdaptiveAvgPool3d', 3, outputSize);
  }

  forward(input: Tensor): Tensor {
    return adaptiveAvgPool3d(input, this.outputSize);
  }
}

/** Takes maxima over a signal of any size, down to `outputSize`. */
export class AdaptiveMaxPool1d extends AdaptivePool {
  constructor(outputSize: OutputSize) {
    super('AdaptiveMaxPool1d', 1, outputSize);
  }

  forward(input: Tensor): Tensor {
    return adaptiveMaxPool1d(input, this.outputSize);
  }
}

/** Takes maxima over an image of any size, down to `outputSize`. */
export class AdaptiveMaxPool2d extends AdaptivePool {
  constructor(outputSize: OutputSize) {
    super('AdaptiveMaxPool2d', 2, outputSize);
  }

  forward(input: Tensor): Tensor {
    return adaptiveMaxPool2d(input, this.outputSize);
  }
}

/** Takes maxima over a volume of any size, down to `outputSize`. */
export class AdaptiveMaxPool3d extends AdaptivePool {
  constructor(outputSize: OutputSize) {
    super('AdaptiveMaxPool3d', 3, outputSize);
  }

  forward(input: Tensor): Tensor {
    return adaptiveMaxPool3d(input, this.outputSize);
  }
}

/** Resizes to `size`, or by `scaleFactor`. */
export class Upsample extends Module {
  private readonly resizing: InterpolateOptions;

  constructor(options: InterpolateOptions) {
    super();
    this.resizing = readOptions<InterpolateOptions>('Upsample', options, {
      size: [optional(oneOrEach(size))],
      scaleFactor: [optional(oneOrEach(positive))],
      mode: [oneOf('nearest', 'linear', 'bilinear', 'bicubic', 'trilinear', 'area'), 'nearest'],
      alignCorners: [optional(flag)],
    });
    if ((this.resizing.size === undefined) === (this.resizing.scaleFactor === undefined)) {
      throw new Error('Upsample: needs exactly one of the options size and scaleFactor');
    }
  }

  forward(input: Tensor): Tensor {
    return interpolate(input, this.resizing);
  }
}
