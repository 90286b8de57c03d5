// What NVRTC gives every kernel, for g++. It includes no system header, since thousands of kernels are compiled.
#pragma once

#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
// Blocks run one at a time, so they can all use one copy. The driver fills it with NaN before each.
#define __shared__ static

struct Index3 {
  unsigned x, y, z;
};

// What each lane of a warp brought to a meeting.
typedef unsigned Offers[32][8];

// Defined by the driver.
extern "C" {
extern Index3 threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads();
const Offers& emulatorMeetWarp(const void* offer, unsigned long bytes);
unsigned emulatorLane();
float emulatorWidenHalf(unsigned short bits);
unsigned short emulatorNarrow(float value, bool isBrain);
void emulatorMultiplyFragments(float (&sums)[4], const unsigned (&operands)[6], bool isBrain);
void emulatorLoadFragments(unsigned (&fragments)[4], const void* row, bool transpose);
unsigned emulatorSharedOffset(const void* address);
void* emulatorSharedAddress(unsigned offset);
}

// ---- Warps. Weft's kernels always name all 32 lanes ----

template <class T> T __shfl_sync(unsigned mask, T value, int lane) {
  if (mask != ~0u) __builtin_trap();
  __builtin_memcpy(&value, emulatorMeetWarp(&value, sizeof value)[lane % 32], sizeof value);
  return value;
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int flip) {
  return __shfl_sync(mask, value, emulatorLane() ^ flip);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned reach) {
  return __shfl_sync(mask, value, emulatorLane() < reach ? emulatorLane() : emulatorLane() - reach);
}

// ---- Atomics. A thread is never interrupted ----

template <class T> T atomicAdd(T* to, T term) {
  const T old = *to;
  *to = old + term;
  return old;
}
template <class T> T atomicCAS(T* to, T expected, T value) {
  const T old = *to;
  if (old == expected) *to = value;
  return old;
}

// ---- Arithmetic ----

#define EMULATE_UNARY(name)                                      \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
#define EMULATE_BINARY(name)                                                 \
  inline float name(float a, float b) { return __builtin_##name##f(a, b); } \
  inline double name(double a, double b) { return __builtin_##name(a, b); }

EMULATE_UNARY(fabs) EMULATE_UNARY(floor) EMULATE_UNARY(ceil) EMULATE_UNARY(rint) EMULATE_UNARY(round)
EMULATE_UNARY(trunc) EMULATE_UNARY(sqrt) EMULATE_UNARY(exp) EMULATE_UNARY(expm1) EMULATE_UNARY(log)
EMULATE_UNARY(log1p) EMULATE_UNARY(log2) EMULATE_UNARY(log10) EMULATE_UNARY(sin) EMULATE_UNARY(cos)
EMULATE_UNARY(tan) EMULATE_UNARY(asin) EMULATE_UNARY(acos) EMULATE_UNARY(atan) EMULATE_UNARY(sinh)
EMULATE_UNARY(cosh) EMULATE_UNARY(tanh) EMULATE_UNARY(erf)
EMULATE_BINARY(pow) EMULATE_BINARY(atan2) EMULATE_BINARY(copysign) EMULATE_BINARY(fmod) EMULATE_BINARY(fmax)

#define expf __builtin_expf
#define __expf __builtin_expf
#define logf __builtin_logf
#define sqrtf __builtin_sqrtf
#define fabsf __builtin_fabsf
#define fmaxf __builtin_fmaxf
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }
template <class A, class B> auto min(A a, B b) -> decltype(a + b) { return a < b ? a : b; }
template <class A, class B> auto max(A a, B b) -> decltype(a + b) { return a > b ? a : b; }

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }

// A GPU's conversions to integers saturate.
inline long long __double2ll_rz(double x) {
  return x >= 0x1p63 ? __LONG_LONG_MAX__ : x > -0x1p63 ? (long long)x : -__LONG_LONG_MAX__ - 1;
}
inline int __double2int_rz(double x) { return x >= 0x1p31 ? __INT_MAX__ : x > -0x1p31 ? (int)x : -__INT_MAX__ - 1; }
#define __float2ll_rz __double2ll_rz
#define __float2int_rz __double2int_rz

#define __cvta_generic_to_shared emulatorSharedOffset

