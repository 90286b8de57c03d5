// Chat templates: Jinja programs that write a conversation as the text that a model was tuned on.

import { basename } from 'node:path';
import { library } from '../../core/lazy.js';
import { check, flag, isPlainObject, listOf, optional, readOptions, record, text } from '../../core/rules.js';
import type { Rule, Schema } from '../../core/rules.js';
import { errorIn } from '../../io/checks.js';
import { TEMPLATE_FILE, type TokenizerFiles } from './files.js';

export interface ChatMessage {
  /** Usually 'system', 'user', 'assistant' or 'tool'. */
  role: string;
  content?: string | readonly object[] | null;
  /** The template reads other fields under its own names, such as `tool_calls`. */
  [field: string]: unknown;
}

export interface TemplateOptions {
  /** The name of one of the tokenizer's templates, or the text of your own. */
  chatTemplate?: string;
  /** The JSON schemas of the functions that the model may call. */
  tools?: readonly object[];
  documents?: readonly object[];
  /** More variables, under the template's own names, such as `{ enable_thinking: false }`. */
  variables?: Record<string, unknown>;
}

export interface ChatTemplateOptions extends TemplateOptions {
  /** Ends the text with the start of the assistant's turn. */
  addGenerationPrompt?: boolean;
  /** Ends the text inside the last message, so that the model goes on with it. */
  continueFinalMessage?: boolean;
}

export const TEMPLATE_OPTIONS: Schema<TemplateOptions> = {
  chatTemplate: [optional(text)],
  tools: [optional(listOf(record))],
  documents: [optional(listOf(record))],
  variables: [optional(record)],
};

const message: Rule = {
  needs: 'an object with a role',
  accepts: (value) => isPlainObject(value) && typeof value.role === 'string',
};
export const conversation: Rule = {
  needs: "an array of one or more messages, such as { role: 'user', content: 'Hello' }",
  accepts: (value) => listOf(message).accepts(value) && (value as unknown[]).length > 0,
};

/** Stands in a message, to find where the template puts it. */
export const MARKER = 'WEFT_MARKER_7f3a9c';

/** The templates by name. Files win over the config's, and the unnamed one is 'default'. */
export function readTemplates({ config, companions = {} }: TokenizerFiles): Map<string, string> {
  const templates = new Map<string, string>();
  for (const [path, bytes] of Object.entries(companions)) {
    if (!bytes || !path.endsWith('.jinja')) continue;
    templates.set(path === TEMPLATE_FILE ? 'default' : basename(path, '.jinja'), new TextDecoder().decode(bytes));
  }
  const stored = config.chat_template;
  if (templates.size > 0 || !stored) return templates;
  if (typeof stored === 'string') return new Map([['default', stored]]);
  if (!Array.isArray(stored)) return new Map(Object.entries(stored));
  return new Map(stored.map(({ name, template }: Record<string, string>) => [name, template]));
}

export function createChatRenderer(templates: ReadonlyMap<string, string>, specialTokens: Record<string, string>) {
  let last: { source: string; template: { render(variables: Record<string, unknown>): string } } | undefined;

  function render(messages: readonly ChatMessage[], options: ChatTemplateOptions): string {
    const { tools = null, documents = null, addGenerationPrompt, variables } = options;
    const source = choose(templates, options);
    if (last?.source !== source) {
      // Python's Jinja reads every line ending as \n.
      last = { source, template: new (library('@huggingface/jinja').Template)(source.replace(/\r\n?/g, '\n')) };
    }
    return last.template.render({
      ...specialTokens,
      ...variables,
      // OpenAI's clients send fields that are null, and templates expect them to be absent.
      messages: messages.map((each) => Object.fromEntries(Object.entries(each).filter(([, value]) => value != null))),
      tools,
      documents,
      add_generation_prompt: addGenerationPrompt,
    });
  }

  function renderUnfinished(messages: readonly ChatMessage[], options: ChatTemplateOptions): string {
    const final = messages[messages.length - 1];
    if (options.addGenerationPrompt)
      throw new Error('continueFinalMessage cannot be combined with addGenerationPrompt');
    if (typeof final.content !== 'string')
      throw new Error("continueFinalMessage needs the last message's content as a string");
    const marked = render([...messages.slice(0, -1), { ...final, content: `${final.content}${MARKER} ` }], options);
    const end = marked.lastIndexOf(MARKER);
    if (end < 0) throw new Error('the template leaves out the last message, so it cannot be continued');
    // The space after the marker shows whether the template trims messages.
    return marked.startsWith(`${MARKER} `, end) ? marked.slice(0, end) : marked.slice(0, end).trimEnd();
  }

  return (messages: readonly ChatMessage[], given?: ChatTemplateOptions): string => {
    const op = 'applyChatTemplate';
    check(op, 'messages', messages, conversation);
    const options = readOptions<ChatTemplateOptions>(op, given, {
      ...TEMPLATE_OPTIONS,
      addGenerationPrompt: [flag, false],
      continueFinalMessage: [flag, false],
    });
    try {
      return (options.continueFinalMessage ? renderUnfinished : render)(messages, options);
    } catch (cause) {
      throw errorIn(op, cause);
    }
  };
}

function choose(templates: ReadonlyMap<string, string>, { chatTemplate, tools }: TemplateOptions): string {
  if (chatTemplate !== undefined && /\{[{%]/.test(chatTemplate)) return chatTemplate;
  const name = chatTemplate ?? (tools && templates.has('tool_use') ? 'tool_use' : 'default');
  const found = templates.get(name);
  if (found !== undefined) return found;
  if (templates.size === 0) throw new Error('the tokenizer has no chat template. Pass the text of one as chatTemplate');
  throw new Error(`the tokenizer has no chat template named '${name}'. It has ${[...templates.keys()].join(', ')}`);
}
