// What the fused kernels share: packs of elements, and reductions over the threads that work on one row.
//
// The host defines `T`, the stored float type, and `PACK`, how many elements one access moves. That is 16 bytes'
// worth where every row is aligned for it, and 1 elsewhere. Arithmetic is always in float.

#define EACH(j) _Pragma("unroll") for (int j = 0; j < PACK; j++)

struct Floats {
  f32 at[PACK];
  __device__ f32& operator[](int j) { return at[j]; }
};

template <class S>
INLINE Floats load_pack(const S* from) {
  Pack<S, PACK> stored = *reinterpret_cast<const Pack<S, PACK>*>(from);
  Floats values;
  EACH(j) values[j] = widen(stored.at[j]);
  return values;
}

// Reads an optional weight or bias.
INLINE Floats load_pack_or(const f32* array, i64 at, f32 absent) {
  if (array) return load_pack(array + at);
  Floats values;
  EACH(j) values[j] = absent;
  return values;
}

template <class S>
INLINE void store_pack(S* to, Floats values) {
  Pack<S, PACK> stored;
  EACH(j) stored.at[j] = convert<S>(values[j]);
  *reinterpret_cast<Pack<S, PACK>*>(to) = stored;
}

// A row belongs to the `blockDim.x` threads that share a `threadIdx.y`: either one warp, or the whole block.
// So the threads of a row past the end may return, and leave nobody waiting at a barrier.
INLINE i64 this_row() { return (i64)blockIdx.x * blockDim.y + threadIdx.y; }

// Neighbouring threads take neighbouring packs, so that a warp reads one run of memory.
#define EACH_PACK(at, width) for (i64 at = threadIdx.x * PACK; at < (width); at += blockDim.x * PACK)

// Gives all of a row's threads the same result. The order is fixed, so it is the same on every run too.
template <class V, class Combine>
INLINE V across_row(V value, Combine combine) {
  for (int distance = WARP / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
  }
  if (blockDim.x == WARP) return value;
  __shared__ V of_warp[32];
  __syncthreads();  // Some warp may still be reading the previous reduction.
  if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < blockDim.x / WARP; warp++) value = combine(value, of_warp[warp]);
  return value;
}

template <class V>
INLINE V row_sum(V value) {
  return across_row(value, [](V a, V b) { return a + b; });
}

// Skips NaN.
INLINE f32 row_max(f32 value) {
  return across_row(value, [](f32 a, f32 b) { return fmaxf(a, b); });
}

// What to subtract from values before `exp`. Where all so far are -∞, their powers must be 0, not exp(∞ - ∞).
INLINE f32 exp_shift(f32 highest) { return highest == lowest<f32>() ? 0.0f : highest; }

// Past this, a log-sum-exp rounded to float is out by more than 1e-6, and so are probabilities made from it.
INLINE bool is_coarse(f32 log_sum) { return fabsf(exp_shift(log_sum)) > 32.0f; }
