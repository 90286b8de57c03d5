// 64-bit integers as two words, the low one first, since WebGPU promises no wider type. They wrap on overflow.

alias Int = vec2u;

const INT_ONE = Int(1u, 0u);
const INT_LOWEST = Int(0u, 0x80000000u);

struct Division { quotient: Int, rest: Int }

fn int_from_i32(value: i32) -> Int { return bitcast<vec2u>(vec2(value, value >> 31u)); }

fn int_is_negative(a: Int) -> bool { return a.y >= 0x80000000u; }

fn unsigned_less(a: Int, b: Int) -> bool { return select(a.y < b.y, a.x < b.x, a.y == b.y); }

fn int_less(a: Int, b: Int) -> bool { return unsigned_less(a ^ INT_LOWEST, b ^ INT_LOWEST); }

fn int_add(a: Int, b: Int) -> Int { return a + b + Int(0u, u32(a.x + b.x < a.x)); }

fn int_subtract(a: Int, b: Int) -> Int { return a - b - Int(0u, u32(a.x < b.x)); }

fn negated_if(a: Int, negates: bool) -> Int { return select(a, int_subtract(Int(), a), negates); }

fn magnitude(a: Int) -> Int { return negated_if(a, int_is_negative(a)); }

// Counts are below 64. A word is shifted in two steps, since WGSL takes a shift by 32 as one by 0.
fn shift_left(a: Int, count: u32) -> Int {
  let by = count % 32u;
  return select(Int(a.x << by, (a.y << by) | ((a.x >> 1u) >> (31u - by))), Int(0u, a.x << by), count >= 32u);
}

fn shift_right(a: Int, count: u32) -> Int {
  let by = count % 32u;
  return select(Int((a.x >> by) | ((a.y << 1u) << (31u - by)), a.y >> by), Int(a.y >> by, 0u), count >= 32u);
}

fn leading_zeros(a: Int) -> u32 { return select(countLeadingZeros(a.y), 32u + countLeadingZeros(a.x), a.y == 0u); }

fn whole_product(a: u32, b: u32) -> Int {
  let parts = vec2(a & 0xffffu, a >> 16u).xxyy * vec2(b & 0xffffu, b >> 16u).xyxy;
  return int_add(int_add(parts.xw, shift_left(Int(parts.y, 0u), 16u)), shift_left(Int(parts.z, 0u), 16u));
}

fn int_multiply(a: Int, b: Int) -> Int { return whole_product(a.x, b.x) + Int(0u, a.x * b.y + a.y * b.x); }

// `b` is not 0.
fn unsigned_divide(a: Int, b: Int) -> Division {
  if (a.y | b.y) == 0u { return Division(Int(a.x / b.x, 0u), Int(a.x % b.x, 0u)); }
  var so_far = Division(Int(), a);
  for (var bit_number = i32(leading_zeros(b)) - i32(leading_zeros(a)); bit_number >= 0; bit_number--) {
    let part = shift_left(b, u32(bit_number));
    if !unsigned_less(so_far.rest, part) {
      so_far = Division(so_far.quotient | shift_left(INT_ONE, u32(bit_number)), int_subtract(so_far.rest, part));
    }
  }
  return so_far;
}

// Keeps 32 bits, the last of them a sticky bit, so that there is one rounding.
fn f32_from_int(a: Int) -> f32 {
  let size = magnitude(a);
  let dropped = 32u - countLeadingZeros(size.y);
  let top = shift_right(size, dropped);
  let value = f32(top.x | u32(any(shift_left(top, dropped) != size))) * bitcast<f32>((127u + dropped) << 23u);
  return select(value, -value, int_is_negative(a));
}

// A float becomes the nearest integer in range towards 0, and NaN becomes 0. `bits` has its sign at the top.
fn truncated(bits: Int, exponent_bits: u32) -> Int {
  let field = (bits.y << 1u) >> (32u - exponent_bits);
  let power = i32(field) - (1i << (exponent_bits - 1u)) + 1;
  let mantissa = shift_left(bits, exponent_bits) | INT_LOWEST;
  if power < 0 || (field == (1u << exponent_bits) - 1u && any(mantissa != INT_LOWEST)) { return Int(); }
  if power > 62 { return select(~INT_LOWEST, INT_LOWEST, int_is_negative(bits)); }
  return negated_if(shift_right(mantissa, u32(63 - power)), int_is_negative(bits));
}

fn int_from_f32(value: f32) -> Int { return truncated(Int(0u, bitcast<u32>(value)), 8u); }

// ---- Only for adapters that have 64-bit types.

fn native(a: Int) -> u64 { return (u64(a.y) << 32u) | u64(a.x); }

fn int_from_native(value: u64) -> Int { return Int(u32(value), u32(value >> 32u)); }

fn f64_from_int(a: Int) -> f64 { return f64(bitcast<i64>(native(a))); }

fn int_from_f64(value: f64) -> Int { return truncated(int_from_native(bitcast<u64>(value)), 11u); }
