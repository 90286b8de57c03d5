// Normalisation layers. Each scales by `weight`, which starts at 1, and most shift by `bias`, which starts at 0.
import { groupNorm, layerNorm, rmsNorm } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { aTensor, check, flag, formatShape, nonNegative } from '../core/rules.js';
import { oneOrEach, optional, readOptions, sameShape, size } from '../core/rules.js';
import type { Schema } from '../core/rules.js';
import { ones_, zeros_ } from './init.js';
import { Module } from './module.js';
import { emptyParameter, LAYER_SCHEMA } from './parameter.js';
import type { LayerOptions, Parameter, WithDefaults } from './parameter.js';

export interface RMSNormOptions extends LayerOptions {
  eps?: number;
  /** Whether it has parameters. Default true. */
  elementwiseAffine?: boolean;
}

export interface LayerNormOptions extends RMSNormOptions {
  bias?: boolean;
}

export interface GroupNormOptions extends LayerOptions {
  eps?: number;
  /** Whether it has parameters. Default true. */
  affine?: boolean;
  bias?: boolean;
}

export const CHANNEL_SCHEMA: Schema<WithDefaults<GroupNormOptions>> = {
  eps: [nonNegative, 1e-5],
  affine: [flag, true],
  bias: [flag, true],
  ...LAYER_SCHEMA,
};

/** The learned scale and shift that follow a normalisation. */
export abstract class Norm extends Module {
  weight: Parameter | undefined;
  bias: Parameter | undefined;
  private readonly affineShape: readonly number[];

  protected constructor(shape: readonly number[], settings: LayerOptions & { affine: boolean; bias: boolean }) {
    super();
    this.affineShape = shape;
    if (settings.affine) this.weight = ones_(emptyParameter(shape, settings));
    if (settings.affine && settings.bias) this.bias = zeros_(emptyParameter(shape, settings));
  }

  protected override extraRepr(): string {
    return this.affineShape.join(', ');
  }
}

function readShape(owner: string, shape: number | readonly number[]): number[] {
  const dims = [check(owner, 'normalizedShape', shape, oneOrEach(size))].flat();
  if (dims.length === 0) throw new Error(`${owner}: normalizedShape needs at least one dim, got []`);
  return dims;
}

/** Without a weight, the ops normalise the last dim only, so the trailing dims are flattened into one first. */
function overTrailingDims(owner: string, input: Tensor, shape: number[], normalise: (x: Tensor) => Tensor): Tensor {
  const inputShape = check(owner, 'the input', input, aTensor).shape;
  if (!sameShape(inputShape.slice(-shape.length), shape)) {
    throw new Error(`${owner}: the input's shape must end in ${formatShape(shape)}, got ${formatShape(inputShape)}`);
  }
  return normalise(input.flatten(-shape.length, -1)).reshape(inputShape);
}

/** Gives the trailing dims `normalizedShape` a mean of 0 and a variance of 1. */
export class LayerNorm extends Norm {
  readonly normalizedShape: number[];
  readonly eps: number;

  constructor(normalizedShape: number | readonly number[], options?: LayerNormOptions) {
    const shape = readShape('LayerNorm', normalizedShape);
    const settings = readOptions<WithDefaults<LayerNormOptions>>('LayerNorm', options, {
      eps: [nonNegative, 1e-5],
      elementwiseAffine: [flag, true],
      bias: [flag, true],
      ...LAYER_SCHEMA,
    });
    super(shape, { ...settings, affine: settings.elementwiseAffine });
    this.normalizedShape = shape;
    this.eps = settings.eps;
  }

  forward(input: Tensor): Tensor {
    if (this.weight) return layerNorm(input, this.weight, this.bias, this.eps);
    return overTrailingDims('LayerNorm', input, this.normalizedShape, (x) =>
      layerNorm(x, undefined, undefined, this.eps),
    );
  }
}

/** Divides the trailing dims `normalizedShape` by their root mean square. `eps` defaults to the dtype's epsilon. */
export class RMSNorm extends Norm {
  readonly normalizedShape: number[];
  readonly eps: number | undefined;

  constructor(normalizedShape: number | readonly number[], options?: RMSNormOptions) {
    const shape = readShape('RMSNorm', normalizedShape);
    const settings = readOptions<WithDefaults<RMSNormOptions, 'eps'>>('RMSNorm', options, {
      eps: [optional(nonNegative)],
      elementwiseAffine: [flag, true],
      ...LAYER_SCHEMA,
    });
    super(shape, { ...settings, affine: settings.elementwiseAffine, bias: false });
    this.normalizedShape = shape;
    this.eps = settings.eps;
  }

  forward(input: Tensor): Tensor {
    if (this.weight) return rmsNorm(input, this.weight, this.eps);
    return overTrailingDims('RMSNorm', input, this.normalizedShape, (x) => rmsNorm(x, undefined, this.eps));
  }
}

/** Normalises each group of channels within each sample of `[batch, channels, ...]`. */
export class GroupNorm extends Norm {
  readonly eps: number;

  constructor(
    readonly numGroups: number,
    readonly numChannels: number,
    options?: GroupNormOptions,
  ) {
    check('GroupNorm', 'numGroups', numGroups, size);
    if (check('GroupNorm', 'numChannels', numChannels, size) % numGroups !== 0) {
      throw new Error(`GroupNorm: numGroups must divide numChannels, got ${numGroups} and ${numChannels}`);
    }
    const settings = readOptions('GroupNorm', options, CHANNEL_SCHEMA);
    super([numChannels], settings);
    this.eps = settings.eps;
  }

  forward(input: Tensor): Tensor {
    return groupNorm(input, this.numGroups, { weight: this.weight, bias: this.bias, eps: this.eps });
  }
}
