// Images and sounds, as they reach the worker.

import { tensor } from '../../../core/index.js';
import { isPlainObject } from '../../../core/rules.js';
import type { ProcessorFile, ProcessorInput } from '../../processors/load.js';
import type { PackedTensor } from '../protocol.js';

/** Undoes `pack`. */
export function unpack(input: unknown): ProcessorFile | ProcessorInput {
  if (!isPlainObject(input)) return input as ProcessorFile | Float32Array;
  if ('waveform' in input) return { ...input, waveform: unpack(input.waveform) } as ProcessorInput;
  const { values, shape } = input as unknown as PackedTensor;
  return tensor(values, { shape, device: 'cpu' });
}