// ---- Inline PTX. nvrtc.cpp turns an instruction into a call, with the operands in the order of its text ----

namespace ptx {

inline void cvt_f32_f16(float& wide, unsigned short bits) { wide = emulatorWidenHalf(bits); }
inline void cvt_rn_f16_f32(unsigned short& bits, float x) { bits = emulatorNarrow(x, false); }

#if __CUDA_ARCH__ >= 800
inline void cvt_rn_bf16_f32(unsigned short& bits, float x) { bits = emulatorNarrow(x, true); }

#define EMULATE_MMA(type, isBrain)                                                                              \
  inline void mma_sync_aligned_m16n8k16_row_col_f32_##type##_##type##_f32(                                      \
      float& d0, float& d1, float& d2, float& d3, unsigned a0, unsigned a1, unsigned a2, unsigned a3,           \
      unsigned b0, unsigned b1, float c0, float c1, float c2, float c3) {                                       \
    float sums[4] = {c0, c1, c2, c3};                                                                           \
    emulatorMultiplyFragments(sums, {a0, a1, a2, a3, b0, b1}, isBrain);                                         \
    d0 = sums[0], d1 = sums[1], d2 = sums[2], d3 = sums[3];                                                     \
  }
EMULATE_MMA(f16, false) EMULATE_MMA(bf16, true)
#endif

// Its operands lie as the first half of the larger one's do.
inline void mma_sync_aligned_m16n8k8_row_col_f32_f16_f16_f32(float& d0, float& d1, float& d2, float& d3, unsigned a0,
                                                             unsigned a1, unsigned b0, float c0, float c1, float c2, float c3) {
  float sums[4] = {c0, c1, c2, c3};
  emulatorMultiplyFragments(sums, {a0, a1, 0, 0, b0, 0}, false);
  d0 = sums[0], d1 = sums[1], d2 = sums[2], d3 = sums[3];
}

#define EMULATE_LDMATRIX(name, transpose)                                                       \
  inline void name(unsigned& r0, unsigned& r1, unsigned& r2, unsigned& r3, unsigned offset) {   \
    unsigned fragments[4];                                                                      \
    emulatorLoadFragments(fragments, emulatorSharedAddress(offset), transpose);                 \
    r0 = fragments[0], r1 = fragments[1], r2 = fragments[2], r3 = fragments[3];                 \
  }
EMULATE_LDMATRIX(ldmatrix_sync_aligned_m8n8_x4_shared_b16, false)
EMULATE_LDMATRIX(ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16, true)

}  // namespace ptx

// ---- How the driver calls a kernel ----

struct KernelEntry {
  // Runs one thread on arguments that are laid out as in a struct.
  void (*run)(const char* arguments);
  unsigned long argumentBytes;
  unsigned mostThreads;
  // The module's variables, which are all `__shared__`.
  char *sharedBegin, *sharedEnd;
};

extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

template <class... Parameters> struct Signature {
  // Where parameter `index` starts, or for one past the last, where that ends.
  static constexpr unsigned long offset(unsigned index) {
    const unsigned long sizes[] = {sizeof(Parameters)..., 0}, alignments[] = {alignof(Parameters)..., 1};
    unsigned long at = 0;
    for (unsigned i = 0; i < index; i++) at = (at + sizes[i] + alignments[i + 1] - 1) & -alignments[i + 1];
    return at;
  }
  template <unsigned index> static constexpr unsigned long OFFSET = offset(index);

  template <auto kernel, unsigned... indices> static void run(const char* arguments) {
    kernel(*(const Parameters*)(arguments + OFFSET<indices>)...);
  }
};

template <auto kernel, class... Parameters> constexpr KernelEntry entryOf(void (*)(Parameters...), unsigned mostThreads, int = 0) {
  using Call = Signature<Parameters...>;
  constexpr unsigned COUNT = sizeof...(Parameters);
  return {Call::template run<kernel, __integer_pack(COUNT)...>, Call::offset(COUNT), mostThreads, __bss_start, _end};
}

#define EMULATE_ENTRY(name, ...) \
  extern "C" __attribute__((visibility("default"))) constexpr KernelEntry entry_##name = entryOf<name>(name, __VA_ARGS__);
