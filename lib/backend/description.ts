// Reads the launches that src/backend/registered/describe.rs writes.

import { BINARY_OPS, UNARY_OPS } from '../core/generated.js';
import type { Program } from './program.js';
import { BACKEND_PROTOCOL } from './protocol.js';

const KNOWN_OPS = new Set<string>(['input', 'constant', 'position', 'random', 'select', ...UNARY_OPS, ...BINARY_OPS]);

/** By their text. `null` stands for one with a node that is newer than the protocol. */
const programs = new Map<string, Program | null>();

/** JSON in which a string `kind:text` stands for what JSON cannot hold. */
function parse(json: string, buffers: ReadonlyMap<number, unknown>, finish = (value: unknown) => value): unknown {
  return JSON.parse(json, (_, value: unknown) => {
    if (typeof value !== 'string') return finish(value);
    const colon = value.indexOf(':');
    const [kind, text] = [value.slice(0, colon + 1), value.slice(colon + 1)];
    if (kind === 'buffer:') return buffers.get(Number(text));
    if (kind === 'number:') return Number(text);
    if (kind === 'bigint:') return BigInt(text);
    return kind === 'program:' ? programOf(text) : value;
  });
}

function programOf(json: string): Program | null {
  let program = programs.get(json);
  if (program === undefined) {
    const parsed = parse(json, new Map(), Object.freeze) as Program;
    program = parsed.nodes.every((node) => KNOWN_OPS.has(node.op)) ? parsed : null;
    programs.set(json, program);
  }
  return program;
}

/** `undefined` for a launch that the protocol cannot express. */
export function readLaunch(json: string, buffers: ReadonlyMap<number, unknown>): object | undefined {
  if (json === '') return undefined;
  const launch = parse(json, buffers) as { program?: Program | null };
  return launch.program === null ? undefined : { protocol: BACKEND_PROTOCOL, ...launch };
}
