// A back end in plain TypeScript, with the three kernels that training needs most: map, reduce and matmul.
// It takes float32 work. For anything else it returns false, and Weft runs that launch on the CPU.

import type { Backend, Launch, Program, TensorView } from '@weft-ml/framework';

type View = TensorView<ArrayBuffer>;
type Elementwise = Launch<'map' | 'reduce', ArrayBuffer>;

// prettier-ignore
const OPERATIONS: Partial<Record<string, (a: number, b: number, c: number) => number>> = {
  neg: (a) => -a, abs: Math.abs, floor: Math.floor, sqrt: Math.sqrt, exp: Math.exp, log: Math.log, tanh: Math.tanh,
  add: (a, b) => a + b, sub: (a, b) => a - b, mul: (a, b) => a * b, div: (a, b) => a / b,
  max: (a, b) => Math.max(a, b), min: (a, b) => Math.min(a, b),
  eq: (a, b) => +(a === b), ne: (a, b) => +(a !== b), lt: (a, b) => +(a < b), le: (a, b) => +(a <= b),
  select: (a, b, c) => (a !== 0 ? b : c),
};

const isFloat32 = (operand: View | number | bigint | null): boolean =>
  operand === null || typeof operand !== 'object' || operand.dtype === 'float32';

const isKnown = ({ compute, nodes }: Program): boolean =>
  compute === 'float32' && nodes.every(({ op }) => op === 'input' || op === 'constant' || op in OPERATIONS);

/** Where each element of `shape` lies in a buffer, in row-major order. */
function places(shape: number[], strides: number[], offset: number): number[] {
  const along = (found: number[], size: number, dim: number): number[] =>
    found.flatMap((start) => Array.from({ length: size }, (_, i) => start + i * strides[dim]));
  return shape.reduce(along, [offset]);
}

function read({ buffer, shape, strides, offset }: View): Float32Array {
  const memory = new Float32Array(buffer);
  return Float32Array.from(places(shape, strides, offset), (place) => memory[place]);
}

function write({ buffer, shape, strides, offset }: View, values: ArrayLike<number>): void {
  const memory = new Float32Array(buffer);
  places(shape, strides, offset).forEach((place, i) => (memory[place] = values[i]));
}

/** Runs a program one node at a time, each over all the elements. */
function evaluate({ program, shape, inputs }: Elementwise): Float32Array[] {
  const blank = (): Float32Array => new Float32Array(shape.reduce((a, b) => a * b, 1));
  const values: Float32Array[] = [];
  for (const node of program.nodes) {
    if ('args' in node) {
      const [a, b = a, c = a] = node.args.map((index) => values[index]);
      const operation = OPERATIONS[node.op]!;
      values.push(a.map((first, i) => operation(first, b[i], c[i])));
    } else {
      const source = node.op === 'input' ? inputs[node.index] : node.op === 'constant' ? node.value : NaN;
      values.push(typeof source === 'object' ? read(source) : blank().fill(Number(source)));
    }
  }
  return program.outputs.map((index) => values[index]);
}

export const plainBackend: Backend<ArrayBuffer> = {
  protocol: 1,
  allocate: (bytes) => new ArrayBuffer(bytes),
  free: () => {},
  read: (buffer, offset, length) => new Uint8Array(buffer, offset, length),
  write: (buffer, offset, bytes) => new Uint8Array(buffer).set(bytes, offset),
  kernels: {
    map(launch) {
      if (!isKnown(launch.program) || ![...launch.inputs, ...launch.outputs].every(isFloat32)) return false;
      evaluate(launch).forEach((values, i) => write(launch.outputs[i], values));
    },

    reduce(launch) {
      const { op, program, inputs, shape, dims, out } = launch;
      if (op !== 'sum' || !isKnown(program) || ![...inputs, out].every(isFloat32)) return false;
      const totals = new Map(places(out.shape, out.strides, out.offset).map((place) => [place, 0]));
      // With a stride of 0 on the reduced dims, each element lands on its total.
      const strides = out.strides.map((stride, dim) => (dims.includes(dim) ? 0 : stride));
      const [values] = evaluate(launch);
      places(shape, strides, out.offset).forEach((place, i) => totals.set(place, totals.get(place)! + values[i]));
      write(out, [...totals.values()]);
    },

    matmul({ a, b, bias, out, accumulate }) {
      if (![a, b, bias, out].every(isFloat32)) return false;
      const [[m, k], n] = [a.shape.slice(-2), b.shape.at(-1)!];
      const [left, right, start] = [read(a), read(b), bias && read(bias)];
      const results = read(out).map((before, i) => {
        const [row, column] = [Math.floor(i / n), i % n];
        const matrix = Math.floor(row / m) * k * n;
        let total = (accumulate ? before : 0) + (start?.[column] ?? 0);
        for (let step = 0; step < k; step++) total += left[row * k + step] * right[matrix + step * n + column];
        return total;
      });
      write(out, results);
    },
  },
};
