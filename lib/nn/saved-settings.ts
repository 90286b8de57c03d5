// Numbers that decide a module's result besides its weights, such as LoRA's alpha, as entries of its state dict.
import { tensor, Tensor } from '../core/index.js';
import { check, record } from '../core/rules.js';
import type { Rule } from '../core/rules.js';
import type { StateDict } from './state-dict.js';

type NamedModules = readonly [path: string, module: object][];

const rulesByModule = new WeakMap<object, Record<string, Rule>>();

const aScalar: Rule = {
  needs: 'a tensor of one number',
  accepts: (value) => value instanceof Tensor && value.size === 1,
};

/** Has the fields that `rules` names saved with `module`, and with any module that holds it. */
export function saveSettings(module: object, rules: Record<string, Rule>): void {
  rulesByModule.set(module, rules);
}

export function copySettings(module: object, copy: object): void {
  const rules = rulesByModule.get(module);
  if (rules) saveSettings(copy, rules);
}

function listSettings(modules: NamedModules): { key: string; owner: object; name: string; rule: Rule }[] {
  return modules.flatMap(([path, owner]) => {
    const rules = Object.entries(rulesByModule.get(owner) ?? {});
    return rules.map(([name, rule]) => ({ key: path ? `${path}.${name}` : name, owner, name, rule }));
  });
}

export function settingsAsTensors(modules: NamedModules): [string, Tensor][] {
  return listSettings(modules).map(({ key, owner, name }) => [key, tensor(Reflect.get(owner, name) as number)]);
}

/** Checks the settings in `state`, and parts them from its weights. One that `state` lacks stays as it is. */
export function splitSettings(modules: NamedModules, state: StateDict): [StateDict, apply: () => void] {
  const weights = { ...check('loadStateDict', 'the state', state, record) };
  const changes: (() => void)[] = [];
  for (const { key, owner, name, rule } of listSettings(modules)) {
    if (!Object.hasOwn(weights, key)) continue;
    const saved = check('loadStateDict', key, weights[key], aScalar);
    const value = check('loadStateDict', key, Number(saved.item()), rule);
    // It was saved in float32, so a current value that rounds to it is the more exact of the two.
    if (value !== Math.fround(Reflect.get(owner, name) as number)) changes.push(() => Reflect.set(owner, name, value));
    delete weights[key];
  }
  return [weights, () => changes.forEach((change) => change())];
}
