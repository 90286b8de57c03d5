// Divides an optimizer's state among the ranks, as ZeRO's first stage does. A parameter goes whole to one rank, so any
// rule that treats each parameter by itself gives the results that it would unsharded, bit for bit.

import { deserialize, serialize } from 'node:v8';
import { type DType, keep, type Tensor, zeros } from '../core/index.js';
import { native } from '../core/native.js';
import { describeValue } from '../core/options.js';
import { check, numberRule } from '../core/rules.js';
import { tracing } from '../core/tracing.js';
import { mapTensors } from '../nn/map-tensors.js';
import type { ParamState } from '../optim/group-state.js';
import type { Optimizer } from '../optim/optimizer.js';
import { anOptimizer } from '../optim/scheduler.js';
import type { Shards, States } from '../optim/shards.js';
import { currentGroup, initProcessGroup, type ProcessGroup } from './group.js';

const CONSOLIDATE = 'consolidateStateDict';

/** Stands for a tensor in a state that is sent as text. No plain value is a Map. */
type Outline = Map<'tensor', { shape: number[]; dtype: DType }>;

class RankShards implements Shards {
  readonly #group: ProcessGroup;
  readonly #owners = new Map<Tensor, number>();
  /** How many values each rank owns. Frozen ones count apart, since they have no state for now. */
  readonly #loads: Record<'trained' | 'frozen', number[]>;
  /** Counts steps. It is a tensor because a compiled step runs no JS. */
  readonly #steps: Tensor;
  #copies: { states: States; step: number } | undefined;

  constructor(group: ProcessGroup, like: Tensor) {
    const none = (): number[] => Array<number>(group.size).fill(0);
    [this.#group, this.#loads] = [group, { trained: none(), frozen: none() }];
    this.#steps = keep(zeros([], { dtype: 'int64', device: like.device }));
  }

  add(params: readonly Tensor[]): void {
    for (const param of params.toSorted((a, b) => b.size - a.size)) {
      const loads = this.#loads[param.requiresGrad ? 'trained' : 'frozen'];
      const lightest = loads.indexOf(Math.min(...loads));
      loads[lightest] += param.size;
      this.#owners.set(param, lightest);
    }
  }

  owns(param: Tensor): boolean {
    return this.#owners.get(param) === this.#group.rank;
  }

  share(): void {
    for (const [param, owner] of this.#owners)
      if (param.requiresGrad || param.grad) this.#group.broadcast(param, owner);
    this.#steps.add_(1);
    this.forget();
  }

  consolidate(own: States, to: number): void {
    const { rank, size } = this.#group;
    const isRank = (n: number): boolean => Number.isInteger(n) && n >= 0 && n < size;
    check(CONSOLIDATE, 'to', to, numberRule(`a rank from 0 to ${size - 1}`, isRank));
    tracing.current?.refuse(CONSOLIDATE, 'gather state', 'Call it between steps');
    this.forget();
    const params = [...this.#owners.keys()];
    const outline = ({ shape, dtype }: Tensor): Outline => new Map([['tensor', { shape, dtype }]]);
    const outlines = serialize(params.map((param) => mapTensors(own.get(param), outline))).toString('base64');
    const byRank = native
      .exchange(CONSOLIDATE, outlines)
      .map((text) => deserialize(Buffer.from(text, 'base64')) as unknown[]);

    const states = new Map<Tensor, ParamState>();
    params.forEach((param, position) => {
      const [owner, sources] = [this.#owners.get(param)!, [] as Tensor[]];
      mapTensors(own.get(param), (tensor) => sources.push(tensor));
      // One tensor at a time crosses the device, and waits in the host's memory.
      const state = fillIn(byRank[owner][position], (shape, dtype) => {
        const { device } = param;
        const values = owner === rank ? sources.shift()!.detach().to(device).clone() : zeros(shape, { dtype, device });
        this.#group.broadcast(values, owner);
        return rank === to ? keep(values.to('cpu')) : undefined;
      });
      if (state) states.set(param, state as ParamState);
    });
    if (rank === to) this.#copies = { states, step: this.#steps.item() };
  }

  consolidated(op: string): States {
    if (this.#copies?.step === this.#steps.item()) return this.#copies.states;
    throw new Error(
      `${op}: the state is sharded, and rank ${this.#group.rank} has only its part. ` +
        `Call ${CONSOLIDATE}() on every rank after the last step, and then save on rank 0`,
    );
  }

  forget(): void {
    this.#copies = undefined;
  }
}

function fillIn(value: unknown, make: (shape: number[], dtype: DType) => Tensor | undefined): unknown {
  const tensor = value instanceof Map ? (value as Outline).get('tensor') : undefined;
  if (tensor) return make(tensor.shape, tensor.dtype);
  if (Array.isArray(value)) return value.map((item) => fillIn(item, make));
  if (value?.constructor !== Object) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, fillIn(item, make)]));
}

/**
 * Has each rank keep the state of only its share of the parameters, update those, and send them to the others. Every
 * rank must call it, on a model whose gradients are averaged. Returns `optimizer`. In a group of one it changes nothing.
 */
export function shardOptimizer<Sharded extends Optimizer>(
  optimizer: Sharded,
  group: ProcessGroup = initProcessGroup(),
): Sharded {
  check('shardOptimizer', 'the first argument', optimizer, anOptimizer);
  if (group !== currentGroup()) {
    throw new Error(`shardOptimizer: needs the group from initProcessGroup(), got ${describeValue(group)}`);
  }
  optimizer.shard((first) => (group.size > 1 ? new RankShards(group, first) : undefined));
  return optimizer;
}
