// Saves a whole training run in one file, and restores either all of it or none.
import { defaultDevice, getRngState, setRngState, type Tensor } from '../core/index.js';
import { check, flag, readOptions, record } from '../core/rules.js';
import { checkPath, type FilePath } from '../io/checks.js';
import { mapTensors } from '../nn/map-tensors.js';
import { isStateful } from './encoding.js';
import type { Stateful } from './encoding.js';
import { readContents, writeContents } from './file.js';
import type { Contents } from './file.js';

/** What `loadCheckpoint` returns: every saved entry that is not stateful, typed where `parts` names it. */
export type CheckpointValues<Parts> = {
  [K in keyof Parts as Exclude<Parts[K], undefined> extends Stateful ? never : K]: Parts[K];
} & Record<string, unknown>;

export interface LoadCheckpointOptions {
  /** Whether to restore the random state. Default true. */
  randomState?: boolean;
}

interface PendingLoad {
  name: string;
  part: Stateful;
  state: never;
}

function entriesOf(op: string, parts: object): [string, unknown][] {
  if (isStateful(parts)) throw new Error(`${op}: needs parts by name, such as { model, optimizer }, got one bare part`);
  return Object.entries(check(op, 'the parts', parts, record)).filter(([, value]) => value !== undefined);
}

/**
 * Writes `parts` and the random state to one safetensors file, atomically. A part is anything with `stateDict()` and
 * `loadStateDict()`, such as a model, optimizer, scheduler or loader, or else a JSON value or a tensor.
 */
export function saveCheckpoint(path: FilePath, parts: object): void {
  const [states, values]: [string, unknown][][] = [[], []];
  for (const [name, part] of entriesOf('saveCheckpoint', parts)) {
    if (isStateful(part)) states.push([name, part.stateDict()]);
    else values.push([name, part]);
  }
  writeContents(checkPath('saveCheckpoint', path), states, values);
}

/**
 * Restores the stateful `parts` and the random state, and returns the plain values that were saved. The file may
 * hold more parts than are asked for. If anything does not fit, it reports every problem and changes nothing.
 */
export function loadCheckpoint<Parts extends object>(
  path: FilePath,
  parts: Parts,
  options?: LoadCheckpointOptions,
): CheckpointValues<Parts> {
  const entries = entriesOf('loadCheckpoint', parts);
  const { randomState } = readOptions('loadCheckpoint', options, { randomState: [flag, true] });
  const contents = readContents(checkPath('loadCheckpoint', path));
  const values = mapTensors(contents.values, toDefaultDevice);

  const { loads, problems } = match(entries, contents);
  if (randomState) {
    const part = { stateDict: getRngState, loadStateDict: setRngState };
    loads.push({ name: 'random state', part, state: contents.randomState as never });
  }
  const attempt = (name: string, action: () => unknown): void => {
    try {
      action();
    } catch (error) {
      problems.push(`${name}: ${error instanceof Error ? error.message : String(error)}`);
    }
  };

  const checkable = loads.filter(({ part }) => canCheck(part));
  for (const { name, part, state } of checkable) attempt(name, () => part.checkStateDict?.(state));
  // The only way to learn whether the other parts accept their state is to load it, so keep what they had.
  const others = loads.filter(({ part }) => !canCheck(part));
  const backups = others.map(({ part }) => mapTensors(part.stateDict(), (tensor) => tensor.detach().clone()) as never);
  for (const { name, part, state } of others) {
    attempt(name, () =>
      part.loadStateDict(state === contents.randomState ? state : mapTensors(state, toDefaultDevice)),
    );
  }

  if (problems.length > 0) {
    others.forEach(({ name, part }, i) =>
      attempt(`${name}, going back to its own state`, () => part.loadStateDict(backups[i])),
    );
    throw new Error(`loadCheckpoint: ${path} does not fit, so nothing was loaded.\n${problems.join('\n')}`);
  }
  for (const { part, state } of checkable) part.loadStateDict(state);
  return values as CheckpointValues<Parts>;
}

/** Pairs each entry with what the file holds under its name. */
function match(
  entries: [string, unknown][],
  { parts, values }: Contents,
): { loads: PendingLoad[]; problems: string[] } {
  const [loads, problems]: [PendingLoad[], string[]] = [[], []];
  for (const [name, part] of entries) {
    const [saved, kind] = isStateful(part) ? [parts, 'stateful part'] : [values, 'value'];
    if (!Object.hasOwn(saved, name)) {
      problems.push(`${name}: the file has no such ${kind}. It has: ${Object.keys(saved).join(', ') || 'none'}`);
    } else if (isStateful(part)) loads.push({ name, part, state: saved[name] as never });
  }
  return { loads, problems };
}

/** An inherited `checkStateDict` says nothing about a `loadStateDict` that a subclass has replaced. */
function canCheck(part: Stateful): boolean {
  let owner: object | null = part;
  while (owner && !Object.hasOwn(owner, 'loadStateDict')) owner = Object.getPrototypeOf(owner);
  return owner !== null && Object.hasOwn(owner, 'checkStateDict');
}

function toDefaultDevice(tensor: Tensor): Tensor {
  return tensor.to(defaultDevice());
}
