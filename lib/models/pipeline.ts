// `pipeline`: an async function for a task, whose model runs in a worker. serving/ has the parts.

import { join } from 'node:path';
import { deviceName } from '../core/device.js';
import { defaultDevice } from '../core/index.js';
import { check, oneOf, optional, record, size } from '../core/rules.js';
import { checkPath, type FilePath } from '../io/checks.js';
import { callableFor } from './serving/callable.js';
import { Connection } from './serving/connection.js';
import { SIGNATURES } from './serving/signatures.js';
import type { PipelineOptions, Pipelines, PipelineTask } from './serving/types.js';

const OP = 'pipeline';
/** The build moves this module to another folder of the same depth. */
const WORKER_FILE = join(__dirname, '..', 'models', 'serving', 'worker.js');

/** Loads a model for `task` in a worker, and gives an async function that runs it. Calls made together share its steps. */
export async function pipeline<Task extends PipelineTask>(
  task: Task,
  source: FilePath,
  options?: PipelineOptions,
): Promise<Pipelines[Task]> {
  return callableFor(await connect(task, source, options)) as Pipelines[Task];
}

/** @internal `newTokens` is the default of `maxNewTokens`. */
export function connect(task: PipelineTask, source: FilePath, given: PipelineOptions = {}, newTokens = 256) {
  check(OP, 'the task', task, oneOf(...Object.keys(SIGNATURES)));
  const {
    adapters,
    maxQueue = 1024,
    maxBatch = SIGNATURES[task].maxBatch,
    ...rest
  } = check(OP, 'options', given, record);
  const named = Object.entries(check(OP, 'adapters', adapters, optional(record)) ?? {});
  // The worker's `fromPretrained` checks the other options. Its thread has a default device of its own.
  const options = { ...rest, device: deviceName(rest.device ?? defaultDevice()) };
  const setup = {
    task,
    source: checkPath(OP, source),
    options: Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined)),
    adapters: Object.fromEntries(named.map(([name, path]) => [name, checkPath(`${OP}: the adapter ${name}`, path)])),
    maxBatch: check(OP, 'maxBatch', maxBatch, size),
    newTokens,
  };
  return new Connection(WORKER_FILE, setup, check(OP, 'maxQueue', maxQueue, size)).open();
}
