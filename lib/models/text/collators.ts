// Collators: each turns the examples of one task into a padded batch for the model's `loss`.

import { tensor } from '../../core/index.js';
import {
  check,
  count,
  either,
  finite,
  flag,
  fraction,
  IGNORED_LABEL,
  listOf,
  optional,
  size,
  text,
  type Rule,
} from '../../core/rules.js';
import { drawSeed, seededRandom } from '../../data/random.js';
import { warn } from '../../io/checks.js';
import {
  Batcher,
  tokenLabel,
  type Collator,
  type CollatorOptions,
  type EncodedInput,
  type TextInput,
} from './batcher.js';
import { encodeChat, encodeCompletion } from './chat-labels.js';
import { TEMPLATE_OPTIONS, type ChatMessage, type TemplateOptions } from './chat.js';
import { padder } from './padding.js';
import type { Tokenizer } from './tokenizer.js';

interface ClassNames {
  /** The classes' names, in the model's order. With them, a label may be a name. */
  labels?: readonly string[];
}

/** Makes a function that gives a label's index. `number` is the rule for one that is no name. */
function classIndexer(op: string, names: readonly string[] | undefined, number: Rule): (label: unknown) => number {
  const indices = new Map<unknown, number>(names?.map((name, index) => [name, index]));
  const rule: Rule = {
    needs: names ? `one of the ${names.length} labels, or its index` : `${number.needs}, unless labels has the names`,
    accepts: (label) =>
      indices.has(label) || (number.accepts(label) && (label as number) < (names?.length ?? Infinity)),
  };
  return (label) => indices.get(check(op, 'a label', label, rule)) ?? (label as number);
}

/** `label` is a class, a score for `regression`, or an array with a number for each class. */
export type ClassificationExample = TextInput & { label: number | string | readonly number[] };

/** One label for each text or pair: int64 classes, or else float32. */
export function classificationCollator(
  tokenizer: Tokenizer,
  options?: CollatorOptions & ClassNames & { /** The labels are scores. */ regression?: boolean },
): Collator<ClassificationExample> {
  const op = 'classificationCollator';
  const own = { labels: [optional(listOf(text))], regression: [flag, false] } as const;
  const batcher = new Batcher<ClassNames & { regression?: boolean }>(op, tokenizer, options, own);
  const { labels: names, regression, device } = batcher.options;
  const indexOf = classIndexer(op, names, tokenLabel);
  return (examples) => {
    const [inputs] = batcher.pad(batcher.check(examples).map((example) => batcher.encode(example)));
    const labels = examples.map(({ label }) => label);
    const [first] = labels;
    if (!regression && !Array.isArray(first)) {
      return { ...inputs, labels: tensor(labels.map(indexOf), { dtype: 'int64', device }) };
    }
    for (const label of labels)
      check(op, 'a label', label, Array.isArray(first) ? listOf(finite, first.length) : finite);
    return { ...inputs, labels: tensor(labels as number[], { dtype: 'float32', device }) };
  };
}

/** A label for each word, or for each token of an encoded example. */
export type TokenClassificationExample = ({ words: readonly string[] } | EncodedInput) & {
  labels: readonly (number | string)[];
};

/** Gives a word's label to its first token, and ignores its other tokens. */
export function tokenClassificationCollator(
  tokenizer: Tokenizer,
  options?: CollatorOptions & ClassNames,
): Collator<TokenClassificationExample> {
  const op = 'tokenClassificationCollator';
  const batcher = new Batcher<ClassNames>(op, tokenizer, options, { labels: [optional(listOf(text))] });
  const indexOf = classIndexer(op, batcher.options.labels, tokenLabel);
  const labelsOf = ({ labels }: TokenClassificationExample, length: number) =>
    check(op, "an example's labels", labels, listOf(either(tokenLabel, text), length)).map(indexOf);

  function encode(example: TokenClassificationExample): EncodedInput & { labels: number[] } {
    if ('inputIds' in example)
      return { ...batcher.encode(example), labels: labelsOf(example, example.inputIds.length) };
    const words = check(op, "an example's words", example.words, listOf(text));
    const [encoding, ofWords] = [
      tokenizer.encodeWithOffsets(words, batcher.lengthOptions),
      labelsOf(example, words.length),
    ];
    const labels = encoding.wordIds.map((word, i, all) =>
      word === null || word === all[i - 1] ? IGNORED_LABEL : ofWords[word],
    );
    return { ...encoding, labels };
  }

  return (examples) => {
    const encoded = batcher.check(examples).map(encode);
    const [inputs, padLabels] = batcher.pad(encoded);
    return { ...inputs, labels: padLabels(encoded.map(({ labels }) => labels)) };
  };
}

export type CausalLMExample =
  | { text: string }
  | { prompt: string; completion: string }
  | { messages: readonly ChatMessage[]; tools?: readonly object[] }
  | { inputIds: readonly number[]; labels?: readonly number[] };

