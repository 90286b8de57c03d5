// Normalisation: y = x̂ weight + bias, where x̂ = (x - mean) / std.
// With g = dy weight, the gradient is dx = (g - mean(g) - x̂ mean(g x̂)) / std.

// ---- Layer and RMS norm: statistics along a row. Only the first pass reads memory; the rest hit the cache.

KERNEL __launch_bounds__(1024)
layer_norm(const T* x, const f32* weight, const f32* bias, T* y, f32* means, f32* inverse_stds, i64 rows,
           i64 width, i32 centred, f32 eps) {
  i64 row = this_row();
  if (row >= rows) return;
  x += row * width, y += row * width;
  f32 rough_mean = 0.0f;
  if (centred) {
    EACH_PACK(at, width) {
      Floats values = load_pack(x + at);
      EACH(j) rough_mean += values[j];
    }
    rough_mean = row_sum(rough_mean) / width;
  }
  // Distances from the mean keep the variance accurate however far that is from 0. Their sum is its rounding error.
  f32 sum = 0.0f, squares = 0.0f;
  EACH_PACK(at, width) {
    Floats values = load_pack(x + at);
    EACH(j) {
      f32 distance = values[j] - rough_mean;
      sum += distance, squares += distance * distance;
    }
  }
  f32 rest = centred ? row_sum(sum) / width : 0.0f, variance = row_sum(squares) / width - rest * rest;
  f32 inverse_std = 1.0f / sqrtf((variance < 0.0f ? 0.0f : variance) + eps);
  EACH_PACK(at, width) {
    Floats values = load_pack(x + at), scales = load_pack_or(weight, at, 1.0f), shifts = load_pack_or(bias, at, 0.0f);
    EACH(j) values[j] = (values[j] - rough_mean - rest) * inverse_std * scales[j] + shifts[j];
    store_pack(y + at, values);
  }
  if (threadIdx.x == 0) means[row] = rough_mean + rest, inverse_stds[row] = inverse_std;
}

KERNEL __launch_bounds__(1024)
layer_norm_backward(const T* dy, const T* x, const f32* weight, const f32* means, const f32* inverse_stds, T* dx,
                    i64 rows, i64 width, i32 centred) {
  i64 row = this_row();
  if (row >= rows) return;
  dy += row * width, x += row * width, dx += row * width;
  f32 mean = means[row], inverse_std = inverse_stds[row], g_sum = 0.0f, gx_sum = 0.0f;
  EACH_PACK(at, width) {
    Floats slopes = load_pack(dy + at), values = load_pack(x + at), scales = load_pack_or(weight, at, 1.0f);
    EACH(j) {
      f32 g = slopes[j] * scales[j];
      g_sum += g, gx_sum += g * ((values[j] - mean) * inverse_std);
    }
  }
  f32 g_mean = centred ? row_sum(g_sum) / width : 0.0f, gx_mean = row_sum(gx_sum) / width;
  EACH_PACK(at, width) {
    Floats slopes = load_pack(dy + at), values = load_pack(x + at), scales = load_pack_or(weight, at, 1.0f);
    EACH(j) slopes[j] = (slopes[j] * scales[j] - g_mean - (values[j] - mean) * inverse_std * gx_mean) * inverse_std;
    store_pack(dx + at, slopes);
  }
}

// ---- Sums down columns: the statistics of group and batch norm, and every norm's parameter gradients.
//
// x is [images, rows, channels], and each image's rows are cut into bands. One kernel leaves two sums for each
// [image, channel, band], and a second adds those up. Atomic additions would do it in one, but in no fixed order.

struct Columns {
  i64 images, rows, channels;
  i64 bands, band_rows;
  i64 groups, group_size;  // Runs of channels that share their statistics.
};

struct Sums {
  f64 first, second;
};

constexpr int COLUMN_THREADS = 256;

// A thread's share of a band: one pack of channels, in every `blockDim.y`-th row.
struct Strip {
  i64 image, band, channel, first_row, end_row;
  bool exists;

  __device__ Strip(const Columns& of) {
    i64 block_channels = blockDim.x * PACK, across = (of.channels + block_channels - 1) / block_channels;
    channel = blockIdx.x % across * block_channels + threadIdx.x * PACK;
    band = blockIdx.x / across % of.bands;
    image = blockIdx.x / across / of.bands;
    exists = channel < of.channels;
    first_row = band * of.band_rows + threadIdx.y;
    end_row = exists ? min(of.rows, (band + 1) * of.band_rows) : 0;
  }

