// Writing text a token at a time.

import { noGrad, type Tensor } from '../../core/index.js';
import type { Module } from '../../nn/index.js';
import { beamSearch } from './beam-search.js';
import { editLogits } from './logits.js';
import { OP, settle, type GenerateOptions, type Settings, type TokenConfig } from './options.js';
import { longest, Reader, type OpenReader, type Predictor } from './reader.js';
import { Sampler } from './sampling.js';
import type { Session } from './session.js';
import { hasEnded } from './stopping.js';

/** Each prompt with its new tokens after it. The steps are compiled if they can be. */
export function generate(
  model: Predictor,
  config: TokenConfig,
  prompts: number[][],
  options: GenerateOptions,
  session: Session,
) {
  const settings = settle(options, config, longest(prompts), model.contextLength);
  if (settings.cache && (prompts.length > 1 || settings.numBeams > 1 || settings.quantizedCache)) {
    throw new Error(`${OP}: a cache holds one text, so it takes no batch of prompts, numBeams or quantizedCache`);
  }
  if (settings.maxNewTokens === 0) return prompts;
  const open: OpenReader = (texts) =>
    (settings.quantizedCache ? undefined : session.open(texts, settings)) ?? new Reader(model, texts, settings);
  return (settings.numBeams > 1 ? beamSearch : tokenByToken)(open, prompts, settings);
}

/** The next token of each text, each of which has had `added` new ones. */
export function chooseTokens(logits: Tensor, texts: number[][], added: number, settings: Settings, sampler: Sampler) {
  return sampler.sample(editLogits(logits, texts, added, settings)).toArray() as number[];
}

function tokenByToken(openReader: OpenReader, prompts: number[][], settings: Settings): number[][] {
  const texts = prompts.map((prompt) => [...prompt]);
  const [reader, sampler] = [openReader(texts), new Sampler(settings.sampling)];
  const open = new Set(texts.keys());

  for (let added = 0; added < settings.maxNewTokens && open.size > 0; added++) {
    const tokens = chooseTokens(reader.read(texts), texts, added, settings, sampler);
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
