// Normalisation layers. Each scales by `weight`, which starts at 1, and most shift by `bias`, which starts at 0.
import { batchNorm, groupNorm, layerNorm, noGrad, ones, rmsNorm, zeros } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { aTensor, check, either, flag, formatShape, fraction, nonNegative } from '../core/rules.js';
import { oneOf, oneOrEach, optional, readOptions, sameShape, size } from '../core/rules.js';
import type { Schema } from '../core/rules.js';
import { ones_, zeros_ } from './init.js';
import { tracing } from '../core/tracing.js';
import { Module } from './module.js';
import { buffer, emptyParameter, LAYER_SCHEMA } from './parameter.js';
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

export interface BatchNormOptions extends GroupNormOptions {
  /** The share of each batch in the running statistics. Default 0.1; null gives all batches an equal share. */
  momentum?: number | null;
  /** Without running statistics, eval mode too uses the batch's own. */
  trackRunningStats?: boolean;
}

const CHANNEL_SCHEMA: Schema<WithDefaults<GroupNormOptions>> = {
  eps: [nonNegative, 1e-5],
  affine: [flag, true],
  bias: [flag, true],
  ...LAYER_SCHEMA,
};

/** The learned scale and shift that follow a normalisation. */
export abstract class Norm extends Module {
  weight: Parameter | undefined;
  bias: Parameter | undefined;
  readonly #shape: readonly number[];

  protected constructor(shape: readonly number[], settings: LayerOptions & { affine: boolean; bias: boolean }) {
    super();
    this.#shape = shape;
    if (settings.affine) this.weight = ones_(emptyParameter(shape, settings));
    if (settings.affine && settings.bias) this.bias = zeros_(emptyParameter(shape, settings));
  }

  protected override extraRepr(): string {
    return this.#shape.join(', ');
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

const BATCH_NORM_KEYS = new Map([
  ['runningMean', 'running_mean'],
  ['runningVar', 'running_var'],
  ['numBatchesTracked', 'num_batches_tracked'],
]);

/** Normalises each channel across the batch in training, and by running statistics in eval mode. */
export abstract class BatchNorm extends Norm {
  readonly runningMean: Tensor | undefined;
  readonly runningVar: Tensor | undefined;
  readonly numBatchesTracked: Tensor | undefined;
  readonly eps: number;
  momentum: number | null;
  readonly #name: string;
  readonly #ranks: readonly number[];

  protected constructor(
    name: string,
    ranks: readonly number[],
    readonly numFeatures: number,
    options?: BatchNormOptions,
  ) {
    const shape = [check(name, 'numFeatures', numFeatures, size)];
    const settings = readOptions<WithDefaults<BatchNormOptions>>(name, options, {
      ...CHANNEL_SCHEMA,
      momentum: [either(fraction, oneOf(null)), 0.1],
      trackRunningStats: [flag, true],
    });
    super(shape, settings);
    this.#name = name;
    this.#ranks = ranks;
    this.eps = settings.eps;
    this.momentum = settings.momentum;
    if (settings.trackRunningStats) {
      const { device, dtype } = settings;
      this.runningMean = buffer(zeros(shape, { device, dtype }));
      this.runningVar = buffer(ones(shape, { device, dtype }));
      this.numBatchesTracked = buffer(zeros([], { device, dtype: 'int64' }));
    }
  }

  forward(input: Tensor): Tensor {
    const shape = check(this.#name, 'the input', input, aTensor).shape;
    if (!this.#ranks.includes(shape.length) || shape[1] !== this.numFeatures) {
      const needs = `${this.#ranks.join(' or ')} dims with ${this.numFeatures} channels in dim 1`;
      throw new Error(`${this.#name}: needs an input of ${needs}, got ${formatShape(shape)}`);
    }
    const counter = this.training ? this.numBatchesTracked : undefined;
    if (counter && this.momentum === null) {
      tracing.current?.refuse(this.#name, 'keep a cumulative average (momentum: null)', 'Give it a momentum');
    }
    const output = batchNorm(input, this.runningMean, this.runningVar, {
      weight: this.weight,
      bias: this.bias,
      training: this.training || !this.runningMean,
      momentum: this.momentum ?? (counter ? 1 / (Number(counter.item()) + 1) : 0),
      eps: this.eps,
    });
    if (counter) noGrad(() => counter.add_(1));
    return output;
  }

  protected override stateKey(field: string): string {
    return BATCH_NORM_KEYS.get(field) ?? field;
  }
}

/** Batch norm over `[batch, numFeatures]` or `[batch, numFeatures, length]`. */
export class BatchNorm1d extends BatchNorm {
  constructor(numFeatures: number, options?: BatchNormOptions) {
    super('BatchNorm1d', [2, 3], numFeatures, options);
  }
}

/** Batch norm over `[batch, numFeatures, height, width]`. */
export class BatchNorm2d extends BatchNorm {
  constructor(numFeatures: number, options?: BatchNormOptions) {
    super('BatchNorm2d', [4], numFeatures, options);
  }
}
