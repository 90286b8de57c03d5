// The transcendental nodes, for either float. WGSL's own are too rough (sin may be out by 2⁻¹¹), overflow on the way
// (tanh), and do not exist for float64. Each of these shrinks its argument until a few terms of a series are enough.

const PI = 3.141592653589793;
const LN_2 = 0.6931471805599453;
// ln 2 in two parts. The first is short enough that its whole multiples are exact.
const LN_2_HEAD = 0.693145751953125;
const LN_2_TAIL = 1.4286068203094173e-6;

// What is left of a value once `n` factors of two, or quarter turns, are taken out.
struct Reduced { n: i32, rest: Number }

// exp(value) = 2ⁿ (1 + rest). The value is first held within the limit, and a NaN comes out in `rest`.
fn reduce_exp(value: Number, limit: Number) -> Reduced {
  let held = Max(Min(value, limit), -limit);
  let n = round(held * (1.0 / LN_2));
  let small = opaque(held - n * LN_2_HEAD) - n * LN_2_TAIL;
  var series = Number(1.0);
  for (var k = TERMS + 3; k > 1; k--) { series = 1.0 + series * small * (1.0 / Number(k)); }
  return Reduced(select(i32(n), 0, is_nan(value)), opaque(small * series));
}

fn Exp(value: Number) -> Number {
  let reduced = reduce_exp(value, Number(BIAS));
  return scaled(1.0 + reduced.rest, reduced.n);
}

fn Expm1(value: Number) -> Number {
  let reduced = reduce_exp(Max(value, -50.0), Number(BIAS));
  if reduced.n > 60 { return scaled(1.0 + reduced.rest, reduced.n); }
  let factor = power_of_two(reduced.n);
  return with_sign(reduced.rest * factor + opaque(factor - 1.0), is_negative(value));
}

// ln |value| = n ln 2 + rest, for a finite value other than 0.
fn reduce_log(value: Number) -> Reduced {
  let parts = parts_of(value);
  let fraction = from_int(parts.mantissa) * power_of_two(-i32(MANTISSA_BITS));
  let is_high = fraction > 1.4142135623730951;
  let excess = opaque(select(fraction, 0.5 * fraction, is_high) - 1.0);
  let ratio = Div(excess, excess + 2.0);
  var series = Number(0.0);
  for (var k = TERMS; k > 0; k--) { series = (series + 2.0 / Number(2 * k + 1)) * (ratio * ratio); }
  return Reduced(parts.exponent + i32(MANTISSA_BITS) + i32(is_high), opaque(excess - ratio * (excess - series)));
}

// `log_of_two` and `log_of_e` are in the base that is wanted.
fn logarithm(value: Number, log_of_two: Number, log_of_e: Number) -> Number {
  if !is_true(value) { return lowest(); }
  if is_negative(value) { return nan(); }
  if !is_finite(value) { return value; }
  let reduced = reduce_log(value);
  return Number(reduced.n) * log_of_two + reduced.rest * log_of_e;
}

fn Log(value: Number) -> Number { return logarithm(value, LN_2, 1.0); }
fn Log2(value: Number) -> Number { return logarithm(value, 1.0, 1.0 / LN_2); }
fn Log10(value: Number) -> Number { return logarithm(value, 0.30102999566398120, 0.43429448190325182); }

fn Log1p(value: Number) -> Number {
  let total = opaque(1.0 + value);
  let lost = opaque(opaque(value - opaque(total - 1.0)) / total);
  return with_sign(Log(total) + select(Number(0.0), lost, is_finite(lost)), is_negative(value));
}

// `a` to the `b`, both finite and other than 0, without regard to the sign of `a`.
fn power_of_magnitude(a: Number, b: Number) -> Number {
  if b == trunc(b) && abs(b) <= 8.0 {
    var result = Number(1.0);
    for (var left = i32(abs(b)); left > 0; left--) { result *= abs(a); }
    return select(result, Div(1.0, result), b < 0.0);
  }
  // Whole factors of two are kept apart and exact, or their rounding would grow with the result.
  let base = reduce_log(a);
  let twos = opaque(upper_half(b) * Number(base.n));
  if abs(twos) > Number(4 * BIAS) { return select(Number(0.0), highest(), twos > 0.0); }
  let fraction = opaque(twos - round(twos)) + opaque(b - upper_half(b)) * Number(base.n);
  let reduced = reduce_exp(fraction * LN_2 + b * base.rest, Number(2 * BIAS));
  return scaled(1.0 + reduced.rest, i32(round(twos)) + reduced.n);
}

fn Pow(a: Number, b: Number) -> Number {
  if !is_true(b) || equal(a, 1.0) || (equal(a, -1.0) && equal(Abs(b), highest())) { return 1.0; }
  let is_whole = b == trunc(b);
  let is_ordinary = is_true(a) && is_finite(a) && is_finite(b);
  if !are_numbers(a, b) || (is_ordinary && a < 0.0 && !is_whole) { return nan(); }
  var size = select(Number(0.0), highest(), (abs(a) > 1.0) == (b > 0.0));
  if is_ordinary { size = power_of_magnitude(a, b); }
  return with_sign(size, is_negative(a) && is_whole && is_finite(b) && 0.5 * b != trunc(0.5 * b));
}

fn Tanh(value: Number) -> Number {
  let grown = Expm1(2.0 * Min(Abs(value), 20.0));
  return with_sign(Div(grown, opaque(grown + 2.0)), is_negative(value));
}

