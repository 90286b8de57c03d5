// What real.wgsl and functions.wgsl need to know of float32.

alias Number = f32;

const MANTISSA_BITS = 23u;
const BIAS = 127;
const SIGN = Int(0x80000000u, 0u);
// How far series are summed.
const TERMS = 5;

fn to_words(value: f32) -> Int { return Int(bitcast<u32>(value), 0u); }
fn from_words(words: Int) -> f32 { return bitcast<f32>(words.x ^ p.zero); }
fn from_int(a: Int) -> f32 { return f32_from_int(a); }
fn to_int(value: f32) -> Int { return int_from_f32(value); }

// `a - quotient * b`, exactly: each product of two halves fits in a float.
fn division_residual(a: f32, quotient: f32, b: f32) -> f32 {
  let upper = vec2(upper_half(quotient), upper_half(b));
  let lower = vec2(quotient, b) - upper;
  return opaque(opaque(opaque(a - upper.x * upper.y) - upper.x * lower.y) - lower.x * upper.y) - lower.x * lower.y;
}

// A GPU multiplies by a rough reciprocal, so that 3 / 3 need not be 1. One step of Newton's method mends that.
fn Div(a: f32, b: f32) -> f32 {
  let shrink = select(1.0, 0x1p-32f, abs(b) > 0x1p100f);
  let operands = vec2(opaque(a * shrink), opaque(b * shrink));
  let rough = opaque(operands.x / operands.y);
  let step = opaque(opaque(division_residual(operands.x, rough, operands.y)) / operands.y);
  return select(rough, rough + step, is_finite(step) && is_true(step));
}

fn Sqrt(value: f32) -> f32 {
  if less(value, 0.0) { return nan(); }
  let rough = opaque(sqrt(value));
  let step = opaque(opaque(division_residual(value, rough, rough)) / (2.0 * rough));
  return select(value, select(rough, rough + step, is_finite(step)), is_finite(value) && is_true(value));
}

// The polynomial is that of src/backend/cpu/math/single.rs.
fn Erf(value: f32) -> f32 {
  let size = Min(Abs(value), 4.25);
  let high = -0.00021262355 + size * (-0.0012461678 + size * (0.00037881586 + size * -4.0379728e-5));
  let rest = -0.12837921 + size * (-0.63661635 + size * (-0.10281569 + size * (0.01932603 + size * high)));
  return with_sign(Expm1(rest * size - size), is_negative(value));
}

// For softmax, where the hardware's precision is enough and nothing is above 88.
fn quick_exp(value: f32) -> f32 { return select(select(exp(value), 0.0, value < -87.0), value, is_nan(value)); }

// What to subtract from values before `exp`. Where all so far are -∞, their powers must be 0, not exp(∞ - ∞).
fn exp_shift(peak: f32) -> f32 { return select(peak, 0.0, bitcast<u32>(peak) == 0xff800000u); }
