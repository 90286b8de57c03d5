// Training examples whose prompts are not labelled: a chat, or a prompt with its completion.

import { check, IGNORED_LABEL, readOptions } from '../../core/rules.js';
import { errorIn } from '../../io/checks.js';
import type { Span } from './aligned.js';
import { conversation, MARKER, TEMPLATE_OPTIONS, type ChatMessage, type TemplateOptions } from './chat.js';
import type { Encoding } from './post-processor.js';
import type { Tokenizer } from './tokenizer.js';

export interface LabelledIds {
  inputIds: number[];
  /** The ids again, with -100 for each token that the model is not to learn. */
  labels: number[];
}

/** Encodes a conversation by its chat template, and labels only the assistant's turns, each with its end token. */
export function encodeChat(
  tokenizer: Tokenizer,
  messages: readonly ChatMessage[],
  given?: TemplateOptions,
): LabelledIds {
  const op = 'encodeChat';
  check(op, 'messages', messages, conversation);
  const options = readOptions<TemplateOptions>(op, given, TEMPLATE_OPTIONS);
  const render: Render = (some, addGenerationPrompt = false) =>
    tokenizer.applyChatTemplate(some, { ...options, addGenerationPrompt });
  try {
    const text = render(messages);
    const turns = messages.flatMap(({ role }, index) =>
      role === 'assistant' ? [findTurn(render, messages, index, text)] : [],
    );
    if (turns.length === 0) throw new Error("needs a message with the role 'assistant' to learn from");
    return labelSpans(tokenizer.encodeWithOffsets(text, { addSpecialTokens: false }), turns);
  } catch (cause) {
    throw errorIn(op, cause);
  }
}

/** Encodes the two as one text, as the model will read them, and labels the completion and an end token. */
export function encodeCompletion(tokenizer: Tokenizer, prompt: string, completion: string): LabelledIds {
  const encoding = tokenizer.encodeWithOffsets(prompt + completion);
  const { inputIds, labels } = labelSpans(encoding, [[prompt.length, Infinity]]);
  const end = tokenizer.eosTokenId;
  if (end === undefined) return { inputIds, labels };
  const before = inputIds.length - (inputIds.at(-1) === end ? 1 : 0);
  return { inputIds: [...inputIds.slice(0, before), end], labels: [...labels.slice(0, before), end] };
}

/** A token belongs to the span that it ends in, so a reply's first word keeps the space that the prompt ends with. */
function labelSpans({ inputIds, offsets }: Encoding, spans: readonly Span[]): LabelledIds {
  const isLabelled = (tokenEnd: number) => spans.some(([start, end]) => start < tokenEnd && tokenEnd <= end);
  return { inputIds, labels: inputIds.map((id, index) => (isLabelled(offsets[index][1]) ? id : IGNORED_LABEL)) };
}

type Render = (messages: readonly ChatMessage[], addGenerationPrompt?: boolean) => string;

/**
 * Where one of the assistant's turns is in the whole `text`. Some templates write a turn differently once others follow
 * it, so the turn is found by putting a marker in its place, and seeing what changes.
 */
function findTurn(render: Render, messages: readonly ChatMessage[], index: number, text: string): Span {
  const [earlier, later] = [messages.slice(0, index), messages.slice(index + 1)];
  const marked = [...earlier, { role: 'assistant', content: MARKER }];
  const [before, after] = render([...marked, ...later]).split(MARKER);
  if (after === undefined) throw new Error("the template leaves out the assistant's messages");
  const contentStart = commonPrefix(text, before);
  const contentEnd = text.length - commonSuffix(text.slice(contentStart), after);
  // The model writes all that follows the generation prompt, up to what closes a last turn.
  const prompt = index > 0 ? render(earlier, true) : '';
  const hasPrompt = index > 0 && text.startsWith(prompt) && prompt !== render(earlier);
  const closing = render(marked).split(MARKER)[1] ?? '';
  return [hasPrompt ? prompt.length : contentStart, contentEnd + commonPrefix(text.slice(contentEnd), closing)];
}

function commonPrefix(a: string, b: string): number {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return length;
}

function commonSuffix(a: string, b: string): number {
  let length = 0;
  while (length < a.length && a.at(-1 - length) === b.at(-1 - length)) length++;
  return length;
}
