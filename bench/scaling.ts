// Shows how costs grow with size, and what denormal numbers cost.

import * as ml from '@weft-ml/framework';
import { table, times } from './markdown.js';

function fastest(prepare: () => () => unknown): number {
  const times = Array.from({ length: 5 }, () => {
    const work = prepare();
    const began = performance.now();
    work();
    return performance.now() - began;
  });
  return Math.min(...times);
}

function backwardThrough(nodes: number): string {
  const ms = fastest(() => {
    let y = ml.tensor(1, { requiresGrad: true });
    for (let n = 0; n < nodes; n++) y = y.mul(1);
    return () => y.backward();
  });
  return `${ms.toFixed(1)} ms`;
}

/** The peak only ever rises, so this must come first, and the shorter sequence before the longer. */
function attentionPeak(length: number): string {
  ml.scope(() => {
    const [q, k, v] = [0, 1, 2].map(() => ml.randn([1, 4, length, 64], { requiresGrad: true }));
    ml.scaledDotProductAttention(q, k, v, { isCausal: true }).sum().backward();
  });
  return `${(ml.memoryStats().peakBytes / 2 ** 20).toFixed(1)} MiB`;
}

function withDenormals(work: (x: ml.Tensor, weight: ml.Tensor) => unknown): string {
  const [normal, denormal] = [1e-3, 1e-40].map((size) => {
    const [x, weight] = [ml.full([512, 512], size), ml.full([512, 512], 0.5)];
    return fastest(() => () => ml.scope(() => Array.from({ length: 10 }, () => void work(x, weight))));
  });
  return `${times(denormal / normal)} the time`;
}

const rows = [
  ...[1024, 10240].map((length) => [
    `Peak tensor memory of attention and its backward, sequence ${length}`,
    attentionPeak(length),
  ]),
  ...[10_000, 100_000].map((nodes) => [`Backward through ${nodes} nodes`, backwardThrough(nodes)]),
  ['matmul on denormals', withDenormals((x, weight) => x.matmul(weight))],
  ['mul on denormals', withDenormals((x, weight) => x.mul(weight))],
];
console.log(table(['Measure', 'Result'], rows));
