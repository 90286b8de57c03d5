// Naive float64 versions of the ops, on `{ shape, data }` in row-major order.
import { offsets, pick, sizeOf, stridesOf } from './samples.mjs';

export const sum = (values) => values.reduce((a, b) => a + b, 0);
export const max = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);

/** Where each element of `shape` is read from in a tensor of shape `from` that broadcasts to it. */
function sources(from, shape) {
  const strides = stridesOf(from).map((stride, dim) => (from[dim] === 1 ? 0 : stride));
  return offsets(shape, [...Array(shape.length - from.length).fill(0), ...strides]);
}

export const broadcast = (x, shape) => pick(x.data, sources(x.shape, shape));

/** The gradient of `broadcast`. */
export function sumTo(from, shape, data) {
  const sums = new Float64Array(sizeOf(from));
  sources(from, shape).forEach((source, i) => (sums[source] += data[i]));
  return sums;
}

/** For each index of the other dims, the positions of the elements along `dims`. */
export function lanes(shape, dims) {
  const strides = stridesOf(shape);
  const walk = (inside) =>
    offsets(
      shape.map((size, dim) => (dims.includes(dim) === inside ? size : 1)),
      strides,
    );
  const along = [...walk(true)];
  return Array.from(walk(false), (start) => along.map((offset) => start + offset));
}

export const reduce = (x, dims, fold) => lanes(x.shape, dims).map((lane) => fold(pick(x.data, lane)));

/** Replaces each lane's values with `change(values)`. */
export function mapLanes(x, dims, change) {
  const result = new Float64Array(x.data.length);
  for (const lane of lanes(x.shape, dims)) change(pick(x.data, lane)).forEach((value, i) => (result[lane[i]] = value));
  return result;
}

export function logSoftmax(values) {
  const largest = max(values);
  const log = Math.log(sum(values.map((value) => Math.exp(value - largest))));
  return values.map((value) => value - largest - log);
}

export function standardize(values, eps, centred = true) {
  const mean = centred ? sum(values) / values.length : 0;
  const std = Math.sqrt(sum(values.map((value) => (value - mean) ** 2)) / values.length + eps);
  return values.map((value) => (value - mean) / std);
}

export function matmul(a, b, batch) {
  const [[m, k], n] = [a.shape.slice(-2), b.shape.at(-1)];
  const [left, right] = [broadcast(a, [...batch, m, k]), broadcast(b, [...batch, k, n])];
  const result = new Float64Array(sizeOf(batch) * m * n);
  for (let row = 0; row < sizeOf(batch) * m; row++) {
    const matrix = Math.floor(row / m) * k * n;
    for (let i = 0; i < k; i++) {
      for (let j = 0; j < n; j++) result[row * n + j] += left[row * k + i] * right[matrix + i * n + j];
    }
  }
  return result;
}

/** For each output pixel, the `[tap, pixel]` pairs that lie inside the image. */
export function windows([height, width], [rows, columns], { size, stride, padding, dilation }) {
  return Array.from({ length: rows * columns }, (_, at) => {
    const inside = [];
    for (let tap = 0; tap < size[0] * size[1]; tap++) {
      const h = Math.floor(at / columns) * stride[0] - padding[0] + Math.floor(tap / size[1]) * dilation[0];
      const w = (at % columns) * stride[1] - padding[1] + (tap % size[1]) * dilation[1];
      if (h >= 0 && h < height && w >= 0 && w < width) inside.push([tap, h * width + w]);
    }
    return inside;
  });
}

export function conv2d(x, weight, bias, groups, covered) {
  const [[samples, channels], [filters, depth]] = [x.shape, weight.shape];
  const [pixels, taps] = [x, weight].map(({ shape }) => shape[2] * shape[3]);
  const result = [];
  for (let n = 0; n < samples; n++) {
    for (let filter = 0; filter < filters; filter++) {
      const first = n * channels + Math.floor(filter / (filters / groups)) * depth;
      for (const window of covered) {
        let total = bias.data[filter];
        for (const [tap, pixel] of window) {
          for (let c = 0; c < depth; c++) {
            total += x.data[(first + c) * pixels + pixel] * weight.data[(filter * depth + c) * taps + tap];
          }
        }
        result.push(total);
      }
    }
  }
  return result;
}

export function pool(x, covered, fold) {
  const planes = lanes(x.shape, [2, 3]);
  return planes.flatMap((plane) => covered.map((window) => fold(window.map(([, pixel]) => x.data[plane[pixel]]))));
}

/** `attends(query, key)` says which scores count. */
export function attention(q, k, v, attends) {
  const [[batch, heads, queries, depth], [, kvHeads, keys, width]] = [q.shape, v.shape];
  const result = new Float64Array(batch * heads * queries * width);
  for (let row = 0; row < batch * heads * queries; row++) {
    const firstKey = Math.floor(row / queries / (heads / kvHeads)) * keys;
    const seen = Array.from({ length: keys }, (_, key) => key).filter((key) => attends(row % queries, key));
    const scores = seen.map((key) => {
      let dot = 0;
      for (let i = 0; i < depth; i++) dot += q.data[row * depth + i] * k.data[(firstKey + key) * depth + i];
      return dot / Math.sqrt(depth);
    });
    logSoftmax(scores).forEach((log, nth) => {
      const weight = Math.exp(log);
      for (let i = 0; i < width; i++) result[row * width + i] += weight * v.data[(firstKey + seen[nth]) * width + i];
    });
  }
  return result;
}
