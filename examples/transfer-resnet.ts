// Teaches a ResNet that knows ImageNet to sort your own images. Ctrl-C stops it, and the same command goes on.
//
//   node --import tsx examples/transfer-resnet.ts                       60 pictures of shoes kept in this repository
//   node --import tsx examples/transfer-resnet.ts --images DIR          your own, as DIR/cat/1.jpg, DIR/dog/1.jpg
//   node --import tsx examples/transfer-resnet.ts --full                trains every layer, not only the last
//   node --import tsx examples/transfer-resnet.ts --epochs 2 --size 64  a trial, in seconds

import { join, relative } from 'node:path';
import {
  AdamW,
  CosineAnnealingLR,
  compile,
  crossEntropyLoss,
  DataLoader,
  ImageFolder,
  manualSeed,
} from '@weft-ml/framework';
import { noGrad, randomSplit, transforms, type Dataset, type Tensor } from '@weft-ml/framework';
import { ResNet } from '@weft-ml/framework/models';
import { readFlags, run } from './shared/command-line.js';
import { fingerprint, trainResumably } from './shared/resumable.js';

/** The pretrained layers are nearly right already, so they take far smaller steps than the new one. */
const PRETRAINED_SLOWDOWN = 30;

async function countCorrect(model: ResNet, images: Dataset<Promise<[Tensor, number]>>): Promise<number> {
  model.eval();
  let correct = 0;
  for await (const [batch, labels] of new DataLoader(images, { batchSize: 16 })) {
    const scores = noGrad(() => model.forward(batch));
    correct += scores.argmax(-1).eq(labels).sum().item();
  }
  return correct;
}

run(async () => {
  const { out, ...settings } = readFlags({
    images: join(__dirname, 'data', 'shoes'),
    model: 'timm/resnet18.a1_in1k',
    full: false,
    epochs: 10,
    batch: 16,
    size: 224,
    lr: 1e-2,
    out: 'out/transfer-resnet',
  });
  const model = await ResNet.fromPretrained(settings.model, {
    config: { inputSize: [3, settings.size, settings.size] },
  });

  // The same seed splits both views of the folder alike. Only the training images are mirrored at random.
  const plain = new ImageFolder(settings.images, { transform: model.transform() });
  const transform = transforms.compose(model.transform(), transforms.randomHorizontalFlip());
  const [train] = randomSplit(new ImageFolder(settings.images, { transform }), [0.8, 0.2], { seed: 0 });
  const [, test] = randomSplit(plain, [0.8, 0.2], { seed: 0 });
  if (plain.classes.length < 2 || test.length === 0) {
    throw new Error(
      `${settings.images} needs 2 classes and 5 images or more, and has ${plain.classes.length} and ${plain.length}`,
    );
  }
  const loader = new DataLoader(train, {
    batchSize: Math.min(settings.batch, train.length),
    shuffle: true,
    dropLast: true,
  });
  const steps = settings.epochs * loader.length;

  manualSeed(0);
  const pretrained = model.parameters().filter((weight) => !model.fc.parameters().includes(weight));
  // Frozen layers stay in eval mode too, or their batch norms would go on changing.
  model.requiresGrad_(settings.full).train(settings.full).resetClassifier(plain.classes);
  const groups = [{ params: model.fc.parameters() }, { params: pretrained, lr: settings.lr / PRETRAINED_SLOWDOWN }];
  const optimizer = new AdamW(groups, { lr: settings.lr });
  const schedule = new CosineAnnealingLR(optimizer, { tMax: steps });

  console.log(`Training on ${train.length} images of ${plain.classes.join(', ')}`);
  const files = plain.samples.map(({ path }) => relative(settings.images, path));
  await trainResumably({
    out,
    steps,
    settings: { ...settings, images: fingerprint(files.join('\n')) },
    parts: { model, optimizer, schedule, loader },
    step: compile(([images, labels]) => {
      optimizer.zeroGrad();
      const loss = crossEntropyLoss(model.forward(images), labels);
      loss.backward();
      optimizer.step();
      schedule.step();
      return loss;
    }),
    save: () => model.savePretrained(out),
  });

  console.log(`Saved to ${out}, which ResNet.fromPretrained and Python's timm load`);
  console.log(`Right on ${await countCorrect(model, test)} of ${test.length} images that it has not seen`);
});
