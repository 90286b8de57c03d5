// The fields of each kind of request. A field is honoured or refused, and never ignored.

import { isDeepStrictEqual } from 'node:util';
import { describeValue, didYouMean } from '../../core/options.js';
import { count, either, flag, fraction, integer, isPlainObject, list, listOf } from '../../core/rules.js';
import { numberRule, oneOf, optional, positive, record, size, text, type Rule } from '../../core/rules.js';
import type { ChatMessage } from '../../models/index.js';
import { Refusal } from './refusal.js';

export const MAX_CHOICES = 128;

export interface WritingFields {
  model?: string;
  max_tokens?: number;
  temperature?: number;
  top_p?: number;
  seed?: number;
  stop?: string | string[];
  n?: number;
  stream?: boolean;
  stream_options?: { include_usage?: boolean };
  top_k?: number;
  min_p?: number;
  repetition_penalty?: number;
}

type Rules = Record<string, Rule>;

/** For a feature that is not implemented. Many clients send the value that leaves it off. */
function only(...harmless: unknown[]): Rule {
  return {
    needs: `${['absent', ...harmless.map((value) => JSON.stringify(value))].join(' or ')}, since it is not supported`,
    accepts: (value) => value === undefined || harmless.some((each) => isDeepStrictEqual(value, each)),
  };
}

function oneOrUpTo(most: number, rule: Rule): Rule {
  const accepts = (v: unknown): boolean => listOf(rule).accepts(v) && (v as unknown[]).length <= most;
  return either(rule, { needs: `an array of up to ${most} such`, accepts });
}

const COMMON: Rules = {
  model: optional(text),
  // It names the end user for the provider's own records, and asks for nothing.
  user: optional(text),
};

const WRITING: Rules = {
  ...COMMON,
  max_tokens: optional(count),
  temperature: optional(numberRule('a number from 0 to 2', (n) => n >= 0 && n <= 2)),
  top_p: optional(fraction),
  seed: optional(integer),
  stop: optional(oneOrUpTo(16, { needs: 'a string of 1 to 256 characters', accepts: isStop })),
  n: optional(numberRule(`a whole number from 1 to ${MAX_CHOICES}`, (n) => size.accepts(n) && n <= MAX_CHOICES)),
  stream: optional(flag),
  stream_options: optional(record),
  // These three are not OpenAI's, and other servers have them.
  // At those, 0 and -1 keep all tokens.
  top_k: optional(either(count, oneOf(-1))),
  min_p: optional(fraction),
  repetition_penalty: optional(positive),
  frequency_penalty: only(0),
  presence_penalty: only(0),
  logit_bias: only({}),
  logprobs: only(false),
};

const CHAT: Rules = {
  messages: list,
  ...WRITING,
  max_completion_tokens: optional(count),
  top_logprobs: only(0),
  tools: only([]),
  // With no tools, these two have nothing to decide.
  tool_choice: only('none', 'auto'),
  parallel_tool_calls: optional(flag),
  response_format: only({ type: 'text' }),
  modalities: only(['text']),
  store: only(false),
  metadata: only({}),
  service_tier: only('auto', 'default'),
  // OpenAI's newer names for `user`.
  safety_identifier: optional(text),
  prompt_cache_key: optional(text),
};

const MESSAGE: Rules = {
  role: oneOf('system', 'developer', 'user', 'assistant'),
  content: either(text, list),
  tool_calls: only([]),
  annotations: only([]),
};

function isStop(value: unknown): boolean {
  return typeof value === 'string' && value.length >= 1 && value.length <= 256;
}

/** Checks an object, in which null means absent. `path` is where it lies in the request. */
function read<Fields>(given: unknown, rules: Rules, path = ''): Fields {
  if (!isPlainObject(given)) {
    throw new Refusal(400, `${path || 'The body'} must be a JSON object, got ${describeValue(given)}`);
  }
  const fields = Object.fromEntries(Object.entries(given).filter(([, value]) => value !== null));
  const paramOf = (name: string): string => (path ? `${path}.${name}` : name);
  for (const [name, rule] of Object.entries(rules)) {
    if (rule.accepts(fields[name])) continue;
    const param = paramOf(name);
    throw new Refusal(400, `${param} must be ${rule.needs}, got ${describeValue(fields[name])}`, { param });
  }
  const unknown = Object.keys(fields).find((name) => !Object.hasOwn(rules, name));
  if (unknown === undefined) return fields as Fields;
  const message = `The field ${describeValue(paramOf(unknown))} is not supported.`;
  const details = { param: paramOf(unknown), code: 'unsupported_parameter' };
  throw new Refusal(400, message + didYouMean(unknown, Object.keys(rules)), details);
}

function readWriting<More>(body: unknown, rules: Rules): WritingFields & More {
  const fields = read<WritingFields & More>(body, rules);
  if (!fields.stream_options) return fields;
  if (!fields.stream) throw new Refusal(400, 'stream_options needs stream: true', { param: 'stream_options' });
  read(fields.stream_options, { include_usage: optional(flag), include_obfuscation: only(false) }, 'stream_options');
  return fields;
}

function readMessage(given: unknown, path: string): ChatMessage {
  const { role, content } = read<{ role: string; content: string | unknown[] }>(given, MESSAGE, path);
  const textOf = (part: unknown, i: number): string =>
    read<{ text: string }>(part, { type: oneOf('text'), text }, `${path}.content[${i}]`).text;
  // Chat templates know the developer by the older name.
  return {
    role: role === 'developer' ? 'system' : role,
    content: typeof content === 'string' ? content : content.map(textOf).join('\n'),
  };
}

function nonEmpty<T>(param: string, values: T[]): T[] {
  if (values.length === 0) throw new Refusal(400, `${param} must not be empty`, { param });
  return values;
}

export function readChat(body: unknown): WritingFields & { prompts: ChatMessage[][] } {
  const fields = readWriting<{ messages: unknown[]; max_completion_tokens?: number }>(body, CHAT);
  const { max_tokens: old, max_completion_tokens: max_tokens = old } = fields;
  if (old !== undefined && old !== max_tokens) {
    throw new Refusal(400, 'max_tokens and max_completion_tokens disagree. Send one', { param: 'max_tokens' });
  }
  const messages = nonEmpty('messages', fields.messages).map((each, i) => readMessage(each, `messages[${i}]`));
  return { ...fields, max_tokens, prompts: [messages] };
}

export function readCompletion(body: unknown): WritingFields & { prompts: string[] } {
  const rules = {
    prompt: oneOrUpTo(MAX_CHOICES, text),
    ...WRITING,
    echo: only(false),
    best_of: only(1),
    suffix: only(''),
  };
  const fields = readWriting<{ prompt: string | string[] }>(body, rules);
  // The default length is OpenAI's.
  return { max_tokens: 16, ...fields, prompts: nonEmpty('prompt', [fields.prompt].flat()) };
}

export function readEmbedding(body: unknown) {
  const fields = read<{ model?: string; input: string | string[]; dimensions?: number; encoding_format?: string }>(
    body,
    {
      input: oneOrUpTo(2048, text),
      ...COMMON,
      dimensions: optional(size),
      encoding_format: optional(oneOf('float', 'base64')),
    },
  );
  return { ...fields, texts: nonEmpty('input', [fields.input].flat()) };
}
