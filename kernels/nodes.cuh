// What each node of an expression does to f32, f64 and i64. It agrees with src/backend/cpu/elementwise.

namespace node {

#define UNARY(name, value) template <class T> INLINE T name(T x) { return value; }
#define BINARY(name, value) template <class T> INLINE T name(T a, T b) { return value; }

UNARY(Neg, -x)
UNARY(Abs, fabs(x))
UNARY(Floor, floor(x))
UNARY(Ceil, ceil(x))
UNARY(Round, rint(x))
UNARY(Trunc, trunc(x))
UNARY(Sqrt, sqrt(x))
UNARY(Exp, exp(x))
UNARY(Expm1, expm1(x))
UNARY(Log, log(x))
UNARY(Log1p, log1p(x))
UNARY(Log2, log2(x))
UNARY(Log10, log10(x))
UNARY(Sin, sin(x))
UNARY(Cos, cos(x))
UNARY(Tan, tan(x))
UNARY(Asin, asin(x))
UNARY(Acos, acos(x))
UNARY(Atan, atan(x))
UNARY(Sinh, sinh(x))
UNARY(Cosh, cosh(x))
UNARY(Tanh, tanh(x))
UNARY(Sigmoid, 1 / (1 + exp(-x)))
UNARY(Erf, erf(x))

BINARY(Add, a + b)
BINARY(Sub, a - b)
BINARY(Div, a / b)
BINARY(Pow, pow(a, b))
BINARY(Atan2, atan2(a, b))
BINARY(Max, larger(a, b))
BINARY(Min, smaller(a, b))
BINARY(Eq, a == b)
BINARY(Ne, a != b)
BINARY(Lt, a < b)
BINARY(Le, a <= b)
BINARY(Copysign, copysign(a, b))
BINARY(BitAnd, (i64)a & (i64)b)
BINARY(BitOr, (i64)a | (i64)b)
BINARY(BitXor, (i64)a ^ (i64)b)

// Unlike `*`, these are never merged with an addition, so they round as the CPU does.
INLINE f32 Mul(f32 a, f32 b) { return __fmul_rn(a, b); }
INLINE f64 Mul(f64 a, f64 b) { return __dmul_rn(a, b); }

template <class T> INLINE bool overshoots(T rest, T b) { return rest != 0 && (rest < 0) != (b < 0); }

// Taking the remainder off first makes the division exact; floor(a / b) can be one too high.
template <class T> INLINE T FloorDiv(T a, T b, Fault*) {
  const T rest = fmod(a, b);
  return b == 0 ? a / b : copysign(round((a - rest) / b) - overshoots(rest, b), a / b);
}

template <class T> INLINE T Remainder(T a, T b, Fault*) {
  const T rest = fmod(a, b);
  return overshoots(rest, b) ? rest + b : rest;
}

// Integers wrap, which C++ only promises for unsigned ones.
INLINE i64 Neg(i64 x) { return 0 - (u64)x; }
INLINE i64 Abs(i64 x) { return x < 0 ? Neg(x) : x; }
INLINE i64 Floor(i64 x) { return x; }
INLINE i64 Ceil(i64 x) { return x; }
INLINE i64 Round(i64 x) { return x; }
INLINE i64 Trunc(i64 x) { return x; }
INLINE i64 Add(i64 a, i64 b) { return (u64)a + (u64)b; }
INLINE i64 Sub(i64 a, i64 b) { return (u64)a - (u64)b; }
INLINE i64 Mul(i64 a, i64 b) { return (u64)a * (u64)b; }

// Dividing by -1 is done apart, since it overflows for the lowest integer.
INLINE i64 FloorDiv(i64 a, i64 b, Fault* fault) {
  if (b == 0) report(fault, DIVISION_BY_ZERO);
  return b == 0 ? 0 : b == -1 ? Neg(a) : a / b - overshoots(a % b, b);
}

INLINE i64 Remainder(i64 a, i64 b, Fault* fault) { return Sub(a, Mul(FloorDiv(a, b, fault), b)); }

// A negative power is rounded towards 0.
INLINE i64 Pow(i64 base, i64 exponent) {
  if (exponent < 0 && Abs(base) != 1) return 0;
  i64 result = 1;
  for (u64 bits = Abs(exponent); bits > 0; bits /= 2) {
    if (bits % 2 == 1) result = Mul(result, base);
    base = Mul(base, base);
  }
  return result;
}

}  // namespace node
