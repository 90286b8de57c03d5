// What an optimizer needs from the ranks among which its state is divided. lib/distributed/sharding.ts provides it.
import type { Tensor } from '../core/index.js';
import type { ParamState } from './group-state.js';

/** @internal */
export type States = ReadonlyMap<Tensor, ParamState>;

/** @internal */
export interface Shards {
  /** Gives new parameters their owners. */
  add(params: readonly Tensor[]): void;
  /** Whether this rank updates `param`, and keeps its state. */
  owns(param: Tensor): boolean;
  /** Ends a step: every rank gets the new values from their owners. */
  share(): void;
  /** Copies every rank's `own` states to rank `to`. */
  consolidate(own: States, to: number): void;
  /** Those copies. Throws unless this rank has them, and they are current. */
  consolidated(op: string): States;
  /** Drops the copies. */
  forget(): void;
}
