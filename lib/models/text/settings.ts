// What tokenizer_config.json says: the special tokens, the longest input, and the sides to pad and to cut.

import { isPlainObject } from '../../core/rules.js';
import type { Json } from '../config.js';
import type { AddedToken, Definition } from './definition.js';
import type { Side } from './post-processor.js';

export interface Settings {
  /** By their names in the file, such as `eos_token`. */
  specialTokens: Record<string, string>;
  modelMaxLength: number;
  paddingSide: Side;
  truncationSide: Side;
  usesTokenTypeIds: boolean;
}

/** Python writes 1e30 for no limit. */
const NO_LIMIT = 1e20;

export function readSettings(config: Json, { padding, truncation }: Definition): Settings {
  const length = config.model_max_length ?? config.max_len;
  const sideOf = (name: string, fallback = 'right'): Side => {
    const side = config[name] ?? fallback.toLowerCase();
    if (side === 'left' || side === 'right') return side;
    throw new Error(`${name} must be "left" or "right", got ${JSON.stringify(side)}`);
  };
  return {
    specialTokens: { ...(padding && { pad_token: padding.pad_token }), ...namedTokens(config) },
    modelMaxLength: typeof length === 'number' && length < NO_LIMIT ? length : Infinity,
    paddingSide: sideOf('padding_side', padding?.direction),
    truncationSide: sideOf('truncation_side', truncation?.direction),
    usesTokenTypeIds: Array.isArray(config.model_input_names) && config.model_input_names.includes('token_type_ids'),
  };
}

/** A config gives a token as its text, or as an object with its text and how it is matched. */
function readToken(value: unknown): (Partial<AddedToken> & { content: string }) | undefined {
  if (typeof value === 'string') return { content: value };
  return isPlainObject(value) && typeof value.content === 'string' ? { ...value, content: value.content } : undefined;
}

function namedEntries(config: Json): [string, unknown][] {
  const named = Object.entries(config).filter(([name]) => name.endsWith('_token'));
  return [...named, ...Object.entries(isPlainObject(config.extra_special_tokens) ? config.extra_special_tokens : {})];
}

export function namedTokens(config: Json): Record<string, string> {
  const entries = namedEntries(config).map(([name, value]) => [name, readToken(value)?.content]);
  return Object.fromEntries(entries.filter(([, content]) => content));
}

/** The added tokens of tokenizer.json and of the config together. A special token that has no id gets the next one. */
export function allAddedTokens(
  known: readonly AddedToken[],
  config: Json,
  vocabulary: Map<string, number>,
): AddedToken[] {
  const tokens = new Map<string, AddedToken>();
  let nextId = vocabulary.size;
  const add = (token: Partial<AddedToken> & { content: string }) => {
    const {
      content,
      special = false,
      normalized = !special,
      single_word = false,
      lstrip = false,
      rstrip = false,
    } = token;
    const id = token.id ?? vocabulary.get(content) ?? nextId;
    nextId = Math.max(nextId, id + 1);
    tokens.set(content, { id, content, single_word, lstrip, rstrip, normalized, special });
  };
  known.forEach(add);
  for (const [id, value] of Object.entries(config.added_tokens_decoder ?? {})) {
    const token = readToken(value);
    if (token) add({ ...token, id: Number(id) });
  }
  const unnamed = [config.additional_special_tokens, config.extra_special_tokens].filter(Array.isArray).flat();
  for (const token of [...namedEntries(config).map(([, value]) => value), ...unnamed].map(readToken)) {
    if (token?.content) add({ ...token, ...tokens.get(token.content), special: true });
  }
  return [...tokens.values()].sort((a, b) => a.id - b.id);
}
