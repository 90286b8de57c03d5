// The Map kernel. A thread computes N neighbours. One launch serves up to JOBS sets of operands, such as an optimizer's.
// OUTPUTS(ARRAY) has ARRAY(output, track, type, layout) for each output.

struct Job {
  i64 first_block, size;
  Addresses addresses;
  StridedLoop<MAP_DIMS> walk;
};

struct Jobs { Job at[JOBS]; };

template <InnerLayout LAYOUT, class T, int WIDTH> INLINE void store(T* to, i64 stride, const C (&out)[WIDTH][OUTPUT_COUNT], int output) {
  Pack<T, WIDTH> pack;
#pragma unroll
  for (int i = 0; i < WIDTH; i++) {
    pack.at[i] = convert<T>(out[i][output]);
    if (LAYOUT != PACKED) to[i * stride] = pack.at[i];
  }
  if (LAYOUT == PACKED) *(Pack<T, WIDTH>*)to = pack;
}

// Every input is read before any output is written, so an output may be an input too.
template <int WIDTH> INLINE void map_run(const Job& job, const Uniforms& uniforms, i64 step) {
  i64 offsets[TRACKS] = {};
  job.walk.advance(step, offsets);
  C out[WIDTH][OUTPUT_COUNT];
  evaluate_run(job.addresses, job.walk, offsets, uniforms, out);
#define STORE(output, track, T, layout) store<layout>((T*)job.addresses.of[track] + offsets[track], job.walk.inner_stride(track), out, output);
  OUTPUTS(STORE)
}

KERNEL __launch_bounds__(256) map(const __grid_constant__ Uniforms uniforms, const __grid_constant__ Jobs jobs) {
  int mine = 0;
#pragma unroll
  for (int job = 1; job < JOBS; job++) mine += jobs.at[job].first_block <= blockIdx.x;
  const Job& job = jobs.at[mine];

  const i64 step = ((blockIdx.x - job.first_block) * blockDim.x + threadIdx.x) * N;
  if (step + N <= job.size) {
    map_run<N>(job, uniforms, step);
  } else if (N > 1 && MAP_DIMS == 1) {
    // Only a loop over one dim may end in part of a pack.
#pragma unroll 1
    for (i64 rest = step; rest < job.size; rest++) map_run<1>(job, uniforms, rest);
  }
}
