// Goes before every kernel's source. It includes no header, so the user's machine needs no CUDA toolkit.

typedef unsigned char u8;
typedef int i32;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

// These only store. Arithmetic is done in Compute<T>, through convert().
struct boolean { u8 bits; };  // Any value but 0 is true.
struct f16 { unsigned short bits; };
struct bf16 { unsigned short bits; };

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__

constexpr int WARP = 32;
constexpr u32 WHOLE_WARP = 0xffffffffu;

// A loop that shares 0..count between all the threads of a one-dimensional grid.
#define FOR_GRID(i, count) \
  for (i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += (i64)gridDim.x * blockDim.x)

// ---- Conversions, which agree with those of src/tensor/dtype.rs ----

INLINE i64 widen(boolean x) { return x.bits != 0; }
INLINE i64 widen(u8 x) { return x; }
INLINE i64 widen(i32 x) { return x; }
INLINE i64 widen(i64 x) { return x; }
INLINE f32 widen(bf16 x) { return __uint_as_float((u32)x.bits << 16); }
INLINE f32 widen(f32 x) { return x; }
INLINE f64 widen(f64 x) { return x; }
INLINE f32 widen(f16 x) {
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

// The type that arithmetic on T is done in: i64, f32 or f64.
template <class T> using Compute = decltype(widen(T()));

template <class To> struct Narrow {
  template <class From> static INLINE To from(From x) { return (To)x; }
};
template <> struct Narrow<boolean> {
  template <class From> static INLINE boolean from(From x) { return {(u8)(x != 0)}; }
};
// A float becomes the nearest integer in range towards 0, and NaN becomes 0.
template <> struct Narrow<i64> {
  static INLINE i64 from(i64 x) { return x; }
  static INLINE i64 from(f32 x) { return x == x ? __float2ll_rz(x) : 0; }
  static INLINE i64 from(f64 x) { return x == x ? __double2ll_rz(x) : 0; }
};
template <> struct Narrow<i32> {
  static INLINE i32 from(i64 x) { return (i32)x; }
  static INLINE i32 from(f32 x) { return x == x ? __float2int_rz(x) : 0; }
  static INLINE i32 from(f64 x) { return x == x ? __double2int_rz(x) : 0; }
};
template <> struct Narrow<u8> {
  template <class From> static INLINE u8 from(From x) { return (u8)Narrow<i64>::from(x); }
};
template <> struct Narrow<f16> {
  template <class From> static INLINE f16 from(From x) {
    f16 narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"((f32)x));
    return narrow;
  }
};
template <> struct Narrow<bf16> {
  template <class From> static INLINE bf16 from(From x) {
    bf16 narrow;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"((f32)x));
#else
    u32 bits = __float_as_uint((f32)x);
    narrow.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
    return narrow;
  }
};

template <class To, class From> INLINE To convert(From x) { return Narrow<To>::from(widen(x)); }

// N neighbours that move in one instruction, or in one for each 16 bytes. The address must be aligned to match.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T at[N]; };

// ---- Extremes ----

template <class T> INLINE T highest();
template <> INLINE f32 highest<f32>() { return __uint_as_float(0x7f800000u); }
template <> INLINE f64 highest<f64>() { return __longlong_as_double(0x7ff0000000000000ll); }
template <> INLINE i64 highest<i64>() { return 0x7fffffffffffffffll; }
template <class T> INLINE T lowest() { return -highest<T>(); }
template <> INLINE i64 lowest<i64>() { return -highest<i64>() - 1; }

// NaN if either side is, unlike fmax and fmin.
template <class T> INLINE T larger(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T smaller(T a, T b) { return a < b || a != a ? a : b; }

// ---- Random numbers: the generator of src/expr/random.rs ----

// A stream's key, with its first word in the low half. A captured launch's arguments are fixed, so there the key is read from memory.
struct Key {
  u64 given;
  const u64* stored;
  INLINE operator u64() const { return stored ? *stored : given; }
};

INLINE u64 threefry(u64 key, u64 counter) {
  const u32 keys[3] = {(u32)key, (u32)(key >> 32), (u32)key ^ (u32)(key >> 32) ^ 0x1BD11BDAu};
  const int rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
  u32 high = (u32)counter + keys[0], low = (u32)(counter >> 32) + keys[1];
#pragma unroll
  for (int round = 0; round < 20; round++) {
    high += low;
    low = (low << rotations[round % 8] | low >> (32 - rotations[round % 8])) ^ high;
    if (round % 4 == 3) {
      int group = round / 4 + 1;
      high += keys[group % 3];
      low += keys[(group + 1) % 3] + group;
    }
  }
  return (u64)high << 32 | low;
}

template <class T> INLINE T uniform(u64 key, u64 counter);
template <> INLINE f32 uniform<f32>(u64 key, u64 counter) { return (u32)(threefry(key, counter) >> 40) * 0x1p-24f; }
template <> INLINE f64 uniform<f64>(u64 key, u64 counter) { return (threefry(key, counter) >> 11) * 0x1p-53; }
template <> INLINE i64 uniform<i64>(u64 key, u64 counter) { return threefry(key, counter) >> 1; }

// ---- Faults. A kernel cannot throw, so it writes a record that the host's next read turns into an error ----

struct Fault { u64 kind; i64 index, size; };
constexpr u64 OUT_OF_RANGE = 1, DIVISION_BY_ZERO = 2, BAD_LABEL = 3;

// Only the first fault is kept.
INLINE void report(Fault* fault, u64 kind, i64 index = 0, i64 size = 0) {
  if (atomicCAS(&fault->kind, 0ull, kind) == 0) {
    fault->index = index;
    fault->size = size;
  }
}

// Whether `index` lies in 0..size. If not, it is reported, and the caller must not use it.
INLINE bool check_index(Fault* fault, i64 index, i64 size) {
  if ((u64)index < (u64)size) return true;
  report(fault, OUT_OF_RANGE, index, size);
  return false;
}
