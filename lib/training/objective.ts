// What the Trainer needs to know of a model and a batch: the loss, the labels, and how many of them count.

import { autocast, tensor, Tensor } from '../core/index.js';
import { describeValue } from '../core/options.js';
import { formatShape, IGNORED_LABEL, isFloat, isPlainObject } from '../core/rules.js';
import { mapTensors } from '../nn/map-tensors.js';
import type { Module } from '../nn/module.js';
import type { Settings } from './options.js';

/** The members that pretrained models have, and that any other module may. */
export interface Trainable extends Module {
  loss?(input: unknown, labels: unknown, extras?: object): Tensor;
  task?: string;
  problemType?: string | null;
  gradientCheckpointing?: boolean;
}

const MAX_LABEL_DIMS = 8;
const INPUT_KEYS = ['inputIds', 'pixelValues', 'inputFeatures', 'input'];

interface BatchParts {
  input?: unknown;
  labels?: unknown;
  /** The model's trailing argument, if it gets one. */
  extras: [object] | [];
}

function partsOf(batch: unknown): BatchParts {
  if (Array.isArray(batch) && batch.length <= 3) {
    return { input: batch[0], labels: batch[1], extras: batch.length === 3 ? [batch[2]] : [] };
  }
  if (!isPlainObject(batch)) return { extras: [] };
  const inputKey = INPUT_KEYS.find((key) => key in batch) ?? 'input';
  const { [inputKey]: input, ['labels' in batch ? 'labels' : 'label']: labels, ...extras } = batch;
  return { input, labels, extras: Object.keys(extras).length > 0 ? [extras] : [] };
}

/** The losses also take labels as arrays of numbers. */
function asTensor(labels: unknown): Tensor | undefined {
  if (labels instanceof Tensor) return labels;
  const values: unknown[] = Array.isArray(labels) ? labels.flat(MAX_LABEL_DIMS) : [];
  if (values.length === 0 || values.some((value) => typeof value !== 'number')) return undefined;
  return tensor(labels as number[], { dtype: values.every(Number.isInteger) ? 'int64' : 'float32' });
}

export class Objective {
  readonly shiftsLabels: boolean;

  constructor(
    readonly model: Trainable,
    readonly settings: Settings,
  ) {
    this.shiftsLabels = settings.shiftLabels ?? model.task === 'causalLM';
    if (!settings.loss && typeof model.loss !== 'function') {
      throw new Error(`Trainer: ${model.constructor.name} has no method loss(input, labels), so give the option loss`);
    }
  }

  onDevice(batch: unknown): unknown {
    const [{ device }] = this.model.parameters();
    return mapTensors(batch, (value) => value.to(device));
  }

  /** The labels that the loss scores, if the batch has any. Nothing predicts the first of shifted ones. */
  labels(batch: unknown): Tensor | undefined {
    const labels = asTensor(partsOf(batch).labels);
    return labels && this.shiftsLabels ? labels.narrow(-1, 1, (labels.shape.at(-1) as number) - 1) : labels;
  }

  /** How many terms the batch's mean loss has: its integer labels that are not ignored, or else its samples. */
  count(batch: unknown, samples: number): number {
    const labels = this.labels(batch);
    if (!labels || isFloat(labels) || this.model.problemType === 'regression') return samples;
    return labels.dtype.startsWith('int') ? labels.ne(IGNORED_LABEL).sum().item() : labels.size;
  }

  loss(batch: unknown): Tensor {
    const loss: unknown = this.#inPrecision(() => {
      if (this.settings.loss) return this.settings.loss(batch);
      const { input, labels, extras } = this.#labelledParts(batch);
      return this.model.loss?.(input, labels, ...extras);
    });
    if (loss instanceof Tensor && loss.size === 1) return loss.reshape([]);
    const got = loss instanceof Tensor ? `shape ${formatShape(loss.shape)}` : describeValue(loss);
    throw new Error(`Trainer: the loss must be a tensor of one number, got ${got}`);
  }

  /** The loss and the model's output. Where `loss` calls `forward`, that one pass serves both. */
  lossAndOutput(batch: unknown): [loss: Tensor, output: () => unknown] {
    const outputs: unknown[] = [];
    const hook = this.model.registerForwardHook((_module, _inputs, output) => void outputs.push(output));
    const forward = (): unknown => {
      const { input, extras } = this.#labelledParts(batch);
      return this.#inPrecision(() => this.model.forward(...([input, ...extras] as never[])));
    };
    try {
      return [this.loss(batch), () => (outputs.length === 1 ? outputs[0] : forward())];
    } finally {
      hook.remove();
    }
  }

  #inPrecision<T>(fn: () => T): T {
    const { mixedPrecision } = this.settings;
    return mixedPrecision ? autocast(mixedPrecision, fn) : fn();
  }

  #labelledParts(batch: unknown): BatchParts {
    const parts = partsOf(batch);
    if (parts.input !== undefined && parts.labels !== undefined) return parts;
    const got = isPlainObject(batch) ? `{ ${Object.keys(batch).join(', ')} }` : describeValue(batch);
    const needs = `[input, labels], or an object with labels and one of ${INPUT_KEYS.join(', ')}`;
    throw new Error(`Trainer: a batch must be ${needs}, got ${got}. Texts need a collator, as the option collate`);
  }
}
