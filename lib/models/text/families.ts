// The tokenizer classes of transformers. Each has default settings, and builds its own stages around the vocabulary,
// whatever tokenizer.json says. That is also how a repository with only vocab.txt, or vocab.json and merges.txt, loads.

import type { Json } from '../config.js';
import type { ByteLevelJson, Definition, MetaspaceJson, NormalizerJson, PostProcessorJson } from './definition.js';

interface Context {
  config: Json;
  /** The stages in tokenizer.json, which are null if there is no such file. */
  stored: Definition;
  /** The text and id of a token, given its text or its name in the config. */
  token(name: string): [string, number];
}

export interface Family {
  /** A vocabulary of another kind keeps the stages of its tokenizer.json. */
  model: 'WordPiece' | 'BPE' | 'Unigram' | 'BPE with byte fallback';
  defaults: Json;
  stages(context: Context): Partial<Definition>;
}

export const QWEN_WORD = String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
const END_OF_TEXT = { unk_token: '<|endoftext|>', bos_token: '<|endoftext|>', eos_token: '<|endoftext|>' };
const SENTENCE_MARKS = { bos_token: '<s>', eos_token: '</s>', unk_token: '<unk>' };
const ROBERTA_TOKENS = {
  ...SENTENCE_MARKS,
  sep_token: '</s>',
  cls_token: '<s>',
  pad_token: '<pad>',
  mask_token: '<mask>',
};
const BERT_TOKENS = {
  unk_token: '[UNK]',
  sep_token: '[SEP]',
  pad_token: '[PAD]',
  cls_token: '[CLS]',
  mask_token: '[MASK]',
};

function wordPieceStages({ config }: Context): Partial<Definition> {
  return {
    normalizer: {
      type: 'BertNormalizer',
      clean_text: true,
      handle_chinese_chars: config.tokenize_chinese_chars !== false,
      strip_accents: (config.strip_accents ?? null) as boolean | null,
      lowercase: config.do_lower_case !== false,
    },
    pre_tokenizer: { type: 'BertPreTokenizer' },
    decoder: { type: 'WordPiece', prefix: '##', cleanup: true },
  };
}

function byteLevel(config: Json, use_regex = true): ByteLevelJson {
  return { type: 'ByteLevel', add_prefix_space: config.add_prefix_space === true, trim_offsets: true, use_regex };
}

function byteLevelStages({ config }: Context): Partial<Definition> {
  return { normalizer: null, pre_tokenizer: byteLevel(config), decoder: byteLevel(config) };
}

function unigramStages({ config, stored }: Context): Partial<Definition> {
  const steps = (json: NormalizerJson | null) => (json?.type === 'Sequence' ? json.normalizers : [json]);
  const prepend_scheme = config.add_prefix_space === false ? 'never' : 'always';
  const metaspace: MetaspaceJson = { type: 'Metaspace', replacement: '▁', prepend_scheme, split: true };
  return {
    normalizer: steps(stored.normalizer).find((step) => step?.type === 'Precompiled') ?? null,
    pre_tokenizer: { type: 'Sequence', pretokenizers: [{ type: 'WhitespaceSplit' }, metaspace] },
    decoder: metaspace,
  };
}

/** Turns the marks back into spaces and byte tokens into text, and drops the space that encoding put first. */
export function sentencePieceDecoder(addsSpace: boolean): object {
  const decoders = [
    { type: 'Replace', pattern: { String: '▁' }, content: ' ' },
    { type: 'ByteFallback' },
    { type: 'Fuse' },
  ];
  const strip = addsSpace ? [{ type: 'Strip', content: ' ', start: 1, stop: 0 }] : [];
  return { type: 'Sequence', decoders: [...decoders, ...strip] };
}

function robertaProcessing({ config, token }: Context): PostProcessorJson {
  const [trim_offsets, add_prefix_space] = [config.trim_offsets !== false, config.add_prefix_space === true];
  return {
    type: 'RobertaProcessing',
    cls: token('cls_token'),
    sep: token('sep_token'),
    trim_offsets,
    add_prefix_space,
  };
}

/** Whisper's decoder starts with the language and the task. */
function whisperProcessing({ config, stored, token }: Context): PostProcessorJson | null {
  // Python also takes a language's English name, and has then written its token into tokenizer.json.
  if (stored.post_processor && String(config.language ?? '').length > 3) return stored.post_processor;
  const settings = ['startoftranscript', config.language, config.task, !config.predict_timestamps && 'notimestamps'];
  const prefix = settings.filter(Boolean).map((setting) => token(`<|${String(setting)}|>`));
  const end = token('eos_token');
  const special = ([id]: [string, number], type_id = 0) => ({ SpecialToken: { id, type_id } });
  const first = [...prefix.map((each) => special(each)), { Sequence: { id: 'A' as const, type_id: 0 } }];
  return {
    type: 'TemplateProcessing',
    single: [...first, special(end)],
    pair: [...first, { Sequence: { id: 'B', type_id: 1 } }, special(end, 1)],
    special_tokens: Object.fromEntries(
      [...prefix, end].map(([id, number]) => [id, { id, ids: [number], tokens: [id] }]),
    ),
  };
}

