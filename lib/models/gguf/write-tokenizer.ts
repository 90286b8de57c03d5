// From a tokenizer to the vocabulary in a GGUF header.

import { original } from '../text/aligned.js';
import { readTemplates } from '../text/chat.js';
import { modelType, type Definition } from '../text/definition.js';
import type { TokenizerFiles } from '../text/files.js';
import { createNormalizer } from '../text/normalizers.js';
import { createPostProcessor } from '../text/post-processor.js';
import { createPreTokenizer } from '../text/pre-tokenizers.js';
import type { Tokenizer } from '../text/tokenizer.js';
import { TOKEN } from './format.js';
import { splitterLike } from './splitters.js';
import type { SavedConfig } from './write-config.js';
import type { Settings } from './writer.js';

export function writeTokenizer(tokenizer: Tokenizer, files: TokenizerFiles, config: SavedConfig): Settings {
  const { definition } = files;
  const { model } = definition;
  const kind = modelType(model);
  if (kind !== 'BPE' || model.continuing_subword_prefix || model.end_of_word_suffix) {
    throw new Error(`needs a byte-level or SentencePiece BPE tokenizer, got ${kind === 'BPE' ? 'another BPE' : kind}`);
  }
  const vocabulary = listTokens(tokenizer, definition, config.vocabSize);
  const settings: Settings = {
    ...(model.byte_fallback ? sentencePieceSettings(tokenizer, definition, config) : bytePairSettings(definition)),
    tokens: vocabulary.map(([token]) => token),
    token_type: Int32Array.from(vocabulary, ([, type]) => type),
    ...specialIds(tokenizer, definition, config),
  };
  const templates = readTemplates(files);
  const names = [...templates.keys()].filter((name) => name !== 'default');
  return {
    ...Object.fromEntries(Object.entries(settings).map(([key, value]) => [`tokenizer.ggml.${key}`, value])),
    'tokenizer.chat_template': templates.get('default'),
    'tokenizer.chat_templates': names.length > 0 ? names : undefined,
    ...Object.fromEntries(names.map((name) => [`tokenizer.chat_template.${name}`, templates.get(name)])),
  };
}

/** llama.cpp needs one token for each of the model's embeddings. Added tokens that have none are left out. */
function listTokens(tokenizer: Tokenizer, definition: Definition, length: number): [token: string, type: number][] {
  const [added, isSentencePiece] = [
    new Map(definition.added_tokens.map((t) => [t.id, t])),
    definition.model.byte_fallback,
  ];
  for (let id = length; id < tokenizer.vocabSize; id++) {
    if (added.has(id) || tokenizer.idToToken(id) === undefined) continue;
    throw new Error(`the tokenizer has ${tokenizer.vocabSize} tokens, and the model only ${length}`);
  }
  return Array.from({ length }, (_, id) => {
    const [token, { special, normalized } = { special: false, normalized: false }] = [
      tokenizer.idToToken(id),
      added.get(id),
    ];
    if (token === undefined || tokenizer.tokenToId(token) !== id) return [`[PAD${id}]`, TOKEN.unused];
    if (isSentencePiece && /^<0x[\dA-F]{2}>$/.test(token)) return [token, TOKEN.byte];
    if (special) return [token, isSentencePiece && id === tokenizer.unkTokenId ? TOKEN.unknown : TOKEN.control];
    if (!added.has(id)) return [token, TOKEN.normal];
    // llama.cpp finds and prints a user's token as it is written, so there the mark would not stand for a space.
    if (!isSentencePiece || !token.includes('▁')) return [token, TOKEN.userDefined];
    return normalized ? [token.replaceAll('▁', ' '), TOKEN.userDefined] : [token, TOKEN.normal];
  });
}

const pairsOf = ({ model }: Definition): string[][] =>
  (model.merges ?? []).map((rule) => (typeof rule === 'string' ? rule.split(' ') : rule));

function bytePairSettings(definition: Definition): Settings {
  const { normalizer, pre_tokenizer, model } = definition;
  const steps = normalizer?.type === 'Sequence' ? normalizer.normalizers : normalizer ? [normalizer] : [];
  const other = steps.find(({ type }) => type !== 'NFC');
  if (other) throw new Error(`GGUF has no place for the tokenizer's normalizer ${other.type}`);
  const splitter = splitterLike(pre_tokenizer, model.ignore_merges ?? false);
  if (!splitter) throw new Error('the tokenizer splits a text into words in a way that llama.cpp has no name for');
  const normalizes = steps.length > 0;
  return {
    model: 'gpt2',
    pre: splitter.names[0],
    merges: pairsOf(definition).map((pair) => pair.join(' ')),
    'normalizer.nfc': normalizes || splitter.normalizes ? normalizes : undefined,
  };
}

function sentencePieceSettings(tokenizer: Tokenizer, definition: Definition, { vocabSize }: SavedConfig): Settings {
  // llama.cpp only marks the spaces, and may put one first.
  const probe = 'Ａ  e\u0301, 12\tﬁ ';
  const normalized = createNormalizer(definition.normalizer)(original(probe));
  const cleaned = Array.from(createPreTokenizer(definition.pre_tokenizer)(normalized), ({ text }) => text).join('');
  if (cleaned.replace(/^▁/, '') !== probe.replaceAll(' ', '▁')) {
    throw new Error('GGUF has no place for the way that the tokenizer normalizes a text');
  }
  // The earlier a token's first merge, the higher its score.
  const pairs = pairsOf(definition);
  const scores = new Float32Array(vocabSize).fill(-pairs.length - 1);
  for (let rank = pairs.length - 1; rank >= 0; rank--) {
    scores[tokenizer.tokenToId(pairs[rank].join('')) as number] = definition.model.scores?.[rank] ?? -rank - 1;
  }
  return { model: 'llama', pre: 'default', scores, add_space_prefix: cleaned.startsWith('▁') };
}

function specialIds(tokenizer: Tokenizer, { post_processor }: Definition, config: SavedConfig): Settings {
  const slots = createPostProcessor(post_processor).single;
  const place = slots.findIndex((slot) => 'sequence' in slot);
  const [before, after] = [slots.slice(0, place), slots.slice(place + 1)].map((side) =>
    side.flatMap((slot) => ('ids' in slot ? slot.ids : [])),
  );
  if (before.length > 1 || after.length > 1) {
    throw new Error(
      `GGUF has room for one token before a text and one after, got ${before.length} and ${after.length}`,
    );
  }
  const existing = (...ids: (number | null | undefined)[]): number[] => [
    ...new Set(ids.filter((id): id is number => typeof id === 'number' && id >= 0 && id < config.vocabSize)),
  ];
  const ends = existing(after[0], tokenizer.eosTokenId, ...[config.eosTokenId].flat());
  return {
    // Without one, llama.cpp would take token 11 for it.
    bos_token_id: existing(before[0], tokenizer.bosTokenId, ends[0])[0],
    eos_token_id: ends[0],
    // llama.cpp reads two more end tokens from these, and Ollama any number from the list.
    eot_token_id: ends[1],
    eom_token_id: ends[2],
    eos_token_ids: ends.length > 1 ? Int32Array.from(ends) : undefined,
    unknown_token_id: existing(tokenizer.unkTokenId)[0],
    padding_token_id: existing(tokenizer.padTokenId)[0],
    add_bos_token: before.length > 0,
    add_eos_token: after.length > 0,
  };
}
