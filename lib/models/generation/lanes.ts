// A cache with a lane for each text, and the compiled steps that read a token into it.
// Its capacity is fixed, so that one plan serves each step. It grows only when a text outgrows it, and then by much.

import { Plan } from '../../compile/plan.js';
import { empty, keep, tensor, type DType, type Tensor } from '../../core/index.js';
import type { Module } from '../../nn/index.js';
import { QuantizedWeight } from '../../nn/quantized-weight.js';
import type { CacheShape, Decoder } from '../decoder.js';
import type { Placement } from '../placement.js';
import { longest, type Predictor } from './reader.js';

/** A way to run the model: as it is now, or with some adapters. */
export interface Pass {
  /** Gives the `[rows, 1, vocab]` logits of what follows `[rows, time]` ids. */
  predict(ids: Tensor, inputs: { positionIds: Tensor; placement: Placement }): Tensor;
  /** Whether a replay may stand in for `predict`. */
  readonly isPure: boolean;
}

/** A model whose decoder takes a placement, as generation sees it. */
export interface LaneModel extends Predictor {
  readonly module: Module;
  readonly cacheDType: DType;
  readonly cacheShape: CacheShape;
  /** Up to this length, a token's keys do not depend on how long its text is. */
  readonly steadyLength: number;
  predict: Predictor['predict'] & Pass['predict'];
}

/** Some tokens for a lane. They replace whatever it holds from `start` on. */
export interface Row {
  lane: number;
  start: number;
  ids: readonly number[];
  /** The length of the whole text. */
  length: number;
}

/** A cache up to this size is not worth freeing between texts, which would lose its plans. */
export const SMALL_BYTES = 32 << 20;
const LEAST_GROWTH = 256;
const MAX_PLANS = 64;
/** Stands for a token whose keys serve no other text. */
const UNSHARED = -1;
const TIME = 2;

/** With fewer keys and values than this for each token, a cache costs too little to be worth rounding. */
const LEAST_NARROWED = 2048;

/**
 * Beside weights of 4 or 8 bits, reading a float32 cache would be much of a step. float16 halves that, and rounds far less
 * than the CPU's products do, which take their inputs in 8 bits. `weight` is that of the token embeddings.
 */
function cacheDTypeFor(weight: Tensor | QuantizedWeight, { layers, heads, headDim }: CacheShape): DType {
  const rounds = weight instanceof QuantizedWeight && weight.format.startsWith('Q') && weight.device.type === 'cpu';
  return rounds && weight.dtype === 'float32' && 2 * layers * heads * headDim >= LEAST_NARROWED
    ? 'float16'
    : weight.dtype;
}

/** @internal What a model's backbone says of its cache. */
export function cachingOf(module: Module, backbone: Pick<Decoder, 'caching' | 'contextLength' | 'tokenEmbeddings'>) {
  const [{ caching, contextLength }, { weight }] = [backbone, backbone.tokenEmbeddings];
  return {
    ...caching,
    module,
    contextLength,
    device: weight.device,
    cacheDType: cacheDTypeFor(weight, caching.cacheShape),
  };
}

export class Lanes {
  readonly #model: LaneModel;
  #layers: Tensor[][] = [];
  /** The tokens that each lane holds. */
  #texts: number[][] = [];
  #capacity = 0;
  #plans: { pass: Pass; rows: number; plan: Plan }[] = [];
  /** Prompts come in too many shapes for a plan each, but the chunks of a long one are alike. */
  #latestChunk: { pass: Pass; shape: string; plan: Plan } | undefined;

  constructor(model: LaneModel) {
    this.#model = model;
  }

  get count(): number {
    return this.#texts.length;
  }

  get bytes(): number {
    const [first] = this.#layers.at(0) ?? [];
    return first ? 2 * this.#layers.length * first.size * (Number(first.dtype.slice(-2)) / 8) : 0;
  }

  /** The most tokens that a lane holds. */
  get capacity(): number {
    return this.#capacity;
  }

  lengthOf(lane: number): number {
    return this.#texts[lane].length;
  }

