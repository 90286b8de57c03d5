// Keeps each layer's latest values and gradients, for the explorer.

import { keep, noGrad, Tensor, zerosLike } from '../core/index.js';
import { isFloat } from '../core/rules.js';
import { ops } from '../core/tensor.js';
import { check } from '../io/checks.js';
import { Module } from '../nn/module.js';
import { isConvolution, isWeighted } from './explorer/layers.js';

export interface Watcher {
  /** Stops recording. What has been recorded stays. */
  stop(): void;
}

/** One number for each feature or channel. They are written in place, so a compiled step keeps them up to date. */
export interface NeuronValues {
  values?: Tensor;
  gradients?: Tensor;
}

export type Side = 'input' | 'output';

const recordings = new WeakMap<Module, Record<Side, NeuronValues & { key: number }>>();
let nextObserverKey = 0;

/** @internal */
export const neuronValuesOf = (module: Module, side: Side): NeuronValues | undefined => recordings.get(module)?.[side];

/** The last example's features. An image has `spatialDims` dims after its channels, which are summed or averaged. */
function lastExample(x: Tensor, spatialDims: number, combine: 'sum' | 'mean'): Tensor {
  let example = x.detach();
  while (example.dims > spatialDims + 1) example = example.select(0, -1);
  example = example.to('float32');
  return spatialDims > 0 ? example.flatten(1)[combine](1) : example;
}

function record(recording: NeuronValues & { key: number }, x: unknown, spatialDims: number): void {
  if (!(x instanceof Tensor) || !isFloat(x) || x.size === 0 || x.dims <= spatialDims) return;
  store(recording, 'values', lastExample(x, spatialDims, 'mean'));
  if (x.requiresGrad) ops.observeGrad(x, recording.key, gradientObserver(recording, spatialDims));
}

/** The tape holds this callback. If it closed over a tensor of that tape, neither would ever be freed. */
function gradientObserver(recording: NeuronValues, spatialDims: number): (gradient: Tensor) => void {
  return (gradient) => store(recording, 'gradients', lastExample(gradient, spatialDims, 'sum'));
}

function store(recording: NeuronValues, name: keyof NeuronValues, values: Tensor): void {
  const old = recording[name];
  const fits = old !== undefined && old.size === values.size && old.device === values.device;
  noGrad(() => (recording[name] = fits ? old : keep(zerosLike(values))).copy_(values));
}

/**
 * From now on, keeps the value and the gradient of each neuron for the last example of the latest batch, which
 * `visualize` shows. It changes no result, and holds a few numbers for each neuron.
 */
export function watch(model: Module): Watcher {
  check((model as unknown) instanceof Module, 'watch', 'needs a Module', model);
  const hooks = model
    .modules()
    .filter(isWeighted)
    .map((layer) => {
      const ofLayer = recordings.get(layer) ?? {
        input: { key: nextObserverKey++ },
        output: { key: nextObserverKey++ },
      };
      recordings.set(layer, ofLayer);
      const spatialDims = isConvolution(layer) ? layer.kernelSize.length : 0;
      return (layer as Module).registerForwardHook((_, [input], output) => {
        record(ofLayer.input, input, spatialDims);
        record(ofLayer.output, output, spatialDims);
      });
    });
  return { stop: () => hooks.forEach((hook) => hook.remove()) };
}
