// The adapters that the calls of a pipeline choose from. They are off until one is asked for.

import type { Module } from '../../nn/index.js';
import { LoRA } from '../lora/lora.js';

export type Adapters = ReadonlyMap<string | undefined, LoRA>;

export async function loadAdapters(model: Module, sources: Record<string, string>): Promise<Adapters> {
  const adapters = new Map<string, LoRA>();
  for (const [name, source] of Object.entries(sources)) {
    const lora = await LoRA.fromPretrained(model, source);
    lora.remove();
    adapters.set(name, lora);
  }
  return adapters;
}

/** Has the model run with `chosen`, or with none of `adapters`. */
export function useAdapter(adapters: Adapters, chosen: LoRA | undefined): void {
  if (chosen) chosen.activate();
  else adapters.forEach((lora) => lora.remove());
}
