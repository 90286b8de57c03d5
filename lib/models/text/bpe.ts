// Byte-pair encoding: the pair of neighbours with the earliest rule merges, until no pair has one. Hugging Face's package
// keeps objects for each character, so a long word takes it seconds a megabyte, and can exhaust the heap.

import { range } from '../../data/random.js';
import type { ModelJson } from './definition.js';

/** A word's tokens, each with where it starts and ends in the word. */
export interface Pieces {
  ids: number[];
  starts: number[];
  ends: number[];
}

/** A candidate is one number, `rank * POSITIONS + position`, so the least is the earliest rule at its leftmost place. */
const POSITIONS = 2 ** 30;
const MERGED_AWAY = -1;

/** Makes a function that merges a word's characters into tokens. */
export function pairMerger(json: ModelJson, vocabulary: ReadonlyMap<string, number>): (characters: Pieces) => Pieces {
  const idOf = (token: string): number => {
    const id = vocabulary.get(token);
    if (id === undefined) throw new Error(`the merges name ${JSON.stringify(token)}, which the vocabulary lacks`);
    return id;
  };
  const pairKey = (left: number, right: number) => left * 2 ** 26 + right;
  const [rules, ranks, { scores }] = [new Map<number, number>(), [] as number[], json];
  const results = (json.merges ?? []).map((rule, index) => {
    const [left, right] = typeof rule === 'string' ? rule.split(' ') : rule;
    rules.set(pairKey(idOf(left), idOf(right)), index);
    ranks.push(scores && scores[index] === scores[index - 1] ? ranks[index - 1] : index);
    return idOf(left + right.slice(json.continuing_subword_prefix?.length));
  });

  return ({ ids, starts, ends }) => {
    // A linked list over the characters. A token lives at the position of its first.
    const [previous, next] = [range(-1, ids.length - 1), range(1, ids.length + 1)];
    const ruleAt = (at: number) =>
      at >= 0 && next[at] < ids.length ? rules.get(pairKey(ids[at], ids[next[at]])) : undefined;
    const candidates = new MinHeap();
    const consider = (at: number) => {
      const rule = ruleAt(at);
      if (rule !== undefined) candidates.push(ranks[rule] * POSITIONS + at);
    };
    ids.forEach((_, at) => consider(at));
    for (let candidate; (candidate = candidates.pop()) !== undefined;) {
      const rank = Math.floor(candidate / POSITIONS);
      const at = candidate - rank * POSITIONS;
      const rule = ids[at] === MERGED_AWAY ? undefined : ruleAt(at);
      if (rule === undefined || ranks[rule] !== rank) continue;
      const right = next[at];
      [ids[at], ids[right], ends[at], next[at]] = [results[rule], MERGED_AWAY, ends[right], next[right]];
      if (next[at] < ids.length) previous[next[at]] = at;
      consider(previous[at]);
      consider(at);
    }
    const remains = (_: number, at: number) => ids[at] !== MERGED_AWAY;
    return { ids: ids.filter(remains), starts: starts.filter(remains), ends: ends.filter(remains) };
  };
}

class MinHeap {
  readonly #items: number[] = [];

  push(item: number): void {
    const items = this.#items;
    let at = items.length;
    for (; at > 0 && items[(at - 1) >> 1] > item; at = (at - 1) >> 1) items[at] = items[(at - 1) >> 1];
    items[at] = item;
  }

  pop(): number | undefined {
    const items = this.#items;
    const [least, last] = [items[0], items.pop()];
    if (last === undefined || items.length === 0) return last;
    let at = 0;
    for (let child = 1; child < items.length; at = child, child = 2 * at + 1) {
      if (child + 1 < items.length && items[child + 1] < items[child]) child++;
      if (last <= items[child]) break;
      items[at] = items[child];
    }
    items[at] = last;
    return least;
  }
}