const bert: Family = {
  model: 'WordPiece',
  defaults: { ...BERT_TOKENS, model_input_names: ['input_ids', 'token_type_ids', 'attention_mask'] },
  stages: (context) => ({
    ...wordPieceStages(context),
    post_processor: { type: 'BertProcessing', cls: context.token('cls_token'), sep: context.token('sep_token') },
  }),
};

const FAMILIES: Record<string, Family> = {
  BertTokenizer: bert,
  DistilBertTokenizer: { ...bert, defaults: BERT_TOKENS },
  MPNetTokenizer: {
    model: 'WordPiece',
    defaults: { ...ROBERTA_TOKENS, unk_token: '[UNK]' },
    stages: (context) => ({ ...wordPieceStages(context), post_processor: robertaProcessing(context) }),
  },
  RobertaTokenizer: {
    model: 'BPE',
    defaults: ROBERTA_TOKENS,
    stages: (context) => ({ ...byteLevelStages(context), post_processor: robertaProcessing(context) }),
  },
  GPT2Tokenizer: { model: 'BPE', defaults: END_OF_TEXT, stages: byteLevelStages },
  WhisperTokenizer: {
    model: 'BPE',
    defaults: END_OF_TEXT,
    stages: (context) => ({ ...byteLevelStages(context), post_processor: whisperProcessing(context) }),
  },
  Qwen2Tokenizer: {
    model: 'BPE',
    defaults: { ...END_OF_TEXT, bos_token: null, pad_token: '<|endoftext|>' },
    stages: ({ config }) => ({
      normalizer: { type: 'NFC' },
      pre_tokenizer: {
        type: 'Sequence',
        pretokenizers: [
          { type: 'Split', pattern: { Regex: QWEN_WORD }, behavior: 'Isolated', invert: false },
          byteLevel(config, false),
        ],
      },
      decoder: byteLevel(config),
    }),
  },
  XLMRobertaTokenizer: { model: 'Unigram', defaults: ROBERTA_TOKENS, stages: unigramStages },
  T5Tokenizer: {
    model: 'Unigram',
    defaults: { eos_token: '</s>', unk_token: '<unk>', pad_token: '<pad>' },
    stages: (context) => unigramStages({ ...context, config: {} }),
  },
  LlamaTokenizer: {
    model: 'BPE with byte fallback',
    defaults: { ...SENTENCE_MARKS, padding_side: 'left' },
    stages({ config }) {
      const addsSpace = config.add_prefix_space !== false;
      const prepend_scheme = !addsSpace ? 'never' : config.legacy ? 'always' : 'first';
      return {
        normalizer: null,
        pre_tokenizer: { type: 'Metaspace', replacement: '▁', prepend_scheme, split: false },
        decoder: sentencePieceDecoder(addsSpace),
      };
    },
  },
  GemmaTokenizer: {
    model: 'BPE with byte fallback',
    defaults: {
      unk_token: '<unk>',
      bos_token: '<bos>',
      eos_token: '<eos>',
      pad_token: '<pad>',
      mask_token: '<mask>',
      padding_side: 'left',
    },
    stages: () => ({}),
  },
};

/** The class of a model type whose files name none. */
const CLASS_OF_MODEL_TYPE: Record<string, string> = {
  bert: 'BertTokenizer',
  distilbert: 'DistilBertTokenizer',
  mpnet: 'MPNetTokenizer',
  roberta: 'RobertaTokenizer',
  'xlm-roberta': 'XLMRobertaTokenizer',
  gpt2: 'GPT2Tokenizer',
  whisper: 'WhisperTokenizer',
  qwen2: 'Qwen2Tokenizer',
  qwen3: 'Qwen2Tokenizer',
  t5: 'T5Tokenizer',
  gemma3_text: 'GemmaTokenizer',
};

/** The class that AutoTokenizer picks, given tokenizer_config.json and the model's config.json. */
export function tokenizerClass(config: Json, modelConfig: Json): string | undefined {
  const type = String(modelConfig.model_type);
  // Whichever class these name, transformers takes their tokenizer.json as it is.
  if (['mistral', 'modernbert', 'phi3'].includes(type)) return 'PreTrainedTokenizerFast';
  const named = config.tokenizer_class ?? modelConfig.tokenizer_class;
  if (typeof named === 'string') return named;
  return Object.hasOwn(CLASS_OF_MODEL_TYPE, type) ? CLASS_OF_MODEL_TYPE[type] : undefined;
}

export function familyOf(className: unknown): Family | undefined {
  const name = String(className).replace(/Fast$/, '');
  return Object.hasOwn(FAMILIES, name) ? FAMILIES[name] : undefined;
}