  __device__ i64 at(const Columns& of, i64 row) const { return (image * of.rows + row) * of.channels + channel; }

  // For each of the pack's channels, its group's entry in an [images, groups] array.
  __device__ Floats of_group(const Columns& of, const f32* statistics) const {
    Floats values;
    EACH(j) values[j] = statistics[image * of.groups + (channel + j) / of.group_size];
    return values;
  }
};

#define EACH_ROW(row, strip) \
  _Pragma("unroll 4") for (i64 row = strip.first_row; row < strip.end_row; row += blockDim.y)

// Adds `sums_at(j)` over the threads that have the same channels, and stores it as the band's.
template <class SumsAt>
INLINE void store_band(const Columns& of, const Strip& strip, Sums* bands, SumsAt sums_at) {
  __shared__ Sums of_thread[PACK][COLUMN_THREADS];
  EACH(j) of_thread[j][threadIdx.y * blockDim.x + threadIdx.x] = sums_at(j);
  __syncthreads();
  if (!strip.exists) return;
  for (int j = threadIdx.y; j < PACK; j += blockDim.y) {
    Sums total = {0.0, 0.0};
    for (int thread = threadIdx.x; thread < COLUMN_THREADS; thread += blockDim.x) {
      total.first += of_thread[j][thread].first, total.second += of_thread[j][thread].second;
    }
    bands[(strip.image * of.channels + strip.channel + j) * of.bands + strip.band] = total;
  }
}

// Adds `sums_at(i)` for `i` below `count`, over a row of threads.
template <class SumsAt>
INLINE Sums total_of(i64 count, SumsAt sums_at) {
  Sums total = {0.0, 0.0};
  for (i64 i = threadIdx.x; i < count; i += blockDim.x) {
    Sums part = sums_at(i);
    total.first += part.first, total.second += part.second;
  }
  total.first = row_sum(total.first);
  total.second = row_sum(total.second);
  return total;
}

// A group's moments are taken around its first element, which keeps them accurate however far the mean is from 0.
INLINE f64 pivot_of(const T* x, const Columns& of, i64 image, i64 group) {
  return widen(x[image * of.rows * of.channels + group * of.group_size]);
}

// Σ d and Σ d², where d is the distance to the group's pivot.
KERNEL __launch_bounds__(COLUMN_THREADS) band_moments(const T* x, Sums* bands, Columns of) {
  Strip strip(of);
  // Doubles are slow on most GPUs. So a thread sums in float around a pivot of its own, and converts once.
  Floats pivots = {}, sums = {}, squares = {};
  if (strip.first_row < strip.end_row) pivots = load_pack(x + strip.at(of, strip.first_row));
  int count = 0;
  EACH_ROW(row, strip) {
    Floats values = load_pack(x + strip.at(of, row));
    EACH(j) {
      f32 distance = values[j] - pivots[j];
      sums[j] += distance, squares[j] += distance * distance;
    }
    count++;
  }
  store_band(of, strip, bands, [&](int j) {
    if (count == 0) return Sums{0.0, 0.0};
    f64 gap = pivots[j] - pivot_of(x, of, strip.image, (strip.channel + j) / of.group_size);
    return Sums{sums[j] + count * gap, squares[j] + 2.0 * gap * sums[j] + count * gap * gap};
  });
}

// A row of threads for each [image, group]. `rests` holds each mean's rounding error.
KERNEL __launch_bounds__(1024)
group_statistics(const T* x, const Sums* bands, f32* means, f32* rests, f32* inverse_stds, f32* variances,
                 Columns of, f32 eps) {
  i64 row = this_row(), parts = of.group_size * of.bands;
  if (row >= of.images * of.groups) return;
  Sums total = total_of(parts, [&](i64 i) { return bands[row * parts + i]; });
  if (threadIdx.x != 0) return;
  f64 count = (f64)of.rows * of.group_size, offset = total.first / count;
  f64 mean = pivot_of(x, of, row / of.groups, row % of.groups) + offset;
  f64 variance = total.second / count - offset * offset;
  if (variance < 0.0) variance = 0.0;
  means[row] = (f32)mean;
  rests[row] = (f32)(mean - (f32)mean);
  inverse_stds[row] = (f32)(1.0 / sqrt(variance + eps));
  if (variances) variances[row] = (f32)variance;
}

