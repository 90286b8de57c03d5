// Which of a model's layers get adapters, and which modules are trained in full beside them.

import { BatchNorm2d, type Module } from '../../nn/index.js';
import { QuantizedLayer } from '../../nn/quantized.js';
import { ModelWithHead } from '../heads.js';
import { originOf } from '../pretrained.js';
import { isAdaptable, isLinear, type AdaptableLayer } from './adapter.js';

export type Targets = readonly string[] | ((key: string) => boolean);

/** Whether `name` is the whole key, or its last parts. */
export const endsIn = (key: string, name: string): boolean => key === name || key.endsWith(`.${name}`);
export const isInside = (key: string, parent: string): boolean => key === parent || key.startsWith(`${parent}.`);

/** The weights that more than one of the model's modules hold. Changing one for one module would change the other. */
export function tiedTensors(model: Module): Set<object> {
  const [seen, tied] = [new Set<object>(), new Set<object>()];
  for (const module of model.modules()) {
    const packed = module instanceof QuantizedLayer ? [module.weight] : [];
    for (const weight of [...module.parameters(false), ...packed]) (seen.has(weight) ? tied : seen).add(weight);
  }
  return tied;
}

/** A classifier's head, and any other module that was drawn at random. Without them, the adapters would be of no use. */
function newModules(model: Module): string[] {
  const head = model instanceof ModelWithHead && model.task !== 'maskedLM' ? Object.keys(model.head) : [];
  const tied = tiedTensors(model);
  const tensors = model.savedTensors();
  const fresh = (originOf(model)?.info?.freshKeys ?? []).map((key) => key.slice(0, key.lastIndexOf('.')));
  const holdsOwnWeights = (name: string): boolean => {
    const held = [...tensors].filter(([key]) => isInside(key, name));
    return held.length > 0 && !held.some(([, tensor]) => tied.has(tensor));
  };
  const names = [...head, ...fresh];
  const body = model.namedModules().filter(([key]) => !names.some((name) => isInside(key, name)));
  // Adapters on convolutions change what the batch norms after them see.
  const norms = body.some(([, module]) => isLinear(module))
    ? []
    : body.filter(([, module]) => module instanceof BatchNorm2d);
  return [...new Set([...names, ...norms.map(([key]) => key)])].filter(holdsOwnWeights);
}

/** The modules to train in full, by key. One inside another is left to the outer one. */
export function chooseModulesToSave(model: Module, names: readonly string[] | undefined): Map<string, Module> {
  const modules = model.namedModules();
  const unmatched = names?.find((name) => !modules.some(([key]) => key !== '' && endsIn(key, name)));
  if (unmatched !== undefined) throw new Error(`LoRA: modulesToSave has '${unmatched}', and no module is called that`);
  const defaults = names ? [] : newModules(model);
  const chosen = modules.filter(([key]) => defaults.includes(key) || names?.some((name) => endsIn(key, name)));
  const [packed] = chosen.find(([, module]) => module.modules().some((inner) => inner instanceof QuantizedLayer)) ?? [];
  if (packed !== undefined) {
    throw new Error(`LoRA: ${packed} is quantised, so modulesToSave cannot train it in full. Give it adapters instead`);
  }
  return new Map(chosen.filter(([key]) => !chosen.some(([other]) => other !== key && isInside(key, other))));
}

/** The layers to adapt, by key. Those inside `saved` are trained in full instead. */
export function chooseLayers(model: Module, targets: Targets | undefined, saved: readonly string[]) {
  const layers = model
    .namedModules()
    .filter((entry): entry is [string, AdaptableLayer] => isAdaptable(entry[1]))
    .filter(([key]) => !saved.some((parent) => isInside(key, parent)));
  const tied = tiedTensors(model);
  const untied = layers.filter(([, layer]) => !tied.has(layer.weight));
  // Convolutions are adapted only where no linear layer answers.
  const pick = (test: (key: string) => boolean) => {
    const found = untied.filter(([key]) => test(key));
    return found.some(([, layer]) => isLinear(layer)) ? found.filter(([, layer]) => isLinear(layer)) : found;
  };
  const pickNamed = (name: string) => {
    const found = pick((key) => endsIn(key, name));
    if (found.length > 0) return found;
    const known = [...new Set(untied.map(([key]) => key.split('.').at(-1)))].join(', ');
    const others = saved.length > 0 ? `. Trained in full, as modulesToSave: ${saved.join(', ')}` : '';
    throw new Error(`LoRA: no linear layer with a weight of its own is called '${name}'. There are: ${known}${others}`);
  };
  const wanted = new Set(
    typeof targets === 'function'
      ? layers.filter(([key]) => targets(key))
      : (targets?.flatMap(pickNamed) ?? pick(() => true)),
  );
  const chosen = layers.filter((entry) => wanted.has(entry));
  if (chosen.length === 0) throw new Error('LoRA: needs at least one linear layer or convolution to adapt, got none');
  return new Map(chosen);
}
