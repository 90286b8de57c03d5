// The families that the Auto classes know, and which class serves each task.

import { callable, check, optional, record, text } from '../core/rules.js';
import { TASKS, type AnyConfig, type Settings, type Task } from './format.js';
import { BaseModel, Classifier, QuestionAnswerer, TokenClassifier, type HeadTask, type ModelParts } from './heads.js';
import { builder, type Backbone, type PretrainedModel } from './model.js';

/** All that Weft knows of a family of models. */
export interface Family<Config = AnyConfig, B extends Backbone = Backbone> extends ModelParts<Config, B> {
  /** Builds the models that are more than a backbone under a head, such as those that generate. */
  models?: Partial<Record<Task, (config: Settings<Config>) => PretrainedModel<object>>>;
}

const families = new Map<string, Family>();

/** Has the Auto classes load a family's checkpoints, by their `model_type`. It replaces a family of the same type. */
export function registerModel<Config, B extends Backbone>(family: Family<Config, B>): void {
  const op = 'registerModel';
  check(op, 'the family', family, record);
  for (const field of ['name', 'modelType', 'prefix'] as const) check(op, field, family[field], text);
  check(op, 'schema', family.schema, record);
  check(op, 'backbone', family.backbone, callable);
  for (const field of ['heads', 'models'] as const) {
    for (const [task, build] of Object.entries(check(op, field, family[field], optional(record)) ?? {})) {
      if (!Object.hasOwn(TASKS, task)) {
        throw new Error(`${op}: ${field}.${task} is not a task. There are: ${Object.keys(TASKS).join(', ')}`);
      }
      check(op, `${field}.${task}`, build, callable);
    }
  }
  families.set(family.modelType, family as unknown as Family);
}

export const knownFamily = (modelType: string): Family | undefined => families.get(modelType);

export function familyOf(modelType: unknown): Family {
  const family = families.get(modelType as string);
  if (family) return family;
  const known = [...families.keys()].sort().join(', ');
  throw new Error(`the model_type ${JSON.stringify(modelType)} is of no known family. There are: ${known}`);
}

/** The function that builds a family's model for a task. It throws if the family has none. */
export function builderOf(family: Family, task: Task): (config: Settings<AnyConfig>) => PretrainedModel<object> {
  const custom = family.models?.[task];
  if (custom) return custom;
  if (task === 'base') return (config) => new BaseModel(family, config);
  if (family.heads && task in family.heads) {
    if (task === 'questionAnswering') return (config) => new QuestionAnswerer(family, config);
    const Model = task === 'maskedLM' || task === 'tokenClassification' ? TokenClassifier : Classifier;
    return (config) => new Model(family, task as HeadTask, config);
  }
  const tasks = Object.keys({ base: true, ...family.models, ...family.heads }).join(', ');
  throw new Error(`${family.name} has no model for ${task}. It has: ${tasks}`);
}

builder.build = (format, task, config) =>
  builderOf(knownFamily(format.modelType) ?? (format as Family), task)(config as Settings<AnyConfig>);
