// From a checkpoint to a model for a task. The checkpoint may have been trained for another, with another head.

import { optional, readOptions } from '../core/rules.js';
import { checkPath, errorIn, warn, type FilePath } from '../io/checks.js';
import { Linear } from '../nn/index.js';
import { initialisePlaceholder, withPlaceholders } from '../nn/placeholders.js';
import { KeyMatcher, renameKeys } from './checkpoint-keys.js';
import type { Json } from './config.js';
import { readConfig, type AnyConfig, type Settings, type Task } from './format.js';
import { openGgufModel } from './gguf/read-model.js';
import { GgufSource, openSource } from './gguf/source.js';
import { countOrNames, sameLabels, settleLabels, type LabelSettings } from './labels.js';
import type { Backbone, PretrainedModel } from './model.js';
import { PRETRAINED_SCHEMA, setOrigin, type LoadingInfo, type PretrainedOptions } from './pretrained.js';
import { openCheckpoint, takePackingMark } from './quantization/files.js';
import { fillWeights } from './quantization/layers.js';
import { readWeights, type Checkpoint, type WeightOptions } from './quantization/quantize.js';
import { builderOf, familyOf, type Family } from './registry.js';
import type { Source } from './source.js';

export interface ModelOptions<Config = AnyConfig> extends PretrainedOptions<Config & LabelSettings> {
  /** A classifier's outputs: their names, or how many. Unless the checkpoint has the same, its last layer is new. */
  labels?: number | readonly string[];
}

const CLASSIFYING: Task[] = ['sequenceClassification', 'tokenClassification', 'imageClassification'];
const GENERATING: Task[] = ['causalLM', 'seq2SeqLM', 'speechSeq2Seq'];
const KEYS_SHOWN = 8;

/** Loads a model for `task`, of the family `only`, or else of the one that config.json names. */
export async function loadModel<
  Model extends PretrainedModel<object>,
  Config = AnyConfig,
  B extends Backbone = Backbone,
>(
  op: string,
  task: Task,
  repoOrFolder: FilePath,
  options?: ModelOptions<Config>,
  only?: Family<Config, B>,
): Promise<Model> {
  const name = checkPath(op, repoOrFolder);
  const schema = { ...PRETRAINED_SCHEMA, labels: [optional(countOrNames)] } as const;
  const settings = readOptions<ModelOptions>(op, options as ModelOptions, schema);
  if (settings.labels !== undefined && !CLASSIFYING.includes(task))
    throw new Error(`${op}: labels are for a classifier`);
  try {
    const source = await openSource(op, name, settings.revision);
    return await readModel(op, task, source, settings, only as Family | undefined);
  } catch (cause) {
    throw errorIn(`${op}: ${name}`, cause);
  }
}

/** `loadModel` from an open source, with options that have been checked. */
export async function readModel<Model extends PretrainedModel<object>>(
  op: string,
  task: Task,
  source: Source | GgufSource,
  { dtype, device, config, labels, quantize }: ModelOptions,
  only?: Family,
): Promise<Model> {
  const overrides: Settings<AnyConfig> = {
    ...Object.fromEntries(Object.entries(config ?? {}).filter(([, value]) => value !== undefined)),
    ...(typeof labels === 'number' ? { numLabels: labels } : labels && { id2label: labels }),
  };
  // A GGUF file's weights stay as they are stored, unless a dtype is asked for.
  if (!(source instanceof GgufSource)) dtype ??= 'float32';
  const target = { device, dtype, quantize };
  const { json, weights }: ModelFiles =
    source instanceof GgufSource ? await openGgufModel(op, source, target) : await openFolder(source, task, target);
  const family = only ?? familyIn(json);
  const saved = readConfig(family, json);
  const build = builderOf(family, task);
  const { outputs, relabelled } = chooseLabels(family.name, task, saved, overrides);
  const { checkpoint, generation } = await weights();
  // Chat models often list the token that ends a turn only there.
  if (generation?.eos_token_id !== undefined && 'eosTokenId' in family.schema) {
    saved.eosTokenId = generation.eos_token_id;
  }

  Object.assign(saved, family.settingsOfWeights?.(Object.keys(checkpoint), saved));

  // The model is built without weights, and then takes over the file's tensors: nothing is drawn or copied.
  const model = withPlaceholders(() => build({ ...saved, ...outputs, ...overrides }));
  const sameTask = Array.isArray(json.architectures) && json.architectures.includes(model.architecture);
  const info = fill(model, family, checkpoint, { sameTask, relabelled, device, quantize });
  setOrigin(model, { name: source.name, config: json, generation, info });
  report(`${op}: ${source.name}`, info);
  return model.to({ device, dtype }).eval() as Model;
}

