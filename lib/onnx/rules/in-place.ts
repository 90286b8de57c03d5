// Writes in place. Each rule gives the tensor's new value, and views.ts sees that later ops read that.

import type { Edge, Graph, Operand } from '../graph.js';
import { Value } from '../value.js';
import { ELEMENTWISE } from './elementwise.js';
import { sliced } from './indexing.js';
import type { Rules } from './rule.js';

/** A value may have more dims than its destination, if they are of size 1. */
const fill = (g: Graph, x: Value, value: Operand): string =>
  g.reshape(g.op('Expand', [g.as(value, x.dtype), g.op('Shape', [x])]), g.op('Shape', [x]));

/** Each element's number, in row-major order. */
const positions = (g: Graph, x: Value): string =>
  g.reshape(g.range(Value.number(g.op('Size', [x]))), g.op('Shape', [x]));

/** `x` with `value` at the elements that `places` numbers. */
function put(g: Graph, x: Value, places: Edge, value: Operand): string {
  const values = g.op('Expand', [g.as(value, x.dtype), g.op('Shape', [places])]);
  const flat = [x, places, values].map((edge) => g.reshape(edge, [-1]));
  return g.reshape(g.op('ScatterElements', flat), g.op('Shape', [x]));
}

export const IN_PLACE = {
  add_: ELEMENTWISE.add,
  sub_: ELEMENTWISE.sub,
  mul_: ELEMENTWISE.mul,
  div_: ELEMENTWISE.div,
  clamp_: ELEMENTWISE.clamp,
  relu_: ELEMENTWISE.relu,
  leakyRelu_: ELEMENTWISE.leakyRelu,
  copy_: fill,
  fill_: fill,
  set: (g, x, index, value) => put(g, x, sliced(g, positions(g, x), index), value),
} satisfies Rules;

export const THROUGH_VIEWS = { positions, put };
