// The group of processes that train together, and the collectives between them.

import { existsSync, readFileSync } from 'node:fs';
import { availableParallelism, hostname } from 'node:os';
import { isMainThread } from 'node:worker_threads';
import * as core from '../core/index.js';
import { native } from '../core/native.js';
import { onBehalfOf } from '../core/options.js';
import { aTensor, check, isFloat, nameArguments, numberRule, oneOf, readOptions } from '../core/rules.js';
import { ops } from '../core/tensor.js';
import { checkSizeFound, findLaunch, type Launch } from './launcher.js';

export interface ProcessGroupOptions {
  /** How long a rank waits for the others before it throws. Default 300. */
  timeoutSeconds?: number;
}

/** How `allReduce` combines the ranks' tensors. */
export type ReduceOp = 'sum' | 'mean' | 'product' | 'max' | 'min';

/** Every rank must make the same calls, in the same order, on tensors of the same shape and dtype. */
export interface ProcessGroup {
  /** From 0 to `size - 1`. */
  readonly rank: number;
  readonly size: number;
  /** This process's number among those on its machine. */
  readonly localRank: number;
  /** Replaces `tensor` on every rank with the sum, or another combination, of all of them. Returns it. */
  allReduce(tensor: core.Tensor, op?: ReduceOp | { op?: ReduceOp }): core.Tensor;
  /** Replaces `tensor` on every rank with that of rank `src`, by default 0. Returns it. */
  broadcast(tensor: core.Tensor, src?: number | { src?: number }): core.Tensor;
  /** Every rank's `tensor`, in the order of the ranks. */
  allGather(tensor: core.Tensor): core.Tensor[];
  /** Returns once every rank has called it. */
  barrier(): void;
}

const OP = 'initProcessGroup';
const A_TIMEOUT = numberRule('a number above 0, and at most 10,000,000', (seconds) => seconds > 0 && seconds <= 1e7);

/** The groups that a launcher started. */
const joined = new WeakSet<ProcessGroup>();
let current: ProcessGroup | undefined;
/** Kept apart from the group, since MPI ends a process that starts it again after a refusal. */
let rankAndSize: number[] | undefined;

/** @internal Whether its collectives go through MPI or NCCL. A process that was started alone needs neither. */
export const isJoined = (group: ProcessGroup): boolean => joined.has(group);

/** @internal */
export const currentGroup = (): ProcessGroup | undefined => current;

/**
 * Joins the processes that `mpirun`, `srun` or `torchrun` started. Started alone, a process is a group of one.
 * Call it before making a model: it gives this rank its GPU, and its share of the cores. Later calls give the same group.
 */
export function initProcessGroup(options?: ProcessGroupOptions): ProcessGroup {
  const { timeoutSeconds } = readOptions(OP, options, { timeoutSeconds: [A_TIMEOUT, 300] });
  if (current) return current;
  const launch = findLaunch();
  if (launch.by === 'nobody') return (current = makeGroup(0, 1, 0));
  if (!isMainThread)
    throw new Error(`${OP}: a rank is a process, so it must be called on the main thread, got a worker`);

  const [rank, size] = (rankAndSize ??= join(launch, timeoutSeconds));
  if (launch.by === 'mpi') checkSizeFound(launch, size);
  current = makeGroup(rank, size, takeShareOfMachine(rank));
  joined.add(current);
  return current;
}

function join(launch: Exclude<Launch, { by: 'nobody' }>, timeoutSeconds: number): number[] {
  // UCX, which many MPIs use, rewrites libc's memory calls as it loads. That is safe only before other threads exist.
  if (launch.by === 'mpi') process.env.UCX_MEM_EVENTS ??= 'no';
  const [rank, size] =
    launch.by === 'mpi' ? native.joinByMpi(launch.libraries, timeoutSeconds) : [launch.rank, launch.size];
  if (launch.by === 'torchrun') native.joinAt(launch.host, launch.port, rank, size, timeoutSeconds);
  process.on('exit', (code) => {
    if (code !== 0 && size > 1)
      process.stderr.write(`weft: rank ${rank} failed with exit code ${code}, which ends the job\n`);
    native.leaveGroup(code === 0);
  });
  return [rank, size];
}

/** The cores that this process may run on, as Linux lists them. */
function allowedCores(): string {
  const status = existsSync('/proc/self/status') ? readFileSync('/proc/self/status', 'utf8') : '';
  return /^Cpus_allowed_list:\s*(\S+)/m.exec(status)?.[1] ?? '';
}

/** Gives the local rank. */
function takeShareOfMachine(rank: number): number {
  const places = native.exchange(OP, `${hostname()}\n${allowedCores()}`);
  const localRank = places.slice(0, rank).filter((place) => place.startsWith(`${hostname()}\n`)).length;
  const sharing = places.filter((place) => place === places[rank]).length;
  core.setNumThreads(Math.max(1, Math.min(core.getNumThreads(), Math.floor(availableParallelism() / sharing))));

  // A launcher that shows each rank one GPU has chosen already, and so has a user who named one.
  const gpus = core.availableDevices().filter((device) => device.type === 'cuda');
  if (String(core.defaultDevice()) === 'cuda' && gpus.length > 1) {
    if (localRank >= gpus.length)
      throw new Error(`${OP}: local rank ${localRank} needs a GPU of its own, got ${gpus.length} GPUs`);
    core.setDefaultDevice(gpus[localRank]);
  }
  return localRank;
}

function makeGroup(rank: number, size: number, localRank: number): ProcessGroup {
  const aRank = numberRule(`a rank from 0 to ${size - 1}`, (n) => Number.isInteger(n) && n >= 0 && n < size);
  const replace = (name: string, tensor: core.Tensor, values: () => core.Tensor): core.Tensor => {
    check(name, 'the first argument', tensor, aTensor);
    return isJoined(group) ? onBehalfOf(name, () => core.noGrad(() => tensor.copy_(values()))) : tensor;
  };
  const group: ProcessGroup = {
    rank,
    size,
    localRank,
    allReduce(tensor, ...settings) {
      const given = nameArguments<{ op: ReduceOp }>('allReduce', settings, ['op']);
      const { op } = readOptions('allReduce', given, { op: [oneOf('sum', 'mean', 'product', 'max', 'min'), 'sum'] });
      if (op === 'mean' && tensor instanceof core.Tensor && !isFloat(tensor)) {
        throw new Error(`allReduce: a mean needs a float tensor, got ${tensor.dtype}`);
      }
      return replace('allReduce', tensor, () => ops.reducedOverRanks(tensor, op));
    },
    broadcast(tensor, ...settings) {
      const { src } = readOptions('broadcast', nameArguments<{ src: number }>('broadcast', settings, ['src']), {
        src: [aRank, 0],
      });
      return replace('broadcast', tensor, () => ops.fromRank(tensor, src));
    },
    allGather(tensor) {
      check('allGather', 'the argument', tensor, aTensor);
      return isJoined(group)
        ? onBehalfOf('allGather', () => ops.stackedOverRanks(tensor)).unbind(0)
        : [tensor.detach().clone()];
    },
    barrier() {
      if (!isJoined(group)) return;
      core.synchronize();
      native.exchange('barrier', '');
    },
  };
  return Object.freeze(group);
}
