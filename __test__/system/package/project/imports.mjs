import { once } from 'node:events';
import { isMainThread, parentPort, Worker } from 'node:worker_threads';
import { tensor } from '@weft-ml/framework';
import { Parameter } from '@weft-ml/framework/compat';
import { GPT2 } from '@weft-ml/framework/models';

new GPT2({ vocabSize: 8, nPositions: 8, nEmbd: 8, nLayer: 1, nHead: 1 }).generate([1], { maxNewTokens: 2 });
const w = new Parameter(tensor(3)).value;
w.mul(2).add(1).sub(10).square().backward();
if (isMainThread) console.log(w.grad.item(), ...(await once(new Worker(new URL(import.meta.url)), 'message')));
else parentPort.postMessage(w.grad.item());
