// The layers that the explorer can draw, each as weights between two rows of neurons.

import type { Tensor } from '../../core/index.js';
import { MultiHeadAttention } from '../../nn/attention.js';
import { ConvBase, ConvTranspose } from '../../nn/conv.js';
import { Embedding, Linear } from '../../nn/linear.js';
import type { Module } from '../../nn/module.js';
import { QuantizedEmbedding, QuantizedLayer } from '../../nn/quantized.js';

/** `Linear`, or one that keeps its weight as `[in, out]`, as GPT-2's do. */
type Dense = Module & { weight: Tensor; bias?: Tensor; inFeatures: number; outFeatures: number };
type Attention = Module & { headDim: number };

const isDense = (module: Module): module is Dense =>
  module instanceof Linear || ('weight' in module && 'inFeatures' in module && 'outFeatures' in module);
const isTable = (module: Module): boolean => module instanceof Embedding || module instanceof QuantizedEmbedding;
const isAttention = (module: Module): module is Attention => 'headDim' in module && module.children().some(isDense);

export const isConvolution = (module: Module): module is ConvBase => module instanceof ConvBase;
export const isWeighted = (module: Module): boolean =>
  isDense(module) || isConvolution(module) || isTable(module) || isAttention(module);

export interface Layer {
  key: string;
  kind: string;
  /** `[outputs, inputs of each group, taps]`. */
  weight: Tensor;
  groups: number;
  bias?: Tensor;
  /** What one of its inputs and one of its outputs are called. */
  units: [input: string, output: string];
  /** How many features make one of its outputs. */
  unitSize: number;
  /** The modules on which `watch` records its inputs and its outputs. */
  sources: [input: [Module, 'input'], output: [Module, 'input' | 'output']];
  /** The layers with no weights to draw that come after it. */
  weightlessLayers: string[];
}

function matrixOf(layer: Module): Tensor {
  if (layer instanceof QuantizedLayer) return layer.weight.unpack();
  const { weight } = layer as Dense;
  return (layer instanceof Linear || layer instanceof Embedding ? weight : weight.transpose()).detach();
}

function layerOf(key: string, module: Module, weight: Tensor, changes: Partial<Layer>): Layer {
  const { bias } = module as { bias?: Tensor };
  const sources: Layer['sources'] = [
    [module, 'input'],
    [module, 'output'],
  ];
  return {
    key,
    kind: module.constructor.name,
    weight,
    groups: 1,
    bias,
    units: ['input', 'neuron'],
    unitSize: 1,
    sources,
    weightlessLayers: [],
    ...changes,
  };
}

function layersOf(key: string, module: Module): Layer[] {
  if (isDense(module)) return [layerOf(key, module, matrixOf(module).unsqueeze(2), {})];
  if (isTable(module)) {
    return [layerOf(key, module, matrixOf(module).transpose().unsqueeze(2), { units: ['token', 'channel'] })];
  }
  if (isConvolution(module)) {
    const [{ groups }, flat] = [module, module.weight.detach().flatten(2)];
    const byGroup = flat.reshape([groups, -1, ...flat.shape.slice(1)]);
    const weight = (module instanceof ConvTranspose ? byGroup.transpose(1, 2) : byGroup).flatten(0, 1);
    return [layerOf(key, module, weight, { groups, units: ['channel', 'channel'] })];
  }
  // A head is drawn with the weights of its queries, and then those of the output projection.
  const projections = module.namedChildren().filter((entry): entry is [string, Dense] => isDense(entry[1]));
  const [[name, last], unitSize] = [projections.at(-1)!, (module as Attention).headDim];
  const first =
    module instanceof MultiHeadAttention
      ? (module.qProjWeight ?? module.inProjWeight).detach()
      : matrixOf(projections[0][1]);
  const queries = first.narrow(0, 0, Math.min(last.inFeatures, first.shape[0])).unsqueeze(2);
  const heads = layerOf(key, module, queries, {
    units: ['input', 'head'],
    unitSize,
    sources: [
      [module, 'input'],
      [last, 'input'],
    ],
  });
  return [heads, ...layersOf(key ? `${key}.${name}` : name, last)];
}

/** The layers in the order of the model's fields, and the keys of those whose weights cannot be drawn. */
export function findLayers(model: Module): { layers: Layer[]; undrawn: string[] } {
  const [layers, undrawn, done]: [Layer[], string[], Set<Module>] = [[], [], new Set()];
  for (const [key, module] of model.namedModules()) {
    if (done.has(module)) continue;
    if (isWeighted(module)) {
      layers.push(...layersOf(key, module));
      module.modules().forEach((inner) => done.add(inner));
    } else if (module.children().length === 0) {
      layers.at(-1)?.weightlessLayers.push(module.constructor.name);
      if (module instanceof QuantizedLayer || module.parameters().some((parameter) => parameter.dims > 1))
        undrawn.push(key || module.constructor.name);
    }
  }
  return { layers, undrawn };
}
