// ResNet's settings, and how timm's config.json spells them.

import {
  check,
  finite,
  list,
  listOf,
  numberRule,
  oneOf,
  optional,
  positive,
  readOptions,
  record,
  size,
  text,
  type Schema,
} from '../core/rules.js';
import { fromJson, layerCount, orNull, refuseUnsupported, toJson, type Json } from './config.js';

export interface Architecture {
  /** How many blocks each of the four stages has. */
  layers: readonly number[];
  /** Absent for blocks of two 3 × 3 convolutions. `width` is that of a group in the first stage. */
  bottleneck?: { groups: number; width: number };
}

const plain = { groups: 1, width: 64 };
const wide = { groups: 1, width: 128 };

/** By their names in timm. */
export const ARCHITECTURES = {
  resnet18: { layers: [2, 2, 2, 2] },
  resnet26: { layers: [2, 2, 2, 2], bottleneck: plain },
  resnet34: { layers: [3, 4, 6, 3] },
  resnet50: { layers: [3, 4, 6, 3], bottleneck: plain },
  resnet101: { layers: [3, 4, 23, 3], bottleneck: plain },
  resnet152: { layers: [3, 8, 36, 3], bottleneck: plain },
  wide_resnet50_2: { layers: [3, 4, 6, 3], bottleneck: wide },
  wide_resnet101_2: { layers: [3, 4, 23, 3], bottleneck: wide },
  resnext50_32x4d: { layers: [3, 4, 6, 3], bottleneck: { groups: 32, width: 4 } },
  resnext101_32x8d: { layers: [3, 4, 23, 3], bottleneck: { groups: 32, width: 8 } },
} satisfies Record<string, Architecture>;

/** The defaults are those of ResNet-18 for ImageNet. */
export interface ResNetConfig {
  architecture: keyof typeof ARCHITECTURES;
  /** How many blocks each of the four stages has. By default the architecture's. */
  layers: readonly number[];
  /** Each stage's channels. Bottleneck blocks put out four times as many. */
  channels: readonly number[];
  inChans: number;
  numClasses: number;
  labelNames: readonly string[] | null;
  /** These five say how `transform()` prepares an image. This one is `[channels, height, width]`. */
  inputSize: readonly number[];
  /** The share of the shorter side that the crop keeps. */
  cropPct: number;
  interpolation: 'bilinear' | 'bicubic' | 'nearest';
  mean: readonly number[];
  std: readonly number[];
}

const MODEL_ARGS = {
  layers: [optional(listOf(layerCount, 4))],
  channels: [listOf(size, 4), [64, 128, 256, 512]],
  inChans: [size, 3],
  numClasses: [size, 1000],
} satisfies Partial<Schema<ResNetConfig>>;

const IMAGE_SETTINGS = {
  inputSize: [optional(listOf(size, 3))],
  cropPct: [numberRule('a number above 0, and 1 at most', (share) => share > 0 && share <= 1), 0.875],
  interpolation: [oneOf('bilinear', 'bicubic', 'nearest'), 'bilinear'],
  mean: [listOf(finite), [0.485, 0.456, 0.406]],
  std: [listOf(positive), [0.229, 0.224, 0.225]],
} satisfies Partial<Schema<ResNetConfig>>;

const SCHEMA: Schema<ResNetConfig> = {
  architecture: [oneOf(...Object.keys(ARCHITECTURES)), 'resnet18'],
  labelNames: [orNull(listOf(text)), null],
  ...MODEL_ARGS,
  ...IMAGE_SETTINGS,
};

/** Checks the settings, and fills in those left out. */
export function completeConfig(given: Partial<ResNetConfig> | undefined): ResNetConfig {
  const config = readOptions('ResNet', given, SCHEMA);
  config.layers ??= ARCHITECTURES[config.architecture].layers;
  config.inputSize ??= [config.inChans, 224, 224];
  if (config.labelNames && config.labelNames.length !== config.numClasses) {
    throw new Error(
      `ResNet: needs a label name for each of ${config.numClasses} classes, got ${config.labelNames.length}`,
    );
  }
  return config;
}

export function readConfigJson(json: Json): Partial<ResNetConfig> {
  if (json.architecture === undefined) {
    throw new Error(
      "config.json names no architecture. It needs a model in timm's format, such as 'timm/resnet50.a1_in1k'",
    );
  }
  // Older files have the image settings at the top.
  const image = check('config.json', 'pretrained_cfg', json.pretrained_cfg ?? json, record) as Json;
  const args = check('config.json', 'model_args', json.model_args ?? {}, record) as Json;
  const all = { ...image, ...json, ...args };
  refuseUnsupported(all, { global_pool: 'avg', crop_mode: 'center' });
  const known = [...Object.keys(toJson(MODEL_ARGS)), 'global_pool'];
  const unknown = Object.keys(args).find((key) => !known.includes(key));
  if (unknown) throw new Error(`config.json sets model_args.${unknown}, and only ${known.join(', ')} are supported`);

  // timm also allows names by index, with gaps. Those stay in the file, unread.
  const label_names = list.accepts(all.label_names) ? all.label_names : undefined;
  const in_chans = args.in_chans ?? (Array.isArray(all.input_size) ? all.input_size[0] : undefined);
  return fromJson<ResNetConfig>({ ...all, label_names, in_chans }, SCHEMA);
}

export function writeConfigJson(config: ResNetConfig, original: Json, numFeatures: number): Json {
  const { architecture, labelNames, layers, channels, inChans, numClasses, ...image } = config;
  const pretrained = { first_conv: 'conv1', classifier: 'fc', ...(original.pretrained_cfg as Json | undefined) };
  return {
    ...original,
    architecture,
    num_classes: numClasses,
    num_features: numFeatures,
    label_names: labelNames ?? original.label_names,
    model_args: toJson({ layers, channels, inChans }),
    pretrained_cfg: { ...pretrained, ...toJson({ ...image, numClasses }) },
  };
}

/** `json` without what it says of the classes, for a model that has new ones. */
export function withoutLabels(json: Json): Json {
  const blank = { label_names: undefined, label_descriptions: undefined, label_offset: undefined };
  return { ...json, ...blank, pretrained_cfg: { ...(json.pretrained_cfg as Json | undefined), ...blank } };
}
