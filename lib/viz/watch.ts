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
export interface Reading {
  values?: Tensor;
  gradients?: Tensor;
}

export type Side = 'input' | 'output';

const readings = new WeakMap<Module, Record<Side, Reading & { key: number }>>();
let readingsMade = 0;

/** @internal */
export const readingOf = (module: Module, side: Side): Reading | undefined => readings.get(module)?.[side];

/** The last example's features. An image has `positionDims` dims after its channels, which are summed or averaged. */
function lastExample(x: Tensor, positionDims: number, combine: 'sum' | 'mean'): Tensor {
  let example = x.detach();
  while (example.dims > positionDims + 1) example = example.select(0, -1);
  example = example.to('float32');
  return positionDims > 0 ? example.flatten(1)[combine](1) : example;
}

function record(reading: Reading & { key: number }, x: unknown, positionDims: number): void {
  if (!(x instanceof Tensor) || !isFloat(x) || x.size === 0 || x.dims <= positionDims) return;
  store(reading, 'values', lastExample(x, positionDims, 'mean'));
  if (x.requiresGrad) ops.observeGrad(x, reading.key, gradientObserver(reading, positionDims));
}

/** The tape holds it, so it must close over no tensor that holds the tape. */
function gradientObserver(reading: Reading, positionDims: number): (gradient: Tensor) => void {
  return (gradient) => store(reading, 'gradients', lastExample(gradient, positionDims, 'sum'));
}

function store(reading: Reading, name: keyof Reading, values: Tensor): void {
  const old = reading[name];
  const fits = old !== undefined && old.size === values.size && old.device === values.device;
  noGrad(() => (reading[name] = fits ? old : keep(zerosLike(values))).copy_(values));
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
      const own = readings.get(layer) ?? { input: { key: readingsMade++ }, output: { key: readingsMade++ } };
      readings.set(layer, own);
      const positionDims = isConvolution(layer) ? layer.kernelSize.length : 0;
      return (layer as Module).registerForwardHook((_, [input], output) => {
        record(own.input, input, positionDims);
        record(own.output, output, positionDims);
      });
    });
  return { stop: () => hooks.forEach((hook) => hook.remove()) };
}
