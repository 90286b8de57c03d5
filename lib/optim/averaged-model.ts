// A running average of a model's weights: stochastic weight averaging, or an exponential moving average.
import { noGrad, Tensor, where, zeros } from '../core/index.js';
import type { DeviceLike } from '../core/index.js';
import { aTensor, callable, check, flag, formatShape, fraction, optional, readOptions } from '../core/rules.js';
import { sameShape, unchecked } from '../core/rules.js';
import { aModule, Module } from '../nn/module.js';
import { buffer, copyInto } from '../nn/parameter.js';
import { BatchNorm } from '../nn/running-norms.js';

/** The next average, from the last one, the model's tensor and how many have been averaged so far. */
export type AverageFunction = (averaged: Tensor, current: Tensor, count: Tensor) => Tensor;

export interface AveragedModelOptions {
  /** Where the average is kept. By default with the model. */
  device?: DeviceLike;
  /** By default every update has an equal share. */
  avgFn?: AverageFunction;
  /** Averages the buffers too. Otherwise they are copied. */
  useBuffers?: boolean;
}

const NAME = 'AveragedModel';

const equalShares: AverageFunction = (averaged, current, count) =>
  averaged.add(current.sub(averaged).div(count.add(1)));

/** The `avgFn` of an exponential moving average. */
export function getEmaAvgFn(decay = 0.999): AverageFunction {
  check('getEmaAvgFn', 'decay', decay, fraction);
  return (averaged, current) => averaged.add(current.sub(averaged).mul(1 - decay));
}

/** Holds a copy of `model` as `module`. Each `updateParameters(model)` moves it towards the model. */
export class AveragedModel<M extends Module = Module> extends Module {
  readonly nAveraged: Tensor;
  readonly module: M;
  readonly avgFn: AverageFunction;
  readonly useBuffers: boolean;

  constructor(model: M, options?: AveragedModelOptions) {
    super();
    const { device, avgFn, useBuffers } = readOptions<Required<AveragedModelOptions>>(NAME, options, {
      device: [unchecked],
      avgFn: [optional(callable), equalShares],
      useBuffers: [flag, false],
    });
    this.module = check(NAME, 'the model', model, aModule).clone();
    if (device !== undefined) this.module.to({ device });
    this.nAveraged = buffer(zeros([], { dtype: 'int64', device: this.module.parameters()[0]?.device }));
    this.avgFn = avgFn;
    this.useBuffers = useBuffers;
  }

  forward(...inputs: Parameters<M['forward']>): ReturnType<M['forward']> {
    return this.module.forward(...inputs) as ReturnType<M['forward']>;
  }

  /** Takes `model` into the average. The first call copies it. */
  updateParameters(model: M): void {
    check('updateParameters', 'the model', model, aModule);
    const parameters = paired('parameters', this.module.namedParameters(), model.parameters());
    const buffers = paired('buffers', this.module.namedBuffers(), model.buffers());
    noGrad(() => {
      // The device chooses, so that a compiled step can do this too.
      const isFirst = this.nAveraged.eq(0);
      for (const [averaged, source] of this.useBuffers ? [...parameters, ...buffers] : parameters) {
        const { device, dtype } = averaged;
        const current = source.to({ device, dtype });
        const next = dtype === 'bool' ? current : this.avgFn(averaged, current, this.nAveraged.to(device));
        check('updateParameters', "avgFn's result", next, aTensor);
        averaged.copy_(where(isFirst.to(device), current, next.to(dtype)));
      }
      if (!this.useBuffers) for (const [copy, source] of buffers) copyInto(copy, source);
      this.nAveraged.add_(1);
    });
  }

  protected override stateKey(field: string): string {
    return field === 'nAveraged' ? 'n_averaged' : field;
  }
}

function paired(kind: string, own: [string, Tensor][], given: Tensor[]): [Tensor, Tensor][] {
  if (own.length !== given.length) {
    throw new Error(`updateParameters: needs a model with ${own.length} ${kind}, got one with ${given.length}`);
  }
  return own.map(([key, tensor], i) => {
    if (sameShape(tensor.shape, given[i].shape)) return [tensor, given[i]];
    throw new Error(`updateParameters: ${key} needs ${formatShape(tensor.shape)}, got ${formatShape(given[i].shape)}`);
  });
}

/** Measures the statistics of `model`'s batch norms anew. A batch is an input, or an array that starts with one. */
export function updateBn(loader: Iterable<Tensor | readonly unknown[]>, model: Module): void {
  check('updateBn', 'the loader', loader, { needs: 'iterable', accepts: (v) => Symbol.iterator in Object(v) });
  const modules = check('updateBn', 'the model', model, aModule).modules();
  const norms = modules.filter((module) => module instanceof BatchNorm);
  if (norms.length === 0) return;
  const [momenta, modes] = [norms.map((norm) => norm.momentum), modules.map((module) => module.training)];
  try {
    for (const norm of norms) norm.resetRunningStats().momentum = null;
    model.train();
    for (const batch of loader) noGrad(() => model.forward((batch instanceof Tensor ? batch : batch[0]) as never));
  } finally {
    norms.forEach((norm, i) => (norm.momentum = momenta[i]));
    modules.forEach((module, i) => (module.training = modes[i]));
  }
}
