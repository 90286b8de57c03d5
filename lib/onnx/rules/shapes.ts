// Ops that make a tensor from sizes, or give the same elements in another arrangement.

import { type Edge, type Graph, type Size, unsupported } from '../graph.js';
import { axisOf, fixed, isFloating, listed, upTo, Value } from '../value.js';
import { promoted } from './elementwise.js';
import { FAR, type Rules } from './rule.js';

const same = (_: Graph, x: Value): string => x.name;

const productOf = (g: Graph, sizes: readonly Size[]): Size => sizes.reduce((a, b) => g.arithmetic('Mul', a, b), 1);

function permute(g: Graph, x: Value, dims: Size | readonly Size[]): string {
  return x.dims < 2 ? x.name : g.op('Transpose', [x], { perm: listed(dims).map((dim) => axisOf(dim, x.dims)) });
}

function tile(g: Graph, x: Value, counts: Size | readonly Size[]): string {
  const repeats = listed(counts);
  const ones = upTo(x.dims - repeats.length).map(() => 1);
  return g.op('Tile', [g.unsqueeze(x, upTo(repeats.length - x.dims)), g.list([...ones, ...repeats])]);
}

function triangle(g: Graph, x: Value, diagonal: Size, upper: boolean): string {
  const dtype = isFloating(x.dtype) ? x.dtype : 'int64';
  return g.cast(g.op('Trilu', [g.as(x, dtype), g.as(g.whole(diagonal), 'int64')], { upper }), x.dtype, dtype);
}

/** The elements from `start` to before `end` of a dim that repeats for ever. */
function cyclic(g: Graph, x: Edge, axis: number, size: Size, start: Size, end: Size): string {
  const places = g.op(
    'Range',
    [start, end, 1].map((bound) => g.as(bound, 'int64')),
  );
  return g.op('Gather', [x, g.op('Mod', [places, g.as(size, 'int64')])], { axis });
}

function rolled(g: Graph, x: Edge, axis: number, size: Size, shift: Size): string {
  return cyclic(g, x, axis, size, g.arithmetic('Sub', 0, shift), g.arithmetic('Sub', size, shift));
}

