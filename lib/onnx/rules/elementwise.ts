// Ops on each element. ONNX broadcasts as Weft does, but promotes no dtype, so each operand is cast first.

import { type DType, DTYPES } from '../../core/dtype.js';
import type { Graph, Operand } from '../graph.js';
import { fixed, isFloating, roomy, Value } from '../value.js';
import type { Rules } from './rule.js';

/** Adds a node, with numbers as constants of the dtype that is being computed in. */
type Emit = ((type: string, ...inputs: (string | number)[]) => string) & { dtype: DType; g: Graph };
type Formula = (op: Emit, ...operands: string[]) => string;

function emitter(g: Graph, dtype: DType): Emit {
  const edge = (input: string | number): string => (typeof input === 'number' ? g.as(input, dtype) : input);
  return Object.assign((type: string, ...inputs: (string | number)[]) => g.op(type, inputs.map(edge)), { dtype, g });
}

const formulaOf = (given: Formula | string): Formula =>
  typeof given === 'string' ? (op, ...operands) => op(given, ...operands) : given;

/** PyTorch's rule: a tensor with dims outranks one without, which outranks a number. Integers need no more than int64. */
export function promoted(operands: readonly Operand[]): DType {
  const floats = operands.filter((x): x is Value => x instanceof Value && !x.isNumber && isFloating(x.dtype));
  const leaders = floats.some((x) => x.dims > 0) ? floats.filter((x) => x.dims > 0) : floats;
  if (leaders.length > 0) return DTYPES.findLast((dtype) => leaders.some((x) => x.dtype === dtype))!;
  const isFraction = (x: Operand) =>
    x instanceof Value ? isFloating(x.dtype) : typeof x === 'number' && !Number.isSafeInteger(x);
  return operands.some(isFraction) ? 'float32' : 'int64';
}

/** An op that computes in the dtype of its result. */
function computing(formula: Formula | string) {
  return (g: Graph, ...operands: Operand[]): string => {
    const dtype = roomy(g.dtype);
    const result = formulaOf(formula)(emitter(g, dtype), ...operands.map((operand) => g.as(operand, dtype)));
    return g.cast(result, g.dtype, dtype);
  };
}

/** An op that gives bools. It computes in `dtypeOf` its operands. */
function testing(formula: Formula | string, dtypeOf: (operands: Operand[]) => DType = promoted) {
  return (g: Graph, ...operands: Operand[]): string => {
    const dtype = dtypeOf(operands);
    return formulaOf(formula)(emitter(g, dtype), ...operands.map((operand) => g.as(operand, dtype)));
  };
}

const logical = (type: string) => testing(type, () => 'bool');
const classifying = (formula: Formula | string) =>
  testing(formula, (operands) => (promoted(operands) === 'float64' ? 'float64' : 'float32'));
/** Integers are whole already. */
const rounding = (formula: Formula | string) =>
  computing((op, x) => (isFloating(op.dtype) ? formulaOf(formula)(op, x) : x));

const truncate: Formula = (op, x) => op('Where', op('Less', x, 0), op('Ceil', x), op('Floor', x));

/** Float remainders in ONNX have the sign of the dividend. This gives one, and whether the divisor's sign differs. */
function truncatedRemainder(op: Emit, a: string, b: string): [rest: string, isOpposite: string] {
  const rest = op.g.op('Mod', [a, b], { fmod: 1 });
  return [rest, op('Less', op('Mul', op('Sign', rest), op('Sign', b)), 0)];
}

const remainder: Formula = (op, a, b) => {
  if (!isFloating(op.dtype)) return op('Mod', a, b);
  const [rest, isOpposite] = truncatedRemainder(op, a, b);
  return op('Where', isOpposite, op('Add', rest, b), rest);
};

const floorDivide: Formula = (op, a, b) => {
  if (!isFloating(op.dtype)) return op('Div', op('Sub', a, op('Mod', a, b)), b);
  const [rest, isOpposite] = truncatedRemainder(op, a, b);
  const floored = op('Sub', op('Round', op('Div', op('Sub', a, rest), b)), op('Where', isOpposite, 1, 0));
  return op('Where', op('Equal', b, 0), op('Div', a, b), floored);
};

