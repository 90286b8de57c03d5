// Teaches a small convolutional network to tell ten kinds of clothing apart.
//
//   npx tsx examples/fashion-mnist.ts                         4,000 images kept in this repository
//   npx tsx examples/fashion-mnist.ts --data DIR --epochs 3   all 60,000, from the IDX files in DIR

import { join } from 'node:path';
import { parseArgs } from 'node:util';
import {
  Adam,
  BatchNorm2d,
  compile,
  Conv2d,
  crossEntropyLoss,
  DataLoader,
  fashionMnist,
  Flatten,
  Linear,
  manualSeed,
  MaxPool2d,
  noGrad,
  OneCycleLR,
  progress,
  ReLU,
  Sequential,
  type MnistData,
  type Tensor,
} from '@weft-ml/framework';

/** Finds `features` patterns in each 3 × 3 patch, then halves the picture's height and width. */
function convBlock(channels: number, features: number) {
  return new Sequential(
    new Conv2d(channels, features, 3, { padding: 1 }),
    new MaxPool2d(2),
    new BatchNorm2d(features),
    new ReLU(),
  );
}

function buildModel(classes: number) {
  return new Sequential(
    convBlock(1, 32), //  [batch, 1, 28, 28] → [batch, 32, 14, 14]
    convBlock(32, 64), //                    → [batch, 64, 7, 7]
    new Flatten(),
    new Linear(64 * 7 * 7, 128),
    new ReLU(),
    new Linear(128, classes), //             → a score for each class
  );
}

/** The share of a dataset's images whose highest score goes to the right class. */
function accuracy(model: Sequential, dataset: MnistData['test']): number {
  model.eval();
  let correct = 0;
  for (const [images, labels] of new DataLoader(dataset, { batchSize: 250 })) {
    const scores = noGrad(() => model.forward(images));
    correct += scores.argmax(-1).eq(labels).sum().item();
  }
  return correct / dataset.length;
}

async function main() {
  const { values: flags } = parseArgs({ options: { data: { type: 'string' }, epochs: { type: 'string' } } });
  const epochs = Number(flags.epochs ?? 5);
  if (!Number.isInteger(epochs) || epochs < 1) throw new Error(`--epochs must be 1 or more, got ${flags.epochs}`);

  manualSeed(0);
  const root = flags.data ?? join(__dirname, 'data', 'fashion-mnist');
  const { train, test, classes } = await fashionMnist({ root, download: false });
  const loader = new DataLoader(train, { batchSize: 64, shuffle: true });
  const model = buildModel(classes.length);
  const optimizer = new Adam(model.parameters());
  // The learning rate climbs, then falls to nearly nothing, so that the last steps settle instead of wandering.
  const schedule = new OneCycleLR(optimizer, { maxLr: 3e-3, totalSteps: epochs * loader.length });
  // `compile` is optional: it gives the same results, faster.
  const step = compile((images: Tensor, labels: Tensor) => {
    const loss = crossEntropyLoss(model.forward(images), labels);
    optimizer.zeroGrad();
    loss.backward();
    optimizer.step();
    return loss;
  });

  console.log(`Training on ${train.length} images, testing on ${test.length}`);
  for (let epoch = 1; epoch <= epochs; epoch++) {
    model.train();
    const batches = progress(loader, { label: `Epoch ${epoch}/${epochs}` });
    for (const [images, labels] of batches) {
      batches.show({ loss: step(images, labels) });
      schedule.step();
    }
  }
  console.log(`Test accuracy: ${(100 * accuracy(model, test)).toFixed(1)}%`);
}

main().catch((error: Error) => {
  console.error(error.message);
  process.exitCode = 1;
});
