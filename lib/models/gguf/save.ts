// saveGguf: a model and its tokenizer as one file that llama.cpp and Ollama run.

import { basename, dirname } from 'node:path';
import { check, oneOf, readOptions, type Rule } from '../../core/rules.js';
import { checkPath, errorIn, warn, type FilePath } from '../../io/checks.js';
import { LanguageModel } from '../language-model.js';
import type { PretrainedModel } from '../model.js';
import type { RotaryDecoder } from '../rotary-decoder.js';
import { writeFiles } from '../source.js';
import type { TokenizerFiles } from '../text/files.js';
import { filesOf, type Tokenizer } from '../text/tokenizer.js';
import { ROPE_SLOWDOWNS } from './layout.js';
import { architectureFor, writeSettings, type SavedConfig } from './write-config.js';
import { planTensors } from './write-tensors.js';
import { writeTokenizer } from './write-tokenizer.js';
import { bytesOf, ggufBytes } from './writer.js';

export interface SaveGgufOptions {
  /** How the matrices are stored. Default 'F16'. */
  type?: 'F16' | 'Q8_0' | 'Q4_0';
}

/** The values of `general.file_type`. */
const FILE_TYPES = { F16: 1, Q8_0: 7, Q4_0: 2 };
/** Of the layout of ggml's blocks. */
const QUANTIZATION_VERSION = 2;

const aLanguageModel: Rule = {
  needs: 'a causal language model (with LoRA, the model and not its adapters)',
  accepts: (value) => value instanceof LanguageModel,
};
const aTokenizer: Rule = { needs: 'a tokenizer from loadTokenizer', accepts: (value) => filesOf(value) !== undefined };

/**
 * Writes a Llama, Mistral, Qwen2, Qwen3 or Gemma 3 as a GGUF file. Active LoRA adapters are merged into the file, and
 * the model stays as it is. Whatever goes wrong, a previous file at `path` stays whole.
 */
export async function saveGguf(
  path: FilePath,
  model: PretrainedModel<object>,
  tokenizer: Tokenizer,
  options?: SaveGgufOptions,
): Promise<void> {
  const op = 'saveGguf';
  const file = checkPath(op, path);
  check(op, 'the model', model, aLanguageModel);
  check(op, 'the tokenizer', tokenizer, aTokenizer);
  const { type } = readOptions<Required<SaveGgufOptions>>(op, options, {
    type: [oneOf(...Object.keys(FILE_TYPES)), 'F16'],
  });
  let bytes: Iterable<Uint8Array>;
  try {
    bytes = describe(op, model as LanguageModel<SavedConfig, RotaryDecoder>, tokenizer, type);
  } catch (cause) {
    throw errorIn(op, cause);
  }
  writeFiles(op, dirname(file), { [basename(file)]: bytes });
}

function describe(
  op: string,
  model: LanguageModel<SavedConfig, RotaryDecoder>,
  tokenizer: Tokenizer,
  type: keyof typeof FILE_TYPES,
): Iterable<Uint8Array> {
  const [architecture, { config }] = [architectureFor(model.modelType), model];
  const { settings, slowdowns, queryFactor, ignoredWindow } = writeSettings(
    architecture,
    config,
    model.baseModel.windows,
  );
  const tensors = planTensors(model, architecture, config, { type, queryFactor });
  if (slowdowns) {
    const bytes = () => [bytesOf(Float32Array.from(slowdowns))];
    tensors.unshift({ name: ROPE_SLOWDOWNS, shape: [slowdowns.length], type: 'F32', bytes });
  }
  const header = {
    'general.architecture': architecture,
    'general.type': 'model',
    'general.name': basename(model.nameOrPath ?? model.architecture, '.gguf'),
    'general.file_type': FILE_TYPES[type],
    'general.quantization_version': QUANTIZATION_VERSION,
    ...Object.fromEntries(Object.entries(settings).map(([key, value]) => [`${architecture}.${key}`, value])),
    ...writeTokenizer(tokenizer, filesOf(tokenizer) as TokenizerFiles, config),
  };
  if (ignoredWindow !== undefined) {
    warn(`${op}: llama.cpp has no sliding window for this family, so its results differ past ${ignoredWindow} tokens`);
  }
  return ggufBytes(header, tensors);
}
