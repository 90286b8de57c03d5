// `weft serve`: reads the command line, loads the model, and listens.

import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import { parseArgs } from 'node:util';
import { describeValue } from '../core/options.js';
import { warn } from '../io/checks.js';
import type { PipelineOptions } from '../models/index.js';
import { ServedModel } from './openai/model.js';
import { createApiServer } from './openai/server.js';

const USAGE = `Usage: weft serve SOURCE [options]

Answers OpenAI's /v1/chat/completions, /v1/completions, /v1/embeddings and /v1/models.
SOURCE is a Hugging Face repository, a folder or a .gguf file.

  --host HOST              Default 127.0.0.1, which only this machine can reach
  --port PORT              Default 8000. 0 takes a free one
  --api-key KEY            Clients must send it. Default: the variable WEFT_API_KEY, or none
  --name NAME              What clients call the model. Default SOURCE
  --adapter NAME=SOURCE    LoRA adapters, which clients choose as the model NAME. It may be repeated
  --max-body BYTES         The largest request. Default 4194304
  --max-queue COUNT        The most requests that wait or run. Default 1024
  --max-batch COUNT        The most that share a step. Default 8, or for embeddings 128
  --quantize int8|int4, --dtype DTYPE, --device DEVICE, --revision REVISION    As for fromPretrained`;

const aString = { type: 'string' } as const;
const FLAGS = {
  host: { ...aString, default: '127.0.0.1' },
  port: { ...aString, default: '8000' },
  'api-key': aString,
  name: aString,
  adapter: { ...aString, multiple: true },
  'max-body': { ...aString, default: String(4 * 2 ** 20) },
  'max-queue': aString,
  'max-batch': aString,
  quantize: aString,
  dtype: aString,
  device: aString,
  revision: aString,
  help: { type: 'boolean', short: 'h' },
} as const;

function whole(flag: string, given: string | undefined, least: number, most: number): number | undefined {
  if (given === undefined) return undefined;
  if (/^\d+$/.test(given) && Number(given) >= least && Number(given) <= most) return Number(given);
  throw new Error(`--${flag} must be a whole number from ${least} to ${most}, got ${describeValue(given)}`);
}

function adaptersIn(flags: readonly string[], modelName: string): Record<string, string> {
  const adapters = new Map<string, string>();
  for (const flag of flags) {
    const [, name, source] = /^([^=]+)=(.+)$/.exec(flag) ?? [];
    if (!name) throw new Error(`--adapter must be NAME=SOURCE, got ${describeValue(flag)}`);
    if (name === modelName || adapters.has(name)) throw new Error(`two models are called ${describeValue(name)}`);
    adapters.set(name, source);
  }
  return Object.fromEntries(adapters);
}

export async function serve(args: string[]): Promise<void> {
  const { values: flags, positionals } = parseArgs({ args, options: FLAGS, allowPositionals: true });
  if (flags.help) return console.log(USAGE);
  if (positionals.length !== 1) throw new Error(`needs one SOURCE, got ${positionals.length}\n\n${USAGE}`);
  const [source] = positionals;
  const {
    name = source,
    host,
    quantize,
    dtype,
    device,
    revision,
    'api-key': apiKey = process.env.WEFT_API_KEY,
  } = flags;
  // An unset shell variable must not open the server to everyone.
  for (const [what, value] of Object.entries({ '--host': host, 'the API key': apiKey, '--name': name })) {
    if (value === '') throw new Error(`${what} must not be empty`);
  }
  const [port, maxBody] = [whole('port', flags.port, 0, 65_535), whole('max-body', flags['max-body'], 1, 2 ** 28)!];
  const model = await ServedModel.load(name, source, {
    ...({ quantize, dtype, device, revision } as PipelineOptions),
    adapters: adaptersIn(flags.adapter ?? [], name),
    maxQueue: whole('max-queue', flags['max-queue'], 1, 2 ** 20),
    maxBatch: whole('max-batch', flags['max-batch'], 1, 4096),
  });

  const server = createApiServer(model, { apiKey, maxBody });
  await once(server.listen(port, host), 'listening');
  const { address, family, port: bound } = server.address() as AddressInfo;
  if (apiKey === undefined && !/^(127\.|::1$)/.test(address)) {
    warn(`weft serve: anyone who can reach ${address} can use the model. Set WEFT_API_KEY to require a key`);
  }
  // The first process of a container ignores a signal that it has no handler for.
  for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => server.close().closeAllConnections());
  console.log(`Serving ${name} at http://${family === 'IPv6' ? `[${address}]` : address}:${bound}/v1`);
}
