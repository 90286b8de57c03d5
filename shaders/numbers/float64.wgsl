// What real.wgsl and functions.wgsl need to know of float64, on an adapter that has it.

alias Number = f64;

const MANTISSA_BITS = 52u;
const BIAS = 1023;
const SIGN = INT_LOWEST;
// How far series are summed.
const TERMS = 11;

fn to_words(value: f64) -> Int { return int_from_native(bitcast<u64>(value)); }
fn from_words(words: Int) -> f64 { return bitcast<f64>(native(words ^ vec2(p.zero))); }
fn from_int(a: Int) -> f64 { return f64_from_int(a); }
fn to_int(value: f64) -> Int { return int_from_f64(value); }

fn Div(a: f64, b: f64) -> f64 { return a / b; }

fn Sqrt(value: f64) -> f64 { return select(sqrt(value), nan(), less(value, 0.0)); }

// The series in which every term is positive: erf x = 2/√π exp(-x²) Σ 2ⁿ x²ⁿ⁺¹ / (1·3···(2n + 1)).
fn Erf(value: f64) -> f64 {
  if is_nan(value) { return value; }
  if abs(value) >= 6.0 { return with_sign(1.0, is_negative(value)); }
  var term = abs(value);
  var total = term;
  for (var n = 1; term > total * 1e-17; n++) {
    term *= 2.0 * value * value / f64(2 * n + 1);
    total += term;
  }
  return with_sign(Min(1.1283791670955126 * Exp(-value * value) * total, 1.0), is_negative(value));
}