KERNEL __launch_bounds__(COLUMN_THREADS)
group_norm(const T* x, const f32* weight, const f32* bias, const f32* means, const f32* rests,
           const f32* inverse_stds, T* y, Columns of) {
  Strip strip(of);
  if (!strip.exists) return;
  Floats mean = strip.of_group(of, means), rest = strip.of_group(of, rests);
  Floats inverse_std = strip.of_group(of, inverse_stds);
  Floats scales = load_pack_or(weight, strip.channel, 1.0f), shifts = load_pack_or(bias, strip.channel, 0.0f);
  EACH_ROW(row, strip) {
    Floats values = load_pack(x + strip.at(of, row));
    EACH(j) values[j] = (values[j] - mean[j] - rest[j]) * inverse_std[j] * scales[j] + shifts[j];
    store_pack(y + strip.at(of, row), values);
  }
}

// Σ dy x̂ and Σ dy. With `by_row` the statistics are a layer norm's.
KERNEL __launch_bounds__(COLUMN_THREADS)
band_slopes(const T* dy, const T* x, const f32* means, const f32* inverse_stds, Sums* bands, Columns of,
            i32 by_row) {
  Strip strip(of);
  Floats mean = {}, inverse_std = {}, products = {}, sums = {};
  if (strip.exists && !by_row) mean = strip.of_group(of, means), inverse_std = strip.of_group(of, inverse_stds);
  EACH_ROW(row, strip) {
    Floats slopes = load_pack(dy + strip.at(of, row)), values = load_pack(x + strip.at(of, row));
    EACH(j) {
      if (by_row) mean[j] = means[row], inverse_std[j] = inverse_stds[row];
      products[j] += slopes[j] * ((values[j] - mean[j]) * inverse_std[j]), sums[j] += slopes[j];
    }
  }
  store_band(of, strip, bands, [&](int j) { return Sums{products[j], sums[j]}; });
}

// A row of threads for each channel.
KERNEL __launch_bounds__(1024)
parameter_gradients(const Sums* bands, f32* dweight, f32* dbias, Columns of) {
  i64 channel = this_row();
  if (channel >= of.channels) return;
  Sums total = total_of(of.images * of.bands, [&](i64 i) {
    return bands[(i / of.bands * of.channels + channel) * of.bands + i % of.bands];
  });
  if (threadIdx.x != 0) return;
  if (dweight) dweight[channel] = (f32)total.first;
  if (dbias) dbias[channel] = (f32)total.second;
}

// A row of threads for each [image, group], which finds mean(g x̂) and mean(g).
KERNEL __launch_bounds__(1024)
group_slopes(const Sums* bands, const f32* weight, f32* gx_means, f32* g_means, Columns of) {
  i64 row = this_row(), parts = of.group_size * of.bands;
  if (row >= of.images * of.groups) return;
  Sums total = total_of(parts, [&](i64 i) {
    Sums part = bands[row * parts + i];
    f64 scale = weight ? weight[row % of.groups * of.group_size + i / of.bands] : 1.0f;
    return Sums{part.first * scale, part.second * scale};
  });
  if (threadIdx.x != 0) return;
  f64 count = (f64)of.rows * of.group_size;
  gx_means[row] = (f32)(total.first / count), g_means[row] = (f32)(total.second / count);
}

KERNEL __launch_bounds__(COLUMN_THREADS)
group_norm_backward(const T* dy, const T* x, const f32* weight, const f32* means, const f32* inverse_stds,
                    T* dx, const f32* gx_means, const f32* g_means, Columns of) {
  Strip strip(of);
  if (!strip.exists) return;
  Floats mean = strip.of_group(of, means), inverse_std = strip.of_group(of, inverse_stds);
  Floats gx_mean = strip.of_group(of, gx_means), g_mean = strip.of_group(of, g_means);
  Floats scales = load_pack_or(weight, strip.channel, 1.0f);
  EACH_ROW(row, strip) {
    Floats slopes = load_pack(dy + strip.at(of, row)), values = load_pack(x + strip.at(of, row));
    EACH(j) {
      f32 normalised = (values[j] - mean[j]) * inverse_std[j];
      slopes[j] = (slopes[j] * scales[j] - g_mean[j] - normalised * gx_mean[j]) * inverse_std[j];
    }
    store_pack(dx + strip.at(of, row), slopes);
  }
}
