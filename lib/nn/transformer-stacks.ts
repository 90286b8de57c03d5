// Stacks of transformer layers: an encoder, a decoder, and the two together.
import { full } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { check, count, nameArguments, oneOf, onlySetting, optional, readOptions, size } from '../core/rules.js';
import type { Schema } from '../core/rules.js';
import { ModuleList } from './containers.js';
import { xavierUniform_ } from './init.js';
import { aModule, Module, type Layer } from './module.js';
import { LayerNorm } from './norms.js';
import { LAYER_SCHEMA } from './parameter.js';
import type { LayerOptions, WithDefaults } from './parameter.js';
import { DECODER_MASKS, readMasks, TRANSFORMER_SCHEMA } from './transformer-layers.js';
import { TransformerDecoderLayer, TransformerEncoderLayer } from './transformer-layers.js';
import type { DecoderMasks, MaskArguments, TransformerLayerOptions } from './transformer-layers.js';

export interface TransformerStackOptions {
  /** Applied after the last layer. */
  norm?: Layer;
}

export interface TransformerEncoderOptions extends TransformerStackOptions {
  /** There are no nested tensors: padded positions are always computed. */
  enableNestedTensor?: false;
}

export interface EncoderMasks {
  mask?: Tensor;
  srcKeyPaddingMask?: Tensor;
  isCausal?: boolean;
}

/** Copies of one layer, which all start with its weights. */
export abstract class TransformerStack<L extends Module> extends Module {
  layers: ModuleList<L>;
  norm: Layer | undefined;

  protected constructor(
    name: string,
    layer: L,
    readonly numLayers: number,
    norm: Layer | undefined,
  ) {
    super();
    check(name, 'the layer', layer, aModule);
    this.layers = new ModuleList<L>(
      Array.from({ length: check(name, 'numLayers', numLayers, count) }, () => layer.clone()),
    );
    this.norm = norm;
  }

  protected through(input: Tensor, apply: (layer: L, x: Tensor) => Tensor): Tensor {
    let x = input;
    for (const layer of this.layers) x = apply(layer, x);
    return this.norm ? this.norm.forward(x) : x;
  }
}

/** `numLayers` copies of `encoderLayer`. */
export class TransformerEncoder extends TransformerStack<TransformerEncoderLayer> {
  constructor(
    encoderLayer: TransformerEncoderLayer,
    numLayers: number,
    normOrOptions?: Layer | TransformerEncoderOptions,
  ) {
    const name = 'TransformerEncoder';
    const { norm } = readOptions<TransformerEncoderOptions>(name, nameArguments(name, [normOrOptions], ['norm']), {
      norm: [optional(aModule)],
      enableNestedTensor: [optional(oneOf(false))],
    });
    super(name, encoderLayer, numLayers, norm);
  }

  forward(src: Tensor, ...rest: MaskArguments<EncoderMasks>): Tensor {
    const { mask, ...others } = readMasks<EncoderMasks>('TransformerEncoder', rest, [
      'mask',
      'srcKeyPaddingMask',
      'isCausal',
    ]);
    return this.through(src, (layer, x) => layer.forward(x, { srcMask: mask, ...others }));
  }
}

/** `numLayers` copies of `decoderLayer`. */
export class TransformerDecoder extends TransformerStack<TransformerDecoderLayer> {
  constructor(
    decoderLayer: TransformerDecoderLayer,
    numLayers: number,
    normOrOptions?: Layer | TransformerStackOptions,
  ) {
    const name = 'TransformerDecoder';
    super(name, decoderLayer, numLayers, onlySetting(name, normOrOptions, 'norm', optional(aModule), undefined));
  }

  forward(tgt: Tensor, memory: Tensor, ...rest: MaskArguments<DecoderMasks>): Tensor {
    const masks = readMasks<DecoderMasks>('TransformerDecoder', rest, DECODER_MASKS);
    return this.through(tgt, (layer, x) => layer.forward(x, memory, masks));
  }
}

export interface TransformerOptions extends TransformerLayerOptions {
  dModel?: number;
  nhead?: number;
  numEncoderLayers?: number;
  numDecoderLayers?: number;
}

export interface TransformerMasks extends DecoderMasks {
  srcMask?: Tensor;
  srcKeyPaddingMask?: Tensor;
  srcIsCausal?: boolean;
}

const IN_ORDER = ['dModel', 'nhead', 'numEncoderLayers', 'numDecoderLayers', 'dimFeedforward', 'dropout'] as const;
const MASKS = [
  'srcMask',
  'tgtMask',
  'memoryMask',
  'srcKeyPaddingMask',
  'tgtKeyPaddingMask',
  'memoryKeyPaddingMask',
  'srcIsCausal',
  'tgtIsCausal',
  'memoryIsCausal',
] as const;

/** An encoder and a decoder. The embeddings, the positions and the output layer are yours to add. */
export class Transformer extends Module {
  encoder: TransformerEncoder;
  decoder: TransformerDecoder;
  readonly dModel: number;
  readonly nhead: number;
  readonly batchFirst: boolean;

  /** The sizes may come first, in the order `dModel, nhead, numEncoderLayers, numDecoderLayers, dimFeedforward`. */
  constructor(...args: number[] | [...sizes: number[], options: TransformerOptions]) {
    super();
    const schema: Schema<WithDefaults<TransformerOptions>> = {
      dModel: [size, 512],
      nhead: [size, 8],
      numEncoderLayers: [count, 6],
      numDecoderLayers: [count, 6],
      ...TRANSFORMER_SCHEMA,
    };
    const options = nameArguments<TransformerOptions>('Transformer', args, IN_ORDER);
    const { dModel, nhead, numEncoderLayers, numDecoderLayers, ...layer } = readOptions<
      WithDefaults<TransformerOptions>
    >('Transformer', options, schema);
    const { layerNormEps: eps, bias, device, dtype } = layer;
    const norm = () => new LayerNorm(dModel, { eps, bias, device, dtype });
    this.encoder = new TransformerEncoder(new TransformerEncoderLayer(dModel, nhead, layer), numEncoderLayers, norm());
    this.decoder = new TransformerDecoder(new TransformerDecoderLayer(dModel, nhead, layer), numDecoderLayers, norm());
    [this.dModel, this.nhead, this.batchFirst] = [dModel, nhead, layer.batchFirst];
    for (const parameter of this.parameters()) if (parameter.dims > 1) xavierUniform_(parameter);
  }

  forward(src: Tensor, tgt: Tensor, ...rest: MaskArguments<TransformerMasks>): Tensor {
    const { srcMask, srcKeyPaddingMask, srcIsCausal, ...masks } = readMasks<TransformerMasks>(
      'Transformer',
      rest,
      MASKS,
    );
    const memory = this.encoder.forward(src, { mask: srcMask, srcKeyPaddingMask, isCausal: srcIsCausal });
    return this.decoder.forward(tgt, memory, masks);
  }

  /** The float mask that hides later positions: `[length, length]`, with -Infinity above the diagonal. */
  static generateSquareSubsequentMask(length: number, options?: LayerOptions): Tensor {
    const op = 'Transformer.generateSquareSubsequentMask';
    check(op, 'length', length, count);
    return full([length, length], -Infinity, readOptions(op, options, LAYER_SCHEMA)).triu(1);
  }
}
