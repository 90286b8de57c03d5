// An export from end to end: trace the model at several sizes, lower the traces to one graph, and write that.

import { Tensor } from '../core/index.js';
import { callable, check, flag, list, listOf, optional, readOptions, record } from '../core/rules.js';
import { checkPath, type FilePath, warn } from '../io/checks.js';
import { Module } from '../nn/index.js';
import { writeModel } from './file.js';
import { Lowering } from './lower.js';
import type { OnnxExport, OnnxOptions } from './options.js';
import { OP } from './refusal.js';
import { aName, checkKnown, Example, portsOf } from './signature.js';
import { Survey } from './survey.js';

type AnyFunction = (...args: unknown[]) => unknown;

export function exportModel(to: FilePath, model: unknown, exampleInputs: unknown, given?: OnnxOptions): OnnxExport {
  const path = checkPath(OP, to);
  const options = readOptions<OnnxOptions>(OP, given, {
    inputNames: [optional(listOf(aName))],
    outputNames: [optional(listOf(aName))],
    dynamicAxes: [optional(record)],
    maxSizes: [optional(record)],
    externalData: [optional(flag)],
  });
  const isModule = model instanceof Module;
  const fn = isModule ? model.forward.bind(model) : model;
  check(OP, 'model', fn, { ...callable, needs: 'a module or a function' });
  const args = exampleInputs instanceof Tensor ? [exampleInputs] : exampleInputs;
  check(OP, 'exampleInputs', args, { ...list, needs: "a tensor, or an array of the model's arguments" });

  const example = new Example(args as unknown[], options);
  const { traces, limits, cutShort } = new Survey(fn as AnyFunction, example);
  const inputNames = example.ports.map(({ name }) => name);
  const results = traces[0].outputs.map(({ slot, key }) => ({ key, dims: slot.shape.length }));
  const outputs = portsOf('output', results, options, inputNames);
  const outputNames = outputs.map(({ name }) => name);
  checkKnown('dynamicAxes', options.dynamicAxes, 'input or output', [...inputNames, ...outputNames]);

  const state = isModule ? [...model.namedParameters(), ...model.namedBuffers()] : [];
  const weightNames = new Map(state.map(([name, tensor]) => [tensor, name]));
  const lowered = new Lowering(traces, { inputs: example.ports, outputs }, limits, weightNames);
  const files = writeModel(path, lowered, options.externalData);
  for (const axis of cutShort) {
    const why = 'since the model reads that size and was tried no further. For more, give maxSizes';
    warn(`${OP}: the graph refuses a '${axis}' above ${limits.get(axis)}, ${why}`);
  }
  return { inputNames, outputNames, maxSizes: Object.fromEntries(limits), files };
}
