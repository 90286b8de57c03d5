// The HTTP side of `weft serve`: who may ask, how much they may send, and how an answer is written.

import { createHash, timingSafeEqual } from 'node:crypto';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { printable } from '../../core/options.js';
import { endpointAt } from './endpoints.js';
import type { ServedModel } from './model.js';
import { asRefusal, Refusal } from './refusal.js';

export interface ServerSettings {
  apiKey: string | undefined;
  /** In bytes. */
  maxBody: number;
}

export function createApiServer(model: ServedModel, settings: ServerSettings): Server {
  return createServer(async (request, response) => {
    const over = new AbortController();
    response.on('close', () => over.abort());
    try {
      checkCaller(request, settings.apiKey);
      const [method, endpoint] = endpointAt(request.url!.split('?')[0]);
      if (request.method !== method) {
        response.setHeader('allow', method);
        throw new Refusal(405, `This path takes ${method}, got ${request.method}`);
      }
      const body = method === 'POST' ? await readJson(request, settings.maxBody) : undefined;
      const emit = (event: object): void => sendEvent(response, JSON.stringify(event));
      const answer = await endpoint({ model, body, signal: over.signal, emit });
      if (answer) return sendJson(response, 200, answer);
      sendEvent(response, '[DONE]');
      response.end();
    } catch (error) {
      if (!request.socket.destroyed) refuse(response, asRefusal(error));
      over.abort();
    }
  });
}

function checkCaller({ headers }: IncomingMessage, apiKey: string | undefined): void {
  if (apiKey === undefined) {
    // Any web page that the user has open can send requests to 127.0.0.1, and browsers mark those with an origin.
    if (headers.origin === undefined) return;
    throw new Refusal(403, 'A request from a web page needs a server that has an API key');
  }
  const [, given = ''] = /^Bearer +(.+)$/i.exec(headers.authorization ?? '') ?? [];
  const digest = (key: string): Buffer => createHash('sha256').update(key).digest();
  if (timingSafeEqual(digest(given), digest(apiKey))) return;
  throw new Refusal(401, "The API key is wrong or missing. Send it as 'Authorization: Bearer KEY'", {
    code: 'invalid_api_key',
  });
}

async function readJson(request: IncomingMessage, maxBody: number): Promise<unknown> {
  const tooLarge = (): Refusal => new Refusal(413, `The body may have ${maxBody} bytes at most, which is --max-body`);
  if (Number(request.headers['content-length']) > maxBody) throw tooLarge();
  const chunks: Buffer[] = [];
  let length = 0;
  // The connection must outlive a refusal, for the client to read it.
  for await (const chunk of request.iterator({ destroyOnReturn: false })) {
    if ((length += chunk.length) > maxBody) throw tooLarge();
    chunks.push(chunk);
  }
  try {
    return JSON.parse(new TextDecoder('utf-8', { fatal: true }).decode(Buffer.concat(chunks)));
  } catch (error) {
    throw new Refusal(400, `The body must be JSON in UTF-8: ${(error as Error).message}`);
  }
}

function sendJson(response: ServerResponse, status: number, body: object): void {
  const json = JSON.stringify(body);
  response.writeHead(status, { 'content-type': 'application/json' }).end(json);
}

/** The status goes out only with the first event, so that a request that cannot start gets the right one. */
function sendEvent(response: ServerResponse, data: string): void {
  if (response.writableEnded) return;
  if (!response.headersSent)
    response.writeHead(200, { 'content-type': 'text/event-stream', 'cache-control': 'no-cache' });
  response.write(`data: ${data}\n\n`);
}

function refuse(response: ServerResponse, refusal: Refusal): void {
  if (refusal.status >= 500) console.error(`weft serve: ${printable(refusal.message)}`);
  // What is left of the body is thrown away as it comes.
  response.req.resume();
  if (!response.headersSent) return sendJson(response, refusal.status, refusal.body);
  sendEvent(response, JSON.stringify(refusal.body));
  response.end();
}