interface ModelFiles {
  /** config.json */
  json: Json;
  /** It may download them, so it is called once the config is known to be good. */
  weights(): Promise<{ checkpoint: Checkpoint; generation?: Json }>;
}

async function openFolder(source: Source, task: Task, target: WeightOptions): Promise<ModelFiles> {
  if ((await source.firstOf(['config.json', 'adapter_config.json'])) !== 'config.json') {
    throw new Error('it holds LoRA adapters and no model. Load their base model, and then call LoRA.fromPretrained');
  }
  const json = await source.json('config.json');
  const isPacked = takePackingMark(json);
  const weights = async () => {
    const path = await source.weights();
    const generation = GENERATING.includes(task) ? await source.optionalJson('generation_config.json') : undefined;
    return { checkpoint: openCheckpoint(path, isPacked, target), generation };
  };
  return { json, weights };
}

function familyIn(json: Json): Family {
  if (json.model_type !== undefined) return familyOf(json.model_type);
  const hint = json.architecture === undefined ? '' : ". ResNet.fromPretrained reads timm's format";
  throw new Error(`config.json has no model_type, so the family is unknown${hint}`);
}

/** The checkpoint's labels, unless others are asked for. `relabelled` says that its outputs do not serve for those. */
function chooseLabels(op: string, task: Task, saved: LabelSettings, given: LabelSettings) {
  const old = settleLabels(op, saved);
  const { numLabels = task === 'questionAnswering' ? 2 : undefined, id2label } = given;
  const isAsked = numLabels !== undefined || id2label !== undefined;
  const wanted = isAsked ? settleLabels(op, { numLabels, id2label }) : old;
  const relabelled = !sameLabels(old, wanted);
  return { relabelled, outputs: relabelled ? wanted : { ...old, id2label: id2label ?? old.id2label } };
}

/** Gives the model the checkpoint's tensors. Only a head's may be missing or left over, and only if the heads differ. */
function fill(
  model: PretrainedModel<object>,
  family: Family,
  checkpoint: Checkpoint,
  { sameTask, relabelled, ...options }: { sameTask: boolean; relabelled: boolean } & WeightOptions,
): LoadingInfo {
  const targets = model.savedTensors();
  const keys = new KeyMatcher(family, [...targets.keys()]);
  // Many a bare backbone still names the class that it was cut from.
  const sameHead = sameTask && Object.keys(checkpoint).some((key) => keys.prefixOf(key));
  const output = relabelled && CLASSIFYING.includes(model.task) ? outputKey(model) : undefined;
  const isReplaced = (key: string): boolean => output !== undefined && key.startsWith(output);
  const isLacked = (key: string): boolean => family.exceptions?.[model.task]?.lacks?.test(key) ?? false;
  const mayDiffer = (key: string): boolean =>
    keys.isOptional(key) || (!sameHead && (!keys.isOfBackbone(key) || isLacked(key)));

  const unusedKeys: string[] = [];
  const state = renameKeys(checkpoint, (saved) => {
    const key = keys.translate(saved);
    if (key === undefined || !(isReplaced(key) || (!targets.has(key) && mayDiffer(key)))) return key;
    unusedKeys.push(saved);
    return undefined;
  });

  // A tied weight has several keys, and any one of them fills it.
  const filled = new Set(Object.keys(state).map((key) => targets.get(key)));
  const freshKeys: string[] = [];
  for (const [key, tensor] of targets) {
    if (filled.has(tensor)) continue;
    filled.add(tensor);
    if (isReplaced(key) || mayDiffer(key)) freshKeys.push(key);
  }
  const weights = readWeights(model, state, options);
  for (const key of freshKeys) weights[key] = initialisePlaceholder(targets.get(key)!).detach();
  fillWeights(model, weights);
  return { freshKeys, unusedKeys };
}

/** How the keys of a classifier's last layer start. */
function outputKey(model: PretrainedModel<object>): string | undefined {
  const [key] = model.namedModules().findLast(([, module]) => module instanceof Linear) ?? [];
  return key && `${key}.`;
}

function report(context: string, { freshKeys, unusedKeys }: LoadingInfo): void {
  const list = (keys: readonly string[]): string =>
    keys.slice(0, KEYS_SHOWN).join(', ') + (keys.length > KEYS_SHOWN ? ` and ${keys.length - KEYS_SHOWN} more` : '');
  const lines = [];
  if (freshKeys.length > 0) lines.push(`these weights are fresh, and need training: ${list(freshKeys)}`);
  if (unusedKeys.length > 0) lines.push(`these weights of the checkpoint are unused: ${list(unusedKeys)}`);
  if (lines.length > 0) warn(`${context}:\n  ${lines.join('\n  ')}`);
}
