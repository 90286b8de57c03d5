// ResNet (He et al., 2015). Each block learns what to add to its input, which lets gradients reach the first layers of
// a very deep network. Four stages of blocks halve the image and double its channels as they go.

import { maxPool2d, type Tensor } from '../core/index.js';
import { aTensor, check, either, formatShape, listOf, size, text } from '../core/rules.js';
import { transforms, type Transform } from '../data/index.js';
import type { FilePath } from '../io/index.js';
import { BatchNorm2d, Conv2d, init, Linear, Module, Sequential } from '../nn/index.js';
import { cloneModel, loadPretrained, savePretrained, type Format, type PretrainedOptions } from './pretrained.js';
import { keepInFloat } from './quantization/policy.js';
import { ARCHITECTURES, completeConfig, readConfigJson, withoutLabels, writeConfigJson } from './resnet-config.js';
import type { Architecture, ResNetConfig } from './resnet-config.js';

/** It needs no bias, since a batch norm follows. */
function conv(from: number, to: number, kernel: number, stride = 1, groups = 1): Conv2d {
  const layer = new Conv2d(from, to, kernel, { stride, groups, padding: (kernel - 1) / 2, bias: false });
  init.kaimingNormal_(layer.weight, { mode: 'fan_out', nonlinearity: 'relu' });
  return layer;
}

/** A block's last norm starts at zero, so a new block passes its input through. */
function lastNorm(channels: number): BatchNorm2d {
  const norm = new BatchNorm2d(channels);
  if (norm.weight) init.zeros_(norm.weight);
  return norm;
}

/** Brings a block's input to the shape of its output, where the two differ. */
function shortcut(from: number, to: number, stride: number): Sequential | undefined {
  return from === to && stride === 1 ? undefined : new Sequential(conv(from, to, 1, stride), new BatchNorm2d(to));
}

/** Two 3 × 3 convolutions. */
class BasicBlock extends Module {
  conv1: Conv2d;
  bn1: BatchNorm2d;
  conv2: Conv2d;
  bn2: BatchNorm2d;
  downsample: Sequential | undefined;

  constructor(from: number, to: number, stride: number) {
    super();
    this.conv1 = conv(from, to, 3, stride);
    this.bn1 = new BatchNorm2d(to);
    this.conv2 = conv(to, to, 3);
    this.bn2 = lastNorm(to);
    this.downsample = shortcut(from, to, stride);
  }

  forward(input: Tensor): Tensor {
    // Nothing needs a norm's output again, so working on it in place saves its memory.
    let x = this.bn1.forward(this.conv1.forward(input)).relu_();
    x = this.bn2.forward(this.conv2.forward(x));
    return x.add_(this.downsample?.forward(input) ?? input).relu_();
  }
}

/** A 3 × 3 convolution on `inner` channels, between two cheap 1 × 1 ones that narrow and widen. */
class Bottleneck extends Module {
  conv1: Conv2d;
  bn1: BatchNorm2d;
  conv2: Conv2d;
  bn2: BatchNorm2d;
  conv3: Conv2d;
  bn3: BatchNorm2d;
  downsample: Sequential | undefined;

  constructor(from: number, inner: number, to: number, stride: number, groups: number) {
    super();
    this.conv1 = conv(from, inner, 1);
    this.bn1 = new BatchNorm2d(inner);
    this.conv2 = conv(inner, inner, 3, stride, groups);
    this.bn2 = new BatchNorm2d(inner);
    this.conv3 = conv(inner, to, 1);
    this.bn3 = lastNorm(to);
    this.downsample = shortcut(from, to, stride);
  }

  forward(input: Tensor): Tensor {
    let x = this.bn1.forward(this.conv1.forward(input)).relu_();
    x = this.bn2.forward(this.conv2.forward(x)).relu_();
    x = this.bn3.forward(this.conv3.forward(x));
    return x.add_(this.downsample?.forward(input) ?? input).relu_();
  }
}

const STEM_CHANNELS = 64;

/** The four stages, and the number of channels that leave the last. */
function buildStages({ architecture, layers, channels }: ResNetConfig): [Sequential[], number] {
  const { bottleneck }: Architecture = ARCHITECTURES[architecture];
  let from = STEM_CHANNELS;
  const stages = channels.map((width, stage) => {
    const blocks = new Sequential();
    const to = bottleneck ? 4 * width : width;
    for (let index = 0; index < layers[stage]; index++, from = to) {
      const stride = stage > 0 && index === 0 ? 2 : 1;
      if (bottleneck) {
        const inner = Math.floor((width * bottleneck.width) / 64) * bottleneck.groups;
        blocks.append(new Bottleneck(from, inner, to, stride, bottleneck.groups));
      } else blocks.append(new BasicBlock(from, to, stride));
    }
    return blocks;
  });
  return [stages, from];
}

