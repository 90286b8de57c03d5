// A generative adversarial network (Goodfellow et al., 2014): a forger learns to make pictures from noise, while a
// judge learns to tell them from real ones. It leaves the same 64 forgeries, as training goes on, in out/gan.
//
//   npx tsx examples/gan.ts                         clothes, from the slice kept in this repository
//   npx tsx examples/gan.ts --digits --epochs 20    MNIST's handwritten digits, which it downloads

import { join } from 'node:path';
import * as ml from '@weft-ml/framework';
import { readFlags, run } from './shared/command-line.js';
import { IMAGE_FLAGS, loadImages } from './shared/images.js';

const [NOISE, BATCH, PICTURES_KEPT] = [64, 64, 10];

const forgerBlock = (from: number, to: number) => [
  new ml.Linear(from, to),
  new ml.BatchNorm1d(to),
  new ml.LeakyReLU(0.2),
];
// Dropout keeps the judge from learning a small set of pictures by heart.
const judgeBlock = (from: number, to: number) => [new ml.Linear(from, to), new ml.LeakyReLU(0.2), new ml.Dropout(0.3)];

/** How far the judge's scores are from saying that all of a batch is real, or that all is forged. */
const surprise = (scores: ml.Tensor, isReal: boolean) =>
  ml.bceWithLogitsLoss(scores, ml.full(scores.shape, isReal ? 0.9 : 0));

run(async () => {
  const { out, epochs, ...source } = readFlags({ ...IMAGE_FLAGS, epochs: 100, out: 'out/gan' });
  const pictures = (await loadImages(source)).train.tensors[0].flatten(1).mul(2).sub(1);

  ml.manualSeed(0);
  const forger = new ml.Sequential(
    ...forgerBlock(NOISE, 256),
    ...forgerBlock(256, 512),
    new ml.Linear(512, 784),
    new ml.Tanh(),
  );
  const judge = new ml.Sequential(...judgeBlock(784, 384), ...judgeBlock(384, 192), new ml.Linear(192, 1));
  // Each is chasing a moving target, so a long memory of old gradients would do harm.
  const [forgerAdam, judgeAdam] = [forger, judge].map((net) => new ml.Adam(net.parameters(), { lr: 4e-4, beta1: 0.5 }));

  const learn = (optimizer: ml.Adam, loss: ml.Tensor): ml.Tensor => {
    optimizer.zeroGrad();
    loss.backward();
    optimizer.step();
    return loss.detach();
  };
  const step = ml.compile((real: ml.Tensor) => {
    const forged = forger.forward(ml.randn([BATCH, NOISE]));
    // `detach` keeps the judge's lesson from reaching the forger.
    const judgeLoss = learn(
      judgeAdam,
      surprise(judge.forward(real), true).add(surprise(judge.forward(forged.detach()), false)),
    );
    return ml.stack([judgeLoss, learn(forgerAdam, surprise(judge.forward(forged), true))]);
  });

  const loader = new ml.DataLoader(new ml.TensorDataset(pictures), { batchSize: BATCH, shuffle: true, dropLast: true });
  const [noise, losses] = [ml.randn([64, NOISE]), { judge: [] as number[], forger: [] as number[] }];
  const bar = ml.progress(
    Array.from({ length: epochs }, (_, i) => i + 1),
    { label: 'Epochs' },
  );
  for (const epoch of bar) {
    const means = ml.stack(Array.from(loader, ([real]) => step(real))).mean(0);
    losses.judge.push(means.get(0));
    losses.forger.push(means.get(1));
    bar.show({ judge: means.get(0), forger: means.get(1) });
    if (epoch > 1 && epoch < epochs && epoch % Math.ceil(epochs / PICTURES_KEPT) !== 0) continue;
    const forged = ml.noGrad(() => forger.forward(noise)).reshape([-1, 28, 28]);
    const path = join(out, `epoch-${String(epoch).padStart(3, '0')}.png`);
    await ml.imageGrid(forged, { path, range: [-1, 1], columns: 16, title: `Forgeries after epoch ${epoch}` });
  }
  await ml.plot(losses, { path: join(out, 'losses.png'), title: 'Neither side wins', xLabel: 'epoch', yLabel: 'loss' });
  console.log(`The pictures are in ${out}`);
});
