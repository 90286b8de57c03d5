// Reads a program's inputs and evaluates it, for neighbouring elements at once. src/backend/cuda/program.rs defines:
//   C                        the type to compute in
//   evaluate                 the program, with INPUT_COUNT inputs and OUTPUT_COUNT outputs
//   INPUTS(ARRAY, SCALAR)    ARRAY(input, track, type, layout) or SCALAR(input) for each input
//   POSITION                 the track whose offset is an element's row-major position, or -1

// How a track's neighbours lie along the innermost dim.
enum InnerLayout { PACKED, BROADCAST, STRIDED };

struct Addresses { void* of[TRACKS]; };

// What all the elements of a launch share.
struct Uniforms {
  Key key;
  Fault* fault;
  union { C value; u64 padded; } scalars[INPUT_COUNT];
};

template <InnerLayout LAYOUT, class T, int WIDTH> INLINE void load(const T* from, i64 stride, C (&in)[WIDTH][INPUT_COUNT], int input) {
  Pack<T, WIDTH> pack;
  if (LAYOUT == PACKED) pack = *(const Pack<T, WIDTH>*)from;
#pragma unroll
  for (int i = 0; i < WIDTH; i++) in[i][input] = convert<C>(LAYOUT == PACKED ? pack.at[i] : from[LAYOUT == BROADCAST ? 0 : i * stride]);
}

// Evaluates the element at `offsets`, and those that follow it along the innermost dim of `walk`.
template <int WIDTH, int DIMS>
INLINE void evaluate_run(const Addresses& addresses, const StridedLoop<DIMS>& walk, const i64 (&offsets)[TRACKS],
                         const Uniforms& uniforms, C (&out)[WIDTH][OUTPUT_COUNT]) {
  C in[WIDTH][INPUT_COUNT];
#define LOAD(input, track, T, layout) load<layout>((const T*)addresses.of[track] + offsets[track], walk.inner_stride(track), in, input);
#define SPREAD(input) for (int i = 0; i < WIDTH; i++) in[i][input] = uniforms.scalars[input].value;
  INPUTS(LOAD, SPREAD)
#pragma unroll
  for (int i = 0; i < WIDTH; i++) {
    i64 position = 0;
#if POSITION >= 0
    position = offsets[POSITION] + i * walk.inner_stride(POSITION);
#endif
    evaluate(in[i], out[i], position, uniforms.key, uniforms.fault);
  }
}
