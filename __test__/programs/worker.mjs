// Fits y = slope * x and checks each gradient. With an infinite slope it runs until it is terminated.
import { parentPort, workerData as slope } from 'node:worker_threads';
import * as ml from '@weft-ml/framework';

ml.manualSeed(7);
const x = ml.ones([50_000]);
const w = ml.tensor(0, { requiresGrad: true });
let wrongGradients = 0;
for (let n = 0; n < 500 || slope === Infinity; n++) {
  w.grad = null;
  ml.mseLoss(x.mul(w), x.mul(slope)).backward();
  if (Math.abs(w.grad.item() - 2 * (w.item() - slope)) > 1e-4) wrongGradients++;
  ml.noGrad(() => w.sub_(w.grad.mul(0.01)));
}
parentPort.postMessage({ wrongGradients, weight: w.item(), draws: ml.rand([4]).toArray() });
