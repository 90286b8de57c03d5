// Explains a number that changes from trace to trace as a formula of sizes. A formula's few constants are fixed by some
// traces, and it must then give the number in all the others.

import { type Arithmetic, calculate, type Graph, type Size } from './graph.js';
import { Value } from './value.js';

/** A quantity: what it was in each trace, and how the graph computes it. */
export interface Term {
  values: readonly number[];
  build(g: Graph): Size;
}

/** Products of more sizes are so many that one could fit by chance. */
const MOST_FACTORS = 3;
const [MOST_MULTIPLIER, MOST_DIVISOR] = [9, 64];

const agree = (a: readonly number[], b: readonly number[]): boolean => a.every((value, i) => value === b[i]);
const gcd = (a: number, b: number): number => (b === 0 ? Math.abs(a) : gcd(b, a % b));

function combine(type: Arithmetic, a: Term, b: Term | number): Term {
  return {
    values: a.values.map((value, i) => calculate(type, value, typeof b === 'number' ? b : b.values[i])),
    build: (g) => g.arithmetic(type, a.build(g), typeof b === 'number' ? b : b.build(g)),
  };
}

function* products(sizes: readonly Term[], factors: number, from = 0): Generator<Term> {
  for (let i = from; i < sizes.length; i++) {
    if (factors === 1) yield sizes[i];
    else for (const rest of products(sizes, factors - 1, i)) yield combine('Mul', sizes[i], rest);
  }
}

/** `a * x + b`, through the first two traces in which `x` differs. */
function line(target: readonly number[], x: Term): Term | undefined {
  const other = x.values.findIndex((value) => value !== x.values[0]);
  const slope = (target[other] - target[0]) / (x.values[other] - x.values[0]);
  if (!Number.isInteger(slope)) return undefined;
  return combine('Add', combine('Mul', x, slope), target[0] - slope * x.values[0]);
}

/** `k * floor((a * x + c) / d) + b`, if the traces leave `c` no choice. */
function* staircases(target: readonly number[], x: Term): Generator<Term> {
  const rise = target.reduce((common, value) => gcd(common, value - target[0]), 0);
  for (const height of rise === 0 ? [] : [rise, -rise]) {
    const stairs = target.map((value) => (value - target[0]) / height);
    for (let divisor = 2; divisor <= MOST_DIVISOR; divisor++) {
      for (let multiplier = 1; multiplier <= MOST_MULTIPLIER; multiplier++) {
        const offsets = stairs.map((stair, i) => stair * divisor - multiplier * x.values[i]);
        const offset = Math.max(...offsets);
        if (offset !== Math.min(...offsets) + divisor - 1) continue;
        const dividend = combine('Add', combine('Mul', x, multiplier), offset);
        const quotient: Term = { values: stairs, build: (g) => g.floorDivide(dividend.build(g), divisor) };
        yield combine('Add', combine('Mul', quotient, height), target[0]);
      }
    }
  }
}

/** The simplest first. */
function* wholeFormulas(target: readonly number[], sizes: readonly Term[]): Generator<Term | undefined> {
  yield* sizes;
  for (let factors = 1; factors <= MOST_FACTORS; factors++)
    for (const x of products(sizes, factors)) yield line(target, x);
  for (const [i, x] of sizes.entries()) {
    yield combine('Min', x, Math.max(...target));
    yield combine('Max', x, Math.min(...target));
    for (const y of sizes.slice(i + 1)) {
      for (const type of ['Add', 'Sub', 'Min', 'Max'] as const) yield line(target, combine(type, x, y));
    }
  }
  for (const x of sizes) {
    yield* staircases(target, x);
    // With the size added or taken away, they are remainders, and paddings up to a multiple.
    for (const sign of [1, -1]) {
      const rest = target.map((value, i) => value - sign * x.values[i]);
      for (const stairs of staircases(rest, x)) yield combine('Add', stairs, combine('Mul', x, sign));
    }
  }
}

/** `k * x ** power`, such as a mean's `1 / count` or attention's `1 / sqrt(width)`. */
function scaledPower(target: readonly number[], x: Term, power: number): Term | undefined {
  const at = x.values.findIndex((value) => value > 0);
  const factor = target[at] / x.values[at] ** power;
  const values = x.values.map((value) => factor * value ** power);
  const isNear = (value: number, i: number): boolean => value === target[i] || Math.abs(value / target[i] - 1) < 1e-12;
  if (!values.every(isNear)) return undefined;
  const build = (g: Graph): Value => {
    const raised = g.op('Pow', [g.as(x.build(g), 'float32'), g.as(power, 'float32')]);
    return Value.number(g.op('Mul', [raised, g.as(factor, 'float32')]), 'float32');
  };
  return { values: target, build };
}

function* fractionalFormulas(target: readonly number[], sizes: readonly Term[]): Generator<Term | undefined> {
  for (let factors = 1; factors <= MOST_FACTORS; factors++) {
    for (const x of products(sizes, factors)) {
      for (const shift of [0, -1, 1]) {
        for (const power of [1, -1, 0.5, -0.5]) yield scaledPower(target, combine('Add', x, shift), power);
      }
    }
  }
}

/** A formula of `sizes` that gives `target` in every trace. Of sizes that would do alike, it takes the first. */
export function explain(target: readonly number[], sizes: readonly Term[]): Term | undefined {
  const formulas = target.every(Number.isSafeInteger)
    ? wholeFormulas(target, sizes)
    : fractionalFormulas(target, sizes);
  for (const formula of formulas) if (formula && agree(formula.values, target)) return formula;
  return undefined;
}
