// Text to token ids and back, on Hugging Face's own tokenizers package.

import { Tensor } from '../core/index.js';
import { library } from '../core/lazy.js';
import { checkPath, errorIn, type FilePath } from '../io/checks.js';
import { check, count, flag, listOf, optional, readOptions, text as aString } from '../nn/rules.js';
import type { Json } from './config.js';
import { Source, writeJsonFiles } from './source.js';

export interface Tokenizer {
  /** `addSpecialTokens`, true by default, adds what the model expects around a text, such as a start token. */
  encode(text: string, options?: { addSpecialTokens?: boolean }): number[];
  decode(ids: readonly number[] | Tensor, options?: { skipSpecialTokens?: boolean }): string;
  /** Writes the files that `loadTokenizer` and Python's `AutoTokenizer` load. */
  savePretrained(folder: FilePath): void;
}

/** Loads the tokenizer.json of a Hub repository or a folder. */
export async function loadTokenizer(repoOrFolder: FilePath, options?: { revision?: string }): Promise<Tokenizer> {
  const op = 'loadTokenizer';
  const name = checkPath(op, repoOrFolder);
  const { revision } = readOptions<{ revision?: string }>(op, options, { revision: [optional(aString)] });
  try {
    const source = new Source(name, revision);
    return build(await source.json('tokenizer.json'), await source.optionalJson('tokenizer_config.json'));
  } catch (cause) {
    throw errorIn(`${op}: ${name}`, cause);
  }
}

function build(definition: Json, config: Json | undefined): Tokenizer {
  const tokenizer = new (library('@huggingface/tokenizers').Tokenizer)(definition, config ?? {});
  return {
    encode(text, options) {
      const { addSpecialTokens } = readOptions('encode', options, { addSpecialTokens: [flag, true] });
      return tokenizer.encode(check('encode', 'the text', text, aString), { add_special_tokens: addSpecialTokens }).ids;
    },
    decode(input, options) {
      const { skipSpecialTokens } = readOptions('decode', options, { skipSpecialTokens: [flag, false] });
      const ids = check('decode', 'ids', input instanceof Tensor ? input.toArray() : input, listOf(count)) as number[];
      const unknown = ids.find((id) => tokenizer.id_to_token(id) === undefined);
      if (unknown !== undefined) throw new Error(`decode: the vocabulary has no token ${unknown}`);
      if (ids.length === 0) return '';
      // Left to itself, the package would drop spaces before punctuation, and so change the text.
      return tokenizer.decode(ids, { skip_special_tokens: skipSpecialTokens, clean_up_tokenization_spaces: false });
    },
    savePretrained(folder) {
      const op = 'Tokenizer.savePretrained';
      writeJsonFiles(op, checkPath(op, folder), { 'tokenizer.json': definition, 'tokenizer_config.json': config });
    },
  };
}
