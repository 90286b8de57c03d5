// PEFT's format: a folder with adapter_config.json and adapter_model.safetensors.

import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import type { Tensor } from '../../core/index.js';
import {
  check,
  flag,
  formatShape,
  fraction,
  listOf,
  positive,
  record,
  sameShape,
  size,
  text,
} from '../../core/rules.js';
import { load, save } from '../../io/index.js';
import type { Module, StateDict } from '../../nn/index.js';
import { QuantizedWeight } from '../../nn/quantized-weight.js';
import { renameKeys } from '../checkpoint-keys.js';
import type { Json } from '../config.js';
import type { Task } from '../format.js';
import { PretrainedModel } from '../model.js';
import { originOf } from '../pretrained.js';
import { knownFamily } from '../registry.js';
import { weightsOf } from '../quantization/layers.js';
import { Source, writeFiles } from '../source.js';
import { adapterShapes, isAdaptable, isTransposed, type LoRAAdapter } from './adapter.js';
import { chooseModulesToSave, endsIn, isInside } from './targets.js';
import type { TrainedCopy } from './trained-copy.js';

const [CONFIG, WEIGHTS] = ['adapter_config.json', 'adapter_model.safetensors'];
const PREFIX = 'base_model.model.';
const MATRIX = /^(.+)\.lora_([AB])\.weight$/;

const CLASSIFIERS = ['classifier', 'score', 'pre_classifier'];
/** PEFT's names for tasks, and the heads that it trains in full for each, whatever `modules_to_save` says. */
const TASK_TYPES: Partial<Record<Task, [name: string, heads: string[]]>> = {
  base: ['FEATURE_EXTRACTION', []],
  causalLM: ['CAUSAL_LM', []],
  seq2SeqLM: ['SEQ_2_SEQ_LM', []],
  sequenceClassification: ['SEQ_CLS', CLASSIFIERS],
  tokenClassification: ['TOKEN_CLS', CLASSIFIERS],
  questionAnswering: ['QUESTION_ANS', ['qa_outputs']],
};

const IMPLEMENTED =
  'peft_type r rank_pattern lora_alpha alpha_pattern use_rslora lora_dropout modules_to_save task_type';
/** These chose the layers, which the weights show, or say where the adapters came from, or serve a refused setting. */
const WITHOUT_EFFECT =
  'target_modules exclude_modules layers_to_transform layers_pattern fan_in_fan_out inference_mode auto_mapping ' +
  'base_model_name_or_path revision peft_version megatron_core qalora_group_size eva_config runtime_config';
/** Other ways to start also change the model's own weights. */
const ALLOWED: Record<string, unknown[]> = {
  bias: ['none'],
  init_lora_weights: [true, 'gaussian', 'eva', 'orthogonal'],
};

/** Any other setting must be off, also one from a later version of PEFT. */
function refuseUnimplemented(config: Json): void {
  if (config.peft_type !== 'LORA') {
    throw new Error(`${CONFIG} must have the peft_type "LORA", got ${JSON.stringify(config.peft_type)}`);
  }
  const known = `${IMPLEMENTED} ${WITHOUT_EFFECT}`.split(' ');
  for (const [key, value] of Object.entries(config)) {
    const isOff = value === null || value === false || (typeof value === 'object' && Object.keys(value).length === 0);
    if (isOff || known.includes(key) || (Object.hasOwn(ALLOWED, key) && ALLOWED[key].includes(value))) continue;
    throw new Error(`${CONFIG} sets ${key} to ${JSON.stringify(value)}, which is not supported`);
  }
}

interface PeftFiles {
  config: Json;
  weights: StateDict;
}

export async function readPeft(op: string, name: string, revision: string | undefined): Promise<PeftFiles> {
  const source = new Source(op, name, revision);
  const config = await source.json(CONFIG);
  refuseUnimplemented(config);
  const entries = Object.entries(load(await source.path(WEIGHTS), { device: 'cpu' }));
  const bare = (key: string): string => (key.startsWith(PREFIX) ? key.slice(PREFIX.length) : key);
  return { config, weights: Object.fromEntries(entries.map(([key, tensor]) => [bare(key), tensor])) };
}

const formatOf = (model: Module) => (model instanceof PretrainedModel ? knownFamily(model.modelType) : undefined);

