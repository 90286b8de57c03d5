// Writing text a token at a time.

import { noGrad } from '../../core/index.js';
import type { Module } from '../../nn/index.js';
import { beamSearch } from './beam-search.js';
import { editLogits } from './logits.js';
import { settle, type GenerateOptions, type Settings, type TokenConfig } from './options.js';
import { longest, Reader, type Predictor } from './reader.js';
import { Sampler } from './sampling.js';
import { hasEnded } from './stopping.js';

/** Each prompt with its new tokens after it. */
export function generate(model: Predictor, config: TokenConfig, prompts: number[][], options: GenerateOptions) {
  const settings = settle(options, config, longest(prompts), model.contextLength);
  if (settings.maxNewTokens === 0) return prompts;
  return (settings.numBeams > 1 ? beamSearch : tokenByToken)(model, prompts, settings);
}

function tokenByToken(model: Predictor, prompts: number[][], settings: Settings): number[][] {
  const texts = prompts.map((prompt) => [...prompt]);
  const [reader, sampler] = [new Reader(model, texts, settings), new Sampler(settings.sampling)];
  const open = new Set(texts.keys());

  for (let added = 0; added < settings.maxNewTokens && open.size > 0; added++) {
    const tokens = sampler.sample(editLogits(reader.read(texts), texts, added, settings)).toArray() as number[];
    // A text that has ended keeps its row of the batch, and what is chosen for it is dropped.
    for (const row of open) {
      texts[row].push(tokens[row]);
      settings.onToken?.(tokens[row], row);
      if (hasEnded(texts[row], settings)) open.delete(row);
    }
  }
  return texts;
}

/** Runs `work` without gradients or dropout, and then gives each module its mode back. */
export function inInference<T>(model: Module, work: () => T): T {
  const training = model.modules().filter((module) => module.training);
  for (const module of training) module.training = false;
  try {
    return noGrad(work);
  } finally {
    for (const module of training) module.training = true;
  }
}
