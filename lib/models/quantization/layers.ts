// Swapping a model's float layers for quantised ones. Weights go by the float model's keys on both sides of that.

import type { Index, Tensor } from '../../core/index.js';
import { formatShape, sameShape } from '../../core/rules.js';
import { Embedding, Linear, type Module, type Parameter, type StateDict } from '../../nn/index.js';
import { fillPlaceholders } from '../../nn/placeholders.js';
import { pureClasses } from '../../nn/purity.js';
import { QuantizedWeight } from '../../nn/quantized-weight.js';
import { QuantizedEmbedding, QuantizedLayer, QuantizedLinear } from '../../nn/quantized.js';
import { replaceMembers } from '../../nn/replace.js';
import { isPlain, scaledByWidth, ScaledEmbedding, TransposedLinear } from '../layers.js';

/** A state dict in which a matrix may be packed. A packed one is `[out, in]`, however its layer keeps it. */
export type Weights = Record<string, Tensor | QuantizedWeight>;

export type FloatLayer = Linear | TransposedLinear | Embedding;

class ScaledQuantizedEmbedding extends QuantizedEmbedding {
  override forward(ids: Index): Tensor {
    return scaledByWidth(super.forward(ids), this.embeddingDim);
  }
}

pureClasses(ScaledQuantizedEmbedding);

/** A subclass with a `forward` of its own has no quantised twin. */
function hasTwin(module: Module): module is FloatLayer {
  return [Linear, TransposedLinear, Embedding, ScaledEmbedding].some((Class) => isPlain<Module>(module, Class));
}

function twinOf(layer: FloatLayer, weight: QuantizedWeight): QuantizedLayer {
  if (!(layer instanceof Embedding)) return new QuantizedLinear(weight, layer.bias, layer instanceof TransposedLinear);
  const Twin = layer instanceof ScaledEmbedding ? ScaledQuantizedEmbedding : QuantizedEmbedding;
  return new Twin(weight, layer.paddingIdx);
}

/** The `[out, in]` of a layer's weight. */
export function matrixShape(layer: FloatLayer): [number, number] {
  const [first, second] = layer.weight.shape;
  return layer instanceof TransposedLinear ? [second, first] : [first, second];
}

/** The weights that can be packed, each with the layers that hold it. There are several if it is tied. */
export function packableWeights(model: Module): Map<Tensor, FloatLayer[]> {
  const [packable, others] = [new Map<Tensor, FloatLayer[]>(), new Set<Parameter>()];
  for (const module of model.modules()) {
    if (hasTwin(module)) packable.set(module.weight, [...(packable.get(module.weight) ?? []), module]);
    else for (const parameter of module.parameters(false)) others.add(parameter);
  }
  for (const parameter of others) packable.delete(parameter);
  return packable;
}

/** Like `fillPlaceholders`. A layer whose weight comes packed is replaced by its quantised twin. */
export function fillWeights(model: Module, weights: Weights): void {
  const [targets, packable] = [model.savedTensors(), packableWeights(model)];
  const twins = new Map<Module, QuantizedLayer>();
  const state: [string, Tensor][] = [];
  for (const [key, weight] of Object.entries(weights)) {
    const layers = packable.get(targets.get(key) as Tensor);
    if (!(weight instanceof QuantizedWeight)) state.push([key, weight]);
    else if (!layers) state.push([key, weight.unpack()]);
    else {
      const shape = matrixShape(layers[0]);
      if (!sameShape(shape, weight.shape)) {
        throw new Error(`${key} needs shape ${formatShape(shape)}, got ${formatShape(weight.shape)}`);
      }
      for (const layer of layers) if (!twins.has(layer)) twins.set(layer, twinOf(layer, weight));
      for (const [name, part] of Object.entries(weight.parts)) state.push([`${key}.${name}`, part.detach()]);
    }
  }
  replaceMembers(model, twins);
  fillPlaceholders(model, Object.fromEntries(state));
}

/** The inverse of `fillWeights`. A tied weight is one object under each of its keys. */
export function weightsOf(model: Module): Weights {
  const layers = model.modules().filter((module) => module instanceof QuantizedLayer);
  const owners = new Map(layers.flatMap(({ weight }) => Object.values(weight.parts).map((part) => [part, weight])));
  const [tensors, state]: [Map<string, Tensor>, StateDict] = [model.savedTensors(), model.stateDict()];
  return Object.fromEntries(
    Object.entries(state).map(([key, tensor]) => {
      const owner = owners.get(tensors.get(key) as Tensor);
      return owner ? [key.slice(0, key.lastIndexOf('.')), owner] : [key, tensor];
    }),
  );
}
