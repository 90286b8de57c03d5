// Which tokens of a GGUF file start, pad and end a text.

import { integer, listOf, text } from '../../core/rules.js';
import { TOKEN } from './format.js';
import type { Metadata, StringList } from './metadata.js';

export interface SpecialIds {
  bos?: number;
  eos?: number;
  unk?: number;
  pad?: number;
  /** All that end a text or a turn. */
  ends: number[];
}

/** Most files do not say which tokens end a turn, so llama.cpp knows them by their text. */
export const END_TOKENS = [
  ...['<|endoftext|>', '<|im_end|>', '<|end|>', '<|end_of_text|>', '<|eot_id|>', '<|eom_id|>'],
  ...['<end_of_turn>', '<EOT>', '<｜end▁of▁sentence｜>'],
];
/** In some vocabularies these are ordinary text. */
const END_CONTROLS = ['</s>', '<eos>'];
const SENTENCEPIECE_IDS: Record<string, number> = { unknown: 0, bos: 1, eos: 2 };

export function readSpecialIds(metadata: Metadata, vocabSize: number): SpecialIds {
  const settings = metadata.under('tokenizer.ggml');
  const defaults = settings.get('model', text) === 'llama' ? SENTENCEPIECE_IDS : {};
  // Converters have written -1 for no token.
  const exists = (id: number | undefined): id is number => id !== undefined && id >= 0 && id < vocabSize;
  const [bos, eos, unk, pad, eot, eom] = ['bos', 'eos', 'unknown', 'padding', 'eot', 'eom'].map((name) =>
    [settings.get<number>(`${name}_token_id`, integer) ?? defaults[name]].find(exists),
  );
  const ends = [eos, eot, eom].concat(settings.get<number[]>('eos_token_ids', listOf(integer)) ?? []);
  const tokens = settings.list<string>('tokens', 'string') as StringList | undefined;
  const types = settings.list<number>('token_type', 'number', tokens?.length);
  const idsOf = (names: string[]): number[] => names.map((name) => tokens?.indexOf(name)).filter(exists);
  ends.push(...idsOf(END_TOKENS), ...idsOf(END_CONTROLS).filter((id) => types?.at(id) === TOKEN.control));
  return { bos, eos, unk, pad, ends: [...new Set(ends.filter(exists))] };
}
