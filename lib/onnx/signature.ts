// A graph's inputs and outputs: where they lie in a call and in its result, their names, and their dynamic axes.

import { arange, Tensor } from '../core/index.js';
import { describeValue, didYouMean, isPlainObject } from '../core/options.js';
import { check, formatShape, record, size, type Rule } from '../core/rules.js';
import type { OnnxOptions } from './options.js';
import { OP, Refusal } from './refusal.js';

/** A size for each dynamic axis, by the axis's name. */
export type Sizes = ReadonlyMap<string, number>;

/** A tensor in a call or a result, and its key if an object holds it. */
export interface Leaf {
  tensor: Tensor;
  key: string | undefined;
}

export interface Port {
  name: string;
  /** For each dim, the name of its dynamic axis. */
  axes: (string | undefined)[];
}

export const aName: Rule = { needs: 'a name', accepts: (value) => typeof value === 'string' && value !== '' };

/** Rebuilds arrays and plain objects, with `change` applied to all else. */
function mapLeaves(value: unknown, change: (leaf: unknown, key?: string) => unknown, key?: string): unknown {
  if (Array.isArray(value)) return value.map((item) => mapLeaves(item, change));
  if (!isPlainObject(value)) return change(value, key);
  return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, mapLeaves(item, change, name)]));
}

export function outputsOf(result: unknown): Leaf[] {
  const leaves: Leaf[] = [];
  mapLeaves(result, (leaf, key) => {
    if (leaf instanceof Tensor) leaves.push({ tensor: leaf, key });
    else if (leaf !== undefined && leaf !== null) {
      throw new Refusal(`the model must return tensors, alone or in arrays and objects, got ${describeValue(leaf)}`);
    }
  });
  if (leaves.length === 0) throw new Refusal('the model must return a tensor, got none');
  return leaves;
}

type Side = 'input' | 'output';
type Described = { key: string | undefined; dims: number };

export function portsOf(side: Side, leaves: Described[], options: OnnxOptions, taken: string[] = []): Port[] {
  const given = options[`${side}Names`];
  if (given && given.length !== leaves.length) {
    throw new Refusal(`${side}Names needs a name for each of ${leaves.length} tensors, got ${given.length}`);
  }
  const used = new Set(taken);
  return leaves.map(({ key, dims }, i) => {
    let name = given?.[i] ?? (key || side);
    if (given && used.has(name)) throw new Refusal(`each input and output needs its own name, got '${name}' twice`);
    for (let count = 1; used.has(name); count++) name = `${key || side}${count}`;
    used.add(name);
    return { name, axes: axesOf(name, dims, options.dynamicAxes ?? {}) };
  });
}

function axesOf(name: string, dims: number, all: NonNullable<OnnxOptions['dynamicAxes']>): Port['axes'] {
  const axes = Array<string | undefined>(dims).fill(undefined);
  if (!Object.hasOwn(all, name)) return axes;
  const label = `dynamicAxes.${name}`;
  const anObject = { ...record, needs: "an object such as { 0: 'batch' }" };
  for (const [key, axis] of Object.entries(check(OP, label, all[name], anObject))) {
    const dim = /^-?\d+$/.test(key) ? Number(key) : NaN;
    if (!(dim >= -dims && dim < dims)) throw new Refusal(`${label} needs some of its ${dims} dims, got ${key}`);
    axes[dim < 0 ? dim + dims : dim] = check(OP, `${label}[${key}]`, axis, aName);
  }
  return axes;
}

export function checkKnown(option: string, given: object | undefined, kind: string, known: string[]): void {
  const unknown = Object.keys(given ?? {}).find((name) => !known.includes(name));
  if (unknown === undefined) return;
  const choices = `${didYouMean(unknown, known)} There are: ${known.join(', ') || 'none'}`;
  throw new Refusal(`${option} names '${unknown}', which is no ${kind}.${choices}`);
}

/** The example call, which can be made again at other sizes. */
export class Example {
  readonly ports: Port[];
  readonly sizes = new Map<string, number>();
  readonly maxSizes: Sizes;
  readonly #args: readonly unknown[];

  constructor(args: readonly unknown[], options: OnnxOptions) {
    const leaves: Leaf[] = [];
    mapLeaves(args, (leaf, key) => leaf instanceof Tensor && leaves.push({ tensor: leaf, key }));
    if (leaves.length === 0) throw new Refusal('exampleInputs must hold a tensor, got none');
    this.#args = args;
    const described = leaves.map(({ tensor, key }) => ({ key, dims: tensor.dims }));
    this.ports = portsOf('input', described, options);
    this.ports.forEach((port, i) => this.#noteSizes(port, leaves[i].tensor.shape));

    checkKnown('maxSizes', options.maxSizes, 'dynamic axis', [...this.sizes.keys()]);
    this.maxSizes = new Map(Object.entries(options.maxSizes ?? {}));
    for (const [axis, most] of this.maxSizes) {
      if (check(OP, `maxSizes.${axis}`, most, size) >= this.sizes.get(axis)!) continue;
      throw new Refusal(`maxSizes.${axis} must be at least the example's ${this.sizes.get(axis)}, got ${most}`);
    }
  }

  #noteSizes({ name, axes }: Port, shape: number[]): void {
    for (const [dim, axis] of axes.entries()) {
      if (axis === undefined) continue;
      const known = this.sizes.get(axis) ?? shape[dim];
      if (known === 0 || known !== shape[dim]) {
        const needs = known === 0 ? 'a size of 1 or more' : `one size, which is ${known} elsewhere`;
        throw new Refusal(`the axis '${axis}' needs ${needs}, got ${formatShape(shape)} for '${name}'`);
      }
      this.sizes.set(axis, known);
    }
  }

  /** The arguments, and the tensors in them. Those are copies, cut short or repeated so that ids stay valid. */
  at(sizes: Sizes): { args: unknown[]; inputs: Tensor[] } {
    const inputs: Tensor[] = [];
    const resize = (x: Tensor, axis: string | undefined, dim: number): Tensor =>
      axis === undefined
        ? x
        : x.indexSelect(dim, arange(sizes.get(axis)!, { device: x.device }).remainder(x.shape[dim]));
    const args = mapLeaves(this.#args, (leaf) => {
      if (!(leaf instanceof Tensor)) return leaf;
      inputs.push(new Tensor(this.ports[inputs.length].axes.reduce(resize, leaf.detach())));
      return inputs.at(-1);
    });
    return { args: args as unknown[], inputs };
  }
}
