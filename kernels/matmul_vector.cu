// Up to ROWS vectors times a linear layer's weight, as in decoding. Its time is that of reading the weight, once.
// Each row of the weight has threads of its own, as in rows.cuh.

constexpr int IN_FLIGHT = 4;  // A thread asks for so many packs before it uses the first.

KERNEL __launch_bounds__(1024)
multiply_vectors(const T* x, i64 x_stride, const T* weight, i64 weight_stride, const T* bias, T* out, i64 rows, i64 depth,
                 i64 columns, i32 accumulate) {
  const i64 column = this_row(), step = blockDim.x * PACK;
  if (column >= columns) return;
  weight += column * weight_stride;
  f32 sums[ROWS] = {};
  for (i64 first = threadIdx.x * PACK; first < depth; first += IN_FLIGHT * step) {
    // As words, which take half the registers of 16-bit floats.
    union { Pack<u32, 4> words; Pack<T, PACK> floats; } packs[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
      if (first + i * step < depth) packs[i].words = *(const Pack<u32, 4>*)(weight + first + i * step);
    }
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
      if (first + i * step >= depth) break;
#pragma unroll
      for (int row = 0; row < ROWS; row++) {
        Floats values = load_pack(x + min((i64)row, rows - 1) * x_stride + first + i * step);
        EACH(j) sums[row] += values[j] * widen(packs[i].floats.at[j]);
      }
    }
  }
#pragma unroll
  for (int row = 0; row < ROWS; row++) {
    const f32 total = row_sum(sums[row]);
    if (threadIdx.x != 0 || row >= rows) continue;
    T& result = out[row * columns + column];
    result = convert<T>(total + (bias ? widen(bias[column]) : 0.0f) + (accumulate ? widen(result) : 0.0f));
  }
}
