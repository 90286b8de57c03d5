// Lends lanes to requests. A finished request's text stays in its lane, for a later prompt that starts the same.

import { Lanes, SMALL_BYTES, type LaneModel, type Pass } from './lanes.js';

/** The most memory that is taken, or held while idle, for the sake of finished texts. The latest is kept in any case. */
const KEPT_BYTES = 512 << 20;
/** Fewer tokens are read as quickly as they are copied. */
const LEAST_SHARED = 16;

interface Loan {
  pass: Pass;
  /** When it ended, or Infinity. */
  endedAt: number;
}

export class LanePool {
  readonly lanes: Lanes;
  readonly #limits: { count: number; length: number };
  /** Each lane's latest loan, unless the lane is empty. */
  #loans: (Loan | undefined)[] = [];
  #clock = 0;

  constructor(model: LaneModel, maxLanes: number) {
    this.lanes = new Lanes(model);
    this.#limits = { count: maxLanes, length: model.contextLength };
  }

  /** A lane that holds as much of the start of `prompt` as any does. Fewer than `maxLanes` must be lent. */
  take(prompt: readonly number[], pass: Pass): number {
    const { lanes } = this;
    const shared = this.#all().map((lane) => (this.#loans[lane]?.pass === pass ? lanes.shared(lane, prompt) : 0));
    const most = Math.max(...shared, LEAST_SHARED);
    const source = shared.indexOf(most);
    // A text that the prompt shares only the smaller part of is likely to be another chat's.
    const goesOn = (lane: number): boolean => shared[lane] === most && 2 * most >= lanes.lengthOf(lane);
    const lane = this.#idle().find(goesOn) ?? this.#spareLane();
    const count = lane < lanes.count ? lanes.count : Math.min(Math.max(2 * lane, 1), this.#limits.count);
    lanes.reserve(count, prompt.length, this.#limits.length);
    if (source < 0) lanes.forget(lane);
    else lanes.copy(shared[lane] === most ? lane : source, lane, most);
    this.#loans[lane] = { pass, endedAt: Infinity };
    return lane;
  }

  /** Makes room for a lent lane's text to reach `length`. */
  reserve(length: number): void {
    this.lanes.reserve(this.lanes.count, length, this.#limits.length);
  }

  giveBack(lane: number, keepsText: boolean): void {
    const loan = this.#loans[lane];
    this.#loans[lane] = loan && keepsText ? { ...loan, endedAt: ++this.#clock } : undefined;
    if (!keepsText) this.lanes.forget(lane);
  }

  /** Frees memory that is not worth holding. No lane may be lent. */
  trim(): void {
    const { lanes } = this;
    const latest = this.#idle().findLast((lane) => this.#loans[lane]);
    if (latest === undefined && lanes.bytes > SMALL_BYTES) this.free();
    if (latest === undefined || lanes.bytes <= KEPT_BYTES) return;
    const [loan, length] = [this.#loans[latest], lanes.lengthOf(latest)];
    if (lanes.count === 1 && lanes.capacity <= 2 * length) return;
    try {
      lanes.copy(latest, 0, length);
      lanes.resize(1, Math.min(length + (length >> 1), lanes.capacity));
      this.#loans = [loan];
    } catch {
      // There is no memory for the smaller copy.
      this.free();
    }
  }

  free(): void {
    this.lanes.free();
    this.#loans = [];
  }

  #all(): number[] {
    return Array.from({ length: this.lanes.count }, (_, lane) => lane);
  }

  /** The empty lanes, and then those with a finished text, oldest first. */
  #idle(): number[] {
    const endOf = (lane: number): number => this.#loans[lane]?.endedAt ?? 0;
    return this.#all()
      .filter((lane) => endOf(lane) < Infinity)
      .sort((a, b) => endOf(a) - endOf(b));
  }

  /** It may be the first of some lanes that are yet to be added. */
  #spareLane(): number {
    const [oldest, { count, bytes }] = [this.#idle().at(0), this.lanes];
    if (oldest === undefined) return count;
    return this.#loans[oldest] && count < this.#limits.count && 2 * bytes <= KEPT_BYTES ? count : oldest;
  }
}
