// Swapping a module's tensors or submodules for others, in whichever fields it keeps them.
import { isPlainObject } from '../core/rules.js';
import { Module } from './module.js';
import { Parameter } from './parameter.js';

export function replaceMembers(holder: unknown, replacements: Map<unknown, object>, seen = new Set<unknown>()): void {
  const isContainer =
    holder instanceof Module || holder instanceof Map || Array.isArray(holder) || isPlainObject(holder);
  if (!isContainer || seen.has(holder)) return;
  seen.add(holder);
  for (const [key, value] of holder instanceof Map ? [...holder] : Object.entries(holder)) {
    const replacement = replacements.get(value);
    if (!replacement) replaceMembers(value, replacements, seen);
    else if (holder instanceof Map) holder.set(key, replacement);
    else Reflect.set(holder, key, replacement);
  }
  if (!(holder instanceof Module)) return;
  // A recurrent layer's parameters are hidden fields, which are registered under the same names.
  for (const [key, { value, enumerable }] of Object.entries(Object.getOwnPropertyDescriptors(holder))) {
    const replacement = !enumerable && value instanceof Parameter && replacements.get(value);
    if (replacement) Object.defineProperty(holder, key, { value: holder.register(key, replacement) });
  }
}