  /** How much of the start of `prompt` a lane holds. The last token must be read anyway, for its logits. */
  shared(lane: number, prompt: readonly number[]): number {
    if (prompt.length > this.#model.steadyLength) return 0;
    let length = 0;
    while (length < prompt.length - 1 && this.#texts[lane][length] === prompt[length]) length++;
    return length;
  }

  forget(lane: number): void {
    this.#texts[lane] = [];
  }

  /** Makes room for `count` texts of `length` tokens, and some to spare, up to `limit`. */
  reserve(count: number, length: number, limit: number): void {
    if (count <= this.count && length <= this.#capacity) return;
    const roomy = Math.min(length + Math.max(LEAST_GROWTH, length >> 1), limit);
    this.resize(Math.max(count, this.count), length <= this.#capacity ? this.#capacity : roomy);
  }

  /** Keeps what fits. If there is no memory for that, it throws and loses nothing. */
  resize(count: number, capacity: number): void {
    const { cacheShape, cacheDType: dtype, device } = this.#model;
    const allocate = (): Tensor => empty([count, cacheShape.heads, capacity, cacheShape.headDim], { dtype, device });
    const layers = Array.from({ length: cacheShape.layers }, () => [allocate(), allocate()]);
    const texts = Array.from({ length: count }, (_, lane) => this.#texts.at(lane)?.slice(0, capacity) ?? []);
    const [old, lanes, length] = [this.#layers.flat(), Math.min(count, this.count), longest(texts)];
    const filled = (all: Tensor): Tensor => all.narrow(0, 0, lanes).narrow(TIME, 0, length);
    if (length > 0) layers.flat().forEach((all, index) => filled(all).copy_(filled(old[index])));
    this.free();
    [this.#layers, this.#texts, this.#capacity] = [layers.map((pair) => pair.map(keep)), texts, capacity];
  }

  /** Gives lane `to` the first `length` tokens of lane `from`. */
  copy(from: number, to: number, length: number): void {
    const part = (all: Tensor, lane: number): Tensor => all.narrow(TIME, 0, length).select(0, lane);
    const text = this.#texts[from].slice(0, length);
    this.forget(to);
    if (from !== to && length > 0) for (const all of this.#layers.flat()) part(all, to).copy_(part(all, from));
    this.#texts[to] = text;
  }

  /** Gives each lane the text of the one that `sources` names for it. */
  reorder(sources: number[]): void {
    const [rows, length] = [tensor(sources, { dtype: 'int64', device: this.#model.device }), longest(this.#texts)];
    for (const all of this.#layers.flat()) {
      const filled = all.narrow(TIME, 0, length);
      filled.copy_(filled.indexSelect(0, rows));
    }
    this.#texts = sources.map((source) => [...this.#texts[source]]);
  }

  /** Reads rows that are in the order of their lanes, and gives the `[rows, vocab]` logits of what follows each. */
  read(rows: readonly Row[], pass: Pass): Tensor {
    const time = longest(rows.map(({ ids }) => ids));
    const isPadded = rows.some(({ ids }) => ids.length < time);
    const plan = pass.isPure ? this.#planFor(pass, rows.length, time, isPadded) : undefined;
    const span = plan ? this.#capacity : rows.reduce((most, row) => Math.max(most, endOf(row)), 0);
    const predict = (numbers: Tensor): Tensor => {
      const parts = numbers.split([time, time, 1, 1, 1, 1].map((each) => each * rows.length));
      const [ids, positionIds] = parts.slice(0, 2).map((part) => part.reshape(rows.length, time));
      const [lanes, counts, ends, lengths] = parts.slice(2);
      const placement: Placement = { layers: this.#layers, ends, span, lengths, isPure: pass.isPure };
      if (rows.length < this.count) placement.lanes = lanes;
      if (isPadded) placement.counts = counts;
      return pass.predict(ids, { positionIds, placement }).squeeze(1);
    };

    for (const { lane, start } of rows) this.#texts[lane].length = start;
    const numbers = tensor(numbersOf(rows, time), { dtype: 'int64', device: this.#model.device });
    const logits = plan ? plan.run(predict, numbers) : predict(numbers);
    for (const { lane, ids, length } of rows) {
      for (const id of ids) this.#texts[lane].push(length <= this.#model.steadyLength ? id : UNSHARED);
    }
    return logits;
  }

  dropPlans(): void {
    for (const { plan } of this.#plans.splice(0)) plan.drop();
    this.#latestChunk?.plan.drop();
    this.#latestChunk = undefined;
  }

  /** Leaves it with no lanes. */
  free(): void {
    this.dropPlans();
    for (const all of this.#layers.flat()) all.free();
    [this.#layers, this.#texts, this.#capacity] = [[], [], 0];
  }

  #planFor(pass: Pass, rows: number, time: number, isPadded: boolean): Plan | undefined {
    if (time === 1) return this.#stepPlan(pass, rows);
    // Elsewhere a plan attends to the whole capacity, which for a chunk costs more than the plan saves.
    return this.#model.device.type === 'cpu' ? this.#chunkPlan(pass, `${rows} ${time} ${isPadded}`) : undefined;
  }

  #chunkPlan(pass: Pass, shape: string): Plan {
    if (this.#latestChunk?.pass !== pass || this.#latestChunk.shape !== shape) {
      this.#latestChunk?.plan.drop();
      this.#latestChunk = { pass, shape, plan: new Plan() };
    }
    return this.#latestChunk.plan;
  }

  #stepPlan(pass: Pass, rows: number): Plan {
    const known = this.#plans.find((entry) => entry.pass === pass && entry.rows === rows);
    if (known) return known.plan;
    const plan = new Plan();
    if (this.#plans.push({ pass, rows, plan }) > MAX_PLANS) this.#plans.shift()?.plan.drop();
    return plan;
  }
}

const endOf = ({ start, ids }: Row): number => start + ids.length;

/** All that a pass needs to be told, for one upload. Padding on the left lines the rows' ends up. */
function numbersOf(rows: readonly Row[], time: number): number[] {
  const numbers: number[] = [];
  for (const { ids } of rows) for (let back = time; back > 0; back--) numbers.push(ids.at(-back) ?? 0);
  for (const row of rows) for (let back = time; back > 0; back--) numbers.push(Math.max(endOf(row) - back, 0));
  for (const { lane } of rows) numbers.push(lane);
  for (const { ids } of rows) numbers.push(ids.length);
  for (const row of rows) numbers.push(endOf(row));
  for (const { length } of rows) numbers.push(length);
  return numbers;
}

/** The next chunk of what a lane has not yet read of `text`. The short chunk comes first, so that all end together. */
export function nextChunk(lane: number, text: readonly number[], start: number, size: number): Row {
  return { lane, start, ids: text.slice(start, start + ((text.length - start - 1) % size) + 1), length: text.length };
}