/** The rounding of `1 + x` is taken back out, which keeps small results accurate. */
const log1p: Formula = (op, x) => {
  const sum = op('Add', x, 1);
  const lost = op('Div', op('Sub', op('Sub', sum, 1), x), sum);
  return op('Sub', op('Log', sum), op('Where', op('Less', op('Abs', x), 0.5), lost, 0));
};

/** The reciprocal tells -0 from 0. */
const isNegative: Formula = (op, x) => op('Or', op('Less', x, 0), op('Less', op('Reciprocal', x), 0));
const signOf: Formula = (op, x) => op('Where', isNegative(op, x), -1, 1);

/** The longer side is taken out, so that no square overflows. */
const hypot: Formula = (op, a, b) => {
  const sides = [op('Abs', a), op('Abs', b)];
  const [long, short] = [op('Max', ...sides), op('Min', ...sides)];
  const ratio = op('Where', op('Equal', long, short), 1, op('Div', short, long));
  const length = op('Mul', long, op('Sqrt', op('Add', op('Mul', ratio, ratio), 1)));
  return op('Where', op('Or', ...sides.map((side) => op('Equal', side, Infinity))), Infinity, length);
};

const atan2: Formula = (op, y, x) => {
  const [rise, run] = [op('Abs', y), op('Abs', x)];
  const slope = op('Where', op('Equal', rise, run), op('Sign', rise), op('Div', rise, run));
  const angle = op('Atan', slope);
  return op('Mul', signOf(op, y), op('Where', isNegative(op, x), op('Sub', Math.PI, angle), angle));
};

/** `then` where a bool tensor is true, and else `otherwise`, in the dtype of the result. */
function choose(g: Graph, condition: Value, then: Operand, otherwise: Operand): string {
  const inResult = (x: Operand): Operand => (g.dtype === 'bool' ? new Value(g.as(x, 'bool'), 'bool', []) : x);
  return computing((op, a, b) => op('Where', condition.name, a, b))(g, inResult(then), inResult(otherwise));
}

