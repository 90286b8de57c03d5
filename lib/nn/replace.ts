// Swapping a module's tensors or submodules for others, in whichever fields it keeps them.
import { isPlainObject } from '../core/rules.js';
import { Module } from './module.js';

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
}
