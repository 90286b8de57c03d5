// From tokens back to text: all at once, or as a model generates them.

import type { Definition } from './definition.js';
import { tokenizers } from './hugging-face.js';

export type Detokenize = (tokens: string[]) => string;

export function createDetokenizer({ decoder, added_tokens, model }: Definition): Detokenize {
  if (!decoder) return (tokens) => tokens.join(' ');
  // The package searches its added tokens for each token, only to copy them as they are. Plain ASCII decodes to itself.
  const verbatim = added_tokens.filter(({ content }) => /[^!-~]/.test(content));
  const stages = {
    model: { type: 'WordPiece', vocab: {} },
    normalizer: null,
    pre_tokenizer: null,
    post_processor: null,
  };
  const built = new (tokenizers().Tokenizer)({ ...stages, decoder, added_tokens: verbatim }, {});
  // Its decoder of byte tokens would drop U+FEFF.
  for (const step of built.decoder.decoders ?? []) step.text_decoder &&= new TextDecoder('utf-8', { ignoreBOM: true });
  const suffix = model.end_of_word_suffix;
  return (tokens) => {
    const text = built.decoder.decode(tokens);
    return suffix ? text.replaceAll(suffix, ' ') : text;
  };
}

/** How many earlier tokens are decoded again with each new one: enough for a character's four bytes, and a space. */
const CONTEXT = 8;

/** Gives the text that each token adds, but holds back a last character whose bytes may be incomplete. */
export class TokenStream {
  readonly #detokenize: Detokenize;
  #recent: string[];
  #heldBack = '';

  constructor(detokenize: Detokenize, prompt: readonly string[]) {
    this.#detokenize = detokenize;
    this.#recent = prompt.slice(-CONTEXT);
    this.#heldBack = incompleteEnd(detokenize(this.#recent));
  }

  push(token: string): string {
    const given = this.#detokenize(this.#recent).length - this.#heldBack.length;
    const text = this.#detokenize([...this.#recent, token]);
    this.#recent = [...this.#recent.slice(1 - CONTEXT), token];
    this.#heldBack = incompleteEnd(text);
    return text.slice(given, text.length - this.#heldBack.length);
  }

  end(): string {
    const rest = this.#heldBack;
    [this.#recent, this.#heldBack] = [[], ''];
    return rest;
  }
}

/** The first bytes of a character decode to one replacement character. */
function incompleteEnd(text: string): string {
  return text.endsWith('\uFFFD') ? '\uFFFD' : '';
}
