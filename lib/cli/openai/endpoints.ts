// What each path of OpenAI's API answers.

import { randomUUID } from 'node:crypto';
import { unescape } from 'node:querystring';
import type { Embedded, Piece, Written } from '../../models/serving/protocol.js';
import { MAX_CHOICES, readChat, readCompletion, readEmbedding, type WritingFields } from './fields.js';
import type { ServedModel } from './model.js';
import { Refusal } from './refusal.js';

/** One request, as an endpoint sees it. */
export interface Exchange {
  model: ServedModel;
  body: unknown;
  /** It aborts when the response is over, or the client has left. */
  signal: AbortSignal;
  /** Sends a server-sent event. */
  emit(event: object): void;
}

/** Gives the response's body, or nothing if it has sent events instead. */
export type Endpoint = (exchange: Exchange) => Promise<object | undefined>;

/** How the two endpoints that write differ. */
interface Style {
  isChat: boolean;
  idPrefix: string;
  object: string;
  chunkObject: string;
  whole(text: string): object;
  piece(text: string, isFirst: boolean): object;
}

const CHAT: Style = {
  isChat: true,
  idPrefix: 'chatcmpl',
  object: 'chat.completion',
  chunkObject: 'chat.completion.chunk',
  whole: (content) => ({ message: { role: 'assistant', content, refusal: null } }),
  piece: (content, isFirst) => ({ delta: isFirst ? { role: 'assistant', content } : content ? { content } : {} }),
};

const COMPLETION: Style = {
  isChat: false,
  idPrefix: 'cmpl',
  object: 'text_completion',
  chunkObject: 'text_completion',
  whole: (text) => ({ text }),
  piece: (text) => ({ text }),
};

const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);

/** The options of generation for one of a request's choices. Unlike `generate`, the API samples by default. */
function optionsFor(fields: WritingFields, choice: number): object {
  const { temperature = 1, top_p: topP, top_k: topK = 0, seed, stop = [] } = fields;
  return {
    maxNewTokens: fields.max_tokens,
    ...(topP === 0 ? { temperature: 0 } : { temperature, topP }),
    topK: topK > 0 ? topK : undefined,
    minP: fields.min_p,
    repetitionPenalty: fields.repetition_penalty,
    seed: seed === undefined ? undefined : seed + choice,
    stopBefore: [stop].flat(),
  };
}

async function write({ model, signal, emit }: Exchange, fields: WritingFields & { prompts: unknown[] }, style: Style) {
  const { n = 1, prompts, stream } = fields;
  const [adapter, writer] = [model.adapterFor(fields.model), model.writer(style.isChat)];
  if (prompts.length * n > MAX_CHOICES) {
    throw new Refusal(400, `A request may have ${MAX_CHOICES} choices, got ${prompts.length * n}`, { param: 'n' });
  }
  const head = {
    id: `${style.idPrefix}-${randomUUID()}`,
    object: stream ? style.chunkObject : style.object,
    created: Math.floor(Date.now() / 1000),
    model: adapter ?? model.name,
  };
  const choice = (index: number, content: object, reason: string | null): object => ({
    index,
    ...content,
    logprobs: null,
    finish_reason: reason,
  });

  async function writeChoice(index: number): Promise<Written> {
    let isFirst = true;
    const send = (text: string, reason: string | null = null): void => {
      emit({ ...head, choices: [choice(index, style.piece(text, isFirst), reason)] });
      isFirst = false;
    };
    const onPiece = stream ? ({ text }: Piece) => text !== '' && send(text) : undefined;
    const options = { ...optionsFor(fields, index % n), adapter };
    const [written] = await writer.call<Written>([prompts[Math.floor(index / n)]], options, { signal, onPiece })
      .results;
    if (stream) send('', written.finishReason);
    return written;
  }

  const all = await Promise.all(Array.from({ length: prompts.length * n }, (_, index) => writeChoice(index)));
  const [read, written] = [sum(all.map((each) => each.promptTokens)) / n, sum(all.map((each) => each.newTokens))];
  const usage = { prompt_tokens: read, completion_tokens: written, total_tokens: read + written };
  if (!stream) return { ...head, choices: all.map((w, i) => choice(i, style.whole(w.text), w.finishReason)), usage };
  if (fields.stream_options?.include_usage) emit({ ...head, choices: [], usage });
  return undefined;
}

async function embed({ model, body, signal }: Exchange): Promise<object> {
  const { texts, dimensions, encoding_format: format, ...fields } = readEmbedding(body);
  const adapter = model.adapterFor(fields.model);
  // As at OpenAI, a long text is refused rather than cut, and a shortened vector has length 1.
  const options = {
    adapter,
    truncation: false,
    truncateDim: dimensions,
    normalizeEmbeddings: dimensions !== undefined,
  };
  const all = await (await model.embedder(adapter)).call<Embedded>(texts, options, { signal }).results;
  const width = all[0].vector.length;
  if (dimensions !== undefined && dimensions > width) {
    throw new Refusal(400, `dimensions must be ${width} at most, got ${dimensions}`, { param: 'dimensions' });
  }
  const data = all.map(({ vector }, index) => ({
    object: 'embedding',
    index,
    embedding: format === 'base64' ? Buffer.from(vector.buffer).toString('base64') : Array.from(vector),
  }));
  const tokens = sum(all.map((each) => each.tokens));
  return { object: 'list', data, model: adapter ?? model.name, usage: { prompt_tokens: tokens, total_tokens: tokens } };
}

function describeModel(model: ServedModel, id: string): object {
  return { id: model.adapterFor(id) ?? model.name, object: 'model', created: model.created, owned_by: 'weft' };
}

const ENDPOINTS = new Map<string, [method: string, Endpoint]>([
  ['/v1/chat/completions', ['POST', (exchange) => write(exchange, readChat(exchange.body), CHAT)]],
  ['/v1/completions', ['POST', (exchange) => write(exchange, readCompletion(exchange.body), COMPLETION)]],
  ['/v1/embeddings', ['POST', embed]],
  [
    '/v1/models',
    ['GET', async ({ model }) => ({ object: 'list', data: model.names.map((id) => describeModel(model, id)) })],
  ],
]);

export function endpointAt(path: string): [method: string, Endpoint] {
  const [, id] = /^\/v1\/models\/(.+)$/.exec(path) ?? [];
  if (id) return ['GET', async ({ model }) => describeModel(model, unescape(id))];
  const found = ENDPOINTS.get(path);
  if (found) return found;
  throw new Refusal(404, `There is no such path. This server has: ${[...ENDPOINTS.keys()].join(', ')}`);
}