fn Sigmoid(value: Number) -> Number {
  let small = opaque(Exp(-Abs(value)));
  return Div(select(Number(1.0), small, is_negative(value)), opaque(1.0 + small));
}

// Halving the argument keeps the power finite for as long as the result is.
fn Cosh(value: Number) -> Number {
  let root = Exp(0.5 * Abs(value));
  return opaque(0.5 * root) * root + Div(0.5, root * root);
}

fn Sinh(value: Number) -> Number {
  let grown = Expm1(Min(Abs(value), 20.0));
  let size = select(0.5 * (grown + Div(grown, grown + 1.0)), Cosh(value), less(20.0, Abs(value)));
  return with_sign(size, is_negative(value));
}

// The binary digits of 1 / 2π, after two words of zeros.
var<private> TURN_DIGITS: array<u32, 37> = array(
  0x00000000u, 0x00000000u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u,
  0x7f9458eau, 0xf7aef158u, 0x6dc91b8eu, 0x909374b8u, 0x01924bbau, 0x82746487u, 0x3f877ac7u, 0x2c4a69cfu,
  0xba208d7du, 0x4baed121u, 0x3a671c09u, 0xad17df90u, 0x4e64758eu, 0x60d4ce7du, 0x272117e2u, 0xef7e4a0eu,
  0xc7fe25ffu, 0xf7816603u, 0xfbcbc462u, 0xd6829b47u, 0xdb4d9fb3u, 0xc9f2c26du, 0xd3d18fd9u, 0xa797fa8bu,
  0x5d49eeb1u, 0xfaf97c5eu, 0xcf41ce7du, 0xe294a4bau, 0x9afed7ecu,
);

// The fraction of a turn in `digits` times 2 to the `exponent` radians, as 64 bits (Payne and Hanek, 1983).
fn turns_in(digits: u32, exponent: i32) -> Int {
  let first = u32(exponent + 64);
  var window: vec3u;
  for (var i = 0u; i < 3u; i++) {
    window[i] = shift_left(Int(TURN_DIGITS[first / 32u + i + 1u], TURN_DIGITS[first / 32u + i]), first % 32u).y;
  }
  return int_add(whole_product(digits, window.y), Int(whole_product(digits, window.z).y, digits * window.x));
}

// |value| = n π/2 + rest, give or take whole turns.
fn reduce_angle(value: Number) -> Reduced {
  if !is_finite(value) { return Reduced(0, nan()); }
  if abs(value) <= PI / 4.0 { return Reduced(0, abs(value)); }
  let parts = parts_of(value);
  var turns = turns_in(parts.mantissa.x, parts.exponent);
  if MANTISSA_BITS > 32u { turns = int_add(turns, turns_in(parts.mantissa.y, parts.exponent + 32)); }
  let quarters = (turns.y + 0x20000000u) >> 30u;
  return Reduced(i32(quarters), from_int(turns - Int(0u, quarters << 30u)) * (PI * 0x1p-63));
}

// The sine of the angle that is `quarters` quarter turns further on.
fn shifted_sine(angle: Reduced, quarters: i32) -> Number {
  let n = angle.n + quarters;
  let odd = 1 - n % 2;
  var sums = vec2(Number(1.0));
  for (var k = 2 * TERMS; k > 0; k -= 2) {
    sums = 1.0 - sums * (angle.rest * angle.rest) * (1.0 / vec2<Number>(vec2(k * (k - 1), k * (k + 1))));
  }
  let value = select(sums.x, sums.y * angle.rest, odd == 1);
  return select(value, Neg(value), n % 4 >= 2);
}

fn Sin(value: Number) -> Number {
  let sine = shifted_sine(reduce_angle(value), 0);
  return select(sine, Neg(sine), is_negative(value));
}

fn Cos(value: Number) -> Number { return shifted_sine(reduce_angle(value), 1); }
fn Tan(value: Number) -> Number { return Div(Sin(value), Cos(value)); }

fn Atan2(a: Number, b: Number) -> Number {
  if !are_numbers(a, b) { return nan(); }
  let sizes = vec2(Min(Abs(a), Abs(b)), Max(Abs(a), Abs(b)));
  let slope = select(Div(sizes.x, sizes.y), truth(is_true(sizes.x)), sizes.x == sizes.y);
  let is_past_eighth = slope > 0.41421356237309503;
  let small = select(slope, Div(slope - 1.0, slope + 1.0), is_past_eighth);
  var series = Number(0.0);
  for (var k = 2 * TERMS; k > 0; k--) { series = (1.0 / Number(2 * k + 1) - series) * (small * small); }
  var angle = opaque(small - small * series) + truth(is_past_eighth) * (PI / 4.0);
  angle = select(angle, PI / 2.0 - opaque(angle), abs(a) > abs(b));
  return with_sign(select(angle, PI - opaque(angle), is_negative(b)), is_negative(a));
}

fn sqrt_one_minus_square(value: Number) -> Number { return Sqrt(opaque(1.0 - value) * opaque(1.0 + value)); }

fn Atan(value: Number) -> Number { return Atan2(value, 1.0); }
fn Asin(value: Number) -> Number { return Atan2(value, sqrt_one_minus_square(value)); }
fn Acos(value: Number) -> Number { return Atan2(sqrt_one_minus_square(value), value); }
