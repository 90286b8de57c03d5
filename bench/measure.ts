// Times one workload in a process of its own, and prints one line of JSON. peer.py measures in the same way.

import { defaultDevice, initProcessGroup, manualSeed, memoryStats, type Tensor, tensor } from '@weft-ml/framework';
import { type Mode, WORKLOADS } from './workloads.js';

export interface Measurement {
  /** The median over rounds of the time for one step. */
  ms: number;
  warmUpSeconds: number;
  /** Resident memory on the CPU, and the tensors' on a GPU. */
  peakMiB: number;
}

/** A compiled step is replayed from its fourth call. */
const WARM_UP_STEPS = 4;
const ROUND_MS = 200;

const group = initProcessGroup();

/** All ranks must take the same steps, so they go by rank 0's clock. */
const agreed = (value: number): number => (group.size > 1 ? group.broadcast(tensor(value)).item() : value);

async function main(name: string, mode: Mode, seconds: number): Promise<Measurement> {
  manualSeed(0);
  const step = await WORKLOADS[name](mode);
  const time = (steps: number): number => {
    const began = performance.now();
    let result: Tensor | undefined;
    for (let n = 0; n < steps; n++) result = step();
    if (!Number.isFinite(result?.flatten().get(0))) throw new Error(`${name} gave a result that is not finite`);
    return (performance.now() - began) / steps;
  };
  const warmUpSeconds = (time(WARM_UP_STEPS) * WARM_UP_STEPS) / 1000;
  const [steps, rounds, end] = [
    agreed(Math.ceil(ROUND_MS / time(1))),
    [] as number[],
    performance.now() + seconds * 1000,
  ];
  while (rounds.length < 3 || agreed(end - performance.now()) > 0) rounds.push(time(steps));
  const ms = rounds.sort((a, b) => a - b)[rounds.length >> 1];
  const peakKiB = defaultDevice().type === 'cpu' ? process.resourceUsage().maxRSS : memoryStats().peakBytes / 1024;
  return { ms, warmUpSeconds, peakMiB: peakKiB / 1024 };
}

const [name, mode, seconds] = process.argv.slice(2);
void main(name, mode as Mode, Number(seconds)).then(
  (result) => group.rank === 0 && console.log(JSON.stringify(result)),
);
