const { isMainThread, parentPort, Worker } = require('node:worker_threads');
const { tensor } = require('@weft-ml/framework');

const w = tensor(3, { requiresGrad: true });
w.mul(2).add(1).sub(10).square().backward();
if (isMainThread) new Worker(__filename).on('message', (slope) => console.log(w.grad.item(), slope));
else parentPort.postMessage(w.grad.item());
