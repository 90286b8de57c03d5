// The arithmetic nodes of an expression, for either float. They agree with src/backend/cpu/elementwise.
//
// A shader compiler may assume that nothing is NaN or infinite, and may regroup sums. So values are classified by
// their bits, and `opaque` hides a value's origin behind an exclusive or with a 0 that only the launch knows.

fn opaque(value: Number) -> Number { return from_words(to_words(value)); }

fn from_f32(value: f32) -> Number { return Number(value); }
fn from_f64(value: f64) -> Number { return Number(value); }
fn to_f32(value: Number) -> f32 { return f32(value); }
fn to_f64(value: Number) -> f64 { return f64(value); }

fn to_int32(value: Number) -> u32 {
  let whole = to_int(value);
  return select(0x7fffffffu + u32(int_is_negative(whole)), whole.x, all(whole == int_from_i32(bitcast<i32>(whole.x))));
}

// From the smallest normal power to infinity, and 0 just below them.
fn power_words(n: i32) -> Int { return shift_left(Int(u32(n + BIAS), 0u), MANTISSA_BITS); }
fn power_of_two(n: i32) -> Number { return from_words(power_words(n)); }

fn highest() -> Number { return power_of_two(BIAS + 1); }
fn lowest() -> Number { return Neg(highest()); }
fn nan() -> Number { return from_words(~SIGN); }

fn is_nan(value: Number) -> bool { return unsigned_less(power_words(BIAS + 1), to_words(value) & ~SIGN); }
fn is_finite(value: Number) -> bool { return unsigned_less(to_words(value) & ~SIGN, power_words(BIAS + 1)); }
fn is_true(value: Number) -> bool { return any((to_words(value) & ~SIGN) != Int()); }
fn is_negative(value: Number) -> bool { return any((to_words(value) & SIGN) != Int()); }
fn are_numbers(a: Number, b: Number) -> bool { return !is_nan(a) && !is_nan(b); }
fn less(a: Number, b: Number) -> bool { return are_numbers(a, b) && a < b; }
fn equal(a: Number, b: Number) -> bool { return are_numbers(a, b) && a == b; }
fn truth(holds: bool) -> Number { return Number(u32(holds)); }

fn with_sign(value: Number, negative: bool) -> Number {
  return from_words((to_words(value) & ~SIGN) | select(Int(), SIGN, negative));
}

// The value with the last half of its digits cleared.
fn upper_half(value: Number) -> Number { return from_words(to_words(value) & shift_left(~Int(), MANTISSA_BITS / 2u + 1u)); }

// `value` times 2ⁿ, in two steps that between them reach past both ends of the range.
fn scaled(value: Number, n: i32) -> Number {
  let limited = clamp(n, 2 - 2 * BIAS, 2 * BIAS);
  return opaque(value * power_of_two(limited / 2)) * power_of_two(limited - limited / 2);
}

// A size as `mantissa` times 2 to the `exponent`, with the mantissa's top bit at MANTISSA_BITS.
struct Parts { mantissa: Int, exponent: i32 }

fn parts_of(value: Number) -> Parts {
  let size = to_words(value) & ~SIGN;
  let field = max(i32(shift_right(size, MANTISSA_BITS).x), 1);
  let digits = int_subtract(size, power_words(field - 1 - BIAS));
  let denormal_by = leading_zeros(digits) - (63u - MANTISSA_BITS);
  return Parts(shift_left(digits, denormal_by), field - BIAS - i32(MANTISSA_BITS + denormal_by));
}

fn Random(counter: Int) -> Number {
  return from_int(shift_right(threefry(counter), 63u - MANTISSA_BITS)) * power_of_two(-1 - i32(MANTISSA_BITS));
}

fn Neg(a: Number) -> Number { return from_words(to_words(a) ^ SIGN); }
fn Abs(a: Number) -> Number { return from_words(to_words(a) & ~SIGN); }
fn Floor(a: Number) -> Number { return floor(a); }
fn Ceil(a: Number) -> Number { return ceil(a); }
fn Trunc(a: Number) -> Number { return trunc(a); }

// Halves go to the even neighbour. Mesa's `round` gets that wrong in float64.
fn Round(a: Number) -> Number {
  let below = floor(abs(a));
  let rest = opaque(abs(a) - below);
  let goes_up = rest > 0.5 || (rest == 0.5 && floor(0.5 * below) != 0.5 * below);
  return select(a, with_sign(below + truth(goes_up), is_negative(a)), is_finite(a));
}

fn Add(a: Number, b: Number) -> Number { return a + b; }
fn Sub(a: Number, b: Number) -> Number { return a + Neg(b); }
fn Mul(a: Number, b: Number) -> Number { return a * b; }
fn Max(a: Number, b: Number) -> Number { return select(b, a, less(b, a) || is_nan(a)); }
fn Min(a: Number, b: Number) -> Number { return select(b, a, less(a, b) || is_nan(a)); }
fn Eq(a: Number, b: Number) -> Number { return truth(equal(a, b)); }
fn Ne(a: Number, b: Number) -> Number { return truth(!equal(a, b)); }
fn Lt(a: Number, b: Number) -> Number { return truth(less(a, b)); }
fn Le(a: Number, b: Number) -> Number { return truth(are_numbers(a, b) && a <= b); }
fn Copysign(a: Number, b: Number) -> Number { return with_sign(a, is_negative(b)); }

// C's fmod. WGSL's % rounds a / b on the way, so this is long division on the mantissas.
fn truncated_rest(a: Number, b: Number) -> Number {
  if !is_finite(a) || is_nan(b) || !is_true(b) { return nan(); }
  if unsigned_less(to_words(a) & ~SIGN, to_words(b) & ~SIGN) { return a; }
  let divisor = parts_of(b);
  var rest = parts_of(a);
  loop {
    let shift_bits = min(rest.exponent - divisor.exponent, 8);
    rest = Parts(unsigned_divide(shift_left(rest.mantissa, u32(shift_bits)), divisor.mantissa).rest, rest.exponent - shift_bits);
    if rest.exponent == divisor.exponent { break; }
  }
  return with_sign(scaled(from_int(rest.mantissa), rest.exponent), is_negative(a));
}

fn overshoots(rest: Number, b: Number) -> bool { return is_true(rest) && is_negative(rest) != is_negative(b); }

// Taking the remainder off first makes the division exact; floor(a / b) can be one too high.
fn FloorDiv(a: Number, b: Number) -> Number {
  if !is_true(b) { return Div(a, b); }
  let rest = truncated_rest(a, b);
  return with_sign(round(Div(opaque(a - rest), b)) - truth(overshoots(rest, b)), is_negative(a) != is_negative(b));
}

fn Remainder(a: Number, b: Number) -> Number {
  let rest = truncated_rest(a, b);
  return select(rest, rest + b, overshoots(rest, b));
}