/** PEFT names a module by its key in Python's memory, which may not be its key in a model's files. */
function pythonKeys(model: Module): (key: string) => string {
  return formatOf(model)?.keyInMemory ?? ((key) => key);
}

/** A setting for each layer: that of the first pattern to match the end of its key, or else the general one. */
function perLayer(config: Json, general: string, patterns: string): (key: string) => unknown {
  const entries = Object.entries(check(CONFIG, patterns, config[patterns] ?? {}, record));
  const tests = entries.map(([pattern, value]) => [new RegExp(`^(.*\\.)?(${pattern})$`), value] as const);
  return (key) => tests.find(([test]) => test.test(key))?.[1] ?? config[general] ?? 8;
}

/** The options of a `LoRA` that has a place for each of the files' weights, and its state. Throws if they do not fit. */
export function fitPeft(model: Module, { config, weights: saved }: PeftFiles) {
  const weights = renameKeys(saved, (key) => formatOf(model)?.readKey?.(key) ?? key);
  const pythonKey = pythonKeys(model);
  const modules = new Map(model.namedModules());
  const [rankOf, alphaOf] = [perLayer(config, 'r', 'rank_pattern'), perLayer(config, 'lora_alpha', 'alpha_pattern')];
  const rank = (key: string): number => check(CONFIG, 'r', rankOf(pythonKey(key)) as number, size);
  // Rank-stabilised LoRA divides alpha by the root of the rank.
  const isStabilised = check(CONFIG, 'use_rslora', config.use_rslora ?? false, flag);
  const alpha = (key: string): number =>
    check(CONFIG, 'lora_alpha', alphaOf(pythonKey(key)) as number, positive) *
    (isStabilised ? Math.sqrt(rank(key)) : 1);

  const heads = Object.values(TASK_TYPES).find(([name]) => name === config.task_type)?.[1] ?? [];
  const named = [
    ...check(CONFIG, 'modules_to_save', (config.modules_to_save ?? []) as string[], listOf(text)),
    ...heads,
  ];
  const isInFile = (module: string): boolean =>
    Object.keys(weights).some((key) => isInside(key, module) && !MATRIX.test(key));
  const modulesToSave = [...modules.keys()].filter(
    (key) => named.some((name) => endsIn(key, name) || endsIn(pythonKey(key), name)) && isInFile(key),
  );

  const expected = new Map<string, [stateKey: string, shape: number[]]>();
  for (const [parent, module] of chooseModulesToSave(model, modulesToSave)) {
    for (const [key, { shape }] of module.savedTensors()) expected.set(`${parent}.${key}`, [`${parent}.${key}`, shape]);
  }
  const targets = new Set(Object.keys(weights).flatMap((key) => MATRIX.exec(key)?.[1] ?? []));
  for (const key of targets) {
    const layer = modules.get(key);
    if (!layer || !isAdaptable(layer))
      throw new Error(`it adapts ${key}, and the model has no such linear layer or convolution`);
    const [down, up] = adapterShapes(layer, rank(key));
    expected.set(`${key}.lora_A.weight`, [`${key}.down.weight`, down]);
    expected.set(`${key}.lora_B.weight`, [`${key}.up.weight`, up]);
  }
  checkOtherWeights(
    model,
    Object.entries(weights).filter(([key]) => !expected.has(key)),
  );

  const state = Array.from(expected, ([key, [stateKey, shape]]): [string, Tensor] => {
    if (!Object.hasOwn(weights, key)) throw new Error(`${WEIGHTS} has no ${key}`);
    if (sameShape(weights[key].shape, shape))
      return [stateKey, MATRIX.test(key) ? weights[key].flatten(1) : weights[key]];
    const hint = MATRIX.test(key)
      ? 'It is for another model'
      : 'Load the model with the labels that it was trained for';
    throw new Error(`${key} must have shape ${formatShape(shape)}, got ${formatShape(weights[key].shape)}. ${hint}`);
  });
  const dropout = check(CONFIG, 'lora_dropout', (config.lora_dropout ?? 0) as number, fraction);
  const settings = { rank, alpha, dropout, targets: (key: string) => targets.has(key), modulesToSave };
  return { settings, state: Object.fromEntries(state) };
}

