// Loading and saving a model as a folder that holds config.json and model.safetensors.

import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import type { DeviceLike, DType, Tensor } from '../core/index.js';
import { floatType, optional, readOptions, record, text, unchecked, type Schema } from '../core/rules.js';
import { checkPath, errorIn, type FilePath } from '../io/checks.js';
import { save } from '../io/index.js';
import { withTwin } from '../nn/clone.js';
import type { Module } from '../nn/index.js';
import { withPlaceholders } from '../nn/placeholders.js';
import { renameKeys } from './checkpoint-keys.js';
import type { Json } from './config.js';
import { LoRAAdapter } from './lora/adapter.js';
import { floatsIn, jsonFile } from './python-json.js';
import { describePacking, openCheckpoint, takePackingMark } from './quantization/files.js';
import { fillWeights } from './quantization/layers.js';
import { aQuantization, type Quantization } from './quantization/policy.js';
import { readWeights } from './quantization/quantize.js';
import { Source, writeFiles } from './source.js';

export interface PretrainedOptions<Config> {
  /** Default 'float32', whatever the file holds. */
  dtype?: DType;
  device?: DeviceLike;
  /** A branch, a tag or a commit of a Hub repository. */
  revision?: string;
  /** Settings that replace those in config.json, such as a dropout rate. */
  config?: Partial<Config>;
  /** Packs the large weights into 8 or about 4 bits as they are read. `dtype` is then for the rest. */
  quantize?: Quantization;
}

/** What `loadPretrained` needs to know of an architecture. */
export interface Format<Model, Config> {
  name: string;
  build(config: Partial<Config>): Model;
  /** The settings that config.json stands for. It throws on those that the model would not honour. */
  readConfig(json: Json): Partial<Config>;
  /** The model's key for a tensor of the file, or undefined for one that is not a weight. */
  readKey(key: string): string | undefined;
}

export const PRETRAINED_SCHEMA: Schema<PretrainedOptions<object>> = {
  dtype: [optional(floatType)],
  device: [unchecked],
  revision: [optional(text)],
  config: [optional(record)],
  quantize: [optional(aQuantization)],
};

export interface LoadingInfo {
  /** The model's weights that were drawn at random, since the checkpoint has none for them. */
  freshKeys: readonly string[];
  /** The checkpoint's weights that the model has no place for. */
  unusedKeys: readonly string[];
}

/** Where a model came from. Its files hold more than we read, and saving hands all of it on. */
interface Origin {
  name: string;
  config: Json;
  /** The generation_config.json. */
  generation?: Json;
  info?: LoadingInfo;
}

const origins = new WeakMap<Module, Origin>();

export function originOf(model: Module): Origin | undefined {
  return origins.get(model);
}

export function setOrigin(model: Module, origin: Origin): void {
  origins.set(model, origin);
}

export async function loadPretrained<Model extends Module, Config>(
  format: Format<Model, Config>,
  repoOrFolder: FilePath,
  options?: PretrainedOptions<Config>,
): Promise<Model> {
  const op = `${format.name}.fromPretrained`;
  const name = checkPath(op, repoOrFolder);
  const settings = readOptions<PretrainedOptions<Config>>(op, options, PRETRAINED_SCHEMA);
  settings.dtype ??= 'float32';
  const target = { device: settings.device, dtype: settings.dtype };
  const overrides = Object.entries(settings.config ?? {}).filter(([, value]) => value !== undefined);
  try {
    const source = new Source(op, name, settings.revision);
    const json = await source.json('config.json');
    const isPacked = takePackingMark(json);
    const config = format.readConfig(json);
    const weights = await source.weights();

    // The model is built without weights, and then takes over the file's tensors: nothing is drawn or copied.
    const model = withPlaceholders(() => format.build({ ...config, ...Object.fromEntries(overrides) }));
    const checkpoint = renameKeys(openCheckpoint(weights, isPacked, settings), format.readKey);
    fillWeights(model, readWeights(model, checkpoint, settings));
    origins.set(model, { name, config: json });
    return model.to(target).eval();
  } catch (cause) {
    throw errorIn(`${op}: ${name}`, cause);
  }
}

/**
 * `writeConfig` gets the config.json that the model was loaded with, or an empty one, and brings it up to date.
 * `floats` names the entries that Python must read as floats.
 */
export function savePretrained(
  model: Module,
  path: FilePath,
  writeConfig: (original: Json) => Json,
  floats: readonly string[] = [],
): void {
  const op = `${model.constructor.name}.savePretrained`;
  const folder = checkPath(op, path);
  if (model.modules().some((module) => module instanceof LoRAAdapter)) {
    throw new Error(
      `${op}: the model has LoRA adapters, which the format has no place for. Call lora.merge() first, or lora.savePretrained()`,
    );
  }
  // The format holds a tied weight once, under its first key.
  const keys = new Map<Tensor, string>();
  for (const [key, tensor] of Object.entries(model.stateDict())) if (!keys.has(tensor)) keys.set(tensor, key);
  const weights = Object.fromEntries(Array.from(keys, ([tensor, key]) => [key, tensor]));

  const origin = origins.get(model);
  const packing = describePacking(model);
  const config = { ...writeConfig(origin?.config ?? {}), ...packing.config };
  const generation = origin?.generation && { ...origin.generation, eos_token_id: config.eos_token_id };
  mkdirSync(folder, { recursive: true });
  save(join(folder, 'model.safetensors'), weights, { format: 'pt', ...packing.metadata });
  writeFiles(op, folder, {
    'config.json': jsonFile(config, [...floats, ...floatsIn(origin?.config)]),
    'generation_config.json': generation && jsonFile(generation, floatsIn(origin.generation)),
  });
}

/** The `clone` of a model that `build` makes anew from its settings. */
export function cloneModel<Model extends Module>(model: Model, build: () => Module, clone: () => Model): Model {
  const [copy, origin] = [withTwin(model, withPlaceholders(build), clone), origins.get(model)];
  if (origin) origins.set(copy, origin);
  return copy;
}
