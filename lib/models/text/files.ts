// Reading the files of a tokenizer, in any of the forms that transformers has saved them in.

import { isPlainObject } from '../../core/rules.js';
import { errorIn } from '../../io/checks.js';
import { readText } from '../../io/read.js';
import type { Json } from '../config.js';
import type { Source } from '../source.js';
import { modelType, vocabularyOf, type AddedToken, type Definition, type ModelJson } from './definition.js';
import { familyOf, tokenizerClass } from './families.js';
import { allAddedTokens, namedTokens } from './settings.js';

/** All that makes a tokenizer. */
export interface TokenizerFiles {
  /** tokenizer.json */
  definition: Definition;
  /** tokenizer_config.json */
  config: Json;
  /** The other files, by their paths. Saving hands these on as they came. */
  companions?: Record<string, Uint8Array | undefined>;
}

export const TEMPLATE_FILE = 'chat_template.jinja';
export const NAMED_TEMPLATES = 'additional_chat_templates';
const COMPANIONS = [
  TEMPLATE_FILE,
  'special_tokens_map.json',
  'added_tokens.json',
  'vocab.json',
  'merges.txt',
  'vocab.txt',
  'normalizer.json',
  'tokenizer.model',
  'spiece.model',
  'spm.model',
  'sentencepiece.bpe.model',
];
const NO_STAGES = { added_tokens: [], normalizer: null, pre_tokenizer: null, post_processor: null, decoder: null };

/** `overrides` replace entries of tokenizer_config.json. */
export async function readTokenizerFiles(source: Source, overrides: Json): Promise<TokenizerFiles> {
  const stored = await readDefinition(source);
  const [ownConfig = {}, modelConfig = {}, companions] = await Promise.all([
    source.optionalJson('tokenizer_config.json'),
    source.optionalJson('config.json'),
    readCompanions(source),
  ]);
  // Older versions of transformers kept the special and the added tokens in files of their own.
  const isOld = ownConfig.added_tokens_decoder === undefined;
  const oldFile = async (name: string) => (isOld ? await source.optionalJson(name) : undefined) ?? {};
  const config = { ...ownConfig, ...(await oldFile('special_tokens_map.json')), ...overrides };
  const added = Object.entries(await oldFile('added_tokens.json')).map(([content, id]) => ({ content, id }));
  const className = tokenizerClass(config, modelConfig);
  if (className !== undefined) config.tokenizer_class = className;
  else if (stored.version === undefined) {
    config.tokenizer_class = modelType(stored.model) === 'BPE' ? 'GPT2Tokenizer' : 'BertTokenizer';
  }
  const added_tokens = [...(added as AddedToken[]), ...stored.added_tokens];
  const files = { ...applyFamily({ ...stored, added_tokens }, config), companions };
  applyOverrides(files, overrides);
  return files;
}

/** Refuses a setting that would have no effect, and keeps the older files from undoing one when they are loaded again. */
export function applyOverrides({ definition, config, companions = {} }: TokenizerFiles, overrides: Json): void {
  const { language, task, add_prefix_space, chat_template, pad_token } = overrides;
  if ((language ?? task) !== undefined && !String(config.tokenizer_class).startsWith('Whisper')) {
    throw new Error('language and task are for the tokenizer of Whisper');
  }
  if (add_prefix_space !== undefined) {
    const stage = definition.pre_tokenizer;
    const spacers = (stage?.type === 'Sequence' ? stage.pretokenizers : [stage]).filter(
      (step) => step?.type === 'ByteLevel' || step?.type === 'Metaspace',
    );
    if (spacers.length === 0) throw new Error('addPrefixSpace is for tokenizers whose tokens hold spaces');
    for (const step of spacers) {
      if (step.type === 'ByteLevel') step.add_prefix_space = add_prefix_space === true;
      else if (!add_prefix_space) step.prepend_scheme = 'never';
      else if (step.prepend_scheme === 'never') step.prepend_scheme = 'always';
    }
  }
  if (typeof chat_template === 'string') companions[TEMPLATE_FILE] = Buffer.from(chat_template);
  if (pad_token !== undefined && companions['special_tokens_map.json']) {
    companions['special_tokens_map.json'] = Buffer.from(JSON.stringify(namedTokens(config)));
  }
}

