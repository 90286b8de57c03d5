// The encoder and decoder layers of "Attention Is All You Need", with PyTorch's keys.
import { gelu, relu } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { aTensor, callable, check, either, flag, fraction, nameArguments, nonNegative, oneOf } from '../core/rules.js';
import { readOptions, size, unchecked } from '../core/rules.js';
import type { Schema } from '../core/rules.js';
import { applyDropout } from './dropout.js';
import { MultiHeadAttention } from './attention.js';
import { Linear } from './linear.js';
import { aModule, Module, type Layer } from './module.js';
import { LayerNorm } from './norms.js';
import { LAYER_SCHEMA } from './parameter.js';
import type { LayerOptions, WithDefaults } from './parameter.js';
import { snakeCaseKeys } from './state-keys.js';

type Activation = Layer | ((input: Tensor) => Tensor);

export interface TransformerLayerOptions extends LayerOptions {
  /** The width inside the feed-forward part. Default 2048. */
  dimFeedforward?: number;
  /** Default 0.1. */
  dropout?: number;
  activation?: 'relu' | 'gelu' | Activation;
  layerNormEps?: number;
  /** Whether inputs are `[batch, time, dModel]` rather than `[time, batch, dModel]`. */
  batchFirst?: boolean;
  /** Normalises each part's input rather than the sum after it. */
  normFirst?: boolean;
  bias?: boolean;
}

type LayerArguments =
  | [options?: TransformerLayerOptions]
  | [dimFeedforward: number, options?: TransformerLayerOptions]
  | [dimFeedforward: number, dropout: number, options?: TransformerLayerOptions];

/** The masks are `MultiHeadAttention`'s: true hides a key, and a float is added to the scores. */
export interface EncoderLayerMasks {
  srcMask?: Tensor;
  srcKeyPaddingMask?: Tensor;
  /** Hides later positions. It needs no mask beside it. */
  isCausal?: boolean;
}

export interface DecoderMasks {
  tgtMask?: Tensor;
  memoryMask?: Tensor;
  tgtKeyPaddingMask?: Tensor;
  memoryKeyPaddingMask?: Tensor;
  tgtIsCausal?: boolean;
  memoryIsCausal?: boolean;
}

/** Masks by name, or the first of them in order. */
export type MaskArguments<Masks> = [masks?: Masks] | [mask: Tensor | undefined, masks?: Masks];

/** Reads masks that come in the order of `names`, or by them. The attention that gets one checks it. */
export function readMasks<Masks>(owner: string, args: readonly unknown[], names: readonly (keyof Masks)[]): Masks {
  const schema = Object.fromEntries(names.map((name) => [name, [unchecked]])) as unknown as Schema<Masks>;
  return readOptions(owner, nameArguments<Masks>(owner, args, names), schema);
}

export const DECODER_MASKS = [
  'tgtMask',
  'memoryMask',
  'tgtKeyPaddingMask',
  'memoryKeyPaddingMask',
  'tgtIsCausal',
  'memoryIsCausal',
] as const;

export const TRANSFORMER_SCHEMA: Schema<WithDefaults<TransformerLayerOptions>> = {
  dimFeedforward: [size, 2048],
  dropout: [fraction, 0.1],
  activation: [either(oneOf('relu', 'gelu'), either(callable, aModule)), 'relu'],
  layerNormEps: [nonNegative, 1e-5],
  batchFirst: [flag, false],
  normFirst: [flag, false],
  bias: [flag, true],
  ...LAYER_SCHEMA,
};

const keyOf = snakeCaseKeys('selfAttn', 'multiheadAttn');

/** Self-attention, in a decoder also attention to the memory, and a feed-forward network. */
export abstract class TransformerLayer extends Module {
  selfAttn: MultiHeadAttention;
  /** Only a decoder's layer has this and `norm3`. They are declared here to keep PyTorch's order of parameters. */
  multiheadAttn: MultiHeadAttention | undefined;
  linear1: Linear;
  linear2: Linear;
  norm1: LayerNorm;
  norm2: LayerNorm;
  norm3: LayerNorm | undefined;
  activation: Activation;
  dropout: number;
  readonly normFirst: boolean;

