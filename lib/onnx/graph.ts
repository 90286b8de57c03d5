// An ONNX graph as it is built, with arithmetic on sizes that are known now or only when it runs.

import type { DType, TypedArray } from '../core/index.js';
import { Unsupported } from './refusal.js';
import { fixed, isFloating, upTo, Value } from './value.js';

/** `TensorProto.DataType`. */
export const ELEMENT_TYPES = {
  float32: 1,
  uint8: 2,
  int32: 6,
  int64: 7,
  bool: 9,
  float16: 10,
  float64: 11,
  bfloat16: 16,
};

export type Size = number | bigint | Value;
export type Operand = Size | boolean;
/** A value, or the name of one that a rule has made on the way. */
export type Edge = Value | string;
/** A number is whole unless it is marked as a float. */
export type Attributes = Record<
  string,
  number | boolean | string | readonly number[] | { float: number } | { strings: string[] }
>;

export interface Node {
  type: string;
  name: string;
  inputs: string[];
  outputs: string[];
  attributes: Attributes;
}

export interface Initializer {
  name: string;
  dtype: DType;
  shape: readonly number[];
  /** Called as the file is written, so that a large model is not in memory twice. */
  read(): TypedArray;
}

const nameOf = (edge: Edge): string => (edge instanceof Value ? edge.name : edge);

function typed(values: readonly (number | bigint | boolean)[], dtype: DType): TypedArray {
  const whole = (value: number | bigint | boolean): bigint =>
    BigInt(typeof value === 'number' ? Math.trunc(value) : value);
  if (dtype === 'int64') return BigInt64Array.from(values, whole);
  if (dtype === 'bool') return Uint8Array.from(values, (value) => Number(Number(value) !== 0));
  const kind =
    dtype === 'uint8' ? Uint8Array : dtype === 'int32' ? Int32Array : dtype === 'float64' ? Float64Array : Float32Array;
  return new kind(values.map(Number));
}

export class Graph {
  nodes: Node[] = [];
  initializers: Initializer[] = [];
  /** The results of the step that is being added. */
  results: readonly Pick<Value, 'dtype' | 'shape'>[] = [];
  readonly #names: Set<string>;
  /** What has been made, by what it was made from. Layers share a mask or a shape through this. */
  readonly #made = new Map<string, string[]>();

  constructor(reserved: readonly string[]) {
    this.#names = new Set(reserved);
  }

  /** The dtype that the step gives. */
  get dtype(): DType {
    return this.results[0].dtype;
  }

  #freshName(stem: string, isNumbered = true): string {
    let name = isNumbered ? `${stem}_${this.#names.size}` : stem;
    while (this.#names.has(name)) name += '_';
    this.#names.add(name);
    return name;
  }

  #once(key: string, make: () => string[]): string[] {
    if (!this.#made.has(key)) this.#made.set(key, make());
    return this.#made.get(key)!;
  }

