// The Reduce kernel. It has no atomics, so the order of a sum depends only on the shape and layout.
//
// One loop visits the outputs, and another the elements that each output is reduced from. A thread reads N neighbours
// along whichever is innermost in memory: the second where ALONG_ROWS. `lanes` threads of a block share an output, and
// so do the gridDim.y blocks that each leave a partial result for `finish`. Track 0 is the output, of type Out.

constexpr int THREADS = 256;

#define RUNNING(name, first, combine)                                       \
  struct name {                                                             \
    C value;                                                                \
    static INLINE name start() { return {first}; }                          \
    static INLINE name of(C value, i64) { return {value}; }                 \
    INLINE void merge(name other) { value = combine(value, other.value); }  \
    INLINE Out result() const { return convert<Out>(value); }               \
  };

RUNNING(Sum, 0, node::Add)
RUNNING(Product, 1, node::Mul)
RUNNING(Max, lowest<C>(), larger)
RUNNING(Min, highest<C>(), smaller)

template <bool LARGEST> struct Arg {
  C value;
  i64 position;
  static INLINE Arg start() { return {LARGEST ? lowest<C>() : highest<C>(), 0}; }
  static INLINE Arg of(C value, i64 position) { return {value, position}; }
  static INLINE bool beats(C a, C b) { return (LARGEST ? a > b : a < b) || (a != a && b == b); }
  INLINE void merge(Arg other) {
    if (beats(other.value, value) || (!beats(value, other.value) && other.position < position)) *this = other;
  }
  INLINE Out result() const { return convert<Out>(position); }
};

typedef Arg<true> ArgMax;
typedef Arg<false> ArgMin;

// Merges the states of `lanes` threads that lie `apart` apart. Lane 0 gets the result. The whole block must call it.
INLINE State merge_lanes(State state, int lane, int lanes, int apart) {
  __shared__ State states[THREADS];
  for (int half = lanes / 2; half > 0; half /= 2) {
    // Each lane writes once, in its last round.
    if (lane >= half && lane < 2 * half) states[threadIdx.x] = state;
    __syncthreads();
    if (lane < half) state.merge(states[threadIdx.x + half * apart]);
  }
  __syncthreads();
  return state;
}

INLINE void store_result(const Addresses& addresses, const StridedLoop<KEPT_DIMS>& kept, i64 output, State state) {
  i64 offsets[TRACKS] = {};
  kept.advance(output, offsets);
  ((Out*)addresses.of[0])[offsets[0]] = state.result();
}

KERNEL __launch_bounds__(THREADS)
reduce(const __grid_constant__ Addresses addresses, const __grid_constant__ StridedLoop<KEPT_DIMS> kept, i64 outputs, State* partials,
       const __grid_constant__ StridedLoop<REDUCED_DIMS> reduced, i64 length, const __grid_constant__ Uniforms uniforms, int lanes) {
  constexpr int OWNED = ALONG_ROWS ? 1 : N, STEP = ALONG_ROWS ? N : 1;
  // Neighbouring threads read neighbouring memory.
  const int groups = THREADS / lanes;
  const int lane = ALONG_ROWS ? threadIdx.x % lanes : threadIdx.x / groups;
  const int group = ALONG_ROWS ? threadIdx.x / lanes : threadIdx.x % groups;
  const i64 output = ((i64)blockIdx.x * groups + group) * OWNED;

  State states[N];
#pragma unroll
  for (int i = 0; i < N; i++) states[i] = State::start();
  if (output < outputs) {
    i64 first[TRACKS] = {};
    kept.advance(output, first);
#pragma unroll 2
    for (Index step = (blockIdx.y * lanes + lane) * STEP; step < (Index)length; step += gridDim.y * lanes * STEP) {
      i64 offsets[TRACKS];
#pragma unroll
      for (int track = 0; track < TRACKS; track++) offsets[track] = first[track];
      reduced.advance(step, offsets);
      C values[N][OUTPUT_COUNT];
#if ALONG_ROWS
      evaluate_run(addresses, reduced, offsets, uniforms, values);
#else
      evaluate_run(addresses, kept, offsets, uniforms, values);
#endif
#pragma unroll
      for (int i = 0; i < N; i++) states[i].merge(State::of(values[i][0], step + (ALONG_ROWS ? i : 0)));
    }
  }
#pragma unroll
  for (int i = OWNED; i < N; i++) states[0].merge(states[i]);
#pragma unroll
  for (int i = 0; i < OWNED; i++) {
    const State state = merge_lanes(states[i], lane, lanes, ALONG_ROWS ? 1 : groups);
    if (lane > 0 || output >= outputs) continue;
    if (partials) partials[(output + i) * gridDim.y + blockIdx.y] = state;
    else store_result(addresses, kept, output + i, state);
  }
}

// A warp merges each output's partial results.
KERNEL __launch_bounds__(THREADS)
finish(const __grid_constant__ Addresses addresses, const __grid_constant__ StridedLoop<KEPT_DIMS> kept, i64 outputs,
       const State* partials, i64 chunks) {
  const int lane = threadIdx.x % WARP;
  const i64 output = ((i64)blockIdx.x * THREADS + threadIdx.x) / WARP;
  State state = State::start();
  for (i64 chunk = lane; chunk < chunks && output < outputs; chunk += WARP) state.merge(partials[output * chunks + chunk]);
  state = merge_lanes(state, lane, WARP, 1);
  if (lane == 0 && output < outputs) store_result(addresses, kept, output, state);
}
