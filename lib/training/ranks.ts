// The Trainer's view of the process group. Alone, a process is a group of one and none of this costs anything.

import { deserialize, serialize } from 'node:v8';
import { defaultDevice, type Tensor } from '../core/index.js';
import { native } from '../core/native.js';
import { initProcessGroup, type ProcessGroup } from '../distributed/group.js';
import { DistributedDataParallel } from '../distributed/parallel.js';
import type { Module } from '../nn/module.js';
import { isPacked } from '../nn/parameter.js';

export class Ranks {
  readonly rank: number;
  readonly size: number;
  readonly #model: Module;
  readonly #group: ProcessGroup | undefined;
  #parallel: DistributedDataParallel | undefined;

  constructor(model: Module, joins: boolean) {
    const before = String(defaultDevice());
    const group = joins ? initProcessGroup() : undefined;
    // Joining gives this rank a GPU of its own, and the model was made before that.
    const isLeftBehind = before !== String(defaultDevice()) && String(model.parameters()[0].device) === before;
    if (isLeftBehind) model.to(defaultDevice());
    [this.#model, this.rank, this.size] = [model, group?.rank ?? 0, group?.size ?? 1];
    this.#group = this.size > 1 ? group : undefined;
  }

  /** Every rank's `value`, in the order of the ranks. */
  gather<T>(value: T): T[] {
    if (!this.#group) return [value];
    const texts = native.exchange('Trainer', serialize(value).toString('base64'));
    return texts.map((text) => deserialize(Buffer.from(text, 'base64')) as T);
  }

  /** Gives all ranks the weights of rank 0, and has `backward` average their gradients until `stopAveraging`. */
  startAveraging(): void {
    this.#parallel = this.#group && new DistributedDataParallel(this.#model, this.#group);
  }

  stopAveraging(): void {
    this.#parallel?.stop();
  }

  /** Runs a backward pass whose gradients stay on this rank. */
  locally(backward: () => Tensor): Tensor {
    return this.#parallel ? this.#parallel.noSync(backward) : backward();
  }

  /** Running statistics drift apart, and all ranks must score the same model. */
  shareBuffers(): void {
    for (const buffer of this.#group ? this.#model.buffers() : []) {
      if (!isPacked(buffer)) this.#group?.broadcast(buffer);
    }
  }
}
