// Reading and writing the folder of a sentence-transformers model. modules.json lists its stages, each in a subfolder.

import { join } from 'node:path';
import { check, listOf, optional, record, size, text } from '../../core/rules.js';
import { errorIn } from '../../io/checks.js';
import { load, save } from '../../io/index.js';
import { readText } from '../../io/read.js';
import { fillPlaceholders, withPlaceholders } from '../../nn/placeholders.js';
import { refuseUnsupported, type Json } from '../config.js';
import { readPooling } from '../gguf/read-config.js';
import { readGgufTokenizer } from '../gguf/read-tokenizer.js';
import { GgufSource } from '../gguf/source.js';
import type { BaseModel } from '../heads.js';
import { readModel } from '../loader.js';
import type { PoolingMode } from '../pooling.js';
import { originOf, type PretrainedOptions } from '../pretrained.js';
import { jsonFile } from '../python-json.js';
import { writeFiles, type Source } from '../source.js';
import { readTokenizerFiles } from '../text/files.js';
import { createTokenizer, type Tokenizer } from '../text/tokenizer.js';
import { Dense, Normalize, Pooling } from './stages.js';

const [MODULES, TEXT_CONFIG, MODEL_CONFIG] = [
  'modules.json',
  'sentence_bert_config.json',
  'config_sentence_transformers.json',
];

export interface SentenceParts {
  model: BaseModel;
  tokenizer: Tokenizer;
  pooling: Pooling;
  stages: (Dense | Normalize)[];
  /** sentence_bert_config.json, which says how a text is read. */
  textConfig: Json;
  /** config_sentence_transformers.json, which has the prompts. */
  modelConfig: Json;
}

/** Settings of the first stage that are not implemented. */
const FIXED = {
  transformer_task: 'feature-extraction',
  module_output_name: 'token_embeddings',
  modality_config: { text: { method: 'forward', method_output_name: 'last_hidden_state' } },
  ...{ processing_kwargs: {}, model_args: {}, tokenizer_args: {}, config_args: {} },
  ...{ model_kwargs: {}, processor_kwargs: {}, config_kwargs: {} },
  ...{ query_length: null, document_length: null, tokenizer_name_or_path: null },
};

export async function readSentenceParts(
  op: string,
  source: Source | GgufSource,
  options: PretrainedOptions<Json> & { pooling?: PoolingMode },
): Promise<SentenceParts> {
  const { pooling: mode, ...modelOptions } = options;
  const model = await readModel<BaseModel>(op, 'base', source, modelOptions);
  const { hiddenSize, dim, nEmbd } = model.config;
  const width = (hiddenSize ?? dim ?? nEmbd) as number;
  if (source instanceof GgufSource) {
    const tokenizer = createTokenizer(readGgufTokenizer(source.metadata, {}));
    const pooling = Pooling.of(mode ?? readPooling(source.metadata), width);
    return { model, tokenizer, pooling, stages: [], textConfig: {}, modelConfig: {} };
  }

  const [folders, textConfig = {}, modelConfig = {}] = await Promise.all([
    readModules(source),
    source.optionalJson(TEXT_CONFIG),
    source.optionalJson(MODEL_CONFIG),
  ]);
  refuseUnsupported(textConfig, FIXED, TEXT_CONFIG);
  refuseUnsupported(modelConfig, { model_type: 'SentenceTransformer' }, MODEL_CONFIG);
  check(TEXT_CONFIG, 'max_seq_length', textConfig.max_seq_length ?? undefined, optional(size));
  check(MODEL_CONFIG, 'truncate_dim', modelConfig.truncate_dim ?? undefined, optional(size));
  const prompts = check(MODEL_CONFIG, 'prompts', modelConfig.prompts ?? {}, record);
  for (const [name, prompt] of Object.entries(prompts)) check(MODEL_CONFIG, name, prompt ?? '', text);

  const [poolingFolder, ...later] = folders;
  const pooling =
    poolingFolder && !mode
      ? new Pooling(await source.json(`${poolingFolder.path}/config.json`))
      : Pooling.of(mode ?? defaultPooling(model), width);
  const stages = await Promise.all(later.map((folder) => readStage(source, folder, options)));
  const tokenizer = await readTokenizer(source, textConfig.do_lower_case === true);
  return { model, tokenizer, pooling, stages, textConfig, modelConfig };
}

