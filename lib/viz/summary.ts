// A model's layers as a table.

import { getRngState, noGrad, setRngState, Tensor, zeros } from '../core/index.js';
import { printable } from '../core/options.js';
import { formatShape, isPlainObject } from '../core/rules.js';
import { check } from '../io/checks.js';
import { Module } from '../nn/module.js';
import { QuantizedLayer } from '../nn/quantized.js';

function shapesOf(output: unknown): string[] {
  if (output instanceof Tensor) return [formatShape(output.shape)];
  return Array.isArray(output) || isPlainObject(output) ? Object.values(output).flatMap(shapesOf) : [];
}

const countElements = (tensors: Tensor[]): number => tensors.reduce((total, tensor) => total + tensor.size, 0);
/** Quantised weights count as the parameters that they stand for. */
function countWeights(module: Module): number {
  const packed = new Set(module.modules().flatMap((inner) => (inner instanceof QuantizedLayer ? inner.weight : [])));
  return [...packed].reduce((total, { shape }) => total + shape[0] * shape[1], countElements(module.parameters()));
}

const formatCount = (count: number): string => count.toLocaleString('en-US');

/** How far below `model` each module is. A key's dots do not tell, as one field may have a key with several. */
function depthsIn(model: Module): Map<Module, number> {
  const depths = new Map<Module, number>();
  const visit = (module: Module, depth: number): void => {
    if (depths.has(module)) return;
    depths.set(module, depth);
    for (const child of module.children()) visit(child, depth + 1);
  };
  visit(model, 0);
  return depths;
}

/** Each module's output shapes, from one run that changes nothing. */
function traceShapes(model: Module, inputs: unknown[]): Map<Module, string> {
  const [shapes, modules, random] = [new Map<Module, string>(), model.modules(), getRngState()];
  const modes = modules.map((module) => module.training);
  const hooks = modules.map((module) =>
    module.registerForwardHook((_, __, output) => void shapes.set(module, shapesOf(output).join(', '))),
  );
  try {
    for (const module of modules) module.training = false;
    noGrad(() => model.forward(...(inputs as never[])));
    return shapes;
  } finally {
    hooks.forEach((hook) => hook.remove());
    modules.forEach((module, i) => (module.training = modes[i]));
    setRngState(random);
  }
}

/** A table of the model's layers and parameter counts. With an input, or the shape of one, it has their outputs' shapes. */
export function summary(model: Module, input?: Tensor | readonly number[], ...moreInputs: unknown[]): string {
  check((model as unknown) instanceof Module, 'summary', 'needs a Module', model);
  const parameters = model.parameters();
  const { device, dtype } = parameters[0] ?? {};
  const first = Array.isArray(input) ? zeros(input, { device, dtype }) : input;
  const shapes = first === undefined ? new Map<Module, string>() : traceShapes(model, [first, ...moreInputs]);

  const depths = depthsIn(model);
  const rows = model.namedModules().map(([key, module]) => {
    const kind = module.constructor.name;
    const name = '  '.repeat(depths.get(module) ?? 0) + (key === '' ? kind : `${key} (${kind})`);
    const count = countWeights(module);
    return [printable(name), shapes.get(module) ?? '', count > 0 ? formatCount(count) : ''];
  });
  const table = [['Layer', 'Output', 'Parameters'], ...rows];
  const [names, outputs, counts] = [0, 1, 2].map((column) =>
    table.reduce((widest, row) => Math.max(widest, row[column].length), 0),
  );
  const [header, ...lines] = table.map((row) =>
    `${row[0].padEnd(names)}   ${row[1].padEnd(outputs)}   ${row[2].padStart(counts)}`.trimEnd(),
  );
  const [rule, trained] = ['─'.repeat(header.length), countElements(parameters.filter((x) => x.requiresGrad))];
  return [
    header,
    rule,
    ...lines,
    rule,
    `${formatCount(countWeights(model))} parameters, of which ${formatCount(trained)} are trained`,
  ].join('\n');
}
