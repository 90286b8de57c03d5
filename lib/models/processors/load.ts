// loadProcessor: the function that makes a model's input from pictures or sound.

import { isUint8Array } from 'node:util/types';
import { tensor, type DeviceLike, type Tensor } from '../../core/index.js';
import {
  formatShape,
  oneOf,
  optional,
  readOptions,
  sameShape,
  size,
  text,
  unchecked,
  type Schema,
} from '../../core/rules.js';
import { loadWav } from '../../data/audio/index.js';
import { loadImage } from '../../data/image.js';
import { checkPath, errorIn, type FilePath } from '../../io/checks.js';
import type { Json } from '../config.js';
import { Source, writeFiles } from '../source.js';
import { audioProcessor, type AudioOptions } from './audio.js';
import { imageProcessor, type Features } from './image.js';
import { Settings } from './settings.js';

/** An image as `loadImage` gives it or as uint8, a waveform, a batch of either, or what `loadWav` gives. */
export type ProcessorInput = Tensor | Float32Array | { waveform: Tensor | Float32Array; sampleRate: number };
/** An image or WAV file: its path or its bytes. */
export type ProcessorFile = FilePath | Uint8Array;

export interface ProcessorOptions extends AudioOptions {
  device?: DeviceLike;
}

/** Gives float32 `[batch, channels, height, width]` or `[batch, bands, frames]`, and a promise of that if it reads a file. */
export interface Processor {
  (input: ProcessorInput | readonly ProcessorInput[], options?: ProcessorOptions): Tensor;
  (input: ProcessorFile | readonly (ProcessorFile | ProcessorInput)[], options?: ProcessorOptions): Promise<Tensor>;
  /** Writes preprocessor_config.json, which `loadProcessor` and Python load. */
  savePretrained(folder: FilePath): void;
}

const FILE = 'preprocessor_config.json';
const FAMILY_OF_MODEL_TYPE: Partial<Record<string, string>> = {
  vit: 'ViT',
  convnext: 'ConvNext',
  resnet: 'ConvNext',
  whisper: 'Whisper',
};

/** Reads the preprocessor_config.json of a Hub repository or a folder. */
export async function loadProcessor(repoOrFolder: FilePath, options?: { revision?: string }): Promise<Processor> {
  const op = 'loadProcessor';
  const name = checkPath(op, repoOrFolder);
  const { revision } = readOptions<{ revision?: string }>(op, options, { revision: [optional(text)] });
  try {
    return createProcessor(await readConfig(new Source(op, name, revision)));
  } catch (cause) {
    throw errorIn(`${op}: ${name}`, cause);
  }
}

/** The settings, with the processor's class among them. */
async function readConfig(source: Source): Promise<Json> {
  // A processor that Python saved together with a tokenizer is nested in the second file.
  const json = await source.json(await source.firstOf([FILE, 'processor_config.json']));
  const config = (json.image_processor ?? json.feature_extractor ?? json) as Json;
  if (config.image_processor_type ?? config.feature_extractor_type) return config;
  const type = String((await source.optionalJson('config.json'))?.model_type);
  const family = Object.hasOwn(FAMILY_OF_MODEL_TYPE, type) ? FAMILY_OF_MODEL_TYPE[type] : undefined;
  if (!family) throw new Error(`${FILE} names no image_processor_type, and none is known for the model_type ${type}`);
  const named =
    family === 'Whisper'
      ? { feature_extractor_type: 'WhisperFeatureExtractor' }
      : { image_processor_type: `${family}ImageProcessor` };
  return { ...config, ...named };
}

function createProcessor(config: Json): Processor {
  const op = 'processor';
  const type = String(config.image_processor_type ?? config.feature_extractor_type);
  const family = type.replace(/(ImageProcessor|FeatureExtractor)(Fast|Pil)?$/, '');
  if (family !== 'ViT' && family !== 'ConvNext' && family !== 'Whisper') {
    throw new Error(`the processor ${type} is not supported. Those of ViT, ConvNext and Whisper are`);
  }
  const isAudio = family === 'Whisper';
  const toFeatures = isAudio ? audioProcessor(new Settings(config)) : imageProcessor(family, new Settings(config));
  const forAudio = { sampleRate: [optional(size)], longAudio: [optional(oneOf('split', 'truncate'))] };
  const schema = { device: [unchecked], ...(isAudio && forAudio) } as unknown as Schema<ProcessorOptions>;

  function process(input: unknown, given?: ProcessorOptions): Tensor | Promise<Tensor> {
    // `images.map(processor)` passes an index here.
    const options = readOptions(op, typeof given === 'number' ? undefined : given, schema);
    const inputs: unknown[] = Array.isArray(input) ? input : [input];
    const rowsOf = (decoded: unknown) => {
      try {
        return toFeatures(decoded, options);
      } catch (cause) {
        throw errorIn(op, cause);
      }
    };
    if (!inputs.some(isFile)) return toBatch(op, inputs.flatMap(rowsOf), options.device);
    const decode = (file: ProcessorFile) => (isAudio ? loadWav : loadImage)(file, { device: 'cpu' });
    const rows = inputs.map(async (each) => rowsOf(isFile(each) ? await decode(each) : each));
    return Promise.all(rows).then((all) => toBatch(op, all.flat(), options.device));
  }

  function savePretrained(folder: FilePath): void {
    const op = 'Processor.savePretrained';
    writeFiles(op, checkPath(op, folder), { [FILE]: { ...config, mel_filters: undefined } });
  }

  return Object.assign(process, { savePretrained }) as Processor;
}

function isFile(input: unknown): input is ProcessorFile {
  return typeof input === 'string' || input instanceof URL || isUint8Array(input);
}

function toBatch(op: string, rows: readonly Features[], device: DeviceLike | undefined): Tensor {
  if (rows.length === 0) throw new Error(`${op}: needs at least one input`);
  const [{ shape, values: first }] = rows;
  const odd = rows.find((row) => !sameShape(row.shape, shape));
  if (odd) {
    throw new Error(
      `${op}: a batch needs results of one shape, got ${formatShape(shape)} and ${formatShape(odd.shape)}`,
    );
  }
  const values = new Float32Array(rows.length * first.length);
  rows.forEach((row, index) => values.set(row.values, index * first.length));
  return tensor(values, { shape: [rows.length, ...shape], device });
}
