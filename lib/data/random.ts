// Small random streams of their own, so that an epoch's order and augmentations follow from one saved number.

import { getRngState, randint } from '../core/index.js';

/** Gives a number in [0, 1) on each call, as `Math.random` does. */
export type Random = () => number;

const WORD = 2 ** 32;

/** MurmurHash3's finaliser: flipping any input bit flips about half of the output's. */
function fmix32(word: number): number {
  word = Math.imul(word ^ (word >>> 16), 0x85ebca6b);
  word = Math.imul(word ^ (word >>> 13), 0xc2b2ae35);
  return (word ^ (word >>> 16)) >>> 0;
}

/** Folds whole numbers into one 32-bit seed. */
export function mixSeeds(...parts: number[]): number {
  return parts.reduce((seed, part) => fmix32(fmix32(seed ^ part) + Math.floor(part / WORD)), 0x9e3779b9);
}

export function seededRandom(seed: number): Random {
  let count = 0;
  return () => fmix32(fmix32(++count) ^ seed) / WORD;
}

/** Takes a seed from the stream that `manualSeed` sets. */
export function drawSeed(): number {
  return randint(0, 2 ** 24, [2], { device: 'cpu' })
    .toFloat32()
    .reduce((seed, part) => mixSeeds(seed, part), 0);
}

/** A seed that follows `manualSeed` without moving its stream. */
export function peekSeed(): number {
  return mixSeeds(...new Uint32Array(getRngState().toTypedArray().buffer));
}

/** The numbers from `start` up to `end`, not included. */
export function range(start: number, end: number): Int32Array {
  return new Int32Array(end - start).map((_, offset) => start + offset);
}

/** A Fisher-Yates shuffle of the numbers below `length`. */
export function permutation(length: number, random: Random): Int32Array {
  const order = range(0, length);
  for (let last = length - 1; last > 0; last--) {
    const chosen = Math.floor(random() * (last + 1));
    const value = order[chosen];
    order[chosen] = order[last];
    order[last] = value;
  }
  return order;
}
