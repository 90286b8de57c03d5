// What one call of `generate` leaves for the next: a cache and its compiled steps, and with a `PromptCache` the text too.
// None of it may outlast a change to the model, which can come between any two tokens.

import { areSame } from '../../compile/structure.js';
import type { Tensor } from '../../core/index.js';
import { ops } from '../../core/tensor.js';
import type { Module } from '../../nn/index.js';
import { isPure } from '../../nn/purity.js';
import { Lanes, nextChunk, type LaneModel, type Pass } from './lanes.js';
import { longest, roomFor, type TextReader } from './reader.js';
import { Snapshot } from './snapshot.js';

/** The most tokens of a prompt that are read at once. It bounds the memory that their features take. */
const CHUNK = 512;
/** Room is rounded up to this, so that calls of like lengths share a cache. */
const ROOM_UNIT = 32;

export function runsPure(model: Module): boolean {
  return model.modules().every((module) => isPure(module) && !module.training);
}

export class Session {
  readonly lanes: Lanes;
  #pass: Pass | undefined;
  #snapshot: Snapshot | undefined;
  /** The state of the weights that made all that the first lane holds, if that is known. */
  #stamp: number | undefined;

  constructor(readonly model: LaneModel) {
    this.lanes = new Lanes(model);
  }

  /** Whether it was made for this model, with the cache that the model needs now. */
  serves({ module, cacheShape, contextLength, steadyLength, cacheDType, device }: LaneModel): boolean {
    const { model } = this;
    return areSame(
      [module, cacheShape, contextLength, steadyLength, cacheDType, String(device)],
      [model.module, model.cacheShape, model.contextLength, model.steadyLength, model.cacheDType, String(model.device)],
    );
  }

  /** The model as it is now. */
  currentPass(): Pass {
    if (this.#pass && this.#snapshot?.holds()) return this.#pass;
    const { module, predict } = this.model;
    this.lanes.dropPlans();
    this.#pass = { predict, isPure: runsPure(module) };
    [this.#snapshot, this.#stamp] = [this.#pass.isPure ? new Snapshot(module) : undefined, undefined];
    return this.#pass;
  }

  /** Undefined if the model runs a user's code, which expects to see every token pass through a `KvCache`. */
  open(prompts: number[][], settings: { maxNewTokens: number; cache?: object }): TextReader | undefined {
    const { lanes, model } = this;
    const isPure = this.currentPass().isPure;
    if (!isPure || lanes.count !== prompts.length) lanes.free();
    if (!isPure) return undefined;
    const stamp = settings.cache && ops.stateStamp([...model.module.parameters(), ...model.module.buffers()]);
    if (stamp === undefined || stamp !== this.#stamp) for (let lane = 0; lane < lanes.count; lane++) lanes.forget(lane);
    this.#stamp = stamp;
    return new LaneReader(this, roomFor(model, prompts, settings), settings.cache !== undefined);
  }
}

/** Row `i` of the batch has lane `i`. */
class LaneReader implements TextReader {
  readonly #session: Session;
  /** The most tokens that a lane will hold, and the most that the cache may have room for. */
  readonly #room: number;
  readonly #limit: number;
  /** The longest lane's length. */
  #length = 0;
  /** How many tokens at the start of each text its lane has lost. */
  #dropped: number[] = [];

  constructor(session: Session, room: number, mayGoOn: boolean) {
    [this.#session, this.#room] = [session, room];
    this.#limit = Math.min(mayGoOn ? Infinity : Math.ceil(room / ROOM_UNIT) * ROOM_UNIT, session.model.contextLength);
  }

  read(texts: number[][]): Tensor {
    if (this.#length === 0) return this.#start(texts, this.#room);
    if (this.#length === this.#room) return this.#start(texts, Math.ceil(this.#room / 2));
    const [{ lanes }, length] = [this.#session, ++this.#length];
    lanes.reserve(texts.length, length, this.#limit);
    // A text that has ended reads its last token again, into the same place.
    const rows = texts.map((text, lane) => {
      return { lane, start: text.length - 1 - this.#dropped[lane], ids: text.slice(-1), length };
    });
    return lanes.read(rows, this.#session.currentPass());
  }

  reorder(sources: number[]): void {
    if (sources.some((source, row) => source !== row)) this.#session.lanes.reorder(sources);
  }

  /** Reads up to `limit` tokens from the end of each text. */
  #start(all: number[][], limit: number): Tensor {
    const [{ lanes }, pass, isFirst] = [this.#session, this.#session.currentPass(), this.#length === 0];
    const texts = all.map((text) => text.slice(-limit));
    const length = (this.#length = longest(texts));
    this.#dropped = texts.map((text, lane) => all[lane].length - text.length);
    lanes.reserve(texts.length, Math.min(length + 1, this.#limit), this.#limit);
    const starts = texts.map((text, lane) => (isFirst ? lanes.shared(lane, text) : 0));
    const unread = (lane: number): number => texts[lane].length - starts[lane];
    for (let after = Math.floor((length - starts[0] - 1) / CHUNK) * CHUNK; ; after -= CHUNK) {
      const busy = [...texts.keys()].filter((lane) => unread(lane) > after);
      const rows = busy.map((lane) => ({ ...nextChunk(lane, texts[lane], starts[lane], CHUNK), length }));
      const logits = lanes.read(rows, pass);
      if (after === 0) return logits;
      for (const { lane, ids } of rows) starts[lane] += ids.length;
    }
  }
}
