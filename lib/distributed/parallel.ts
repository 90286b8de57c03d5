// A model that every rank trains on its own share of the data. src/distributed/averaging.rs does the averaging.

import type { Tensor } from '../core/index.js';
import { native } from '../core/native.js';
import { callSynchronous, describeValue } from '../core/options.js';
import { formatShape } from '../core/rules.js';
import { ops } from '../core/tensor.js';
import { tracing } from '../core/tracing.js';
import { Module } from '../nn/module.js';
import { currentGroup, initProcessGroup, isJoined, type ProcessGroup } from './group.js';

const NAME = 'DistributedDataParallel';

/**
 * Gives every rank the parameters and buffers of rank 0, and from then on has `backward` average the model's gradients
 * over the ranks. Its state dict has the model's own keys, so a checkpoint loads with or without it.
 */
export class DistributedDataParallel<Model extends Module = Module> extends Module {
  readonly module: Model;
  /** Absent in a process that was started alone. */
  readonly #replica: number | undefined;
  #pauses = 0;

  constructor(module: Model, group: ProcessGroup = initProcessGroup()) {
    super();
    if (!((module as unknown) instanceof Module))
      throw new Error(`${NAME}: needs a Module, got ${describeValue(module)}`);
    if (group !== currentGroup())
      throw new Error(`${NAME}: needs the group from initProcessGroup(), got ${describeValue(group)}`);
    this.module = module;
    this.training = module.training;
    if (!isJoined(group)) return;
    const tensors = [...module.namedParameters(), ...module.namedBuffers()];
    checkSameOnAllRanks(tensors);
    for (const [, tensor] of tensors) group.broadcast(tensor);
    this.#replica = ops.replicate(module.parameters());
  }

  forward(...inputs: Parameters<Model['forward']>): ReturnType<Model['forward']> {
    // A parameter that only other ranks use gets a gradient too, so a recording must know of them all.
    tracing.current?.beforeCall(this.module.parameters());
    return this.module.forward(...(inputs as never[])) as ReturnType<Model['forward']>;
  }

  /** Calls `fn`, in which `backward` only adds to this rank's gradients. The next one outside averages the totals. */
  noSync<Result>(fn: () => Result): Result {
    this.#pause(1);
    try {
      return callSynchronous('noSync', fn);
    } finally {
      this.#pause(-1);
    }
  }

  /** Refused: the averaging belongs to this model's parameters. */
  override clone(): never {
    throw new Error(`${NAME}.clone: a copy would not be kept in step across ranks. Clone or average its \`module\``);
  }

  /** @internal Ends the averaging for good. */
  stop(): void {
    this.#pause(1);
  }

  #pause(change: number): void {
    this.#pauses += change;
    if (this.#replica !== undefined) ops.pauseReplica(this.#replica, this.#pauses > 0);
  }

  protected override stateKey(): string {
    return '';
  }
}

function checkSameOnAllRanks(tensors: [string, Tensor][]): void {
  const own = tensors.map(
    ([key, x]) =>
      `'${key}' (${x.dtype} ${formatShape(x.shape)} on ${x.device.type}${x.requiresGrad ? '' : ', not trained'})`,
  );
  const [first, ...others] = native.exchange(NAME, JSON.stringify(own)).map((text) => JSON.parse(text) as string[]);
  others.forEach((other, index) => {
    const at = [...first, undefined].findIndex((entry, i) => entry !== other[i]);
    if (at < 0) return;
    const [ours, theirs] = [first, other].map((entries) => entries[at] ?? 'nothing more');
    throw new Error(
      `${NAME}: every rank needs the same model, but rank 0 has ${ours} where rank ${index + 1} has ${theirs}`,
    );
  });
}
