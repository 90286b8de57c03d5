// Losses as modules. Their weights are buffers, so they follow `to()`.
import { bceWithLogitsLoss, crossEntropyLoss, mseLoss } from '../core/index.js';
import type {
  BceWithLogitsOptions,
  CrossEntropyOptions,
  Index,
  LossOptions,
  Reduction,
  Tensor,
} from '../core/index.js';
import { aTensor, either, fraction, integer, oneOf, optional, readOptions } from '../core/rules.js';
import type { Schema } from '../core/rules.js';
import { Module } from './module.js';
import { buffer } from './parameter.js';

const REDUCTION: Schema<LossOptions> = { reduction: [oneOf('mean', 'sum', 'none'), 'mean'] };

const aWeight = optional(either(aTensor, oneOf(null)));

function asBuffer(tensor?: Tensor | null): Tensor | undefined {
  return tensor ? buffer(tensor.detach()) : undefined;
}

/** Softmax and negative log-likelihood in one, with the classes on the last dim. */
export class CrossEntropyLoss extends Module {
  readonly weight: Tensor | undefined;
  readonly #options: Omit<CrossEntropyOptions, 'weight'>;

  constructor(options?: CrossEntropyOptions) {
    super();
    const { weight, ...rest } = readOptions<CrossEntropyOptions>('CrossEntropyLoss', options, {
      ...REDUCTION,
      weight: [aWeight],
      ignoreIndex: [integer, -100],
      labelSmoothing: [fraction, 0],
    });
    this.weight = asBuffer(weight);
    this.#options = rest;
  }

  forward(logits: Tensor, target: Index): Tensor {
    return crossEntropyLoss(logits, target, { ...this.#options, weight: this.weight });
  }
}

/** The squared error. */
export class MSELoss extends Module {
  readonly #options: LossOptions;

  constructor(options?: LossOptions) {
    super();
    this.#options = readOptions('MSELoss', options, REDUCTION);
  }

  forward(input: Tensor, target: Tensor): Tensor {
    return mseLoss(input, target, this.#options);
  }
}

/** Sigmoid and binary cross entropy in one. */
export class BCEWithLogitsLoss extends Module {
  readonly weight: Tensor | undefined;
  readonly posWeight: Tensor | undefined;
  readonly #reduction: Reduction | undefined;

  constructor(options?: BceWithLogitsOptions) {
    super();
    const settings = readOptions<BceWithLogitsOptions>('BCEWithLogitsLoss', options, {
      ...REDUCTION,
      weight: [aWeight],
      posWeight: [aWeight],
    });
    this.weight = asBuffer(settings.weight);
    this.posWeight = asBuffer(settings.posWeight);
    this.#reduction = settings.reduction;
  }

  forward(logits: Tensor, target: Tensor): Tensor {
    const { weight, posWeight } = this;
    return bceWithLogitsLoss(logits, target, { weight, posWeight, reduction: this.#reduction });
  }

  protected override stateKey(field: string): string {
    return field === 'posWeight' ? 'pos_weight' : field;
  }
}
