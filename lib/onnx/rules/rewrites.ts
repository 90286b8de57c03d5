// Views and writes that other ops stand in for. Unlike a decomposition, one of these runs instead of its op, and shares
// memory as that would.

import type { NativeOps } from '../../core/generated.js';
import { arange, Tensor, zeros, type Operand } from '../../core/index.js';
import { ops } from '../../core/tensor.js';
import { upTo } from '../value.js';

export const isMask = (index: unknown): index is Tensor => index instanceof Tensor && index.dtype === 'bool';

/** NumPy's indices as those of `slice`, and the tensors among them, each with its first dim in the view that gives. */
function parse(x: Tensor, indices: unknown[]): { basic: unknown[]; keys: { tensor: Tensor; dim: number }[] } {
  const widthOf = (index: unknown): number => (isMask(index) ? index.dims : Number(index !== '...'));
  const unnamed = x.dims - indices.reduce<number>((count, index) => count + widthOf(index), 0);
  const [basic, keys] = [[] as unknown[], [] as { tensor: Tensor; dim: number }[]];
  for (const index of indices) {
    if (index instanceof Tensor)
      keys.push({ tensor: index, dim: basic.filter((each) => typeof each === 'object').length });
    if (index === '...' || index instanceof Tensor)
      basic.push(...upTo(index === '...' ? unnamed : widthOf(index)).map(() => null));
    else basic.push(index ?? null);
  }
  return { basic, keys };
}

/** As in src/ops/subscript.rs: the dims that tensors index are joined, and the tensors too, so one lookup does it. */
function index(x: Tensor, indices: unknown[]): Tensor {
  const { basic, keys } = parse(x, indices);
  const view = ops.slice(x, basic);
  if (keys.length === 0) return view;
  const [shape, indexed] = [view.shape, keys.map(({ dim }) => dim)];
  const others = upTo(view.dims).filter((dim) => !indexed.includes(dim));
  // Keys side by side leave their dims in place, and keys apart put them first.
  const places = keys
    .filter(({ tensor }) => tensor.dims > 0)
    .map(({ dim }) => others.filter((other) => other < dim).length);
  const at = places[0] === places.at(-1) ? (places[0] ?? 0) : 0;
  const positions = keys.reduce(
    (outer, { tensor, dim }) => outer.mul(shape[dim]).add(tensor).add(tensor.lt(0).mul(shape[dim])),
    zeros([], { dtype: 'int64', device: x.device }),
  );
  const table = view.permute(others.toSpliced(at, 0, ...indexed)).flatten(at, at + keys.length - 1);
  return table
    .indexSelect(at, positions.flatten())
    .reshape(table.shape.toSpliced(at, 1, ...positions.shape))
    .clone();
}

function indexPut_(x: Tensor, indices: unknown[], value: Operand, accumulate: boolean): Tensor {
  const { basic, keys } = parse(x, indices);
  const [mask] = keys.filter(({ tensor }) => isMask(tensor));
  if (mask) {
    const view = ops.slice(x, basic);
    const spread = upTo(view.dims - mask.dim - mask.tensor.dims).reduce((y) => y.unsqueeze(-1), mask.tensor);
    return ops.set(x, basic, view.maskedFill(spread, value instanceof Tensor ? value.reshape([]) : value));
  }
  const places = index(arange(x.size, { device: x.device }).reshape(x.shape), indices);
  const values = zeros(places.shape, { dtype: x.dtype, device: x.device }).set([], value);
  const scatter = accumulate ? ops.scatterAdd : ops.scatter;
  return x.copy_(scatter(x.flatten(), 0, places.flatten(), values.flatten()).reshape(x.shape));
}

/** An op in place, from its twin that makes a new tensor. */
function writing(twin: (x: Tensor, ...args: never[]) => Tensor) {
  return (x: Tensor, ...args: never[]): Tensor => x.copy_(twin(x, ...args));
}

export const REWRITES = {
  index,
  meshgrid(tensors: Tensor[], indexing: string) {
    const dimOf = (nth: number): number => (indexing === 'xy' && tensors.length > 1 && nth < 2 ? 1 - nth : nth);
    const shape = tensors.map((_, dim) => tensors[dimOf(dim)].size);
    return tensors.map((x, nth) => x.reshape(shape.map((_, dim) => (dim === dimOf(nth) ? -1 : 1))).expand(shape));
  },
  indexPut_,
  lerp_: writing(ops.lerp),
  addcmul_: writing(ops.addcmul),
  addcdiv_: writing(ops.addcdiv),
  maskedFill_: writing(ops.maskedFill),
  indexAdd_: writing(ops.indexAdd),
  scatter_: writing((x, dim: number, places: Tensor, source: Operand, adds: boolean) =>
    (adds ? ops.scatterAdd : ops.scatter)(x, dim, places, source),
  ),
} satisfies Partial<Record<keyof NativeOps<Tensor>, unknown>>;
