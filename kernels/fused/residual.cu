// A layer or RMS norm on a float32 residual stream, together with the additions and casts around it. Under autocast
// those move twice the bytes that the norm does.
//
// A block spans the width, four columns to a thread, and takes ROWS rows at once so that their reads overlap.
// T is the type of y and of dy. U is that of the term that is added, and of the copy of dx that goes back to it.

constexpr int ROWS = 4;

#define EACH_ROW(r) _Pragma("unroll") for (int r = 0; r < ROWS; r++)

template <class S> INLINE Floats load_if(bool wanted, const S* array, i64 at) {
  return wanted && array ? load_pack(array + at) : Floats{};
}

// Turns each thread's two sums for each row into the block's means.
INLINE void to_means(f32 (&sums)[2 * ROWS], i64 width) {
  __shared__ f32 of_warps[32][2 * ROWS];
  __syncthreads();  // Some warp may still be reading the previous ones.
#pragma unroll
  for (int i = 0; i < 2 * ROWS; i++) {
    for (int distance = WARP / 2; distance > 0; distance /= 2) sums[i] += __shfl_xor_sync(WHOLE_WARP, sums[i], distance);
    if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP][i] = sums[i];
  }
  __syncthreads();
  f32 mean = 0.0f;
  for (int warp = 0; warp < blockDim.x / WARP; warp++) mean += of_warps[warp][threadIdx.x % (2 * ROWS)];
  mean /= width;
#pragma unroll
  for (int i = 0; i < 2 * ROWS; i++) sums[i] = __shfl_sync(WHOLE_WARP, mean, i);
}

KERNEL __launch_bounds__(LANES)
add_norm(const f32* x, const f32* weight, const f32* bias, const U* term, T* y, f32* means, f32* inverse_stds,
         f32* total, i64 rows, i64 width, i32 centred, f32 eps) {
  const i64 column = threadIdx.x * PACK, first = (i64)blockIdx.x * ROWS;
  const bool is_inside = column < width;
  Floats values[ROWS];
  f32 rough[2 * ROWS] = {}, fine[2 * ROWS] = {};
  EACH_ROW(r) {
    const i64 at = (first + r) * width + column;
    values[r] = load_if(is_inside && first + r < rows, x, at);
    Floats terms = load_if(is_inside && first + r < rows, term, at);
    EACH(j) values[r][j] += terms[j], rough[r] += centred ? values[r][j] : 0.0f;
  }
  EACH_ROW(r) if (total && is_inside && first + r < rows) store_pack(total + (first + r) * width + column, values[r]);
  if (centred) to_means(rough, width);
  // As in norm.cu, distances from the mean keep the variance accurate, and their own mean is its rounding error.
  EACH_ROW(r) EACH(j) {
    values[r][j] = is_inside ? values[r][j] - rough[r] : 0.0f;
    fine[r] += centred ? values[r][j] : 0.0f, fine[ROWS + r] += values[r][j] * values[r][j];
  }
  to_means(fine, width);
  if (!is_inside) return;
  Floats scales = load_pack_or(weight, column, 1.0f), shifts = load_pack_or(bias, column, 0.0f);
  EACH_ROW(r) if (first + r < rows) {
    const f32 variance = fine[ROWS + r] - fine[r] * fine[r];
    const f32 inverse_std = 1.0f / sqrtf((variance < 0.0f ? 0.0f : variance) + eps);
    EACH(j) values[r][j] = (values[r][j] - fine[r]) * inverse_std * scales[j] + shifts[j];
    store_pack(y + (first + r) * width + column, values[r]);
    if (threadIdx.x == 0) means[first + r] = rough[r] + fine[r], inverse_stds[first + r] = inverse_std;
  }
}

// Each block also leaves in `bands` three sums down its rows' columns: of dy x̂, of dy, and of dx as a U.
KERNEL __launch_bounds__(LANES)
add_norm_backward(const T* dy, const f32* x, const f32* weight, const f32* means, const f32* inverse_stds,
                  const f32* carried, f32* dx, U* copy, f32* bands, i64 rows, i64 width, i32 centred) {
  const i64 column = threadIdx.x * PACK;
  const bool is_inside = column < width;
  Floats scales = load_pack_or(is_inside ? weight : nullptr, column, 1.0f), down[3] = {};
  for (i64 first = (i64)blockIdx.x * ROWS; first < rows; first += (i64)gridDim.x * ROWS) {
    Floats slopes[ROWS], values[ROWS], results[ROWS];
    f32 sums[2 * ROWS] = {}, inverse_std[ROWS];
    EACH_ROW(r) {
      const i64 at = (first + r) * width + column;
      const bool exists = is_inside && first + r < rows;
      slopes[r] = load_if(exists, dy, at), values[r] = load_if(exists, x, at), results[r] = load_if(exists, carried, at);
      inverse_std[r] = exists ? inverse_stds[first + r] : 0.0f;
    }
    EACH_ROW(r) {
      const f32 mean = first + r < rows ? means[first + r] : 0.0f;
      EACH(j) {
        values[r][j] = (values[r][j] - mean) * inverse_std[r];
        down[0][j] += slopes[r][j] * values[r][j], down[1][j] += slopes[r][j];
        slopes[r][j] *= scales[j];
        sums[r] += centred ? slopes[r][j] : 0.0f, sums[ROWS + r] += slopes[r][j] * values[r][j];
      }
    }
    to_means(sums, width);
    EACH_ROW(r) if (is_inside && first + r < rows) {
      EACH(j) {
        results[r][j] += (slopes[r][j] - sums[r] - values[r][j] * sums[ROWS + r]) * inverse_std[r];
        down[2][j] += widen(convert<U>(results[r][j]));
      }
      store_pack(dx + (first + r) * width + column, results[r]);
      if (copy) store_pack(copy + (first + r) * width + column, results[r]);
    }
  }
#pragma unroll
  for (int i = 0; i < 3; i++) {
    if (is_inside) store_pack(bands + ((i64)i * gridDim.x + blockIdx.x) * width + column, down[i]);
  }
}

// A block of WARP by WARP threads for each of the three sums and each WARP columns.
KERNEL __launch_bounds__(WARP * WARP)
add_bands(const f32* bands, f32* dweight, f32* dbias, U* totals, i64 count, i64 width) {
  __shared__ f32 parts[WARP][WARP];
  const i64 column = blockIdx.x * WARP + threadIdx.x;
  f32 total = 0.0f;
#pragma unroll 4
  for (i64 band = threadIdx.y; band < count && column < width; band += WARP) {
    total += bands[(blockIdx.y * count + band) * width + column];
  }
  parts[threadIdx.y][threadIdx.x] = total;
  __syncthreads();
  if (threadIdx.y > 0 || column >= width) return;
  for (int part = 1; part < WARP; part++) total += parts[part][threadIdx.x];
  if (blockIdx.y == 0 && dweight) dweight[column] = total;
  if (blockIdx.y == 1 && dbias) dbias[column] = total;
  if (blockIdx.y == 2 && totals) totals[column] = convert<U>(total);
}
