// What LoRA adds to one layer's output: its input times two thin matrices.

import { conv2d, linear, type DType, type Tensor } from '../../core/index.js';
import { fraction, positive } from '../../core/rules.js';
import { Conv2d, Dropout, init, Linear, Module } from '../../nn/index.js';
import { pureClasses } from '../../nn/purity.js';
import { QuantizedLinear } from '../../nn/quantized.js';
import { saveSettings } from '../../nn/saved-settings.js';
import { TransposedLinear } from '../layers.js';

export type AdaptableLayer = (Linear | TransposedLinear | QuantizedLinear | Conv2d) & { lora?: LoRAAdapter };

export const isLinear = (module: Module): boolean =>
  [Linear, TransposedLinear, QuantizedLinear].some((Class) => module instanceof Class);

/** Whether the layer's weight is `[in, out]` in the model's files. */
export const isTransposed = (module: Module): boolean =>
  module instanceof TransposedLinear || (module instanceof QuantizedLinear && module.wasTransposed);

export function isAdaptable(module: Module): module is AdaptableLayer {
  return isLinear(module) || (module instanceof Conv2d && module.groups === 1);
}

/** The shapes of an adapter's two weights. For a convolution they are `rank` filters, and then 1 × 1 ones. */
export function adapterShapes(layer: AdaptableLayer, rank: number): [down: number[], up: number[]] {
  const isConv = layer instanceof Conv2d;
  const down = isConv ? [rank, layer.inChannels, ...layer.kernelSize] : [rank, layer.inFeatures];
  return [down, isConv ? [layer.outChannels, rank, 1, 1] : [layer.outFeatures, rank]];
}

/** In 16 bits, most of an optimizer's steps are too small to change a weight. */
export const trainingDtype = (like: { dtype: DType }) => (like.dtype === 'float64' ? 'float64' : 'float32');

export class LoRAAdapter extends Module {
  drop: Dropout;
  down: Linear;
  up: Linear;
  scale: number;
  /** Not enumerable, so that it is no submodule, and not `#private`, so that `clone()` can copy it. */
  declare private readonly layer: AdaptableLayer;

  constructor(layer: AdaptableLayer, { rank, alpha, dropout }: { rank: number; alpha: number; dropout: number }) {
    super();
    const options = { bias: false, device: layer.weight.device, dtype: trainingDtype(layer.weight) } as const;
    const [[, ...window], [outputs]] = adapterShapes(layer, rank);
    Object.defineProperty(this, 'layer', { value: layer });
    this.drop = new Dropout(dropout);
    this.down = new Linear(
      window.reduce((a, b) => a * b),
      rank,
      options,
    );
    this.up = new Linear(rank, outputs, options);
    // Training starts from exactly the model that was given.
    init.zeros_(this.up.weight);
    this.scale = alpha / rank;
    saveSettings(this, { alpha: positive, dropout: fraction });
  }

  get rank(): number {
    return this.down.outFeatures;
  }

  get alpha(): number {
    return this.scale * this.rank;
  }

  set alpha(alpha: number) {
    this.scale = alpha / this.rank;
  }

  get dropout(): number {
    return this.drop.p;
  }

  set dropout(rate: number) {
    this.drop.p = rate;
  }

  forward(input: Tensor): Tensor {
    // bfloat16 has the range of float32, so it is the thin matrices that are converted, not the wide activations.
    const dtype = input.dtype === 'bfloat16' ? 'bfloat16' : this.down.weight.dtype;
    const [x, layer] = [this.drop.forward(input.to(dtype)), this.layer];
    const [down, up] = this.weights().map((weight) => weight.to(dtype));
    const thin = layer instanceof Conv2d ? layer.convolve(x, down) : linear(x, down);
    const scaled = this.scale === 1 ? thin : thin.mul(this.scale);
    return layer instanceof Conv2d ? conv2d(scaled, up) : linear(scaled, up);
  }

  /** Those of `down` and `up`, in the shapes that the layer needs. */
  weights(): Tensor[] {
    const matrices = [this.down.weight, this.up.weight];
    if (!(this.layer instanceof Conv2d)) return matrices;
    return adapterShapes(this.layer, this.rank).map((shape, i) => matrices[i].reshape(shape));
  }

  /** The `[outFeatures, inFeatures]` matrix that `forward` multiplies by. */
  product(): Tensor {
    return this.up.weight.mul(this.scale).matmul(this.down.weight);
  }
}

pureClasses(LoRAAdapter);
