// Text to token ids and back, on Hugging Face's own tokenizers package.

import { Tensor } from '../core/index.js';
import { library } from '../core/lazy.js';
import { checkPath, errorIn, type FilePath } from '../io/checks.js';
import { check, count, flag, listOf, optional, readOptions, text as aString } from '../nn/rules.js';
import type { Json } from './config.js';
import { Source, writeFiles } from './source.js';

export interface Tokenizer {
  /** `addSpecialTokens`, true by default, adds what the model expects around a text, such as a start token. */
  encode(text: string, options?: { addSpecialTokens?: boolean }): number[];
  /** Ids that stand for no token are skipped. */
  decode(ids: readonly number[] | Tensor, options?: { skipSpecialTokens?: boolean }): string;
  /** Writes the files that `loadTokenizer` and Python's `AutoTokenizer` load. */
  savePretrained(folder: FilePath): void;
}

/** What Python's tokenizers keep beside tokenizer.json and its config. Saving hands these on as they came. */
const COMPANIONS = [
  'chat_template.jinja',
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
const NAMED_TEMPLATES = 'additional_chat_templates';

type Files = Record<string, Uint8Array | undefined>;

/** Loads the tokenizer.json of a Hub repository or a folder. */
export async function loadTokenizer(repoOrFolder: FilePath, options?: { revision?: string }): Promise<Tokenizer> {
  const op = 'loadTokenizer';
  const name = checkPath(op, repoOrFolder);
  const { revision } = readOptions<{ revision?: string }>(op, options, { revision: [optional(aString)] });
  try {
    const source = new Source(op, name, revision);
    const definition = await source.json('tokenizer.json');
    return build(definition, await source.optionalJson('tokenizer_config.json'), await readCompanions(source));
  } catch (cause) {
    throw errorIn(`${op}: ${name}`, cause);
  }
}

async function readCompanions(source: Source): Promise<Files> {
  const read = async (names: string[]): Promise<Files> =>
    Object.fromEntries(await Promise.all(names.map(async (name) => [name, await source.optionalBytes(name)])));
  const [files, templates] = await Promise.all([read(COMPANIONS), source.list(NAMED_TEMPLATES)]);
  return { ...files, ...(await read(templates.filter((name) => name.endsWith('.jinja')))) };
}

function build(definition: Json, config: Json | undefined, companions: Files): Tokenizer {
  const tokenizer = new (library('@huggingface/tokenizers').Tokenizer)(definition, config ?? {});
  return {
    encode(text, options) {
      const { addSpecialTokens } = readOptions('encode', options, { addSpecialTokens: [flag, true] });
      return tokenizer.encode(check('encode', 'the text', text, aString), { add_special_tokens: addSpecialTokens }).ids;
    },
    decode(input, options) {
      const { skipSpecialTokens } = readOptions('decode', options, { skipSpecialTokens: [flag, false] });
      const given = check('decode', 'ids', input instanceof Tensor ? input.toArray() : input, listOf(count));
      // Many models pad their vocabulary to a round size, and so can draw an id that stands for no token.
      const ids = (given as number[]).filter((id) => tokenizer.id_to_token(id) !== undefined);
      if (ids.length === 0) return '';
      // Left to itself, the package would drop spaces before punctuation, and so change the text.
      return tokenizer.decode(ids, { skip_special_tokens: skipSpecialTokens, clean_up_tokenization_spaces: false });
    },
    savePretrained(folder) {
      const op = 'Tokenizer.savePretrained';
      writeFiles(op, checkPath(op, folder), {
        ...companions,
        'tokenizer.json': definition,
        'tokenizer_config.json': config,
      });
    },
  };
}
