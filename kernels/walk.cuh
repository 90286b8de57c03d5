// Finds the same element in several strided arrays, which are called tracks. src/backend/cuda/walk.rs fills these in.
// Needs TRACKS, and Index: u32 where every count fits it, since dividing 64 bits is slow, or else u64.

template <int DIMS> struct StridedLoop {
  i64 sizes[DIMS];
  i64 strides[TRACKS][DIMS];

  INLINE i64 inner_stride(int track) const { return strides[track][DIMS - 1]; }

  // Adds to each track's offset that of element number `step` of the loop.
  INLINE void advance(Index step, i64 (&offsets)[TRACKS]) const {
#pragma unroll
    for (int dim = DIMS - 1; dim >= 0; dim--) {
      const Index coordinate = dim == 0 ? step : step % (Index)sizes[dim];
      if (dim > 0) step /= (Index)sizes[dim];
#pragma unroll
      for (int track = 0; track < TRACKS; track++) offsets[track] += (i64)coordinate * strides[track][dim];
    }
  }
};
