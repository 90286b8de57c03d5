// Batch norm and instance norm, which may keep running statistics of their channels for eval mode.
import { batchNorm, instanceNorm, noGrad, ones, zeros } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { aTensor, check, either, flag, formatShape, fraction, oneOf, readOptions, size } from '../core/rules.js';
import { tracing } from '../core/tracing.js';
import { CHANNEL_SCHEMA, Norm, type GroupNormOptions } from './norms.js';
import { buffer, type WithDefaults } from './parameter.js';
import { snakeCaseKeys } from './state-keys.js';

export interface BatchNormOptions extends GroupNormOptions {
  /** The share of each batch in the running statistics. Default 0.1; null gives all batches an equal share. */
  momentum?: number | null;
  /** Without running statistics, eval mode too uses the batch's own. */
  trackRunningStats?: boolean;
}

const keyOf = snakeCaseKeys('runningMean', 'runningVar', 'numBatchesTracked');

/** A norm with statistics for each of `numFeatures` channels. */
export abstract class RunningNorm extends Norm {
  readonly runningMean: Tensor | undefined;
  readonly runningVar: Tensor | undefined;
  readonly numBatchesTracked: Tensor | undefined;
  readonly eps: number;
  momentum: number | null;

  /** `byDefault` is the default of both `affine` and `trackRunningStats`. */
  protected constructor(
    protected readonly normName: string,
    readonly numFeatures: number,
    options: BatchNormOptions | undefined,
    byDefault: boolean,
  ) {
    const shape = [check(normName, 'numFeatures', numFeatures, size)];
    const settings = readOptions<WithDefaults<BatchNormOptions>>(normName, options, {
      ...CHANNEL_SCHEMA,
      affine: [flag, byDefault],
      momentum: [either(fraction, oneOf(null)), 0.1],
      trackRunningStats: [flag, byDefault],
    });
    super(shape, settings);
    this.eps = settings.eps;
    this.momentum = settings.momentum;
    if (settings.trackRunningStats) {
      const { device, dtype } = settings;
      this.runningMean = buffer(zeros(shape, { device, dtype }));
      this.runningVar = buffer(ones(shape, { device, dtype }));
      this.numBatchesTracked = buffer(zeros([], { device, dtype: 'int64' }));
    }
  }

  /** Forgets the batches seen so far. */
  resetRunningStats(): this {
    this.runningMean?.zero_();
    this.runningVar?.fill_(1);
    this.numBatchesTracked?.zero_();
    return this;
  }

  protected override stateKey(field: string): string {
    return keyOf(field);
  }
}

/** Normalises each channel across the batch in training, and by running statistics in eval mode. */
export abstract class BatchNorm extends RunningNorm {
  protected constructor(
    name: string,
    private readonly inputRanks: readonly number[],
    numFeatures: number,
    options?: BatchNormOptions,
  ) {
    super(name, numFeatures, options, true);
  }

  forward(input: Tensor): Tensor {
    const shape = check(this.normName, 'the input', input, aTensor).shape;
    if (!this.inputRanks.includes(shape.length) || shape[1] !== this.numFeatures) {
      const needs = `${this.inputRanks.join(' or ')} dims with ${this.numFeatures} channels in dim 1`;
      throw new Error(`${this.normName}: needs an input of ${needs}, got ${formatShape(shape)}`);
    }
    const counter = this.training ? this.numBatchesTracked : undefined;
    if (counter && this.momentum === null) {
      tracing.current?.refuse(this.normName, 'keep a cumulative average (momentum: null)', 'Give it a momentum');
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

/** Batch norm over `[batch, numFeatures, depth, height, width]`. */
export class BatchNorm3d extends BatchNorm {
  constructor(numFeatures: number, options?: BatchNormOptions) {
    super('BatchNorm3d', [5], numFeatures, options);
  }
}

/** Normalises each channel of each sample. By default it has no parameters and no running statistics. */
export abstract class InstanceNorm extends RunningNorm {
  protected constructor(
    private readonly spaceDims: number,
    numFeatures: number,
    options?: BatchNormOptions,
  ) {
    super(`InstanceNorm${spaceDims}d`, numFeatures, options, false);
  }

  forward(input: Tensor): Tensor {
    const { normName, spaceDims, runningMean, runningVar, weight, bias, eps } = this;
    const { shape } = check(normName, 'the input', input, aTensor);
    const isBatch = shape.length === spaceDims + 2;
    if (shape.length > spaceDims + 2 || shape.at(-spaceDims - 1) !== this.numFeatures) {
      const needs = `an optional batch dim, ${this.numFeatures} channels and ${spaceDims} more dims`;
      throw new Error(`${normName}: needs ${needs}, got ${formatShape(shape)}`);
    }
    const [useInputStats, momentum] = [this.training || !runningMean, this.momentum ?? 0];
    const options = { runningMean, runningVar, weight, bias, useInputStats, momentum, eps };
    return isBatch ? instanceNorm(input, options) : instanceNorm(input.unsqueeze(0), options).squeeze(0);
  }
}

/** Instance norm over `[batch, numFeatures, length]`. */
export class InstanceNorm1d extends InstanceNorm {
  constructor(numFeatures: number, options?: BatchNormOptions) {
    super(1, numFeatures, options);
  }
}

/** Instance norm over `[batch, numFeatures, height, width]`. */
export class InstanceNorm2d extends InstanceNorm {
  constructor(numFeatures: number, options?: BatchNormOptions) {
    super(2, numFeatures, options);
  }
}

/** Instance norm over `[batch, numFeatures, depth, height, width]`. */
export class InstanceNorm3d extends InstanceNorm {
  constructor(numFeatures: number, options?: BatchNormOptions) {
    super(3, numFeatures, options);
  }
}