  /** A node with several outputs. An absent input is an optional one that is left out. */
  ops(type: string, given: readonly (Edge | null | undefined)[], attributes: Attributes, count: number): string[] {
    const inputs = given.map((edge) => nameOf(edge ?? ''));
    while (inputs.at(-1) === '') inputs.pop();
    return this.#once(JSON.stringify([type, inputs, attributes, count]), () => {
      const outputs = upTo(count).map(() => this.#freshName(type));
      this.nodes.push({ type, name: outputs[0], inputs, outputs, attributes });
      return outputs;
    });
  }

  op(type: string, inputs: readonly (Edge | null | undefined)[], attributes: Attributes = {}): string {
    return this.ops(type, inputs, attributes, 1)[0];
  }

  initializer({ name, ...rest }: Omit<Initializer, 'name'> & { name?: string }): string {
    this.initializers.push({ name: this.#freshName(name ?? 'constant', name === undefined), ...rest });
    return this.initializers.at(-1)!.name;
  }

  constant(values: readonly (number | bigint | boolean)[], dtype: DType, shape = [values.length]): string {
    // Only a runtime's own cast is sure to round as it should.
    if (dtype === 'float16') return this.cast(this.constant(values, 'float32', shape), dtype);
    const key = `${dtype} [${shape.join()}] ${values.map((value) => (Object.is(value, -0) ? '-0' : value)).join()}`;
    return this.#once(key, () => [this.initializer({ dtype, shape, read: () => typed(values, dtype) })])[0];
  }

  cast(edge: Edge, to: DType, from?: DType): string {
    if (from === to) return nameOf(edge);
    return this.op('Cast', [edge], { to: ELEMENT_TYPES[to] });
  }

  /** A tensor or a plain value, in `dtype`. */
  as(operand: Operand, dtype: DType): string {
    return operand instanceof Value ? this.cast(operand, dtype, operand.dtype) : this.constant([operand], dtype, []);
  }

  /** Refuses a tensor in place of a whole number, since a shape would then depend on values. */
  whole(size: Size): number | Value {
    return size instanceof Value && size.isNumber && !isFloating(size.dtype) ? size : fixed(size);
  }

  dim(x: Value, dim: number): number | Value {
    return x.shape.at(dim) ?? Value.number(this.op('Gather', [this.op('Shape', [x]), this.as(dim, 'int64')]));
  }

  sizes(x: Value): (number | Value)[] {
    return upTo(x.dims).map((dim) => this.dim(x, dim));
  }

  /** Sizes as one int64 tensor, which is how ONNX takes a shape or a list of axes. */
  list(given: readonly Size[]): string {
    const sizes = given.map((size) => this.whole(size));
    if (sizes.every((size) => typeof size === 'number')) return this.constant(sizes, 'int64');
    const parts = sizes.map((size) => (size instanceof Value ? this.unsqueeze(size, [0]) : this.list([size])));
    return parts.length === 1 ? parts[0] : this.op('Concat', parts, { axis: 0 });
  }

  arithmetic(type: Arithmetic, first: Size, second: Size): number | Value {
    const [a, b] = [this.whole(first), this.whole(second)];
    if (typeof a === 'number' && typeof b === 'number') return calculate(type, a, b);
    const neutral = type === 'Mul' ? 1 : type === 'Add' || type === 'Sub' ? 0 : undefined;
    if (b === neutral) return a;
    if (a === neutral && type !== 'Sub') return b;
    return Value.number(this.op(type, [this.as(a, 'int64'), this.as(b, 'int64')]));
  }

  floorDivide(dividend: Size, divisor: number): number | Value {
    if (!(dividend instanceof Value)) return Math.floor(fixed(dividend) / divisor);
    // Div rounds towards zero, and Mod has the sign of the divisor.
    const by = this.as(divisor, 'int64');
    return Value.number(this.op('Div', [this.op('Sub', [dividend, this.op('Mod', [dividend, by])]), by]));
  }

  /** The int64s from 0 up to `count`. */
  range(count: Size): string {
    return this.op(
      'Range',
      [0, this.whole(count), 1].map((bound) => this.as(bound, 'int64')),
    );
  }

  reshape(x: Edge, shape: readonly Size[] | string): string {
    return this.op('Reshape', [x, typeof shape === 'string' ? shape : this.list(shape)], { allowzero: 1 });
  }

  unsqueeze(x: Edge, axes: readonly number[]): string {
    return axes.length === 0 ? nameOf(x) : this.op('Unsqueeze', [x, this.list(axes)]);
  }

  squeeze(x: Edge, axes: readonly number[]): string {
    return axes.length === 0 ? nameOf(x) : this.op('Squeeze', [x, this.list(axes)]);
  }

  slice(x: Edge, axis: number, start: Size, end: Size, step: Size = 1): string {
    return this.op('Slice', [x, ...[start, end, axis, step].map((setting) => this.list([setting]))]);
  }

  /** Drops all that `outputs` do not need. */
  prune(outputs: readonly string[]): void {
    const needed = new Set(outputs);
    const isNeeded = (node: Node): boolean => node.outputs.some((name) => needed.has(name));
    for (const node of this.nodes.toReversed()) if (isNeeded(node)) node.inputs.forEach((name) => needed.add(name));
    this.nodes = this.nodes.filter(isNeeded);
    this.initializers = this.initializers.filter(({ name }) => needed.has(name));
  }
}

export type Arithmetic = 'Add' | 'Sub' | 'Mul' | 'Min' | 'Max';

export function calculate(type: Arithmetic, a: number, b: number): number {
  return { Add: a + b, Sub: a - b, Mul: a * b, Min: Math.min(a, b), Max: Math.max(a, b) }[type];
}

/** For a choice that a rule does not know, such as a mode that came after it. */
export function unsupported(setting: string): never {
  throw new Unsupported(`with ${setting}`);
}
