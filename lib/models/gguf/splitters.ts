// How a byte-level tokenizer splits a text into words. A GGUF file holds only a name for it, `tokenizer.ggml.pre`.

import { original } from '../text/aligned.js';
import type { PreTokenizerJson } from '../text/definition.js';
import { QWEN_WORD } from '../text/families.js';
import { createPreTokenizer, GPT2_WORD } from '../text/pre-tokenizers.js';

export interface Splitter {
  /** The first is the one that is written. */
  names: string[];
  /** Each cuts the pieces that the one before has left. */
  patterns: string[];
  /** Whether a word that is in the vocabulary is one token, whatever the merges would make of it. */
  ignoresMerges?: boolean;
  /** The defaults for a file that does not say. */
  addsBos?: boolean;
  normalizes?: boolean;
}

const { raw } = String;
const DIGIT = raw`\p{N}`;
const LLAMA3_WORD = QWEN_WORD.replace(raw`|\p{N}|`, raw`|\p{N}{1,3}|`);
const HAN_OR_HANGUL = '[一-龥ࠀ-一가-퟿]+';

/** A word ends where a capital follows a small letter. */
function casedWord(suffix: string, digits: string): string {
  const [lead, upper, lower] = [
    raw`[^\r\n\p{L}\p{N}]?`,
    raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`,
    raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`,
  ];
  const words = `${lead}${upper}*${lower}+${suffix}|${lead}${upper}+${lower}*${suffix}`;
  return raw`${words}|${digits}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
}

const SPLITTERS: Splitter[] = [
  { names: ['gpt-2', 'phi-2', 'mpt', 'olmo', 'gigachat', 'mellum', 'trillion'], patterns: [GPT2_WORD] },
  { names: ['smollm', 'starcoder', 'refact', 'command-r', 'codeshell', 'minerva-7b'], patterns: [DIGIT, GPT2_WORD] },
  {
    names: ['llama-bpe', 'llama3', 'llama-v3', 'falcon3'],
    patterns: [LLAMA3_WORD],
    ignoresMerges: true,
    addsBos: true,
  },
  { names: ['smaug-bpe', 'dbrx'], patterns: [LLAMA3_WORD] },
  { names: ['qwen2', 'deepseek-r1-qwen'], patterns: [QWEN_WORD], normalizes: true },
  { names: ['stablelm2', 'megrez'], patterns: [QWEN_WORD] },
  { names: ['tekken', 'pixtral'], patterns: [casedWord('', DIGIT)], ignoresMerges: true, addsBos: true },
  { names: ['gpt-4o', 'llama4'], patterns: [casedWord("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", raw`\p{N}{1,3}`)] },
  { names: ['deepseek-coder'], patterns: [raw`[\r\n]`, raw`\s?\p{L}+`, raw`\s?\p{P}+`, HAN_OR_HANGUL, DIGIT] },
  { names: ['default'], patterns: [raw`[\p{P}$+<=>^~|]+`, GPT2_WORD, raw`\p{N}+`, '[0-9][0-9][0-9]'] },
];

export function splitterNamed(name: string): Splitter {
  const found = SPLITTERS.find(({ names }) => names.includes(name));
  if (found) return found;
  const known = SPLITTERS.flatMap(({ names }) => names).join(', ');
  throw new Error(`it has the pre-tokenizer ${JSON.stringify(name)}, which is not supported. These are: ${known}`);
}

export function preTokenizerOf({ patterns }: Splitter): PreTokenizerJson {
  const splits = patterns.map((Regex): PreTokenizerJson => ({
    type: 'Split',
    pattern: { Regex },
    behavior: 'Isolated',
    invert: false,
  }));
  const bytes = { type: 'ByteLevel', add_prefix_space: false, trim_offsets: false, use_regex: false } as const;
  return { type: 'Sequence', pretokenizers: [...splits, bytes] };
}

/** A text that any two ways of splitting disagree on. */
const PROBE =
  "We'll see: it's HE'S, McCoy's camelCase\tx=1234567+(89) a1 22 3.14 ١٢٣٤ ½\r\n\n  two  spaces \n" +
  '"quoted"!?\n/path/\n//x_y$z <b>|~^` naïve e\u0301 Ωμέγα 漢字かな 한글 नमस्ते 🦙🙂\u00a0end   ';

/** The splitter that gives the same words as `json`. A pattern has many spellings, so the two are tried on a text. */
export function splitterLike(json: PreTokenizerJson | null, ignoresMerges: boolean): Splitter | undefined {
  const wordsOf = (stage: PreTokenizerJson | null): string =>
    JSON.stringify(Array.from(createPreTokenizer(stage)(original(PROBE)), ({ text }) => text));
  const words = wordsOf(json);
  return SPLITTERS.find(
    (splitter) => (splitter.ignoresMerges ?? false) === ignoresMerges && wordsOf(preTokenizerOf(splitter)) === words,
  );
}
