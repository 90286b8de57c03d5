// Turns a model into the columns of neurons that the page draws.

import type { Tensor } from '../../core/index.js';
import type { Module } from '../../nn/module.js';
import { readingOf, type Side } from '../watch.js';
import { findLayers, type Layer } from './layers.js';

/** Float32 values in base64. */
type Packed = string;

export interface Column {
  key: string;
  /** The layer's class, and those with no weights that follow it. */
  kind: string;
  followers: string[];
  /** What one circle is, such as 'neuron' or 'head'. */
  unit: string;
  count: number;
  /** How many of those there are in the model, and how many each circle stands for. */
  total: number;
  merged: number;
  /** `[count, the previous column's count]`. An input has none. */
  weights?: Packed;
  biases?: Packed;
  values?: Packed;
  gradients?: Packed;
  /** What the next layer got, after the followers. */
  passedOn?: Packed;
}

export interface Network {
  title: string;
  parameters: number;
  columns: Column[];
  notes: string[];
}

const MOST_CONNECTIONS = 600_000;
const MOST_IN_COLUMN = 2048;
const MOST_LAYERS = 200;

const pack = (values: Float32Array): Packed => Buffer.from(values.buffer).toString('base64');

/** A layer between two columns. Each has so many units, and each unit so many features. */
interface Link {
  layer: Layer;
  from: { total: number; unitSize: number };
  to: { total: number; unitSize: number };
  continues: boolean;
}

function link(layer: Layer, previous: Link | undefined): Link {
  const [outputs, inputs] = [layer.weight.shape[0], layer.weight.shape[1] * layer.groups];
  const to = { total: Math.ceil(outputs / layer.unitSize), unitSize: layer.unitSize };
  const before = previous?.to.total ?? 0;
  // A dense layer takes each channel's pixels, or each head's features, side by side.
  const spreads = previous?.layer.units[1] !== 'neuron' && layer.units[0] === 'input' && inputs % before === 0;
  const continues = layer.units[0] !== 'token' && (inputs === before || spreads);
  return {
    layer,
    to,
    continues,
    from: continues ? { total: before, unitSize: inputs / before } : { total: inputs, unitSize: 1 },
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

/** One number for each run of `length`. */
function perCircle(features: Tensor | undefined, length: number, combine: 'sum' | 'mean'): Packed | undefined {
  if (!features) return undefined;
  const values = features.toFloat32();
  const circles = Float32Array.from({ length: Math.ceil(values.length / length) }, (_, circle) => {
    const run = values.subarray(circle * length, (circle + 1) * length);
    return run.reduce((sum, value) => sum + value) / (combine === 'mean' ? run.length : 1);
  });
  return pack(circles);
}

function recorded([module, side]: [Module, Side], length: number): Pick<Column, 'values' | 'gradients'> {
  const reading = readingOf(module, side);
  return {
    values: perCircle(reading?.values, length, 'mean'),
    gradients: perCircle(reading?.gradients, length, 'sum'),
  };
}

export function describeNetwork(model: Module): Network {
  const { layers, undrawn } = findLayers(model);
  const links: Link[] = [];
  for (const layer of layers.slice(0, MOST_LAYERS)) links.push(link(layer, links.at(-1)));
  let widest = MOST_IN_COLUMN;
  const shrunk = (total: number) => {
    const merged = Math.ceil(total / widest);
    return { total, merged, count: Math.ceil(total / merged) };
  };
  const drawn = (): number =>
    links.reduce((sum, { from, to }) => sum + shrunk(from.total).count * shrunk(to.total).count, 0);
  while (drawn() > MOST_CONNECTIONS) widest /= 2;

  const columns: Column[] = [];
  for (const { layer, from, to, continues } of links) {
    const { key, kind, followers, units, sources } = layer;
    const [before, own] = [shrunk(from.total), shrunk(to.total)];
    const [perInput, perOutput] = [before.merged * from.unitSize, own.merged * to.unitSize];
    const inputs = recorded(sources[0], perInput);
    if (!continues) columns.push({ key, kind: 'Input', followers: [], unit: units[0], ...before, ...inputs });
    else if (columns.at(-1)!.followers.length > 0) columns.at(-1)!.passedOn = inputs.values;
    const weights = pack(connections(layer, [own.count, before.count], [perOutput, perInput]));
    const biases = perCircle(layer.bias, perOutput, 'mean');
    columns.push({ key, kind, followers, unit: units[1], ...own, weights, biases, ...recorded(sources[1], perOutput) });
  }

  const notes = [
    columns.some(({ merged }) => merged > 1) &&
      'This model is too large to draw in full, so it is summarised: in wide layers, each circle stands for several neighbours.',
    layers.length > MOST_LAYERS && `Only the first ${MOST_LAYERS} of its ${layers.length} layers are drawn.`,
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