/** The two may have been loaded in different precisions. A packed weight is no further off than packing makes it. */
function standsFor(own: Tensor | QuantizedWeight, original: Tensor): boolean {
  const onCpu = (tensor: Tensor): Tensor => tensor.to('cpu').to('float32');
  const saved = onCpu(original);
  if (own instanceof QuantizedWeight) {
    const error = (packed: QuantizedWeight): number => onCpu(packed.unpack()).sub(saved).square().sum().item();
    return error(own) <= 1.5 * error(QuantizedWeight.quantize(saved, own.format));
  }
  const values = onCpu(own);
  return Boolean(saved.sub(values).abs().le(values.abs().div(128).add(1e-6)).all().item());
}

/** Beside an adapter on the output layer, PEFT saves the vocabulary's own weights. They must be the model's. */
function checkOtherWeights(model: Module, others: [string, Tensor][]): void {
  const weights = new Map(Object.entries(weightsOf(model)));
  for (const [key, saved] of others) {
    const own = weights.get(key.replace('.base_layer.', '.'));
    if (!own) throw new Error(`${WEIGHTS} has ${key}, which is no supported adapter and none of the model's weights`);
    if (sameShape(saved.shape, own.shape) && standsFor(own, saved)) continue;
    throw new Error(`${WEIGHTS} has other values for ${key} than the model, and modules_to_save does not list it`);
  }
}

/** The last parts of `keys`, as PEFT's users write them, unless those would match other modules too. */
function shortNames(keys: readonly string[], candidates: readonly string[]): string[] {
  const names = [...new Set(keys.map((key) => key.slice(key.lastIndexOf('.') + 1)))];
  const matched = candidates.filter((key) => names.some((name) => endsIn(key, name)));
  return matched.length === keys.length ? names : [...keys];
}

export function writePeft(
  op: string,
  folder: string,
  model: Module,
  ownAdapters: Map<string, LoRAAdapter>,
  ownCopies: Map<string, TrainedCopy>,
): void {
  const pythonKey = pythonKeys(model);
  const renamed = <T>(entries: Iterable<[string, T]>) =>
    new Map(Array.from(entries, ([key, x]) => [pythonKey(key), x]));
  const [adapters, copies, modules] = [renamed(ownAdapters), renamed(ownCopies), [...renamed(model.namedModules())]];
  const weights: StateDict = {};
  for (const [key, adapter] of adapters) {
    if (key === '')
      throw new Error(`${op}: the format names each layer by its key, and a model that is one layer has none`);
    [weights[`${PREFIX}${key}.lora_A.weight`], weights[`${PREFIX}${key}.lora_B.weight`]] = adapter.weights();
  }
  for (const [module, { tensors }] of copies)
    for (const [key, tensor] of tensors) weights[PREFIX + pythonKey(`${module}.${key}`)] = tensor;

  const [first] = adapters.values();
  if ([...adapters.values()].some(({ dropout }) => dropout !== first.dropout)) {
    throw new Error(`${op}: the format has one dropout rate for all adapters, and these have several`);
  }
  const exceptions = (name: 'rank' | 'alpha'): Json => {
    const others = [...adapters].filter(([, adapter]) => adapter[name] !== first[name]);
    return Object.fromEntries(others.map(([key, adapter]) => [`^${key.replace(/[^\w]/g, '\\$&')}`, adapter[name]]));
  };
  const saved = [...copies.keys()];
  const unsaved = modules.map(([key]) => key).filter((key) => !saved.some((parent) => isInside(key, parent)));
  const [taskType, heads = []] = (model instanceof PretrainedModel && TASK_TYPES[model.task]) || [];
  // With a task type, PEFT expects the head's weights in the file.
  const lacksHead = unsaved.some((key) => heads.some((name) => endsIn(key, name)));
  const config = {
    peft_type: 'LORA',
    task_type: (!lacksHead && taskType) || null,
    base_model_name_or_path: originOf(model)?.name ?? null,
    r: first.rank,
    rank_pattern: exceptions('rank'),
    lora_alpha: first.alpha,
    alpha_pattern: exceptions('alpha'),
    lora_dropout: first.dropout,
    target_modules: shortNames([...adapters.keys()], unsaved),
    modules_to_save: saved.length > 0 ? saved : null,
    fan_in_fan_out: modules.some(([key, module]) => adapters.has(key) && isTransposed(module)),
    bias: 'none',
    inference_mode: true,
  };
  mkdirSync(folder, { recursive: true });
  save(join(folder, WEIGHTS), weights, { format: 'pt' });
  writeFiles(op, folder, { [CONFIG]: config });
}
