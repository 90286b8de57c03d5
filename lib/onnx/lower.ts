// Turns traces that match into one graph: a rule for each step, and a formula for each number that differs among them.

import type { Tensor, TypedArray } from '../core/index.js';
import { describeSizes } from './compare.js';
import { explain, type Term } from './formulas.js';
import { Graph } from './graph.js';
import { Refusal, Unsupported } from './refusal.js';
import { applyRule } from './rules/index.js';
import type { Port, Sizes } from './signature.js';
import { Slot, type Step, type Trace } from './trace.js';
import { Value } from './value.js';

/** A formula is sought among this many sizes, the latest that JS asked for. */
const MOST_SIZES = 8;

const isSame = (values: readonly number[]): boolean =>
  values.every((value) => value === values[0] || Object.is(value, values[0]));

/** An input or an output as the file declares it. A dim is a size, the name of an axis, or unknown. */
export interface Declaration extends Pick<Value, 'name' | 'dtype'> {
  shape: (number | string | null)[];
}

export class Lowering {
  readonly graph: Graph;
  readonly inputs: Declaration[];
  readonly outputs: Declaration[];
  readonly #traces: readonly Trace[];
  readonly #values: Value[] = [];
  /** The dynamic sizes that JS has asked for so far, the latest last. Sizes that always agree are listed once. */
  readonly #sizes = new Map<string, Term>();

  constructor(
    traces: readonly Trace[],
    ports: { inputs: Port[]; outputs: Port[] },
    limits: Sizes,
    weightNames: ReadonlyMap<unknown, string>,
  ) {
    const [example] = (this.#traces = traces);
    const g = (this.graph = new Graph([...ports.inputs, ...ports.outputs].map(({ name }) => name)));
    const measured = example.steps.map(() => new Set<number>());
    for (const { id, before } of traces.flatMap((trace) => trace.measured)) measured[before]?.add(id);

    for (const [index, { op, args, results }] of example.steps.entries()) {
      measured[index].forEach((id) => this.#noteSizes(id));
      const [source] = args;
      if (op === 'input') this.#define(results, [ports.inputs[source as number].name]);
      else if (op === 'weight' || op === 'constant') {
        const { dtype, shape } = results[0];
        const read = () => (op === 'weight' ? (source as Tensor).toTypedArray() : (source as TypedArray));
        this.#define(results, [g.initializer({ name: weightNames.get(source), dtype, shape, read })]);
      } else this.#lower(index);
    }

    this.inputs = ports.inputs.map((port, id) => this.#declare(port, id));
    this.outputs = ports.outputs.map((port, i) => this.#declare(port, example.outputs[i].slot.id));
    const zero = this.#zeroWithin(limits, ports.inputs);
    for (const [i, { slot }] of example.outputs.entries()) {
      const [value, { name }] = [this.#values[slot.id], ports.outputs[i]];
      const checked = zero ? g.reshape(value, g.op('Add', [g.op('Shape', [value]), zero])) : value.name;
      g.nodes.push({ type: 'Identity', name, inputs: [checked], outputs: [name], attributes: {} });
    }
    g.prune(ports.outputs.map(({ name }) => name));
  }

  /** A dim's size in each trace. */
  #sizesOf(id: number, dim: number): number[] {
    return this.#traces.map(({ slots }) => slots[id].shape[dim]);
  }

  #shapeOf({ id, shape }: Slot): (number | null)[] {
    return shape.map((size, dim) => (isSame(this.#sizesOf(id, dim)) ? size : null));
  }

  #define(slots: Slot[], names: string[], origin?: Value['origin']): void {
    slots.forEach(
      (slot, i) => (this.#values[slot.id] = new Value(names[i], slot.dtype, this.#shapeOf(slot), false, origin)),
    );
  }

  #noteSizes(id: number): void {
    const value = this.#values[id];
    for (const [dim, size] of value.shape.entries()) {
      if (size !== null) continue;
      const values = this.#sizesOf(id, dim);
      this.#sizes.delete(values.join());
      this.#sizes.set(values.join(), { values, build: (g) => g.dim(value, dim) });
    }
  }

  #lower(index: number): void {
    const step = this.#traces[0].steps[index];
    const args = this.#merge(
      step,
      this.#traces.map(({ steps }) => steps[index].args),
    ) as unknown[];
    this.graph.results = step.results.map((slot) => ({ dtype: slot.dtype, shape: this.#shapeOf(slot) }));
    try {
      this.#define(step.results, applyRule(this.graph, step.op, args), { op: step.op, args });
    } catch (error) {
      throw error instanceof Unsupported ? new Refusal(`cannot export ${step.op} ${error.message}`, step.site) : error;
    }
  }

  /** From an argument as each trace has it, to the argument that a rule gets. */
  #merge(step: Step, versions: readonly unknown[]): unknown {
    const [first] = versions;
    if (first instanceof Slot) return this.#values[first.id];
    if (Array.isArray(first))
      return first.map((_, i) =>
        this.#merge(
          step,
          versions.map((list) => (list as unknown[])[i]),
        ),
      );
    const numbers = versions as number[];
    if (typeof first !== 'number' || isSame(numbers)) return first;
    const formula = explain(numbers, [...this.#sizes.values()].reverse().slice(0, MOST_SIZES));
    if (formula) return formula.build(this.graph);

    const shown = [0, numbers.findIndex((number) => !isSame([number, first]))];
    const seen = shown.map(
      (i) => `${numbers[i]}${this.#traces[i].sizes.size ? ` at ${describeSizes(this.#traces[i].sizes)}` : ''}`,
    );
    const remedy = 'Compute it with tensors, or keep the axis fixed, or bound it with maxSizes';
    throw new Refusal(
      `${step.op} gets a number that follows from no size: ${seen.join(', and then ')}`,
      step.site,
      remedy,
    );
  }

  #declare({ name, axes }: Port, id: number): Declaration {
    const { dtype, shape } = this.#values[id];
    const axisLike = (dim: number): string | undefined =>
      [...this.#traces[0].sizes.keys()].find((axis) =>
        this.#traces.every(({ sizes, slots }) => sizes.get(axis) === slots[id].shape[dim]),
      );
    // A runtime takes dims of one name to have one size, so an output cannot claim the name of an input's axis.
    const given = (dim: number): string | undefined => (this.#traces[0].sizes.has(axes[dim]!) ? undefined : axes[dim]);
    return { name, dtype, shape: shape.map((size, dim) => size ?? given(dim) ?? axisLike(dim) ?? null) };
  }

  /** A 0, and a failure if an axis is over its limit. ONNX has no assertion, but runtimes name the node that fails. */
  #zeroWithin(limits: Sizes, inputs: Port[]): string | undefined {
    const g = this.graph;
    const zeros = [...limits].map(([axis, limit]) => {
      const id = inputs.findIndex(({ axes }) => axes.includes(axis));
      const size = g.as(g.dim(this.#values[id], inputs[id].axes.indexOf(axis)), 'int64');
      const zero = g.op('Gather', [g.list([0]), g.cast(g.op('Greater', [size, g.as(limit, 'int64')]), 'int64')]);
      g.nodes.at(-1)!.name = `${axis} must be at most ${limit}: export again with a larger maxSizes`;
      return zero;
    });
    return zeros.length === 0 ? undefined : zeros.reduce((a, b) => g.op('Add', [a, b]));
  }
}
