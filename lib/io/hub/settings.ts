// The environment variables of huggingface_hub, read when they are needed and with its order of precedence.

import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { vendored } from '../../core/lazy.js';
import { pathIn, userCache } from '../download.js';

export function isEnabled(variable: string): boolean {
  return /^(1|on|yes|true)$/i.test(process.env[variable] ?? '');
}

/** The variable that forbids requests, if one does. */
export function offlineVariable(): string | undefined {
  const variable = process.env.HF_HUB_OFFLINE ? 'HF_HUB_OFFLINE' : 'TRANSFORMERS_OFFLINE';
  return isEnabled(variable) ? variable : undefined;
}

export function endpoint(): string {
  const url = (process.env.HF_ENDPOINT || vendored('hub').HUB_URL).replace(/\/+$/, '');
  if (/^https?:\/\//i.test(url) && URL.canParse(url)) return url;
  throw new Error(`HF_ENDPOINT must be an address that starts with https:// or http://, got '${url}'`);
}

/** `source` is the variable or file that holds it. */
export function findToken(): { token: string; source: string } | undefined {
  const variable = ['HF_TOKEN', 'HUGGING_FACE_HUB_TOKEN'].find((name) => process.env[name]?.trim());
  const source = variable ?? pathIn('HF_TOKEN_PATH') ?? join(homeFolder(), 'token');
  const text = variable ? process.env[variable] : existsSync(source) ? readFileSync(source, 'utf8') : undefined;
  // A header refuses a line break, with an error that would show the token.
  const token = text?.replace(/[\r\n]/g, '').trim();
  return token ? { token, source } : undefined;
}

export function timeoutMs(variable: 'HF_HUB_ETAG_TIMEOUT' | 'HF_HUB_DOWNLOAD_TIMEOUT'): number {
  const seconds = Number(process.env[variable]);
  return Math.min(Math.ceil((seconds > 0 ? seconds : 10) * 1000), 2 ** 31 - 1);
}

export function cacheFolder(): string {
  return pathIn('HF_HUB_CACHE') ?? pathIn('HUGGINGFACE_HUB_CACHE') ?? join(homeFolder(), 'hub');
}

function homeFolder(): string {
  return pathIn('HF_HOME') ?? join(userCache(), 'huggingface');
}
