// Quantising a model's weights: as they are read from its files, or where they lie in memory.

import { arange, scope, Tensor } from '../../core/index.js';
import { check, sameShape } from '../../core/rules.js';
import { errorIn } from '../../io/checks.js';
import type { LoadOptions } from '../../io/tensors.js';
import type { Module } from '../../nn/index.js';
import { aModule } from '../../nn/module.js';
import { bitsOf, QuantizedWeight, type WeightFormat } from '../../nn/quantized-weight.js';
import { QuantizedLayer } from '../../nn/quantized.js';
import { TransposedLinear } from '../layers.js';
import { LoRAAdapter } from '../lora/adapter.js';
import { matrixShape, swapLayers, type FloatLayer, type Weights } from './layers.js';
import { aQuantization, chooseFormats, type Choice, type Quantization } from './policy.js';

/** A weight that is still in its file. */
export interface UnreadWeight {
  shape: readonly number[];
  /** As it is when nothing is quantised. */
  read(): Tensor | QuantizedWeight;
  /** Floats on the CPU, from a range of its first dim. Absent if `read` gives it packed. */
  readRows?: (first: number, count: number) => Tensor;
}

/** A checkpoint's weights by key. */
export type Checkpoint = Record<string, Tensor | QuantizedWeight | UnreadWeight>;

export interface WeightOptions extends LoadOptions {
  quantize?: Quantization;
}

function asMatrix(layer: FloatLayer, weight: Tensor): Tensor {
  return layer instanceof TransposedLinear ? weight.transpose() : weight.flatten(1);
}

/** Rounding again loses more, so it is done only where that halves the size. */
function narrowed(weight: Tensor | QuantizedWeight, format: WeightFormat): Tensor | QuantizedWeight {
  if (!(weight instanceof QuantizedWeight) || bitsOf(weight.format) < 2 * bitsOf(format)) return weight;
  const slab = (first: number, count: number) => weight.unpack(arange(first, first + count, { device: weight.device }));
  const result = QuantizedWeight.fromRows(format, weight.shape, slab, weight.device);
  weight.free();
  return result;
}

function readQuantized(stored: UnreadWeight, { layers: [layer], format }: Choice, { device }: LoadOptions) {
  const { readRows } = stored;
  if (!readRows || !sameShape(stored.shape, layer.weight.shape)) return narrowed(stored.read(), format);
  return scope(() => {
    // The rows of a transposed weight are spread over all of its bytes.
    const whole = layer instanceof TransposedLinear ? asMatrix(layer, readRows(0, stored.shape[0])) : undefined;
    const slab = (first: number, count: number) => whole?.narrow(0, first, count) ?? readRows(first, count).flatten(1);
    return QuantizedWeight.fromRows(format, matrixShape(layer), slab, device);
  });
}

/** Reads what is unread of `checkpoint`, whose keys are the model's. What is to be quantised is never whole as floats. */
export function readWeights(model: Module, checkpoint: Checkpoint, options: WeightOptions): Weights {
  const [targets, choices] = [model.savedTensors(), options.quantize && chooseFormats(model, options.quantize)];
  const entries = Object.entries(checkpoint).map(([key, stored]) => {
    if (stored instanceof Tensor || stored instanceof QuantizedWeight) return [key, stored] as const;
    const choice = choices?.get(targets.get(key) as Tensor);
    try {
      return [key, choice ? readQuantized(stored, choice, options) : stored.read()] as const;
    } catch (cause) {
      throw errorIn(key, cause);
    }
  });
  return Object.fromEntries(entries);
}

/**
 * Quantises a model that is in memory, as `fromPretrained` does on the way in, and returns it. Its float layers are
 * replaced by others whose weights are packed and cannot be trained. If it throws, the model is unchanged.
 */
export function quantize<Model extends Module>(model: Model, precision: Quantization): Model {
  const op = 'quantize';
  check(op, 'the model', model, aModule);
  const choices = chooseFormats(model, check(op, 'precision', precision, aQuantization));
  if (model.modules().some((module) => module instanceof LoRAAdapter)) {
    throw new Error(`${op}: the model has LoRA adapters. Merge or remove those first`);
  }
  if (choices.size === 0) {
    const isPacked = model.modules().some((module) => module instanceof QuantizedLayer);
    const remedy = isPacked ? ". To pack its weights more tightly, load it with fromPretrained's quantize" : '';
    throw new Error(`${op}: needs a model that holds float layers such as Linear, got none${remedy}`);
  }
  const keys = new Map<Tensor, string>(model.namedParameters().map(([key, parameter]) => [parameter, key]));
  const packed = new Map<FloatLayer, QuantizedWeight>();
  for (const [floats, { layers, format }] of choices) {
    try {
      const weight = scope(() => QuantizedWeight.quantize(asMatrix(layers[0], floats.detach()), format));
      weight.precision.convertInPlace({ dtype: floats.dtype });
      for (const layer of layers) packed.set(layer, weight);
    } catch (cause) {
      throw errorIn(`${op}: ${keys.get(floats)}`, cause);
    }
  }
  swapLayers(model, packed);
  for (const module of model.modules()) (module as { dropPlans?(): void }).dropPlans?.();
  return model;
}
