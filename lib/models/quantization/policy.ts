// Which of a model's weights are quantised, and to which format.

import type { Tensor } from '../../core/index.js';
import { oneOf } from '../../core/rules.js';
import { Conv2d, Embedding, type Module } from '../../nn/index.js';
import type { WeightFormat } from '../../nn/quantized-weight.js';
import { matrixShape, packableWeights, type FloatLayer } from './layers.js';

export type Quantization = 'int8' | 'int4';
export const aQuantization = oneOf('int8', 'int4');

export interface Choice {
  /** The layers that hold the weight. */
  layers: FloatLayer[];
  format: WeightFormat;
}

const staysFloat = new WeakSet<Module>();

/** For a task's head: it is small, its errors reach the result undamped, and fine-tuning trains it in full. */
export function keepInFloat(module: Module): void {
  module.apply((inner) => staysFloat.add(inner));
}

const scoredFinely = new WeakSet<Embedding>();

/** For a model whose last features are so large that rounding spoils the scores of its `tokens`. They keep 16 bits. */
export function scoreFinely(tokens: Embedding): void {
  scoredFinely.add(tokens);
}

/** The K formats fit their weights more closely at the same size, but take only rows of a multiple of 256. */
function formatFor(quantization: Quantization, columns: number, scoresTokens: boolean): WeightFormat {
  if (quantization === 'int8') return 'Q8_0';
  if (columns % 256 === 0) return scoresTokens ? 'Q6_K' : 'Q4_K';
  return scoresTokens ? 'Q8_0' : 'Q4_0';
}

export function chooseFormats(model: Module, quantization: Quantization): Map<Tensor, Choice> {
  const modules = model.modules();
  const vocabularies = modules.flatMap((module) => (module as { tokenEmbeddings?: Embedding }).tokenEmbeddings ?? []);
  const readsPixels = modules.find((module) => module instanceof Conv2d);
  const choices = new Map<Tensor, Choice>();
  for (const [weight, layers] of packableWeights(model)) {
    if (layers.some((layer) => staysFloat.has(layer) || layer === readsPixels)) continue;
    const tables = layers.filter((layer) => layer instanceof Embedding);
    const isMultiplied = tables.length < layers.length;
    // The other tables, such as those of positions, are small.
    if (!isMultiplied && !tables.some((table) => vocabularies.includes(table))) continue;
    const [rows, columns] = matrixShape(layers[0]);
    const coversVocabulary = tables.length > 0 || vocabularies.some((table) => table.numEmbeddings === rows);
    const scoresTokens = isMultiplied && coversVocabulary;
    const staysWide = scoresTokens && vocabularies.some((table) => scoredFinely.has(table));
    choices.set(weight, { layers, format: staysWide ? 'F16' : formatFor(quantization, columns, scoresTokens) });
  }
  return choices;
}