/** An image classifier, with the keys and results of `ResNet` in timm and torchvision. */
export class ResNet extends Module {
  conv1: Conv2d;
  bn1: BatchNorm2d;
  layer1: Sequential;
  layer2: Sequential;
  layer3: Sequential;
  layer4: Sequential;
  fc: Linear;
  #config: Readonly<ResNetConfig>;
  #hasNewClasses = false;

  /** A model with random weights. */
  constructor(config?: Partial<ResNetConfig>) {
    super();
    this.#config = Object.freeze(completeConfig(config));
    this.conv1 = conv(this.config.inChans, STEM_CHANNELS, 7, 2);
    this.bn1 = new BatchNorm2d(STEM_CHANNELS);
    const [stages, features] = buildStages(this.config);
    [this.layer1, this.layer2, this.layer3, this.layer4] = stages;
    this.fc = new Linear(features, this.config.numClasses);
    keepInFloat(this.fc);
  }

  /** Loads a timm repository on the Hub, such as 'timm/resnet18.a1_in1k', or a folder. The model is in eval mode. */
  static fromPretrained(repoOrFolder: FilePath, options?: PretrainedOptions<ResNetConfig>): Promise<ResNet> {
    return loadPretrained(FORMAT, repoOrFolder, options);
  }

  get config(): Readonly<ResNetConfig> {
    return this.#config;
  }

  /** From `[batch, inChans, height, width]` images to `[batch, numClasses]` logits. */
  forward(images: Tensor): Tensor {
    return this.fc.forward(this.forwardFeatures(images).mean([2, 3]));
  }

  /** The last stage's output, `[batch, features, height / 32, width / 32]`. */
  forwardFeatures(images: Tensor): Tensor {
    const { shape } = check('ResNet', 'the input', images, aTensor);
    if (shape.length !== 4 || shape[1] !== this.config.inChans) {
      throw new Error(
        `ResNet: needs images of shape [batch, ${this.config.inChans}, height, width], got ${formatShape(shape)}`,
      );
    }
    let x = maxPool2d(this.bn1.forward(this.conv1.forward(images)).relu_(), 3, { stride: 2, padding: 1 });
    for (const stage of [this.layer1, this.layer2, this.layer3, this.layer4]) x = stage.forward(x);
    return x;
  }

  /** Replaces the last layer with a new one, for this many classes or for classes with these names. */
  resetClassifier(classes: number | readonly string[]): this {
    check('resetClassifier', 'classes', classes, either(size, listOf(text)));
    const labelNames = Array.isArray(classes) ? classes : null;
    this.#config = Object.freeze(
      completeConfig({ ...this.config, labelNames, numClasses: labelNames?.length ?? (classes as number) }),
    );
    const { device, dtype } = this.fc.weight;
    this.fc = new Linear(this.fc.inFeatures, this.config.numClasses, { device, dtype }).train(this.training);
    keepInFloat(this.fc);
    this.#hasNewClasses = true;
    return this;
  }

  override clone(): this {
    const copy = cloneModel(
      this,
      () => new ResNet(this.config),
      () => super.clone(),
    );
    copy.#hasNewClasses = this.#hasNewClasses;
    return copy;
  }

  /** Prepares an image from `loadImage` as the model expects: resized, cropped to its middle and normalised. */
  transform(): Transform {
    const { inputSize, cropPct, interpolation, mean, std } = this.config;
    const [, height, width] = inputSize;
    const resizeToCover: Transform = (image) => {
      if (height === width) return transforms.resize(Math.floor(height / cropPct), { interpolation })(image);
      const [rows, columns] = image.shape.slice(-2);
      const scale = Math.max(Math.floor(height / cropPct) / rows, Math.floor(width / cropPct) / columns);
      return transforms.resize([Math.round(rows * scale), Math.round(columns * scale)], { interpolation })(image);
    };
    return transforms.compose(resizeToCover, transforms.centerCrop([height, width]), transforms.normalize(mean, std));
  }

  /** Writes a folder that `fromPretrained` loads, and that Python's timm loads as 'local-dir:FOLDER'. */
  savePretrained(folder: FilePath): void {
    const { inFeatures, outFeatures } = this.fc;
    // Assigning to `fc`, as is usual with torchvision, also gives the model new classes.
    const config =
      outFeatures === this.config.numClasses
        ? this.config
        : { ...this.config, numClasses: outFeatures, labelNames: null };
    const relabelled = this.#hasNewClasses || config !== this.config;
    savePretrained(this, folder, (json) =>
      writeConfigJson(config, relabelled ? withoutLabels(json) : json, inFeatures),
    );
  }
}

const FORMAT: Format<ResNet, ResNetConfig> = {
  name: 'ResNet',
  build: (config) => new ResNet(config),
  readConfig: readConfigJson,
  readKey: (key) => key,
};