  protected constructor(kind: 'Encoder' | 'Decoder', dModel: number, nhead: number, args: LayerArguments) {
    super();
    const name = `Transformer${kind}Layer`;
    if (check(name, 'dModel', dModel, size) % check(name, 'nhead', nhead, size) !== 0) {
      throw new Error(`${name}: nhead must divide dModel, got dModel ${dModel} and ${nhead} heads`);
    }
    const options = nameArguments<TransformerLayerOptions>(name, args, ['dimFeedforward', 'dropout', 'activation']);
    const { dimFeedforward, dropout, activation, layerNormEps, batchFirst, normFirst, ...layer } = readOptions<
      WithDefaults<TransformerLayerOptions>
    >(name, options, TRANSFORMER_SCHEMA);
    const attention = () => new MultiHeadAttention(dModel, nhead, { dropout, batchFirst, ...layer });
    const norm = () => new LayerNorm(dModel, { eps: layerNormEps, ...layer });
    this.selfAttn = attention();
    this.linear1 = new Linear(dModel, dimFeedforward, layer);
    this.linear2 = new Linear(dimFeedforward, dModel, layer);
    [this.norm1, this.norm2] = [norm(), norm()];
    if (kind === 'Decoder') [this.multiheadAttn, this.norm3] = [attention(), norm()];
    this.activation = typeof activation === 'string' ? { relu, gelu }[activation] : activation;
    this.dropout = dropout;
    this.normFirst = normFirst;
  }

  /** Adds `part`'s result to `x`, with `norm` before the part or after the sum. */
  protected residual(x: Tensor, norm: LayerNorm, part: (x: Tensor) => Tensor): Tensor {
    const sum = applyDropout(part(this.normFirst ? norm.forward(x) : x), this.dropout, this.training).add(x);
    return this.normFirst ? sum : norm.forward(sum);
  }

  protected feedForward(x: Tensor): Tensor {
    const [wide, { activation }] = [this.linear1.forward(x), this];
    const activated = typeof activation === 'function' ? activation(wide) : activation.forward(wide);
    return this.linear2.forward(applyDropout(activated, this.dropout, this.training));
  }

  protected override stateKey(field: string): string {
    return keyOf(field);
  }
}

/** Self-attention and a feed-forward network. */
export class TransformerEncoderLayer extends TransformerLayer {
  constructor(dModel: number, nhead: number, ...rest: LayerArguments) {
    super('Encoder', dModel, nhead, rest);
  }

  forward(src: Tensor, ...rest: MaskArguments<EncoderLayerMasks>): Tensor {
    const names = ['srcMask', 'srcKeyPaddingMask', 'isCausal'] as const;
    const { srcMask, srcKeyPaddingMask, isCausal } = readMasks<EncoderLayerMasks>(
      'TransformerEncoderLayer',
      rest,
      names,
    );
    const masks = { attnMask: srcMask, keyPaddingMask: srcKeyPaddingMask, isCausal };
    const x = this.residual(src, this.norm1, (x) => this.selfAttn.forward(x, masks));
    return this.residual(x, this.norm2, (x) => this.feedForward(x));
  }
}

/** Self-attention, attention to the encoder's output `memory`, and a feed-forward network. */
export class TransformerDecoderLayer extends TransformerLayer {
  declare multiheadAttn: MultiHeadAttention;
  declare norm3: LayerNorm;

  constructor(dModel: number, nhead: number, ...rest: LayerArguments) {
    super('Decoder', dModel, nhead, rest);
  }

  forward(tgt: Tensor, memory: Tensor, ...rest: MaskArguments<DecoderMasks>): Tensor {
    const name = 'TransformerDecoderLayer';
    const masks = readMasks<DecoderMasks>(name, rest, DECODER_MASKS);
    check(name, 'memory', memory, aTensor);
    const own = { attnMask: masks.tgtMask, keyPaddingMask: masks.tgtKeyPaddingMask, isCausal: masks.tgtIsCausal };
    const across = {
      attnMask: masks.memoryMask,
      keyPaddingMask: masks.memoryKeyPaddingMask,
      isCausal: masks.memoryIsCausal,
    };
    let x = this.residual(tgt, this.norm1, (x) => this.selfAttn.forward(x, own));
    x = this.residual(x, this.norm2, (x) => this.multiheadAttn.forward(x, memory, across));
    return this.residual(x, this.norm3, (x) => this.feedForward(x));
  }
}