/** In a model that reads from left to right, only the last token has seen the whole text. */
function defaultPooling(model: BaseModel): PoolingMode {
  const [architecture] = [originOf(model)?.config.architectures].flat();
  return String(architecture).endsWith('ForCausalLM') ? 'lasttoken' : 'mean';
}

interface StageFolder {
  kind: string;
  path: string;
}

/** The stages after the transformer. A plain model has none. */
async function readModules(source: Source): Promise<StageFolder[]> {
  const file = await source.optionalPath(MODULES);
  if (file === undefined) return [];
  try {
    const entries = check('it', 'the content', JSON.parse(readText(file)) as Json[], listOf(record));
    const [first, ...later] = entries.map(({ type, path }) => ({
      kind: String(type).replace(/^sentence_transformers\.(\w+\.)*/, ''),
      path: String(path),
    }));
    const kinds = [first, ...later].map((stage) => stage?.kind).join(', ');
    if (!/^Transformer, Pooling(, (Dense|Normalize))*$/.test(kinds)) {
      throw new Error(`needs a Transformer, a Pooling, and then any Dense and Normalize modules, got: ${kinds}`);
    }
    if (first.path !== '') throw new Error(`the Transformer must be in the model's own folder, got '${first.path}'`);
    const outside = later.find(({ path }) => !/^\w[\w.-]*$/.test(path));
    if (outside) throw new Error(`a module's path must be the name of a subfolder, got '${outside.path}'`);
    return later;
  } catch (cause) {
    throw errorIn(MODULES, cause);
  }
}

async function readStage(source: Source, { kind, path }: StageFolder, options: PretrainedOptions<Json>) {
  const { device, dtype = 'float32' } = options;
  try {
    if (kind === 'Normalize') return new Normalize((await source.optionalJson(`${path}/config.json`)) ?? {});
    const json = await source.json(`${path}/config.json`);
    const stage = withPlaceholders(() => new Dense(json));
    fillPlaceholders(stage, load(await source.path(`${path}/model.safetensors`), { device, dtype }));
    return stage;
  } catch (cause) {
    throw errorIn(path, cause);
  }
}

async function readTokenizer(source: Source, lowerCase: boolean): Promise<Tokenizer> {
  const files = await readTokenizerFiles(source, {});
  const { normalizer } = files.definition;
  // Lower-casing the text itself would also change the special tokens in it.
  if (lowerCase && !JSON.stringify(normalizer).includes('"Lowercase"')) {
    const normalizers = [{ type: 'Lowercase' as const }, ...(normalizer ? [normalizer] : [])];
    files.definition.normalizer = { type: 'Sequence', normalizers };
  }
  return createTokenizer(files);
}

export function writeSentenceParts(op: string, folder: string, parts: SentenceParts): void {
  parts.model.savePretrained(folder);
  parts.tokenizer.savePretrained(folder);
  const modules = [{ idx: 0, name: '0', path: '', type: 'sentence_transformers.models.Transformer' }];
  for (const stage of [parts.pooling, ...parts.stages]) {
    const kind = stage instanceof Pooling ? 'Pooling' : stage instanceof Dense ? 'Dense' : 'Normalize';
    const [idx, path] = [modules.length, `${modules.length}_${kind}`];
    modules.push({ idx, name: String(idx), path, type: `sentence_transformers.models.${kind}` });
    writeFiles(op, folder, { [`${path}/config.json`]: stage.json });
    if (stage instanceof Dense) save(join(folder, path, 'model.safetensors'), stage.stateDict(), { format: 'pt' });
  }
  writeFiles(op, folder, {
    [MODULES]: jsonFile(modules),
    [TEXT_CONFIG]: parts.textConfig,
    [MODEL_CONFIG]: parts.modelConfig,
  });
}
