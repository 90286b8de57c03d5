// The tokens that tell Whisper what to write: a start, the language, the task, and that no timestamps are wanted.

import { full } from '../../core/index.js';
import { check, count, listOf, oneOf, oneOrEach, optional, record, text } from '../../core/rules.js';
import type { Rule, Schema } from '../../core/rules.js';
import { orNull, type Json } from '../config.js';
import { OP } from '../generation/options.js';
import type { Predictor } from '../generation/reader.js';
import { SEQ2SEQ_GENERATE_SCHEMA, type Seq2SeqConfig, type Seq2SeqGenerateOptions } from '../seq2seq-model.js';

export interface SpeechOptions extends Seq2SeqGenerateOptions {
  /** What is spoken, as a code or an English name, such as 'fr' or 'French'; or one for each row. By default it is detected. */
  language?: string | readonly string[];
  /** 'translate' writes English, whatever is spoken. */
  task?: 'transcribe' | 'translate';
}

const [languages, aTask] = [oneOrEach(text), oneOf('transcribe', 'translate')];

export const SPEECH_SCHEMA: Schema<SpeechOptions> = {
  language: [optional(languages)],
  task: [optional(aTask)],
  ...SEQ2SEQ_GENERATE_SCHEMA,
};

const FILE = 'generation_config.json';

type Listener = Predictor & { batch: number };

/** The special tokens that a model's generation_config.json lists. */
export class SpecialTokens {
  readonly #json: Json;
  readonly #config: Seq2SeqConfig;
  /** By code. An English-only model has none. */
  readonly #languages: Map<string, number>;
  readonly #tasks: Map<string, number>;

  constructor(json: Json, config: Seq2SeqConfig) {
    [this.#json, this.#config] = [json, config];
    const table = (key: string): Map<string, number> => {
      const entries = Object.entries(this.#entry<Record<string, number>>(key, record) ?? {});
      return new Map(json.is_multilingual === false ? [] : entries.map(([name, id]) => [bare(name), id]));
    };
    this.#languages = table('lang_to_id');
    this.#tasks = table('task_to_id');
  }

  /** The tokens of one of the file's lists, as far as the model has them. */
  listed(key: string): number[] {
    return (this.#entry<number[]>(key, listOf(count)) ?? []).filter((id) => id < this.#config.vocabSize);
  }

  /** What the decoder reads first, for each row. What is not asked for is as the file says. */
  prompts(model: Listener, asked: Pick<SpeechOptions, 'language' | 'task'>): number[][] {
    const {
      language = this.#entry<SpeechOptions['language']>('language', languages),
      task = this.#entry<SpeechOptions['task']>('task', aTask),
    } = asked;
    const [forcedLanguage, ...rest] = language === undefined && !task ? this.#forcedTokens() : this.#tokensFor(task);
    const codes = forcedLanguage === undefined && this.#languages.size > 0 ? this.#codesFor(model, language) : [];
    const noTimestamps = this.#entry<number>('no_timestamps_token_id', count);
    return Array.from({ length: model.batch }, (_, row) => {
      // An English-only model has no language, and its forced token is already the one against timestamps.
      const ids = new Set([forcedLanguage ?? this.#languages.get(codes[row]), ...rest, noTimestamps]);
      return [this.#config.decoderStartTokenId, ...ids].filter((id) => id !== undefined);
    });
  }

  /** For each row, the language whose token the model rates highest after the start token. */
  detect(op: string, model: Listener): string[] {
    this.#needsLanguages(op);
    const start = full([model.batch, 1], this.#config.decoderStartTokenId, { dtype: 'int64', device: model.device });
    const logits = model.predict(start, { cache: model.createCache(model.batch, 1, {}) }).squeeze(1);
    const codes = [...this.#languages.keys()];
    const best = logits.indexSelect(1, [...this.#languages.values()]).argmax(1);
    return (best.toArray() as number[]).map((index) => codes[index]);
  }

  /** The tokens after the start: the language's, which is left open, and the task's. */
  #tokensFor(task = 'transcribe'): (number | undefined)[] {
    this.#needsLanguages(OP);
    return [undefined, this.#tasks.get(task)];
  }

  /** The same as a file lists them, in pairs of a place and a token. */
  #forcedTokens(): (number | undefined)[] {
    const pairs = this.#entry<(number | null)[][]>('forced_decoder_ids', listOf(listOf(orNull(count), 2))) ?? [];
    return pairs.map(([, id]) => id ?? undefined);
  }

  #entry<T>(key: string, rule: Rule): T | undefined {
    return check(FILE, key, this.#json[key] ?? undefined, optional(rule)) as T | undefined;
  }

  #codesFor(model: Listener, language: SpeechOptions['language']): string[] {
    if (language === undefined) return this.detect(OP, model);
    if (typeof language === 'string') return Array<string>(model.batch).fill(this.#codeOf(language));
    if (language.length === model.batch) return language.map((name) => this.#codeOf(name));
    throw new Error(`${OP}: needs one language, or one for each of ${model.batch} rows, got ${language.length}`);
  }

  #codeOf(language: string): string {
    const [wanted, codes] = [bare(language).toLowerCase(), [...this.#languages.keys()]];
    if (codes.includes(wanted)) return wanted;
    const names = new Intl.DisplayNames('en', { type: 'language' });
    const code = codes.find((known) => names.of(known)?.toLowerCase() === wanted);
    if (code !== undefined) return code;
    throw new Error(`${OP}: the model has no language ${JSON.stringify(language)}. Its codes are: ${codes.join(', ')}`);
  }

  #needsLanguages(op: string): void {
    if (this.#languages.size > 0) return;
    throw new Error(`${op}: a language or a task needs a multilingual model, whose ${FILE} lists them in lang_to_id`);
  }
}

/** 'en' for '<|en|>'. */
function bare(token: string): string {
  return token.replace(/^<\|(.*)\|>$/, '$1');
}
