// ResNet (He et al., 2015) as `transformers` has it. The class `ResNet` is the same network in timm's format.

import { maxPool2d, type Index, type Tensor } from '../../core/index.js';
import { flag, listOf, oneOf, size } from '../../core/rules.js';
import { BatchNorm2d, Conv2d, init, Linear, Module, Sequential } from '../../nn/index.js';
import { layerCount } from '../config.js';
import { readImages } from '../images.js';
import { ACTIVATIONS, anActivation, type Activation } from '../layers.js';
import { Backbone, type ModelInputs } from '../model.js';
import type { Family } from '../registry.js';

interface Config {
  numChannels: number;
  /** The channels after the first convolution. */
  embeddingSize: number;
  /** Each stage's channels, and how many blocks it has. */
  hiddenSizes: readonly number[];
  depths: readonly number[];
  layerType: 'basic' | 'bottleneck';
  hiddenAct: Activation;
  downsampleInFirstStage: boolean;
  /** Whether a bottleneck's first convolution takes the stride, rather than its second. */
  downsampleInBottleneck: boolean;
}

class ConvNorm extends Module {
  convolution: Conv2d;
  normalization: BatchNorm2d;

  constructor(
    from: number,
    to: number,
    kernel: number,
    stride: number,
    readonly activation?: Activation,
  ) {
    super();
    this.convolution = new Conv2d(from, to, kernel, { stride, padding: (kernel - 1) / 2, bias: false });
    init.kaimingNormal_(this.convolution.weight, { mode: 'fan_out', nonlinearity: 'relu' });
    this.normalization = new BatchNorm2d(to);
  }

  forward(input: Tensor): Tensor {
    const x = this.normalization.forward(this.convolution.forward(input));
    return this.activation ? ACTIVATIONS[this.activation](x) : x;
  }
}

function branch(config: Config, from: number, to: number, stride: number): ConvNorm[] {
  if (config.layerType === 'basic') return [new ConvNorm(from, to, 3, stride, 'relu'), new ConvNorm(to, to, 3, 1)];
  const inner = Math.floor(to / 4);
  const [first, second] = config.downsampleInBottleneck ? [stride, 1] : [1, stride];
  return [
    new ConvNorm(from, inner, 1, first, 'relu'),
    new ConvNorm(inner, inner, 3, second, 'relu'),
    new ConvNorm(inner, to, 1, 1),
  ];
}

class Residual extends Module {
  shortcut: ConvNorm | undefined;
  layer: Sequential;
  readonly activation: Activation;

  constructor(config: Config, from: number, to: number, stride: number) {
    super();
    this.shortcut = from === to && stride === 1 ? undefined : new ConvNorm(from, to, 1, stride);
    this.layer = new Sequential(branch(config, from, to, stride));
    this.activation = config.hiddenAct;
  }

  forward(input: Tensor): Tensor {
    return ACTIVATIONS[this.activation](this.layer.forward(input).add_(this.shortcut?.forward(input) ?? input));
  }
}

class ResNetBackbone extends Backbone {
  stem: ConvNorm;
  stages: { layers: Sequential }[];

  constructor(config: Config) {
    super();
    this.stem = new ConvNorm(config.numChannels, config.embeddingSize, 7, 2, config.hiddenAct);
    this.stages = config.hiddenSizes.map((to, stage) => {
      const from = config.hiddenSizes[stage - 1] ?? config.embeddingSize;
      const stride = stage > 0 || config.downsampleInFirstStage ? 2 : 1;
      const block = (_: unknown, index: number) => new Residual(config, index ? to : from, to, index ? 1 : stride);
      return { layers: new Sequential(Array.from({ length: config.depths[stage] }, block)) };
    });
  }

  /** The last stage's `[batch, channels, height, width]` output. */
  forward(input: Index, inputs?: ModelInputs): Tensor {
    const { weight } = this.stem.convolution;
    const images = readImages('ResNet', input, inputs, [weight.shape[1], 'height', 'width']).to(weight.dtype);
    const x = maxPool2d(this.stem.forward(images), 3, { stride: 2, padding: 1 });
    return this.stages.reduce((features, { layers }) => layers.forward(features), x);
  }

  override pooled(images: Index, inputs?: ModelInputs): Tensor {
    return this.forward(images, inputs).mean([2, 3]);
  }

  protected override stateKey(field: string): string {
    return field === 'stem' ? 'embedder.embedder' : `encoder.${field}`;
  }
}

export const RESNET: Family<Config> = {
  name: 'ResNet',
  modelType: 'resnet',
  prefix: 'resnet',
  schema: {
    numChannels: [size, 3],
    embeddingSize: [size, 64],
    hiddenSizes: [listOf(size), [256, 512, 1024, 2048]],
    depths: [listOf(layerCount), [3, 4, 6, 3]],
    layerType: [oneOf('basic', 'bottleneck'), 'bottleneck'],
    hiddenAct: [anActivation, 'relu'],
    downsampleInFirstStage: [flag, false],
    downsampleInBottleneck: [flag, false],
  },
  complete({ hiddenSizes, depths }, name) {
    if (depths.length > 0 && depths.length === hiddenSizes.length) return;
    const got = `${hiddenSizes.length} and ${depths.length}`;
    throw new Error(`${name}: hiddenSizes and depths must have a number for each stage, got ${got}`);
  },

  backbone: (config) => new ResNetBackbone(config),
  heads: {
    imageClassification: (config) => ({ 'classifier.1': new Linear(config.hiddenSizes.at(-1)!, config.numLabels) }),
  },
};