export const ELEMENTWISE = {
  add: computing('Add'),
  sub: computing('Sub'),
  mul: computing('Mul'),
  div: computing('Div'),
  pow: computing('Pow'),
  maximum: computing('Max'),
  minimum: computing('Min'),
  remainder: computing(remainder),
  floorDivide: computing(floorDivide),
  fmod: computing((op, a, b) =>
    isFloating(op.dtype) ? truncatedRemainder(op, a, b)[0] : op('Sub', a, op('Mul', op('Div', a, b), b)),
  ),
  atan2: computing(atan2),
  hypot: computing(hypot),
  copysign: computing((op, a, b) => op('Mul', op('Abs', a), signOf(op, b))),
  logaddexp: computing((op, a, b) => {
    const gap = op('Where', op('Equal', a, b), 0, op('Sub', op('Min', a, b), op('Max', a, b)));
    return op('Add', op('Max', a, b), op('Softplus', gap));
  }),
  xlogy: computing((op, x, y) =>
    op('Where', op('And', op('Equal', x, 0), op('Equal', y, y)), 0, op('Mul', x, op('Log', y))),
  ),
  bitwiseAnd: computing('BitwiseAnd'),
  bitwiseOr: computing('BitwiseOr'),
  bitwiseXor: computing('BitwiseXor'),
  bitwiseNot: (g, x) => g.op(x.dtype === 'bool' ? 'Not' : 'BitwiseNot', [x]),

  abs: computing('Abs'),
  neg: computing('Neg'),
  sign: computing((op, x) => op('Where', op('Equal', x, x), op('Sign', x), 0)),
  reciprocal: computing('Reciprocal'),
  sqrt: computing('Sqrt'),
  rsqrt: computing((op, x) => op('Reciprocal', op('Sqrt', x))),
  square: computing((op, x) => op('Mul', x, x)),
  exp: computing('Exp'),
  exp2: computing((op, x) => op('Pow', 2, x)),
  expm1: computing((op, x) => op('Mul', op('Tanh', op('Mul', x, 0.5)), op('Add', op('Exp', x), 1))),
  log: computing('Log'),
  log1p: computing(log1p),
  log2: computing((op, x) => op('Div', op('Log', x), Math.LN2)),
  log10: computing((op, x) => op('Div', op('Log', x), Math.LN10)),
  sin: computing('Sin'),
  cos: computing('Cos'),
  tan: computing('Tan'),
  asin: computing('Asin'),
  acos: computing('Acos'),
  atan: computing('Atan'),
  sinh: computing('Sinh'),
  cosh: computing('Cosh'),
  tanh: computing('Tanh'),
  asinh: computing('Asinh'),
  acosh: computing('Acosh'),
  atanh: computing('Atanh'),
  sinc: computing((op, x) =>
    op('Where', op('Equal', x, 0), 1, op('Div', op('Sin', op('Mul', x, Math.PI)), op('Mul', x, Math.PI))),
  ),
  erf: computing('Erf'),
  floor: rounding('Floor'),
  ceil: rounding('Ceil'),
  round: rounding('Round'),
  trunc: rounding(truncate),
  frac: computing((op, x) => op('Sub', x, truncate(op, x))),

  sigmoid: computing('Sigmoid'),
  relu: computing((op, x) => (isFloating(op.dtype) ? op('Relu', x) : op('Max', x, 0))),
  silu: computing((op, x) => op('Mul', x, op('Sigmoid', x))),
  mish: computing((op, x) => op('Mul', x, op('Tanh', op('Softplus', x)))),
  softplus: computing((op, x, beta, threshold) => {
    const scaled = op('Mul', x, beta);
    return op('Where', op('Greater', scaled, threshold), x, op('Div', op('Softplus', scaled), beta));
  }),
  leakyRelu: (g, x, slope) => g.op('LeakyRelu', [g.as(x, g.dtype)], { alpha: { float: fixed(slope as number) } }),
  elu: (g, x, alpha) => g.op('Elu', [g.as(x, g.dtype)], { alpha: { float: fixed(alpha as number) } }),
  selu: computing('Selu'),
  softsign: computing('Softsign'),
  logSigmoid: computing((op, x) => op('Neg', op('Softplus', op('Neg', x)))),
  hardsigmoid: (g, x) => g.op('HardSigmoid', [g.as(x, g.dtype)], { alpha: { float: 1 / 6 }, beta: { float: 0.5 } }),
  hardswish: computing('HardSwish'),
  hardtanh: computing('Clip'),
  prelu: (g, x, slopes) =>
    g.op('PRelu', [x, g.reshape(slopes, x.dims < 2 ? [] : [-1, ...x.shape.slice(2).map(() => 1)])]),
  lerp: computing((op, start, end, weight) => {
    const span = op('Sub', end, start);
    const [fromStart, fromEnd] = [
      op('Add', start, op('Mul', weight, span)),
      op('Sub', end, op('Mul', span, op('Sub', 1, weight))),
    ];
    return op('Where', op('Less', op('Abs', weight), 0.5), fromStart, fromEnd);
  }),

  eq: testing('Equal'),
  ne: testing((op, a, b) => op('Not', op('Equal', a, b))),
  lt: testing('Less'),
  le: testing('LessOrEqual'),
  gt: testing('Greater'),
  ge: testing('GreaterOrEqual'),
  logicalNot: logical('Not'),
  logicalAnd: logical('And'),
  logicalOr: logical('Or'),
  logicalXor: logical('Xor'),
  isNaN: classifying('IsNaN'),
  isInf: classifying('IsInf'),
  isFinite: classifying((op, x) => op('Less', op('Abs', x), Infinity)),

  where: (g, x, condition, other) => choose(g, condition, x, other),
  maskedFill: (g, x, mask, value) => choose(g, mask, value, x),
  clamp(g, x, min, max): string {
    // Clip takes a bound that is left out to be the dtype's largest finite number.
    if (min === undefined || min === null) return computing('Min')(g, x, max!);
    if (max === undefined || max === null) return computing('Max')(g, x, min);
    const hasDims = [min, max].some((bound) => bound instanceof Value && bound.dims > 0);
    return computing(hasDims ? (op, value, low, high) => op('Min', op('Max', value, low), high) : 'Clip')(
      g,
      x,
      min,
      max,
    );
  },
  to: (g, x) => g.as(x, g.dtype),
  copyOf: (g, x) => g.as(x, g.dtype),
} satisfies Rules;
