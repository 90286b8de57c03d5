// Seeded random tensors in random layouts, each beside its values as plain numbers.
import fc from 'fast-check';
import { scope, tensor } from '@weft-ml/framework';

export const sizeOf = (shape) => shape.reduce((a, b) => a * b, 1);

/** Runs a property on a fixed seed. Set WEFT_TEST_SEED and WEFT_TEST_EFFORT (a multiple of the runs) to search further. */
export function property(runs, arbitraries, check) {
  const numRuns = Math.ceil(runs * Number(process.env.WEFT_TEST_EFFORT ?? 1));
  const seed = Number(process.env.WEFT_TEST_SEED ?? 1);
  const drawn = fc.record({ ...arbitraries, seed: fc.noShrink(fc.noBias(fc.nat())) });
  fc.assert(
    fc.property(drawn, (values) => void scope(() => check(values, new Sampler(values.seed)))),
    { numRuns, seed, includeErrorInReport: true },
  );
}

export const between = (min, max) => fc.integer({ min, max });

/** Lengths at and beside each size where a kernel changes its path: vectors, tiles and tasks. */
export function lengths(limit) {
  const edges = [4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 16384, 32768, 65536, 131072];
  const near = edges.flatMap((edge) => [edge - 1, edge, edge + 1]).filter((length) => length <= limit + 1);
  return fc.oneof(between(1, 9), fc.constantFrom(...near), between(1, limit));
}

/** Shapes of up to about `limit` elements, where any dim may be the long one. */
export function shapes(minDims, maxDims, limit) {
  const sizes = fc.array(lengths(limit), { minLength: minDims, maxLength: maxDims });
  return fc.tuple(sizes, fc.nat(maxDims)).map(([drawn, first]) => {
    const shape = [...drawn];
    let room = limit + 1;
    for (let nth = 0; nth < shape.length; nth++) {
      const dim = (first + nth) % shape.length;
      if (shape[dim] > room) shape[dim] = 1 + (shape[dim] % room);
      room = Math.floor(room / shape[dim]);
    }
    return shape;
  });
}

/** `start + Σ index[dim] * strides[dim]` for each index of `shape`, in row-major order. */
export function offsets(shape, strides, start = 0) {
  let found = Int32Array.of(start);
  shape.forEach((size, dim) => {
    const next = new Int32Array(found.length * size);
    for (let outer = 0, at = 0; outer < found.length; outer++) {
      for (let i = 0; i < size; i++) next[at++] = found[outer] + i * strides[dim];
    }
    found = next;
  });
  return found;
}

export const stridesOf = (shape) => shape.map((_, dim) => sizeOf(shape.slice(dim + 1)));

export function pick(data, positions) {
  const picked = Array(positions.length);
  for (let i = 0; i < picked.length; i++) picked[i] = data[positions[i]];
  return picked;
}

export class Sampler {
  constructor(seed) {
    this.state = seed;
  }

  /** Uniform in [0, 1), and exact as a float32. */
  next() {
    this.state = (Math.imul(this.state, 1664525) + 1013904223) >>> 0;
    return (this.state >>> 12) / 2 ** 20;
  }

  below(count) {
    return Math.floor(this.next() * count);
  }

  /** A shape that broadcasts to `shape`. */
  within(shape) {
    return shape.slice(this.next() < 0.3 ? this.below(shape.length + 1) : 0).map((n) => (this.next() < 0.25 ? 1 : n));
  }

  /** Contiguous, or else a view that is permuted, has gaps and an offset, or repeats along a dim. */
  tensor(shape, { dtype = 'float32', value = () => this.next() * 4 - 2, repeats = true } = {}) {
    const plain = this.next() < 0.35;
    const sometimes = (chance) => !plain && this.next() < chance;
    const order = shape.map((_, dim) => dim);
    if (sometimes(0.6)) order.forEach((_, i) => order.splice(this.below(i + 1), 0, ...order.splice(i, 1)));
    const cuts = shape.map((size) => {
      const [start, step] = [sometimes(0.2) ? 1 : 0, sometimes(0.15) ? 2 : 1];
      const kept = repeats && sometimes(0.1) ? Math.min(size, 1) : size;
      return { start, step, kept, stored: start + kept * step };
    });
    const storedShape = order.map((dim) => cuts[dim].stored);
    const stored = new Float64Array(sizeOf(storedShape));
    for (let i = 0; i < stored.length; i++) stored[i] = value();
    const places = shape.map((_, dim) => order.indexOf(dim));
    const base = tensor(stored, { shape: storedShape, dtype }).permute(places);
    const view = base.slice(...cuts.map(({ start, stored, step }) => [start, stored, step])).expand(shape);

    const storedStrides = places.map((place) => stridesOf(storedShape)[place]);
    const strides = cuts.map(({ step, kept }, dim) => (kept === 1 ? 0 : step * storedStrides[dim]));
    const start = cuts.reduce((sum, cut, dim) => sum + cut.start * storedStrides[dim], 0);
    return { tensor: view.detach(), shape, data: pick(stored, offsets(shape, strides, start)) };
  }

  /** Whole numbers from 0 to `count - 1`. */
  integers(shape, count, options) {
    return this.tensor(shape, { dtype: 'int64', value: () => this.below(count), ...options });
  }
}
