// HTTP for downloads: proxies, redirects, and reading a body from the middle.

import type { Dispatcher } from 'undici';
import { library } from '../core/lazy.js';
import { transient, Transient } from './retry.js';

const MAX_REDIRECTS = 10;

/** A response, and the address that gave it. */
export interface Reply {
  response: Response;
  url: URL;
}

/**
 * Follows redirects, up to one that `isFinal`. It does so itself because each address may need another proxy.
 * The `authorization` header stays with the first host.
 */
export async function follow(first: URL, init: RequestInit, isFinal?: (response: Response) => boolean): Promise<Reply> {
  let url = first;
  for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
    const headers = new Headers(init.headers);
    if (url.origin !== first.origin) headers.delete('authorization');
    const response = await send(url, { ...init, headers, redirect: 'manual' });
    const location = response.status >= 300 && response.status < 400 && response.headers.get('location');
    if (isFinal?.(response) || !location) return { response, url };
    await response.body?.cancel();
    url = new URL(location, url);
  }
  throw new Error(`${first.origin} redirects more than ${MAX_REDIRECTS} times`);
}

/** The server cannot give the file from where a download had stopped. */
export class CannotResume extends Transient {}

/** The bytes of a file from `offset` on. It fails if the server is silent for `timeoutMs`. */
export async function* bodyFrom(
  offset: number,
  timeoutMs: number,
  get: (init: RequestInit) => Promise<Response>,
): AsyncIterable<Uint8Array> {
  const stop = new AbortController();
  const timer = setTimeout(() => stop.abort(new Error(`it was silent for ${timeoutMs / 1000} s`)), timeoutMs);
  try {
    const range = offset > 0 ? { range: `bytes=${offset}-` } : undefined;
    const { status, headers, body } = await get({ headers: range, signal: stop.signal });
    // A server may ignore the range, and send the whole file.
    const start = status === 206 ? Number(/^bytes (\d+)-/.exec(headers.get('content-range') ?? '')?.[1] ?? offset) : 0;
    if (status === 416 || start > offset) throw new CannotResume(`the server has no bytes from ${offset} on`);
    let unwanted = offset - start;
    try {
      for await (const chunk of (body ?? []) as AsyncIterable<Uint8Array>) {
        if (unwanted < chunk.length) yield chunk.subarray(Math.max(unwanted, 0));
        unwanted -= chunk.length;
        timer.refresh();
      }
    } catch (cause) {
      throw transient('the connection broke', cause);
    }
  } finally {
    clearTimeout(timer);
    stop.abort();
  }
}

const agents = new Map<string, Dispatcher>();

async function send(url: URL, init: RequestInit): Promise<Response> {
  const proxy = proxyFor(url);
  try {
    if (!proxy) return await fetch(url, init);
    // Node's own fetch is another version of undici, whose agents may not fit this one.
    const undici = library('undici');
    if (!agents.has(proxy)) agents.set(proxy, new undici.ProxyAgent({ uri: proxy, proxyTunnel: false }));
    return (await undici.fetch(url, { ...(init as object), dispatcher: agents.get(proxy) })) as unknown as Response;
  } catch (cause) {
    // fetch wraps the reason, and a proxy's refusal twice.
    let reason = cause as Error;
    while (reason.cause) reason = reason.cause as Error;
    throw transient(
      `${url.origin} cannot be reached${proxy ? ' through the proxy' : ''}`,
      reason.message ? reason : cause,
    );
  }
}

/** By the rules of Python and curl. undici's own reader prints a warning, and a domain there leaves out subdomains. */
function proxyFor({ protocol, hostname, host }: URL): string | undefined {
  const read = (name: string): string => process.env[name] ?? process.env[name.toUpperCase()] ?? '';
  const proxy = read(protocol === 'https:' ? 'https_proxy' : 'http_proxy');
  const covers = (entry: string): boolean => {
    const suffix = `.${entry.toLowerCase().replace(/^\*?\./, '')}`;
    return (
      entry === '*' || [hostname, host, hostname.replace(/[[\]]/g, '')].some((name) => `.${name}`.endsWith(suffix))
    );
  };
  if (
    !proxy ||
    read('no_proxy')
      .match(/[^,\s]+/g)
      ?.some(covers)
  )
    return undefined;
  return proxy.includes('://') ? proxy : `http://${proxy}`;
}
