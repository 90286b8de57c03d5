// The parts of @huggingface/tokenizers that Weft runs: WordPiece, the decoders and the translation of patterns.
// Its other stages keep no offsets, and differ from Python's on some texts. Its own types do not resolve under Node's rules.

import { library } from '../../core/lazy.js';
import type { ModelJson, Pattern } from './definition.js';

interface Decoder {
  decode(tokens: string[]): string;
  /** The steps of a sequence. */
  decoders?: Decoder[];
  text_decoder?: { decode(bytes: Uint8Array): string };
}

interface Package {
  SplitPreTokenizer: new (json: { pattern: Pattern }) => { pattern: RegExp };
  WordPiece: new (json: ModelJson) => { encode(words: string[]): string[] };
  Tokenizer: new (definition: object, config: object) => { decoder: Decoder };
}

export function tokenizers(): Package {
  return library('@huggingface/tokenizers') as unknown as Package;
}
