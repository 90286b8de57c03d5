// loadTokenizer: the tokenizer of a Hub repository, a folder or a GGUF file.

import { flag, oneOf, optional, readOptions, size, text } from '../../core/rules.js';
import { checkPath, errorIn, type FilePath } from '../../io/checks.js';
import { toJson } from '../config.js';
import { readGgufTokenizer } from '../gguf/read-tokenizer.js';
import { GgufSource, openSource } from '../gguf/source.js';
import { side } from './encoder.js';
import { readTokenizerFiles } from './files.js';
import type { Side } from './post-processor.js';
import { createTokenizer, type Tokenizer } from './tokenizer.js';

/** All but `revision` replace the tokenizer's own settings, and are saved with it. */
export interface TokenizerOptions {
  revision?: string;
  padToken?: string;
  paddingSide?: Side;
  truncationSide?: Side;
  modelMaxLength?: number;
  /** Encodes a text's first word as any other. GPT-2 and RoBERTa need it for texts that are split into words. */
  addPrefixSpace?: boolean;
  /** The text of a Jinja template. */
  chatTemplate?: string;
  /** For Whisper: the code of the language that encoded texts start with, such as 'fr'. */
  language?: string;
  /** For Whisper. */
  task?: 'transcribe' | 'translate';
}

/** Reads tokenizer.json, or else vocab.txt, or vocab.json with merges.txt. A GGUF file holds its own. */
export async function loadTokenizer(repoOrFolder: FilePath, options?: TokenizerOptions): Promise<Tokenizer> {
  const op = 'loadTokenizer';
  const name = checkPath(op, repoOrFolder);
  const { revision, ...settings } = readOptions<TokenizerOptions>(op, options, {
    revision: [optional(text)],
    padToken: [optional(text)],
    paddingSide: [optional(side)],
    truncationSide: [optional(side)],
    modelMaxLength: [optional(size)],
    addPrefixSpace: [optional(flag)],
    chatTemplate: [optional(text)],
    language: [optional({ needs: "a code such as 'fr'", accepts: (code) => /^[a-z]{2,3}$/.test(String(code)) })],
    task: [optional(oneOf('transcribe', 'translate'))],
  });
  const overrides = Object.fromEntries(Object.entries(toJson(settings)).filter(([, value]) => value !== undefined));
  try {
    const source = await openSource(op, name, revision);
    const files =
      source instanceof GgufSource
        ? readGgufTokenizer(source.metadata, overrides)
        : await readTokenizerFiles(source, overrides);
    return createTokenizer(files);
  } catch (cause) {
    throw errorIn(`${op}: ${name}`, cause);
  }
}
