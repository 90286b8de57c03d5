// Trains in two workers while a third is terminated, and prints what they found.
import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import { ones } from '@weft-ml/framework';

const start = (slope) => new Worker(new URL('../../programs/worker.mjs', import.meta.url), { workerData: slope });
const doomed = start(Infinity);
const results = await Promise.all([2, -5].map(async (slope) => (await once(start(slope), 'message'))[0]));
await doomed.terminate();
console.log(JSON.stringify([results, ones([3]).sum().item()]));
