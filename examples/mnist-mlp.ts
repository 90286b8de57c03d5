// Trains a 784-256-128-10 network, and leaves its curves, its predictions and a page to explore it in out/mnist-mlp.
//
//   npx tsx examples/mnist-mlp.ts            clothes, from the slice kept in this repository
//   npx tsx examples/mnist-mlp.ts --digits   MNIST's handwritten digits, which it downloads

import { join } from 'node:path';
import * as ml from '@weft-ml/framework';
import { readFlags, run } from './shared/command-line.js';
import { IMAGE_FLAGS, loadImages } from './shared/images.js';

const SHOWN = 32;

run(async () => {
  const { out, epochs, ...source } = readFlags({ ...IMAGE_FLAGS, epochs: 20, out: 'out/mnist-mlp' });
  const { train, test, classes } = await loadImages(source);
  const [[images, labels], [testImages, testLabels]] = [train.tensors, test.tensors];

  ml.manualSeed(0);
  const model = new ml.Sequential(
    new ml.Flatten(),
    new ml.Linear(784, 256),
    new ml.ReLU(),
    new ml.Linear(256, 128),
    new ml.ReLU(),
    new ml.Linear(128, 10),
  );
  console.log(ml.summary(model, images.narrow(0, 0, 1)));
  const history = ml.train(model, images, labels, { epochs, batchSize: 64, validation: [testImages, testLabels] });

  // When the two curves part, the network has begun to learn its examples by heart.
  const losses = { training: history.loss, test: history.validationLoss };
  const accuracies = { training: history.accuracy, test: history.validationAccuracy };
  await ml.plot(losses, { path: join(out, 'loss.png'), title: 'Cross-entropy loss', xLabel: 'epoch' });
  await ml.plot(accuracies, { path: join(out, 'accuracy.png'), title: 'Accuracy', xLabel: 'epoch' });

  const [shown, truths] = [testImages.narrow(0, 0, SHOWN), testLabels.narrow(0, 0, SHOWN)];
  const scores = model.forward(shown);
  const captions = Array.from({ length: SHOWN }, (_, i) => {
    const guess = scores.select(0, i).argmax().item();
    return `${guess === truths.get(i) ? '' : '✗ '}${classes[guess]}`;
  });
  await ml.imageGrid(shown, {
    path: join(out, 'predictions.png'),
    labels: captions,
    columns: 8,
    scale: 3,
    title: 'Its guesses',
  });
  await ml.graph(ml.crossEntropyLoss(scores, truths), { model, path: join(out, 'graph.svg'), format: 'svg' });
  ml.visualize(model, { path: join(out, 'explorer.html'), title: '784-256-128-10' });
  console.log(`Test accuracy: ${(100 * history.validationAccuracy!.at(-1)!).toFixed(1)}%. The pictures are in ${out}`);
});
