// Convolution layers. Inputs are `[batch, channels, ...space]`.
import { conv1d, conv2d, conv3d, convTranspose1d, convTranspose2d, convTranspose3d, pad } from '../core/index.js';
import type { ConvTransposeOptions, Extent, PadOptions, Tensor } from '../core/index.js';
import {
  check,
  count,
  either,
  flag,
  formatShape,
  nameArguments,
  oneOf,
  oneOrEach,
  readOptions,
  size,
} from '../core/rules.js';
import type { Schema } from '../core/rules.js';
import { fanInParameter } from './linear.js';
import { Module } from './module.js';
import { LAYER_SCHEMA } from './parameter.js';
import type { LayerOptions, Parameter, WithDefaults } from './parameter.js';

interface SharedOptions extends LayerOptions {
  stride?: Extent;
  dilation?: Extent;
  groups?: number;
  bias?: boolean;
}

export interface ConvLayerOptions extends SharedOptions {
  /** `'same'` keeps the input's size and needs a stride of 1; `'valid'` is 0. */
  padding?: Extent | 'same' | 'valid';
  paddingMode?: 'zeros' | 'reflect' | 'replicate' | 'circular';
}

export interface ConvTransposeLayerOptions extends SharedOptions {
  padding?: Extent;
  /** Added to one side of the output, to choose among the sizes that a strided convolution maps to the input's. */
  outputPadding?: Extent;
}

/** What follows the kernel size: `stride, padding`, an options object, or both. */
export type WindowArguments<Options, Padding = Extent> =
  | [options?: Options]
  | [stride: Extent | undefined, options?: Options]
  | [stride: Extent | undefined, padding: Padding, options?: Options];

type ConvArguments = WindowArguments<ConvLayerOptions, ConvLayerOptions['padding']>;

function perDim(extent: Extent, dims: number): number[] {
  return typeof extent === 'number' ? Array<number>(dims).fill(extent) : [...extent];
}

function sharedSchema(dims: number): Schema<WithDefaults<SharedOptions>> {
  const steps = oneOrEach(size, dims);
  return { stride: [steps, 1], dilation: [steps, 1], groups: [size, 1], bias: [flag, true], ...LAYER_SCHEMA };
}

/** The parameters and settings that plain and transposed convolutions share. */
export abstract class ConvBase extends Module {
  weight: Parameter;
  bias: Parameter | undefined;
  readonly kernelSize: number[];
  readonly stride: number[];
  readonly dilation: number[];
  readonly groups: number;

  protected constructor(
    { name, dims, transposed }: { name: string; dims: number; transposed: boolean },
    readonly inChannels: number,
    readonly outChannels: number,
    kernelSize: Extent,
    settings: WithDefaults<SharedOptions>,
  ) {
    super();
    check(name, 'inChannels', inChannels, size);
    check(name, 'outChannels', outChannels, size);
    this.kernelSize = perDim(check(name, 'kernelSize', kernelSize, oneOrEach(size, dims)), dims);
    this.stride = perDim(settings.stride, dims);
    this.dilation = perDim(settings.dilation, dims);
    this.groups = settings.groups;
    if (inChannels % this.groups !== 0 || outChannels % this.groups !== 0) {
      throw new Error(
        `${name}: groups (${this.groups}) must divide the channels, got ${inChannels} and ${outChannels}`,
      );
    }
    const [rows, columns] = transposed ? [inChannels, outChannels] : [outChannels, inChannels];
    const filter = [columns / this.groups, ...this.kernelSize];
    const fanIn = filter.reduce((a, b) => a * b);
    this.weight = fanInParameter([rows, ...filter], fanIn, settings);
    this.bias = settings.bias ? fanInParameter([outChannels], fanIn, settings) : undefined;
  }

  protected override extraRepr(): string {
    const window = `kernelSize: ${formatShape(this.kernelSize)}, stride: ${formatShape(this.stride)}`;
    return `${this.inChannels}, ${this.outChannels}, ${window}`;
  }
}

/** A convolution over any number of spatial dims. */
export abstract class Conv extends ConvBase {
  private readonly convOptions: { stride: number[]; padding: number[]; dilation: number[]; groups: number };
  /** Set if the input must be padded first, because the op pads only with zeros, and equally on both sides. */
  private readonly prePadding: { amounts: number[]; mode: PadOptions['mode'] } | undefined;

