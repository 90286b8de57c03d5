// A GGUF file as the config.json and the weights of the same model in `transformers`.

import { empty, scope, tensor, zeros, type Tensor } from '../../core/index.js';
import { flag, formatShape, sameShape } from '../../core/rules.js';
import { warn } from '../../io/checks.js';
import type { LoadOptions } from '../../io/index.js';
import { QuantizedWeight, scratchBytes, slabsOf } from '../../nn/quantized-weight.js';
import { fromJson } from '../config.js';
import type { UnreadWeight } from '../quantization/quantize.js';
import { ROTARY_SCHEMA } from '../rotary-config.js';
import { asMatrix, rowBytes } from './format.js';
import { readExactly, withFile } from './header.js';
import { ROPE_SLOWDOWNS, slotsOf, type DecoderConfig, type Slot } from './layout.js';
import { readArchitecture, readConfigJson } from './read-config.js';
import type { GgufSource, StoredTensor } from './source.js';

/** One for each pair of the largest head. */
const MAX_SLOWDOWNS = 32768;

/** The weights are left unread. Without a `dtype`, matrices will stay as they are stored. */
export async function openGgufModel(op: string, source: GgufSource, { device, dtype }: LoadOptions) {
  const target = { device, dtype };
  const architecture = readArchitecture(source.metadata);
  const tensors = await source.tensors();
  const { json, unknownKeys } = readConfigJson(architecture, source.metadata, tensors, takeSlowdowns(tensors));
  const config = fromJson<DecoderConfig>(json, { ...ROTARY_SCHEMA, attentionBias: flag, mlpBias: flag });
  const slots = slotsOf(architecture, config as DecoderConfig);
  checkTensors(slots, tensors);
  if (unknownKeys.length > 0) warn(`${op}: ${source.name}: these settings are ignored: ${unknownKeys.join(', ')}`);
  const checkpoint = Object.fromEntries(slots.map((slot) => [slot.key, unread(slot, tensors.get(slot.name), target)]));
  return { json, weights: async () => ({ checkpoint }) };
}

function takeSlowdowns(tensors: Map<string, StoredTensor>): number[] | undefined {
  const stored = tensors.get(ROPE_SLOWDOWNS);
  if (!stored) return undefined;
  if (stored.shape.length !== 1 || !(stored.shape[0] >= 1 && stored.shape[0] <= MAX_SLOWDOWNS)) {
    throw new Error(`${ROPE_SLOWDOWNS} must have a value for each pair of features, got ${formatShape(stored.shape)}`);
  }
  tensors.delete(ROPE_SLOWDOWNS);
  return scope(() => readFloats(stored, {}, { device: 'cpu' }).toArray() as number[]);
}

/** It runs before any weight is read, so that a file that is not what its header says fails at once. */
function checkTensors(slots: readonly Slot[], tensors: ReadonlyMap<string, StoredTensor>): void {
  const names = new Set(slots.map(({ name }) => name));
  for (const { name, shape } of slots) {
    const stored = tensors.get(name);
    // A file may have only some of the biases that its family has together.
    if (!stored && !name.endsWith('.bias')) throw new Error(`it lacks the tensor ${name}`);
    if (stored && !sameShape(stored.shape, shape)) {
      throw new Error(`by its settings ${name} must be ${formatShape(shape)}, got ${formatShape(stored.shape)}`);
    }
  }
  const stray = [...tensors.keys()].find((name) => !names.has(name));
  if (stray !== undefined) throw new Error(`it holds the tensor ${stray}, which the model has no place for`);
}

function unread(slot: Slot, stored: StoredTensor | undefined, target: LoadOptions): UnreadWeight {
  const { shape } = slot;
  if (!stored) return { shape, read: () => zeros(shape, target) };
  const { type } = stored;
  if (type !== 'F32' && shape.length === 2 && target.dtype === undefined) {
    return {
      shape,
      read: () => QuantizedWeight.fromBlocks(type, asMatrix(shape), rowReader(stored, slot), target.device),
    };
  }
  return { shape, read: () => readFloats(stored, slot, target), readRows: floatReader(stored, slot) };
}

/** A slab at a time, so that nothing large is ever held twice. */
function readFloats(stored: StoredTensor, slot: Partial<Slot>, target: LoadOptions): Tensor {
  const [result, shape, readRows] = [empty(stored.shape, target), asMatrix(stored.shape), floatReader(stored, slot)];
  for (const [first, count] of slabsOf(shape)) {
    scope(() => void result.reshape(shape).narrow(0, first, count).copy_(readRows(first, count).to(result.device)));
  }
  return result;
}

/** Makes a function that gives some of the model's rows, in float32 on the CPU. */
function floatReader(stored: StoredTensor, slot: Partial<Slot>) {
  const [{ type }, [, columns], read] = [stored, asMatrix(stored.shape), rowReader(stored, slot)];
  return (first: number, count: number): Tensor => {
    let values: Tensor;
    if (type === 'F32') {
      const bytes = scratchBytes(4 * count * columns);
      read(bytes, first);
      values = tensor(new Float32Array(bytes.buffer, 0, count * columns), { shape: [count, columns], device: 'cpu' });
    } else {
      values = QuantizedWeight.fromBlocks(
        type,
        [count, columns],
        (into, row) => read(into, first + row),
        'cpu',
      ).unpack();
    }
    return slot.shift ? values.sub(slot.shift) : values;
  };
}

/** Makes a function that fills a buffer with the bytes of the model's rows from `firstRow` on. */
function rowReader({ file, type, shape, offset }: StoredTensor, { rowInFile }: Partial<Slot>) {
  // It is a bias's single values that are in another order.
  const width = rowBytes(type, shape.length === 1 && rowInFile ? 1 : asMatrix(shape)[1]);
  return (into: Uint8Array, firstRow: number): void =>
    withFile(file.path, (descriptor) => {
      file.checkUnchanged();
      if (!rowInFile) return readExactly(descriptor, into, offset + firstRow * width);
      for (let row = 0; row * width < into.length; row++) {
        readExactly(
          descriptor,
          into.subarray(row * width, (row + 1) * width),
          offset + rowInFile(firstRow + row) * width,
        );
      }
    });
}
