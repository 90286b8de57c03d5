// The format of tokenizer.json, which describes each stage between a text and its ids.

export type Pattern = { Regex: string } | { String: string };

export type NormalizerJson =
  | { type: 'NFC' | 'NFD' | 'NFKC' | 'NFKD' | 'Lowercase' | 'StripAccents' }
  | { type: 'Sequence'; normalizers: NormalizerJson[] }
  | { type: 'Replace'; pattern: Pattern; content: string }
  | { type: 'Prepend'; prepend: string }
  | { type: 'Strip'; strip_left: boolean; strip_right: boolean }
  | { type: 'Precompiled'; precompiled_charsmap: string | null }
  | {
      type: 'BertNormalizer';
      clean_text: boolean;
      handle_chinese_chars: boolean;
      strip_accents: boolean | null;
      lowercase: boolean;
    };

/** What becomes of a delimiter. */
export type SplitBehavior = 'Removed' | 'Isolated' | 'MergedWithPrevious' | 'MergedWithNext' | 'Contiguous';

export interface MetaspaceJson {
  type: 'Metaspace';
  replacement: string;
  prepend_scheme?: 'always' | 'first' | 'never';
  add_prefix_space?: boolean;
  split?: boolean;
}

export interface ByteLevelJson {
  type: 'ByteLevel';
  add_prefix_space: boolean;
  trim_offsets: boolean;
  use_regex?: boolean;
}

export type PreTokenizerJson =
  | { type: 'BertPreTokenizer' | 'Whitespace' | 'WhitespaceSplit' }
  | { type: 'Sequence'; pretokenizers: PreTokenizerJson[] }
  | { type: 'Split'; pattern: Pattern; behavior: SplitBehavior; invert: boolean }
  | { type: 'Punctuation'; behavior?: SplitBehavior }
  | { type: 'Digits'; individual_digits: boolean }
  | { type: 'FixedLength'; length: number }
  | { type: 'Replace'; pattern: Pattern; content: string }
  | MetaspaceJson
  | ByteLevelJson;

export interface ModelJson {
  /** Old files leave it out. */
  type?: string;
  /** A Unigram model lists its tokens in order, each with its log probability. */
  vocab: Record<string, number> | [string, number][];
  merges?: string[] | [string, string][];
  /** Only from a GGUF file: each merge's score. Of merges with equal scores, the leftmost in a word comes first. */
  scores?: number[];
  unk_token?: string | null;
  unk_id?: number | null;
  fuse_unk?: boolean;
  byte_fallback?: boolean;
  ignore_merges?: boolean;
  dropout?: number | null;
  continuing_subword_prefix?: string | null;
  end_of_word_suffix?: string | null;
  max_input_chars_per_word?: number;
}

export type TemplateItem =
  { SpecialToken: { id: string; type_id: number } } | { Sequence: { id: 'A' | 'B'; type_id: number } };

export type PostProcessorJson =
  | { type: 'Sequence'; processors: PostProcessorJson[] }
  | { type: 'BertProcessing'; cls: [string, number]; sep: [string, number] }
  | {
      type: 'RobertaProcessing';
      cls: [string, number];
      sep: [string, number];
      trim_offsets: boolean;
      add_prefix_space: boolean;
    }
  | {
      type: 'TemplateProcessing';
      single: TemplateItem[];
      pair: TemplateItem[];
      special_tokens: Record<string, { id: string; ids: number[]; tokens: string[] }>;
    }
  | ByteLevelJson;

/** A token that is found in the text as a whole, before the text is split into words. */
export interface AddedToken {
  id: number;
  content: string;
  single_word: boolean;
  lstrip: boolean;
  rstrip: boolean;
  /** Whether it is looked for in the normalized text, or in the original. */
  normalized: boolean;
  special: boolean;
}

export interface Definition {
  version?: string;
  added_tokens: AddedToken[];
  normalizer: NormalizerJson | null;
  pre_tokenizer: PreTokenizerJson | null;
  model: ModelJson;
  post_processor: PostProcessorJson | null;
  decoder: object | null;
  padding?: { direction: 'Left' | 'Right'; pad_token: string } | null;
  truncation?: { direction?: 'Left' | 'Right' } | null;
}

export function modelType({ type, vocab, merges, continuing_subword_prefix }: ModelJson): string {
  if (type !== undefined) return type;
  if (Array.isArray(vocab)) return 'Unigram';
  return merges ? 'BPE' : continuing_subword_prefix === undefined ? 'WordLevel' : 'WordPiece';
}

/** Each token's id, leaving out the added tokens. */
export function vocabularyOf({ vocab }: ModelJson): Map<string, number> {
  return new Map(Array.isArray(vocab) ? vocab.map(([token], id) => [token, id]) : Object.entries(vocab));
}

export function unsupported(stage: string, json: unknown): Error {
  return new Error(`the ${stage} ${JSON.stringify((json as { type?: unknown }).type)} is not supported`);
}
