// How a step is timed. timing.py times PyTorch's in the same way.

import type { Tensor } from '@weft-ml/framework';

/** One unit of work. The benchmark reads the tensor that it returns, which waits for a GPU. */
export type Step = () => Tensor;

/** The mean time of `count` steps in a row, in milliseconds. */
export function meanTime(step: Step, count: number): number {
  const began = performance.now();
  let result = step();
  for (let n = 1; n < count; n++) result = step();
  const first = result.get(result.shape.map(() => 0));
  if (!Number.isFinite(first)) throw new Error(`bench: a step must give a finite result, got ${first}`);
  return (performance.now() - began) / count;
}

/** The median over at least three rounds of `roundMs`, for `seconds` in all. Ranks use `agreed` to keep in step. */
export function medianTime(step: Step, roundMs: number, seconds: number, agreed = (value: number) => value): number {
  const count = agreed(Math.ceil(roundMs / meanTime(step, 1)));
  const [rounds, end] = [[] as number[], performance.now() + seconds * 1000];
  while (rounds.length < 3 || agreed(end - performance.now()) > 0) rounds.push(meanTime(step, count));
  return rounds.sort((a, b) => a - b)[rounds.length >> 1];
}
