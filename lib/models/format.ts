// How a family of models is spelt in the files of `transformers`: its config.json, and the keys of its weights.

import { readOptions, type Schema } from '../core/rules.js';
import { checkModelType, fromJson, refuseUnsupported, snakeCase, toJson, type Json } from './config.js';
import { LABEL_SCHEMA, readLabels, settleLabels, type LabelConfig, type LabelSettings } from './labels.js';

/** What a model is for, and how the name of its class ends in `transformers`. */
export const TASKS = {
  base: 'Model',
  causalLM: 'ForCausalLM',
  seq2SeqLM: 'ForConditionalGeneration',
  speechSeq2Seq: 'ForConditionalGeneration',
  maskedLM: 'ForMaskedLM',
  sequenceClassification: 'ForSequenceClassification',
  tokenClassification: 'ForTokenClassification',
  questionAnswering: 'ForQuestionAnswering',
  imageClassification: 'ForImageClassification',
};
export type Task = keyof typeof TASKS;

/** The settings of a model whose family is known only at run time. */
export type AnyConfig = Record<string, unknown>;

/** A family's settings, complete, and the labels that every model has. */
export type Configured<Config> = Readonly<Config & LabelConfig>;

/** Settings as a user gives them. */
export type Settings<Config> = Partial<Config> & LabelSettings;

export interface ModelFormat<Config = AnyConfig> {
  /** How its classes' names start in `transformers`, such as 'DistilBert'. Errors start with it too. */
  name: string;
  /** The `model_type` of config.json. */
  modelType: string;
  /** The key of the backbone in a model that has a head, such as 'distilbert'. */
  prefix: string;
  /** Where a task's class name or its backbone's key breaks the pattern, or its model `lacks` keys of the backbone. */
  exceptions?: Partial<Record<Task, { architecture?: string; prefix?: string; lacks?: RegExp }>>;

  /** The rule and default of each setting, by its name in config.json in camelCase. */
  schema: Schema<Config>;
  /** Entries of config.json that are not implemented, each with the one value that it may have. */
  fixed?: Json;
  /** Other names that config.json may use, such as `{ hidden_size: 'dim' }`. */
  aliases?: Record<string, string>;
  /** Respells config.json, where the schema's names are not enough. */
  readJson?(json: Json): Json;
  /** Entries to write over the settings' own. One that is undefined is left out. */
  writeJson?(config: Config): Json;
  /** Fills in the settings that follow from others, and throws if they do not fit together. */
  complete?(config: Config, name: string): void;

  /** Today's key for a tensor of an older file, or undefined for one that is not a weight. */
  readKey?(key: string): string | undefined;
  /** A module's key inside Python's `transformers`, where that differs from its files'. `readKey` undoes it. */
  keyInMemory?(key: string): string;
  /** Settings that config.json does not tell reliably, and the checkpoint's keys do. */
  settingsOfWeights?(keys: string[], saved: Partial<Config>): Partial<Config>;
  /** Keys, without the prefix, that only some of the family's models have, such as a pooler's. */
  optionalKeys?: RegExp;
}

export function architectureOf({ name, exceptions }: ModelFormat<unknown>, task: Task): string {
  return exceptions?.[task]?.architecture ?? name + TASKS[task];
}

export function prefixOf({ prefix, exceptions }: ModelFormat<unknown>, task: Task): string {
  return exceptions?.[task]?.prefix ?? prefix;
}

/** The entries of config.json that need not be whole. */
export function floatSettings({ schema }: ModelFormat<unknown>): string[] {
  const rules = Object.entries(schema as Schema<AnyConfig>);
  return rules.filter(([, [rule]]) => rule.accepts(0.5)).map(([name]) => snakeCase(name));
}

/** Checks the settings, and fills in those left out. */
export function settleConfig<Config>(format: ModelFormat<Config>, given?: Settings<Config>): Configured<Config> {
  const schema = { ...format.schema, ...LABEL_SCHEMA } as Schema<Config & LabelSettings>;
  const settings = readOptions(format.name, given as Partial<Config & LabelSettings>, schema);
  const config = { ...settings, ...settleLabels(format.name, settings) };
  format.complete?.(config, format.name);
  return Object.freeze(config);
}

/** The settings that a config.json stands for. It throws on those that the model would not honour. */
export function readConfig<Config>(format: ModelFormat<Config>, original: Json): Settings<Config> {
  checkModelType(original, format.modelType);
  const aliased = Object.entries(format.aliases ?? {}).filter(([alias]) => original[alias] !== undefined);
  const named = { ...original, ...Object.fromEntries(aliased.map(([alias, name]) => [name, original[alias]])) };
  const json = format.readJson?.(named) ?? named;
  refuseUnsupported(json, { pruned_heads: {}, ...format.fixed });
  return { ...fromJson<Config>(json, format.schema), ...readLabels(json) };
}

/** The entries of config.json that stand for a family's own settings. */
export function writeConfig<Config>(format: ModelFormat<Config>, config: Config): Json {
  const own = Object.keys(format.schema).map((name) => [name, config[name as keyof Config]]);
  // An alias that came with the file would win over the setting, which may have changed since.
  const aliases = Object.keys(format.aliases ?? {}).map((alias) => [alias, undefined]);
  return {
    ...Object.fromEntries(aliases),
    ...toJson(Object.fromEntries(own)),
    ...format.writeJson?.(config),
    model_type: format.modelType,
  };
}
