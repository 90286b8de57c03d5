// From the vocabulary in a GGUF header to the files of the same tokenizer in `transformers`.

import { flag, listOf, size, text } from '../../core/rules.js';
import type { Json } from '../config.js';
import type { Definition, NormalizerJson, PostProcessorJson, TemplateItem } from '../text/definition.js';
import { sentencePieceDecoder } from '../text/families.js';
import { applyFamily, applyOverrides, type TokenizerFiles } from '../text/files.js';
import { TOKEN } from './format.js';
import type { Metadata } from './metadata.js';
import { END_TOKENS, readSpecialIds } from './special-tokens.js';
import { preTokenizerOf, splitterNamed } from './splitters.js';

/** What differs between the two kinds of vocabulary. */
type Stages = Pick<Definition, 'model' | 'normalizer' | 'pre_tokenizer' | 'decoder'> & { addsBos: boolean };

/** `overrides` replace entries of tokenizer_config.json. */
export function readGgufTokenizer(metadata: Metadata, overrides: Json): TokenizerFiles {
  const settings = metadata.under('tokenizer.ggml');
  const kind = settings.get<string>('model', text) ?? 'none';
  if (kind === 'none' || kind === 'no_vocab') throw new Error('it holds no tokenizer');
  if (kind !== 'gpt2' && kind !== 'llama') {
    throw new Error(`it has the tokenizer ${JSON.stringify(kind)}, which is not supported. These are: gpt2, llama`);
  }
  settings.refuseUnsupported({ remove_extra_whitespaces: false, 'normalizer.lowercase': false });
  const tokens = settings.require<string[]>('tokens', listOf(text));
  const types = settings.list<number>('token_type', 'number', tokens.length)?.toArray() ?? [];
  const { bos, eos, unk, pad } = readSpecialIds(metadata, tokens.length);

  // Converters fill the vocabulary up to the model's size, with tokens that stand for no text.
  const isFiller = (id: number): boolean => types[id] === TOKEN.unused && /^\[PAD\d+\]$/.test(tokens[id]);
  const ids = [...tokens.keys()].filter((id) => !isFiller(id));
  const vocabulary = new Map(ids.map((id) => [tokens[id], id]));
  const isSpecial = (id: number) =>
    types[id] === TOKEN.control || types[id] === TOKEN.unknown || END_TOKENS.includes(tokens[id]);
  const added_tokens = ids
    .filter((id) => isSpecial(id) || types[id] === TOKEN.userDefined)
    .map((id) => ({ ...AS_WRITTEN, id, content: tokens[id], special: isSpecial(id) }));

  const named = (id: number | undefined): string | undefined => (id === undefined ? undefined : tokens[id]);
  // SentencePiece's space before a text is a normalizer's work, which `applyOverrides` would not find.
  const { add_prefix_space: addsSpace, ...others } = overrides;
  const { addsBos, ...stages } =
    kind === 'gpt2'
      ? bytePairStages(settings, vocabulary)
      : sentencePieceStages(settings, vocabulary, tokens.length, named(unk), addsSpace as boolean | undefined);
  const around = (key: string, id: number | undefined, fallback: boolean): [string, number][] =>
    (settings.get<boolean>(key, flag) ?? fallback) && id !== undefined ? [[tokens[id], id]] : [];
  const post_processor = template(around('add_bos_token', bos, addsBos), around('add_eos_token', eos, false));

  const architecture = metadata.get<string>('general.architecture', text);
  const config = {
    tokenizer_class: 'PreTrainedTokenizerFast',
    model_max_length: metadata.get(`${architecture}.context_length`, size),
    bos_token: named(bos),
    eos_token: named(eos),
    unk_token: named(unk),
    pad_token: named(pad),
    chat_template: readChatTemplates(metadata),
    ...overrides,
  };
  const files = applyFamily({ version: '1.0', added_tokens, ...stages, post_processor }, config);
  applyOverrides(files, kind === 'gpt2' ? overrides : others);
  return files;
}

const AS_WRITTEN = { single_word: false, lstrip: false, rstrip: false, normalized: false };

function bytePairStages(settings: Metadata, vocabulary: Map<string, number>): Stages {
  const splitter = splitterNamed(settings.get<string>('pre', text) ?? 'default');
  const merges = settings.require<string[]>('merges', listOf(text));
  return {
    model: {
      type: 'BPE',
      vocab: Object.fromEntries(vocabulary),
      merges,
      ignore_merges: splitter.ignoresMerges ?? false,
    },
    normalizer: (settings.get('normalizer.nfc', flag) ?? splitter.normalizes) ? { type: 'NFC' } : null,
    pre_tokenizer: preTokenizerOf(splitter),
    decoder: { type: 'ByteLevel', add_prefix_space: false, trim_offsets: false, use_regex: false },
    addsBos: splitter.addsBos ?? false,
  };
}

/** SentencePiece joins the two neighbours that make the token with the highest score, which is BPE by another name. */
function sentencePieceStages(
  settings: Metadata,
  vocabulary: Map<string, number>,
  length: number,
  unknown: string | undefined,
  addsSpace = settings.get<boolean>('add_space_prefix', flag) ?? true,
): Stages {
  const stored = settings.list<number>('scores', 'number', length)?.toArray() ?? [];
  const scoreOf = (id: number): number => stored[id] ?? 0;
  const [merges, scores] = [[] as [string, string][], [] as number[]];
  for (const [token, id] of [...vocabulary].sort(([, a], [, b]) => scoreOf(b) - scoreOf(a))) {
    for (let cut = 1; cut < Math.min(token.length, LONGEST_PIECE); cut++) {
      if (!vocabulary.has(token.slice(0, cut)) || !vocabulary.has(token.slice(cut))) continue;
      merges.push([token.slice(0, cut), token.slice(cut)]);
      scores.push(scoreOf(id));
    }
  }
  const spaces: NormalizerJson = { type: 'Replace', pattern: { String: ' ' }, content: '▁' };
  const vocab = Object.fromEntries(vocabulary);
  return {
    model: { type: 'BPE', vocab, merges, scores, unk_token: unknown, fuse_unk: true, byte_fallback: true },
    normalizer: addsSpace ? { type: 'Sequence', normalizers: [{ type: 'Prepend', prepend: '▁' }, spaces] } : spaces,
    pre_tokenizer: null,
    decoder: sentencePieceDecoder(addsSpace),
    addsBos: true,
  };
}

/** SentencePiece makes none longer. Trying every cut of a huge token would take quadratic time. */
const LONGEST_PIECE = 512;

function template(before: [string, number][], after: [string, number][]): PostProcessorJson {
  const text = (id: 'A' | 'B', type_id: number): TemplateItem[] => {
    const special = ([token]: [string, number]): TemplateItem => ({ SpecialToken: { id: token, type_id } });
    return [...before.map(special), { Sequence: { id, type_id } }, ...after.map(special)];
  };
  const entries = [...before, ...after].map(([token, id]) => [token, { id: token, ids: [id], tokens: [token] }]);
  return {
    type: 'TemplateProcessing',
    single: text('A', 0),
    pair: [...text('A', 0), ...text('B', 1)],
    special_tokens: Object.fromEntries(entries),
  };
}

function readChatTemplates(metadata: Metadata): string | Json[] | undefined {
  const usual = metadata.get<string>('tokenizer.chat_template', text);
  const others = metadata.under('tokenizer.chat_template');
  const templates = others.unread().map((name) => ({ name, template: others.get<string>(name, text) }));
  if (templates.length === 0) return usual;
  return usual === undefined ? templates : [{ name: 'default', template: usual }, ...templates];
}
