// Turns a model into the columns of neurons that the page draws.

import type { Tensor } from '../../core/index.js';
import type { Module } from '../../nn/module.js';
import { neuronValuesOf, type Side } from '../watch.js';
import { findLayers, type Layer } from './layers.js';

/** Float32 values in base64. */
type Base64Floats = string;

export interface Column {
  key: string;
  /** The layer's class, and those with no weights that follow it. */
  kind: string;
  weightlessLayers: string[];
  /** What one circle is, such as 'neuron' or 'head'. */
  unit: string;
  count: number;
  /** How many of those there are in the model, and how many each circle stands for. */
  total: number;
  merged: number;
  /** `[count, the previous column's count]`. An input has none. */
  weights?: Base64Floats;
  biases?: Base64Floats;
  values?: Base64Floats;
  gradients?: Base64Floats;
  /** The values after `weightlessLayers`, which the next layer got. */
  nextInputs?: Base64Floats;
}

export interface Network {
  title: string;
  parameters: number;
  columns: Column[];
  notes: string[];
}

const MAX_CONNECTIONS = 600_000;
const MAX_COLUMN_SIZE = 2048;
const MAX_LAYERS = 200;

const toBase64 = (values: Float32Array): Base64Floats => Buffer.from(values.buffer).toString('base64');

/** A layer between two columns. Each column has `total` units of `unitSize` features. */
interface Link {
  layer: Layer;
  from: { total: number; unitSize: number };
  to: { total: number; unitSize: number };
  followsPrevious: boolean;
}

function link(layer: Layer, previous: Link | undefined): Link {
  const [outputs, inputs] = [layer.weight.shape[0], layer.weight.shape[1] * layer.groups];
  const to = { total: Math.ceil(outputs / layer.unitSize), unitSize: layer.unitSize };
  const before = previous?.to.total ?? 0;
  // After a convolution or attention, a dense layer takes the flattened channels or heads.
  const flattensPrevious = previous?.layer.units[1] !== 'neuron' && layer.units[0] === 'input' && inputs % before === 0;
  const followsPrevious = layer.units[0] !== 'token' && (inputs === before || flattensPrevious);
  return {
    layer,
    to,
    followsPrevious,
    from: followsPrevious ? { total: before, unitSize: inputs / before } : { total: inputs, unitSize: 1 },
  };
}

/** One number for all the weights between each two circles: their root mean square, with the sign of their sum. */
function connections(
  { weight, groups }: Layer,
  [rows, columns]: number[],
  [perRow, perColumn]: number[],
): Float32Array {
  const [[outputs, inputs, taps], values] = [weight.shape, weight.toFloat32()];
  const [sums, squares, counts] = [0, 1, 2].map(() => new Float64Array(rows * columns));
  for (let output = 0, at = 0; output < outputs; output++) {
    const [row, firstInput] = [Math.floor(output / perRow), Math.floor(output / (outputs / groups)) * inputs];
    for (let input = 0; input < inputs; input++) {
      const cell = row * columns + Math.floor((firstInput + input) / perColumn);
      for (let tap = 0; tap < taps; tap++, at++) {
        sums[cell] += values[at];
        squares[cell] += values[at] ** 2;
      }
      counts[cell] += taps;
    }
  }
  return Float32Array.from(sums, (sum, cell) => (sum < 0 ? -1 : 1) * Math.sqrt(squares[cell] / (counts[cell] || 1)));
}

/** Reduces each run of `length` features to the one number that its circle shows. */
function perCircle(features: Tensor | undefined, length: number, combine: 'sum' | 'mean'): Base64Floats | undefined {
  if (!features) return undefined;
  const values = features.toFloat32();
  const circles = Float32Array.from({ length: Math.ceil(values.length / length) }, (_, circle) => {
    const run = values.subarray(circle * length, (circle + 1) * length);
    return run.reduce((sum, value) => sum + value) / (combine === 'mean' ? run.length : 1);
  });
  return toBase64(circles);
}

function recorded([module, side]: [Module, Side], length: number): Pick<Column, 'values' | 'gradients'> {
  const recording = neuronValuesOf(module, side);
  return {
    values: perCircle(recording?.values, length, 'mean'),
    gradients: perCircle(recording?.gradients, length, 'sum'),
  };
}

export function describeNetwork(model: Module): Network {
  const { layers, undrawn } = findLayers(model);
  const links: Link[] = [];
  for (const layer of layers.slice(0, MAX_LAYERS)) links.push(link(layer, links.at(-1)));
  let widest = MAX_COLUMN_SIZE;
  const downsample = (total: number) => {
    const merged = Math.ceil(total / widest);
    return { total, merged, count: Math.ceil(total / merged) };
  };
  const drawn = (): number =>
    links.reduce((sum, { from, to }) => sum + downsample(from.total).count * downsample(to.total).count, 0);
  while (drawn() > MAX_CONNECTIONS) widest /= 2;

  const columns: Column[] = [];
  for (const { layer, from, to, followsPrevious } of links) {
    const { key, kind, weightlessLayers, units, sources } = layer;
    const [before, own] = [downsample(from.total), downsample(to.total)];
    const [perInput, perOutput] = [before.merged * from.unitSize, own.merged * to.unitSize];
    const inputs = recorded(sources[0], perInput);
    if (!followsPrevious)
      columns.push({ key, kind: 'Input', weightlessLayers: [], unit: units[0], ...before, ...inputs });
    else if (columns.at(-1)!.weightlessLayers.length > 0) columns.at(-1)!.nextInputs = inputs.values;
    const weights = toBase64(connections(layer, [own.count, before.count], [perOutput, perInput]));
    const biases = perCircle(layer.bias, perOutput, 'mean');
    columns.push({
      key,
      kind,
      weightlessLayers,
      unit: units[1],
      ...own,
      weights,
      biases,
      ...recorded(sources[1], perOutput),
    });
  }

  const notes = [
    columns.some(({ merged }) => merged > 1) &&
      'This model is too large to draw in full, so it is summarised: in wide layers, each circle stands for several neighbours.',
    layers.length > MAX_LAYERS && `Only the first ${MAX_LAYERS} of its ${layers.length} layers are drawn.`,
    links.some(({ layer, from, to }) => layer.weight.shape[2] * from.unitSize * to.unitSize > 1) &&
      "A line to or from a channel or a head stands for many weights: it has their root mean square, and their sum's sign.",
    undrawn.length > 0 && `These layers have weights that are not drawn: ${undrawn.join(', ')}.`,
    columns.length === 0 && 'It has no linear, convolution, embedding or attention layer to draw.',
    columns.some(({ values }) => values)
      ? 'Values and gradients are those of the last example of the latest batch.'
      : 'No values yet. Call train(), or call watch(model) and run a forward and a backward pass, before visualize().',
  ];
  const parameters = model.parameters().reduce((total, parameter) => total + parameter.size, 0);
  return { title: model.constructor.name, parameters, columns, notes: notes.filter((note) => note !== false) };
}
