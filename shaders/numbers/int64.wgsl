// What each node of an expression does to int64. It agrees with src/backend/cpu/elementwise.

alias Number = Int;

fn from_words(words: vec2u) -> Int { return words; }
fn from_int(a: Int) -> Int { return a; }
fn to_int(a: Int) -> Int { return a; }
fn to_int32(a: Int) -> u32 { return a.x; }
fn to_f32(a: Int) -> f32 { return f32_from_int(a); }
fn to_f64(a: Int) -> f64 { return f64_from_int(a); }
fn from_f32(value: f32) -> Int { return int_from_f32(value); }
fn from_f64(value: f64) -> Int { return int_from_f64(value); }
fn opaque(a: Int) -> Int { return a; }

fn truth(holds: bool) -> Int { return Int(u32(holds), 0u); }
fn is_true(a: Int) -> bool { return (a.x | a.y) != 0u; }
fn is_nan(a: Int) -> bool { return false; }
fn less(a: Int, b: Int) -> bool { return int_less(a, b); }
fn lowest() -> Int { return INT_LOWEST; }
fn highest() -> Int { return ~INT_LOWEST; }
fn Random(counter: Int) -> Int { return shift_right(threefry(counter), 1u); }

fn Neg(a: Int) -> Int { return negated_if(a, true); }
fn Abs(a: Int) -> Int { return magnitude(a); }
fn Floor(a: Int) -> Int { return a; }
fn Ceil(a: Int) -> Int { return a; }
fn Round(a: Int) -> Int { return a; }
fn Trunc(a: Int) -> Int { return a; }

fn Add(a: Int, b: Int) -> Int { return int_add(a, b); }
fn Sub(a: Int, b: Int) -> Int { return int_subtract(a, b); }
fn Mul(a: Int, b: Int) -> Int { return int_multiply(a, b); }
fn Max(a: Int, b: Int) -> Int { return select(a, b, less(a, b)); }
fn Min(a: Int, b: Int) -> Int { return select(a, b, less(b, a)); }
fn Eq(a: Int, b: Int) -> Int { return truth(all(a == b)); }
fn Ne(a: Int, b: Int) -> Int { return truth(any(a != b)); }
fn Lt(a: Int, b: Int) -> Int { return truth(less(a, b)); }
fn Le(a: Int, b: Int) -> Int { return truth(!less(b, a)); }
fn BitAnd(a: Int, b: Int) -> Int { return a & b; }
fn BitOr(a: Int, b: Int) -> Int { return a | b; }
fn BitXor(a: Int, b: Int) -> Int { return a ^ b; }

fn FloorDiv(a: Int, b: Int) -> Int {
  if !is_true(b) {
    report(DIVISION_BY_ZERO, b, 0u);
    return b;
  }
  let sizes = unsigned_divide(magnitude(a), magnitude(b));
  let differ = int_is_negative(a ^ b);
  return negated_if(Add(sizes.quotient, truth(differ && is_true(sizes.rest))), differ);
}

fn Remainder(a: Int, b: Int) -> Int { return Sub(a, Mul(FloorDiv(a, b), b)); }

// A negative power is rounded towards 0.
fn Pow(a: Int, b: Int) -> Int {
  if int_is_negative(b) && any(magnitude(a) != INT_ONE) { return Int(); }
  var result = INT_ONE;
  var base = a;
  for (var bits = magnitude(b); is_true(bits); bits = shift_right(bits, 1u)) {
    if bits.x % 2u == 1u { result = Mul(result, base); }
    base = Mul(base, base);
  }
  return result;
}
