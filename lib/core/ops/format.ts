// How a tensor prints.

import { handleOf } from '../bridge.js';
import { native } from '../native.js';
import { addMethods, type Tensor } from '../tensor.js';

/** A tensor with more elements than this shows only the ends of each dim. */
const ABRIDGE_ABOVE = 1000;
const END_ITEMS = 3;
const LINE_WIDTH = 100;
const PREFIX = 'Tensor(';

/** One style for all the numbers, so that columns line up. */
function numberStyle(values: number[]): (value: number) => string {
  const sizes = values.map(Math.abs).filter((size) => size > 0 && size < Infinity);
  const [smallest, largest] = [Math.min(...sizes), Math.max(...sizes)];
  if (largest >= 1e8 || smallest < 1e-4) return (value) => value.toExponential(4);
  return sizes.every(Number.isInteger) ? String : (value) => value.toFixed(4);
}

/** The positions to show along each dim, where `null` is a gap. Even the ends can be too many when dims are. */
function positionsToShow(shape: number[], size: number): (number | null)[][] {
  let room = 2 * ABRIDGE_ABOVE;
  const range = (from: number, count: number): number[] => Array.from({ length: count }, (_, i) => from + i);
  const choose = (length: number): (number | null)[] => {
    const isCut = size > ABRIDGE_ABOVE && length > 2 * END_ITEMS;
    room /= isCut ? 2 * END_ITEMS : length;
    if (room < 1 && length > 1) return [0, null];
    return isCut ? [...range(0, END_ITEMS), null, ...range(length - END_ITEMS, END_ITEMS)] : range(0, length);
  };
  return shape.toReversed().map(choose).reverse();
}

function formatValues(tensor: Tensor): string {
  const positions = positionsToShow(tensor.shape, tensor.size);
  const shown = tensor.detach();
  // Outer dims first, on views, so that a huge tensor is never copied whole.
  const pick = (part: Tensor, dim: number): (number | bigint)[] => {
    if (!positions.slice(dim).flat().includes(null)) return [...part.toTypedArray()];
    return positions[dim].flatMap((at) => (at === null ? [] : pick(part.select(0, at), dim + 1)));
  };
  const values = pick(shown, 0);
  shown.free();
  const style = tensor.dtype.includes('float') ? numberStyle(values as number[]) : String;
  const texts = values.map((value) => (tensor.dtype === 'bool' ? String(value !== 0) : style(value as number)));
  const width = Math.max(...texts.map((text) => text.length));

  let used = 0;
  const render = (dim: number): string => {
    if (dim === positions.length) return texts[used++].padStart(width);
    const items = positions[dim].map((at) => (at === null ? '...' : render(dim + 1)));
    const indent = ' '.repeat(PREFIX.length + dim + 1);
    const inner = positions.length - dim - 1;
    if (inner > 0) return `[${items.join(`,${'\n'.repeat(Math.min(inner, 2))}${indent}`)}]`;
    const perLine = Math.max(1, Math.floor((LINE_WIDTH - indent.length) / (width + 2)));
    return `[${items.map((item, i) => (i === 0 ? item : i % perLine ? `, ${item}` : `,\n${indent}${item}`)).join('')}]`;
  };
  return render(0);
}

function formatTensor(tensor: Tensor): string {
  const notes = [
    tensor.size === 0 ? '[]' : formatValues(tensor),
    tensor.dims > 0 && `shape: [${tensor.shape.join(', ')}]`,
    tensor.dtype !== 'float32' && `dtype: ${tensor.dtype}`,
    tensor.device.type !== 'cpu' && `device: ${tensor.device}`,
    tensor.requiresGrad && 'requiresGrad: true',
    tensor.name !== undefined && `name: ${JSON.stringify(tensor.name)}`,
  ];
  return `${PREFIX}${notes.filter(Boolean).join(', ')})`;
}

abstract class FormatMethods {
  toString(this: Tensor): string {
    return native.describe(handleOf(this)) ? formatTensor(this) : 'Tensor(freed)';
  }

  /** Makes `loss < 0.1` compare the value. It would otherwise be silently false. */
  [Symbol.toPrimitive](this: Tensor, hint: string): number | string {
    return hint === 'number' ? this.item() : this.toString();
  }

  /** @internal */
  [Symbol.for('nodejs.util.inspect.custom')](this: Tensor): string {
    return this.toString();
  }
}

addMethods(FormatMethods);
declare module '../tensor.js' {
  interface Tensor extends FormatMethods {}
}
