// Times one workload in a process of its own, and prints one line of JSON. peer.py measures in the same way.

import { defaultDevice, initProcessGroup, manualSeed, memoryStats, tensor } from '@weft-ml/framework';
import { meanTime, medianTime } from './timing.js';
import { type Mode, WORKLOADS } from './workloads.js';

export interface Measurement {
  /** The median over rounds of the time for one step. */
  ms: number;
  warmUpSeconds: number;
  /** Resident memory on the CPU, and the tensors' on a GPU. */
  peakMiB: number;
  /** Only Weft counts its tensors' memory on the CPU. */
  tensorMiB?: number;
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
  const warmUpSeconds = (meanTime(step, WARM_UP_STEPS) * WARM_UP_STEPS) / 1000;
  const ms = medianTime(step, ROUND_MS, seconds, agreed);
  const tensorMiB = memoryStats().peakBytes / 2 ** 20;
  const peakMiB = defaultDevice().type === 'cpu' ? process.resourceUsage().maxRSS / 1024 : tensorMiB;
  return { ms, warmUpSeconds, peakMiB, tensorMiB };
}

const [name, mode, seconds] = process.argv.slice(2);
void main(name, mode as Mode, Number(seconds)).then(
  (result) => group.rank === 0 && console.log(JSON.stringify(result)),
);
