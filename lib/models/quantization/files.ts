// Quantised weights in a model's folder. config.json has the version of the format. The weights' file holds each packed
// weight's tensors under `<key>.values` and so on, and in its metadata their formats and shapes.

import { Tensor } from '../../core/index.js';
import { check, isPlainObject, listOf, oneOf, record, size } from '../../core/rules.js';
import { errorIn } from '../../io/checks.js';
import { load, loadMetadata } from '../../io/index.js';
import { listTensors, type StoredTensor } from '../../io/stored.js';
import type { Module } from '../../nn/index.js';
import { PARTS, QuantizedWeight, WEIGHT_FORMATS, type WeightFormat } from '../../nn/quantized-weight.js';
import type { Json } from '../config.js';
import { weightsOf } from './layers.js';
import type { Checkpoint, UnreadWeight, WeightOptions } from './quantize.js';

const METHOD = 'weft';
const VERSION = 1;

interface Packing {
  format: WeightFormat;
  shape: [number, number];
}

/** What saving `model` adds to config.json and to the weights' metadata. Both are empty for a float model. */
export function describePacking(model: Module): { config: Json; metadata: Record<string, string> } {
  const packed = new Map<QuantizedWeight, [string, object]>();
  for (const [key, weight] of Object.entries(weightsOf(model))) {
    if (weight instanceof Tensor || packed.has(weight)) continue;
    packed.set(weight, [key, { format: weight.format, shape: weight.shape }]);
  }
  if (packed.size === 0) return { config: {}, metadata: {} };
  return {
    config: { quantization_config: { quant_method: METHOD, version: VERSION } },
    metadata: { quantized: JSON.stringify(Object.fromEntries(packed.values())) },
  };
}

/** Whether config.json is that of a model that Weft quantised. It then loses the entry that says so. */
export function takePackingMark(json: Json): boolean {
  const mark = json.quantization_config;
  if (!isPlainObject(mark) || mark.quant_method !== METHOD) return false;
  if (mark.version !== VERSION) {
    const found = JSON.stringify(mark.version);
    throw new Error(`its quantised weights are of version ${found}, and this Weft reads ${VERSION}. Upgrade Weft`);
  }
  delete json.quantization_config;
  return true;
}

function readPackings(path: string): [string, Packing][] {
  try {
    const { quantized } = loadMetadata(path);
    if (quantized === undefined) throw new Error('there is none');
    const entries = Object.entries(check('quantized', 'it', JSON.parse(quantized) as Record<string, Packing>, record));
    for (const [key, packing] of entries) {
      check(key, 'format', packing?.format, oneOf(...WEIGHT_FORMATS));
      check(key, 'shape', packing.shape, listOf(size, 2));
    }
    return entries;
  } catch (cause) {
    throw errorIn('config.json says that the weights are quantised, so they need a list of formats', cause);
  }
}

function unreadFloats({ shape, read }: StoredTensor, { device, dtype }: WeightOptions): UnreadWeight {
  return {
    shape,
    read: () => read({ device, dtype }),
    readRows: (first, count) => read({ device: 'cpu' }, [first, first + count]),
  };
}

/** The weights at `path`. If any are to be quantised or are so already, they are left unread. */
export function openCheckpoint(path: string, isPacked: boolean, options: WeightOptions): Checkpoint {
  const { device, dtype, quantize } = options;
  if (!isPacked && !quantize) return load(path, { device, dtype });
  const stored = new Map(Object.entries(listTensors(path)));
  const packed = (isPacked ? readPackings(path) : []).map(([key, { format, shape }]): [string, UnreadWeight] => {
    const parts = PARTS.flatMap((part) => stored.get(`${key}.${part}`) ?? []);
    for (const part of PARTS) stored.delete(`${key}.${part}`);
    const tensors = (): Tensor[] => parts.map((part) => part.read({ device }));
    return [key, { shape, read: () => new QuantizedWeight(format, shape, tensors()) }];
  });
  return Object.fromEntries([...packed, ...Array.from(stored, ([key, found]) => [key, unreadFloats(found, options)])]);
}
