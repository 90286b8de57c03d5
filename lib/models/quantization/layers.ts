// Swapping a model's float layers for quantised ones. Weights go by the float model's keys on both sides of that.

import { scope, type Index, type Tensor } from '../../core/index.js';
import { formatShape, sameShape } from '../../core/rules.js';
import { Conv2d, Embedding, Linear, type Module, Parameter, type StateDict } from '../../nn/index.js';
import { fillPlaceholders, withPlaceholders } from '../../nn/placeholders.js';
import { pureClasses } from '../../nn/purity.js';
import { QuantizedWeight } from '../../nn/quantized-weight.js';
import { QuantizedConv2d, QuantizedEmbedding, QuantizedLayer, QuantizedLinear } from '../../nn/quantized.js';
import { replaceMembers } from '../../nn/replace.js';
import { scaledByWidth, ScaledEmbedding, TransposedLinear } from '../layers.js';

/** A state dict in which a matrix may be packed. A packed one is `[out, in]`, however its layer keeps it. */
export type Weights = Record<string, Tensor | QuantizedWeight>;

export type FloatLayer = Linear | TransposedLinear | Embedding | Conv2d;

class ScaledQuantizedEmbedding extends QuantizedEmbedding {
  override forward(ids: Index): Tensor {
    return scaledByWidth(super.forward(ids), this.embeddingDim);
  }
}

pureClasses(ScaledQuantizedEmbedding);

/** A subclass with a `forward` of its own has no quantised twin. */
function hasTwin(module: Module): module is FloatLayer {
  return [Linear, TransposedLinear, Embedding, ScaledEmbedding, Conv2d].some(
    (Class) => module instanceof Class && module.forward === Class.prototype.forward,
  );
}

function twinOf(layer: FloatLayer, weight: QuantizedWeight): QuantizedLayer {
  if (layer instanceof Conv2d) return new QuantizedConv2d(weight, layer);
  if (!(layer instanceof Embedding)) return new QuantizedLinear(weight, layer.bias, layer instanceof TransposedLinear);
  const Twin = layer instanceof ScaledEmbedding ? ScaledQuantizedEmbedding : QuantizedEmbedding;
  return new Twin(weight, layer.paddingIdx);
}

/** The `[out, in]` of a layer's weight. */
export function matrixShape(layer: FloatLayer): [number, number] {
  const [first, ...rest] = layer.weight.shape;
  return layer instanceof TransposedLinear ? [rest[0], first] : [first, rest.reduce((a, b) => a * b)];
}

/** The weights that can be packed, each with the layers that hold it. There are several if it is tied. */
export function packableWeights(model: Module): Map<Tensor, FloatLayer[]> {
  const [packable, others] = [new Map<Tensor, FloatLayer[]>(), new Set<Parameter>()];
  for (const module of model.modules()) {
    if (hasTwin(module) && module !== model)
      packable.set(module.weight, [...(packable.get(module.weight) ?? []), module]);
    else for (const parameter of module.parameters(false)) others.add(parameter);
  }
  for (const parameter of others) packable.delete(parameter);
  return packable;
}

export function swapLayers(model: Module, packed: Map<FloatLayer, QuantizedWeight>): void {
  const twins = Array.from(packed, ([layer, weight]) => [layer, twinOf(layer, weight).train(layer.training)] as const);
  replaceMembers(model, new Map(twins));
}

/** Puts a float layer with the same values in the place of a quantised one, and returns it. */
export function unpackLayer(model: Module, layer: QuantizedLinear): Linear | TransposedLinear {
  const { inFeatures, outFeatures, wasTransposed, weight } = layer;
  const twin = withPlaceholders(() =>
    wasTransposed ? new TransposedLinear(inFeatures, outFeatures, 0) : new Linear(inFeatures, outFeatures),
  );
  twin.weight = scope(() => {
    const values = wasTransposed ? weight.unpack().transpose().contiguous() : weight.unpack();
    return new Parameter(values, { dtype: weight.dtype, device: weight.device });
  });
  twin.bias = layer.bias;
  replaceMembers(model, new Map([[layer, twin.train(layer.training)]]));
  return twin;
}

/** Like `fillPlaceholders`. A layer whose weight comes packed is replaced by its quantised twin. */
export function fillWeights(model: Module, weights: Weights): void {
  const [targets, packable] = [model.savedTensors(), packableWeights(model)];
  const packed = new Map<FloatLayer, QuantizedWeight>();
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
      for (const layer of layers) if (!packed.has(layer)) packed.set(layer, weight);
      for (const [name, part] of Object.entries(weight.parts)) state.push([`${key}.${name}`, part.detach()]);
    }
  }
  swapLayers(model, packed);
  // Code that kept a float layer to itself must fail, rather than multiply by a placeholder's zeros.
  for (const layer of packed.keys()) layer.weight.free();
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