export const SHAPES = {
  clone: same,
  contiguous: same,
  detach: same,
  dropout: same,

  full: (g, shape, value) => g.op('Expand', [g.as(value, g.dtype), g.list(listed(shape))]),
  arange(g, start, end, step) {
    const dtype = promoted([start, end, step]) === 'int64' ? 'int64' : 'float64';
    return g.cast(
      g.op(
        'Range',
        [start, end, step].map((bound) => g.as(bound, dtype)),
      ),
      g.dtype,
      dtype,
    );
  },
  linspace(g, start, end, steps) {
    const [from, to, gaps] = [start, end, g.arithmetic('Max', g.arithmetic('Sub', steps, 1), 1)].map((x) =>
      g.as(x, 'float64'),
    );
    const distances = g.op('Mul', [g.cast(g.range(steps), 'float64'), g.op('Sub', [to, from])]);
    return g.cast(g.op('Add', [from, g.op('Div', [distances, gaps])]), g.dtype, 'float64');
  },
  eye: (g, rows, columns) => g.cast(g.op('Equal', [g.unsqueeze(g.range(rows), [1]), g.range(columns)]), g.dtype),

  reshape: (g, x, shape) => g.reshape(x, listed(shape)),
  unflatten: (g, x, dim, sizes) =>
    g.reshape(x, (g.sizes(x) as Size[]).toSpliced(axisOf(dim, x.dims), 1, ...listed(sizes))),
  flatten(g, x, start, end) {
    const [first, last, sizes] = [axisOf(start, x.dims), axisOf(end, x.dims), g.sizes(x)];
    return g.reshape(x, [
      ...sizes.slice(0, first),
      productOf(g, sizes.slice(first, last + 1)),
      ...sizes.slice(last + 1),
    ]);
  },
  squeeze(g, x, dims) {
    const chosen = listed(dims ?? upTo(x.dims)).map((dim) => axisOf(dim, x.dims));
    if (chosen.some((dim) => x.shape[dim] === null)) unsupported('a dynamic dim, which it would drop at size 1 alone');
    return g.squeeze(
      x,
      chosen.filter((dim) => x.shape[dim] === 1),
    );
  },
  unsqueeze: (g, x, dim) => g.unsqueeze(x, [axisOf(dim, x.dims + 1)]),
  transpose(g, x, dim0, dim1) {
    const [a, b] = [axisOf(dim0, x.dims), axisOf(dim1, x.dims)];
    return a === b ? x.name : g.op('Transpose', [x], { perm: upTo(x.dims).with(a, b).with(b, a) });
  },
  permute,
  expand: (g, x, sizes) => g.op('Expand', [x, g.list(listed(sizes).map((size) => (size === -1 ? 1 : size)))]),
  movedim(g, x, source, destination) {
    const [from, to] = [source, destination].map((dims) => listed(dims).map((dim) => axisOf(dim, x.dims)));
    const others = upTo(x.dims).filter((dim) => !from.includes(dim));
    return permute(
      g,
      x,
      upTo(x.dims).map((place) => from[to.indexOf(place)] ?? others.shift()),
    );
  },
  tile,
  repeat: tile,
  flip: (g, x, dims) =>
    x.dims === 0 ? x.name : listed(dims).reduce<string>((y, dim) => g.slice(y, fixed(dim), -1, -FAR, -1), x.name),
  roll(g, x, shifts, dims) {
    const [by, axes] = [listed(shifts), listed(dims ?? []).map((dim) => axisOf(dim, x.dims))];
    if (axes.length > 0) return axes.reduce((y, axis, i) => rolled(g, y, axis, g.dim(x, axis), by[i]), x.name);
    return g.reshape(rolled(g, g.reshape(x, [-1]), 0, productOf(g, g.sizes(x)), by[0]), g.sizes(x));
  },
  tril: (g, x, diagonal) => triangle(g, x, diagonal, false),
  triu: (g, x, diagonal) => triangle(g, x, diagonal, true),
  pad(g, x, pad, mode, value) {
    const amounts = listed(pad);
    const axes = upTo(amounts.length / 2).map((i) => x.dims - 1 - i);
    const [before, after] = [0, 1].map((side) => amounts.filter((_, i) => i % 2 === side));
    if (mode === 'circular') {
      // The margins wrap around what negative amounts have left.
      const wrap = (y: string, axis: number, i: number): string => {
        const [start, end] = [before[i], after[i]].map((amount) => g.arithmetic('Min', amount, 0));
        const [first, stop] = [g.arithmetic('Sub', 0, start), g.arithmetic('Add', g.dim(x, axis), end)];
        const [kept, size] = [g.slice(y, axis, first, stop), g.arithmetic('Sub', stop, first)];
        const [left, right] = [before[i], after[i]].map((amount) => g.arithmetic('Max', amount, 0));
        return cyclic(g, kept, axis, size, g.arithmetic('Sub', 0, left), g.arithmetic('Add', size, right));
      };
      return axes.reduce(wrap, x.name);
    }
    const padded = (y: Edge, each: (amount: Size) => Size, kind: string): string => {
      const side = (given: Size[]): Size[] => upTo(x.dims).map((dim) => each(given[x.dims - 1 - dim] ?? 0));
      return g.op('Pad', [y, g.list([...side(before), ...side(after)]), g.as(value ?? 0, x.dtype)], { mode: kind });
    };
    if (mode === 'constant') return padded(x, (amount) => amount, mode);
    // Weft crops after it has padded, where ONNX does so before.
    const grown = padded(x, (amount) => g.arithmetic('Max', amount, 0), mode === 'replicate' ? 'edge' : mode);
    const mayCrop = amounts.some((amount) => amount instanceof Value || amount < 0);
    return mayCrop ? padded(grown, (amount) => g.arithmetic('Min', amount, 0), 'constant') : grown;
  },
  cat(g, tensors, dim) {
    // A tensor of shape [0] stands for nothing.
    const parts = listed(tensors).filter((x) => x.dims === g.results[0].shape.length);
    return g.op(
      'Concat',
      parts.map((x) => g.as(x, g.dtype)),
      { axis: fixed(dim) },
    );
  },
  stack(g, tensors, dim) {
    const axis = axisOf(dim, g.results[0].shape.length);
    return g.op(
      'Concat',
      listed(tensors).map((x) => g.unsqueeze(g.as(x, g.dtype), [axis])),
      { axis },
    );
  },
} satisfies Rules;