/** Gives a definition the stages, and a config the defaults, of the config's `tokenizer_class`. */
export function applyFamily(stored: Definition, given: Json): TokenizerFiles {
  const kind = modelType(stored.model) + (stored.model.byte_fallback ? ' with byte fallback' : '');
  const named = familyOf(given.tokenizer_class);
  const family = named?.model === kind ? named : undefined;
  if (!family && stored.version === undefined) {
    throw new Error(`there is no tokenizer.json, and a ${String(given.tokenizer_class)} cannot be built without it`);
  }
  const config = { ...family?.defaults, ...given };
  const [vocabulary, names] = [vocabularyOf(stored.model), namedTokens(config)];
  const added_tokens = allAddedTokens(stored.added_tokens, config, vocabulary);
  const token = (name: string): [string, number] => {
    const text = names[name] ?? name;
    const id = added_tokens.find(({ content }) => content === text)?.id ?? vocabulary.get(text);
    if (id === undefined) throw new Error(`the vocabulary has no token ${text}`);
    return [text, id];
  };
  const model = family?.model === 'WordPiece' ? { ...stored.model, unk_token: names.unk_token } : stored.model;
  const stages = family?.stages({ config, stored, token });
  return { definition: { ...stored, version: stored.version ?? '1.0', model, added_tokens, ...stages }, config };
}

/** tokenizer.json, or else a definition with only a vocabulary, which has no version. */
async function readDefinition(source: Source): Promise<Definition> {
  const file = await source.firstOf(['tokenizer.json', 'vocab.txt', 'vocab.json']);
  if (file === 'vocab.txt') return { ...NO_STAGES, model: wordPieceModel(await readLines(source, file)) };
  const json = await source.json(file);
  if (file === 'vocab.json') return { ...NO_STAGES, model: bytePairModel(json, await readLines(source, 'merges.txt')) };
  if (!isPlainObject(json.model) || typeof json.model.vocab !== 'object') {
    throw new Error('tokenizer.json must have a model with a vocab');
  }
  return { version: '1.0', ...NO_STAGES, ...json } as unknown as Definition;
}

async function readLines(source: Source, file: string): Promise<string[]> {
  const path = await source.path(file);
  try {
    return readText(path).replace(/\n$/, '').split('\n');
  } catch (cause) {
    throw errorIn(file, cause);
  }
}

function wordPieceModel(lines: string[]): ModelJson {
  const vocab = Object.fromEntries(lines.map((line, id) => [line.trimEnd(), id]));
  return { type: 'WordPiece', vocab, continuing_subword_prefix: '##', max_input_chars_per_word: 100 };
}

function bytePairModel(vocab: Json, lines: string[]): ModelJson {
  const merges = lines.filter((line) => line.trim() !== '' && !line.startsWith('#version'));
  const odd = merges.find((line) => !/^[^ ]+ [^ ]+$/.test(line));
  if (odd !== undefined)
    throw new Error(`merges.txt must have two tokens on a line, got ${JSON.stringify(odd.slice(0, 40))}`);
  return { type: 'BPE', vocab: vocab as Record<string, number>, merges };
}

async function readCompanions(source: Source): Promise<TokenizerFiles['companions']> {
  const read = async (names: string[]) =>
    Object.fromEntries(await Promise.all(names.map(async (name) => [name, await source.optionalBytes(name)] as const)));
  const [files, templates] = await Promise.all([read(COMPANIONS), source.list(NAMED_TEMPLATES)]);
  return { ...files, ...(await read(templates.filter((name) => name.endsWith('.jinja')))) };
}
