// Dropout of single values, and of whole channels.
import { dropout, ones } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { aTensor, check, formatShape, fraction, onlySetting } from '../core/rules.js';
import { Module } from './module.js';

/** `dropout`, without the native call where it would do nothing. */
export function applyDropout(input: Tensor, p: number, training: boolean): Tensor {
  return training && p !== 0 ? dropout(input, p) : input;
}

/** In training, zeroes each value with probability `p` (default 0.5) and scales the rest to keep the mean. */
export class Dropout extends Module {
  p: number;

  constructor(p?: number | { p?: number }) {
    super();
    this.p = onlySetting('Dropout', p, 'p', fraction, 0.5);
  }

  forward(input: Tensor): Tensor {
    return applyDropout(input, this.p, this.training);
  }

  protected override extraRepr(): string {
    return String(this.p);
  }
}

/** Zeroes whole channels, since a pixel's neighbours would make up for one that is dropped alone. */
export abstract class ChannelDropout extends Module {
  p: number;

  protected constructor(
    private readonly spaceDims: number,
    p?: number | { p?: number },
  ) {
    super();
    this.p = onlySetting(`Dropout${spaceDims}d`, p, 'p', fraction, 0.5);
  }

  forward(input: Tensor): Tensor {
    const { spaceDims, p } = this;
    const { shape, dtype, device } = check(`Dropout${spaceDims}d`, 'the input', input, aTensor);
    // PyTorch's Dropout2d takes three dims as a batch of signals, and two as a batch of features.
    const leading = spaceDims === 2 && shape.length <= 4 ? 2 : shape.length - spaceDims;
    if (leading < 1 || leading > Math.min(2, shape.length)) {
      const needs = `an optional batch dim, channels and ${spaceDims} more dims`;
      throw new Error(`Dropout${spaceDims}d: needs ${needs}, got ${formatShape(shape)}`);
    }
    if (!this.training || p === 0) return input;
    return input.mul(dropout(ones(shape.fill(1, leading), { dtype, device }), p));
  }

  protected override extraRepr(): string {
    return String(this.p);
  }
}

/** Dropout of the channels of `[batch, channels, length]`. */
export class Dropout1d extends ChannelDropout {
  constructor(p?: number | { p?: number }) {
    super(1, p);
  }
}

/** Dropout of the channels of `[batch, channels, height, width]`. */
export class Dropout2d extends ChannelDropout {
  constructor(p?: number | { p?: number }) {
    super(2, p);
  }
}

/** Dropout of the channels of `[batch, channels, depth, height, width]`. */
export class Dropout3d extends ChannelDropout {
  constructor(p?: number | { p?: number }) {
    super(3, p);
  }
}