/** Labels all of a text, the completion of a prompt, or the assistant's turns of a chat. The model shifts the labels. */
export function causalLMCollator(
  tokenizer: Tokenizer,
  options?: Omit<CollatorOptions, 'addSpecialTokens'> & TemplateOptions,
): Collator<CausalLMExample> {
  const op = 'causalLMCollator';
  const batcher = new Batcher<TemplateOptions>(op, tokenizer, options, TEMPLATE_OPTIONS);
  const { chatTemplate, tools, documents, variables, truncation, truncationSide, addSpecialTokens } = batcher.options;
  if (!addSpecialTokens) throw new Error(`${op}: addSpecialTokens cannot be turned off. Give examples as inputIds`);
  let hasWarned = false;

  function encode(example: CausalLMExample): { inputIds: readonly number[]; labels: readonly number[] } {
    if ('messages' in example) {
      return encodeChat(tokenizer, example.messages, {
        chatTemplate,
        tools: example.tools ?? tools,
        documents,
        variables,
      });
    }
    if ('prompt' in example) {
      const prompt = check(op, "an example's prompt", example.prompt, text);
      return encodeCompletion(tokenizer, prompt, check(op, "an example's completion", example.completion, text));
    }
    const { inputIds } = batcher.encode(example);
    const labels = 'inputIds' in example ? (example.labels ?? inputIds) : inputIds;
    return { inputIds, labels: check(op, "an example's labels", labels, listOf(tokenLabel, inputIds.length)) };
  }

  function truncate(row: readonly number[]): readonly number[] {
    if (truncation === false) return row;
    return truncationSide === 'left' ? row.slice(-batcher.maxLength) : row.slice(0, batcher.maxLength);
  }

  return (examples) => {
    const encoded = batcher.check(examples).map(encode);
    const [inputs, padLabels] = batcher.pad(encoded.map(({ inputIds }) => ({ inputIds: truncate(inputIds) })));
    const labels = encoded.map((example) => truncate(example.labels));
    // Nothing comes before the first token, so its label never counts.
    const unlabelled = labels.filter((row) =>
      row.every((label, index) => index === 0 || label === IGNORED_LABEL),
    ).length;
    const advice = 'has no token to learn. If its prompt fills maxLength, raise that or shorten the prompt';
    if (unlabelled === labels.length) throw new Error(`${op}: a batch ${advice}`);
    if (unlabelled > 0 && !hasWarned) warn(`${op}: an example ${advice}`);
    hasWarned ||= unlabelled > 0;
    return { ...inputs, labels: padLabels(labels) };
  };
}

/** The target as text, or as the ids in `labels`. */
export type Seq2SeqExample = TextInput & ({ target: string } | { labels: readonly number[] });

/** The labels are the target's ids, padded on the right to their own longest. */
export function seq2SeqCollator(
  tokenizer: Tokenizer,
  options?: CollatorOptions & { /** Truncates targets that are text. */ maxTargetLength?: number },
): Collator<Seq2SeqExample> {
  const op = 'seq2SeqCollator';
  const batcher = new Batcher<{ maxTargetLength?: number }>(op, tokenizer, options, {
    maxTargetLength: [optional(size)],
  });
  const { maxTargetLength, maxLength, padding, padToMultipleOf, device } = batcher.options;
  const targetOf = (example: Seq2SeqExample) =>
    'labels' in example
      ? check(op, "an example's labels", example.labels, listOf(tokenLabel))
      : tokenizer.encode(check(op, "an example's target", example.target, text), { maxLength: maxTargetLength });
  return (examples) => {
    const [inputs] = batcher.pad(batcher.check(examples).map((example) => batcher.encode(example)));
    const targets = examples.map(targetOf);
    const length = maxTargetLength ?? maxLength ?? tokenizer.modelMaxLength;
    return {
      ...inputs,
      labels: padder(op, targets, { padding, padToMultipleOf, device }, length)(targets, IGNORED_LABEL),
    };
  };
}

/**
 * BERT's masking: a share of the tokens is labelled, of which 80% become the mask token and 10% a random one. A batch has
 * at least one. The draws follow `manualSeed`.
 */
export function maskedLMCollator(
  tokenizer: Tokenizer,
  options?: CollatorOptions & { /** Default 0.15. */ mlmProbability?: number },
): Collator<TextInput> {
  const op = 'maskedLMCollator';
  const batcher = new Batcher<{ mlmProbability: number }>(op, tokenizer, options, { mlmProbability: [fraction, 0.15] });
  const mask = check(op, "the tokenizer's maskTokenId", tokenizer.maskTokenId, count) as number;
  const special = new Set(tokenizer.allSpecialIds);
  return (examples) => {
    const random = seededRandom(drawSeed());
    const encoded = batcher.check(examples).map((example) => batcher.encode(example));
    const rows = encoded.map(({ inputIds }) => [...inputIds]);
    const labels = rows.map((row) => row.map(() => IGNORED_LABEL));
    const places = rows.flatMap((ids, row) => ids.flatMap((id, column) => (special.has(id) ? [] : [{ row, column }])));
    if (places.length === 0) throw new Error(`${op}: a batch has only special tokens, so there is nothing to mask`);
    const chosen = places.filter(() => random() < batcher.options.mlmProbability);
    for (const { row, column } of chosen.length > 0 ? chosen : [places[Math.floor(random() * places.length)]]) {
      labels[row][column] = rows[row][column];
      const draw = random();
      if (draw < 0.9) rows[row][column] = draw < 0.8 ? mask : Math.floor(random() * tokenizer.vocabSize);
    }
    const [inputs, padLabels] = batcher.pad(
      encoded.map(({ tokenTypeIds }, row) => ({ inputIds: rows[row], tokenTypeIds })),
    );
    return { ...inputs, labels: padLabels(labels) };
  };
}
