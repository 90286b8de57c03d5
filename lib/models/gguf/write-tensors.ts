// From a model's weights to the tensors of a GGUF file. Each is converted a slab at a time, as it is written.

import { noGrad, scope, type Tensor } from '../../core/index.js';
import { formatShape, sameShape } from '../../core/rules.js';
import type { Module } from '../../nn/index.js';
import { QuantizedWeight, slabsOf, type WeightFormat } from '../../nn/quantized-weight.js';
import { LoRAAdapter } from '../lora/adapter.js';
import { weightsOf } from '../quantization/layers.js';
import { rowBytes } from './format.js';
import { EMBEDDINGS, OUTPUT, slotsOf, type Architecture, type DecoderConfig, type Slot } from './layout.js';
import { bytesOf, type PlannedTensor } from './writer.js';

const FLOAT16_MAX = 65504;

/** `queryFactor` is multiplied into the norm of the queries. */
export function planTensors(
  model: Module,
  architecture: Architecture,
  config: DecoderConfig,
  { type, queryFactor }: { type: WeightFormat; queryFactor: number },
): PlannedTensor[] {
  const weights = weightsOf(model);
  const modules = new Map(model.namedModules());
  const adapterOf = (key: string): LoRAAdapter | undefined => {
    const module = key.endsWith('.weight') ? modules.get(key.replace(/weight$/, 'lora')) : undefined;
    return module instanceof LoRAAdapter ? module : undefined;
  };
  // Training the output layer, in full or through an adapter, parts it from the embeddings.
  const isTied = weights['lm_head.weight'] === weights['model.embed_tokens.weight'] && !adapterOf('lm_head.weight');
  const slots = slotsOf(architecture, { ...config, tieWordEmbeddings: isTied });

  const known = new Set(['lm_head.weight', ...slots.map(({ key }) => key)]);
  const isOfAdapter = (key: string) => key.includes('.lora.') && adapterOf(key.replace(/\.lora\..*/, '.weight'));
  const stray = Object.keys(weights).find((key) => !known.has(key) && !isOfAdapter(key));
  if (stray !== undefined) throw new Error(`the model has ${stray}, which GGUF has no place for`);

  return slots.map((slot): PlannedTensor => {
    const [{ name, key, shape }, weight] = [slot, weights[slot.key]];
    if (!weight || !sameShape(weight.shape, shape)) {
      const got = weight ? formatShape(weight.shape) : 'none';
      throw new Error(`by the model's config ${key} must be ${formatShape(shape)}, got ${got}`);
    }
    if (shape.length === 1) {
      const factor = name.endsWith('attn_q_norm.weight') ? queryFactor : 1;
      return { name, shape, type: 'F32', bytes: () => [vectorBytes(slot, weight as Tensor, factor)] };
    }
    const [adapter, stored] = [adapterOf(key), weight instanceof QuantizedWeight ? weight.format : undefined];
    const format = formatFor(type, shape[1], name === (isTied ? EMBEDDINGS : OUTPUT) && stored !== type);
    const isReady = weight instanceof QuantizedWeight && stored === format && !adapter;
    const bytes = () => (isReady ? [storedBytes(slot, weight)] : convertedBytes(slot, weight, adapter, format));
    return { name, shape, type: format, bytes };
  });
}

/** As llama.cpp's own tools choose. The output layer suffers most from 4 bits, so it gets more. */
function formatFor(type: WeightFormat, columns: number, isOutput: boolean): WeightFormat {
  if (columns % 32 !== 0) return 'F16';
  if (type === 'Q4_0' && isOutput) return columns % 256 === 0 ? 'Q6_K' : 'Q8_0';
  return type;
}

/** The model's row for each of the file's. */
function rowOrder({ shape: [rows], rowInFile = (row) => row }: Slot): number[] {
  const order = Array<number>(rows);
  for (let row = 0; row < rows; row++) order[rowInFile(row)] = row;
  return order;
}

const untracked = <T>(compute: () => T): T => noGrad(() => scope(compute));

function vectorBytes(slot: Slot, weight: Tensor, factor: number): Uint8Array {
  return untracked(() => {
    const values = weight.indexSelect(0, rowOrder(slot)).to('float32');
    const stored = values.add(slot.shift ?? 0).mul(factor);
    checkRange(slot, stored, Number.MAX_VALUE);
    return bytesOf(stored.toFloat32());
  });
}

function storedBytes(slot: Slot, weight: QuantizedWeight): Uint8Array {
  const [bytes, width] = [weight.toBlocks(), rowBytes(weight.format, slot.shape[1])];
  if (!slot.rowInFile) return bytes;
  return Buffer.concat(rowOrder(slot).map((row) => bytes.subarray(row * width, (row + 1) * width)));
}

function* convertedBytes(
  slot: Slot,
  weight: Tensor | QuantizedWeight,
  adapter: LoRAAdapter | undefined,
  format: WeightFormat,
): Generator<Uint8Array> {
  const [order, learnt] = [rowOrder(slot), adapter && untracked(() => adapter.product())];
  for (const [first, count] of slabsOf([slot.shape[0], slot.shape[1]])) {
    yield untracked(() => {
      const rows = order.slice(first, first + count);
      let values = weight instanceof QuantizedWeight ? weight.unpack(rows) : weight.indexSelect(0, rows).to('float32');
      if (learnt) values = values.add(learnt.indexSelect(0, rows));
      // Every format keeps its values, or else its scales, in float16.
      checkRange(slot, values, FLOAT16_MAX);
      return QuantizedWeight.quantize(values, format).toBlocks();
    });
  }
  learnt?.free();
}

function checkRange({ key }: Slot, values: Tensor, limit: number): void {
  const largest = values.abs().max().item();
  if (!(largest <= limit)) throw new Error(`${key} holds a value of size ${largest}, which the file cannot store`);
}