  protected constructor(dims: number, inChannels: number, outChannels: number, kernel: Extent, args: ConvArguments) {
    const name = `Conv${dims}d`;
    const settings = readOptions<WithDefaults<ConvLayerOptions>>(
      name,
      nameArguments(name, args, ['stride', 'padding']),
      {
        ...sharedSchema(dims),
        padding: [either(oneOrEach(count, dims), oneOf('same', 'valid')), 0],
        paddingMode: [oneOf('zeros', 'reflect', 'replicate', 'circular'), 'zeros'],
      },
    );
    super({ name, dims, transposed: false }, inChannels, outChannels, kernel, settings);
    const { stride, dilation, groups } = this;
    const { padding, paddingMode } = settings;
    if (padding === 'same' && stride.some((step) => step !== 1)) {
      throw new Error(`${name}: padding 'same' needs a stride of 1, got ${formatShape(stride)}`);
    }
    const perSide =
      padding === 'same'
        ? this.kernelSize.map((length, i) => (dilation[i] * (length - 1)) / 2)
        : perDim(padding === 'valid' ? 0 : padding, dims);
    if (paddingMode !== 'zeros' || !perSide.every(Number.isInteger)) {
      const amounts = perSide.toReversed().flatMap((side) => [Math.floor(side), Math.ceil(side)]);
      this.prePadding = { amounts, mode: paddingMode === 'zeros' ? 'constant' : paddingMode };
    }
    this.convOptions = { stride, padding: this.prePadding ? perDim(0, dims) : perSide, dilation, groups };
  }

  forward(input: Tensor): Tensor {
    return this.convolve(input, this.weight, this.bias);
  }

  /** @internal Slides other filters as it does its own. */
  convolve(input: Tensor, weight: Tensor, bias?: Tensor): Tensor {
    return this.convolver()(input, weight, bias);
  }

  /** @internal `convolve` as a function that does not keep this layer's weights alive. */
  convolver(): (input: Tensor, weight: Tensor, bias?: Tensor) => Tensor {
    const [options, before] = [this.convOptions, this.prePadding];
    const convolve = [conv1d, conv2d, conv3d][this.kernelSize.length - 1];
    return (input, weight, bias) =>
      convolve(before ? pad(input, before.amounts, { mode: before.mode }) : input, weight, bias, options);
  }
}

/** A convolution over `[batch, inChannels, length]`. */
export class Conv1d extends Conv {
  constructor(inChannels: number, outChannels: number, kernelSize: Extent, ...rest: ConvArguments) {
    super(1, inChannels, outChannels, kernelSize, rest);
  }
}

/** A convolution over `[batch, inChannels, height, width]`. */
export class Conv2d extends Conv {
  constructor(inChannels: number, outChannels: number, kernelSize: Extent, ...rest: ConvArguments) {
    super(2, inChannels, outChannels, kernelSize, rest);
  }
}

/** A convolution over `[batch, inChannels, depth, height, width]`. */
export class Conv3d extends Conv {
  constructor(inChannels: number, outChannels: number, kernelSize: Extent, ...rest: ConvArguments) {
    super(3, inChannels, outChannels, kernelSize, rest);
  }
}

type TransposeArguments = WindowArguments<ConvTransposeLayerOptions>;

/** The transpose of a convolution, which enlarges its input by the stride. */
export abstract class ConvTranspose extends ConvBase {
  private readonly convOptions: ConvTransposeOptions;

  protected constructor(
    dims: number,
    inChannels: number,
    outChannels: number,
    kernel: Extent,
    args: TransposeArguments,
  ) {
    const name = `ConvTranspose${dims}d`;
    const options = nameArguments<ConvTransposeLayerOptions>(name, args, ['stride', 'padding']);
    const settings = readOptions<WithDefaults<ConvTransposeLayerOptions>>(name, options, {
      ...sharedSchema(dims),
      padding: [oneOrEach(count, dims), 0],
      outputPadding: [oneOrEach(count, dims), 0],
    });
    super({ name, dims, transposed: true }, inChannels, outChannels, kernel, settings);
    const { stride, dilation, groups } = this;
    const [padding, outputPadding] = [perDim(settings.padding, dims), perDim(settings.outputPadding, dims)];
    this.convOptions = { stride, padding, outputPadding, dilation, groups };
  }

  forward(input: Tensor): Tensor {
    const op = [convTranspose1d, convTranspose2d, convTranspose3d][this.kernelSize.length - 1];
    return op(input, this.weight, this.bias, this.convOptions);
  }
}

/** The transpose of `Conv1d`. */
export class ConvTranspose1d extends ConvTranspose {
  constructor(inChannels: number, outChannels: number, kernelSize: Extent, ...rest: TransposeArguments) {
    super(1, inChannels, outChannels, kernelSize, rest);
  }
}

/** The transpose of `Conv2d`. */
export class ConvTranspose2d extends ConvTranspose {
  constructor(inChannels: number, outChannels: number, kernelSize: Extent, ...rest: TransposeArguments) {
    super(2, inChannels, outChannels, kernelSize, rest);
  }
}

/** The transpose of `Conv3d`. */
export class ConvTranspose3d extends ConvTranspose {
  constructor(inChannels: number, outChannels: number, kernelSize: Extent, ...rest: TransposeArguments) {
    super(3, inChannels, outChannels, kernelSize, rest);
  }
}
