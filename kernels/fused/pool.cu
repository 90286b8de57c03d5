// Max and average pooling. A thread makes one pack of channels of one pixel.
//
// In backward that is an input pixel, which gathers from the windows that cover it. Scattering from each window
// would need atomic additions, whose order varies.

INLINE i64 this_element() { return ((i64)blockIdx.x * blockDim.x + threadIdx.x) * PACK; }

KERNEL max_pool(const T* x, T* y, i32* winners, Windows windows, i64 channels) {
  i64 at = this_element(), channel = at % channels;
  if (at >= windows.output_pixels() * channels) return;
  const Axis &down = windows.down, &across = windows.across;
  Pixel out_at(at / channels, down.out_size, across.out_size);
  Range rows = down.taps_inside(out_at.row), columns = across.taps_inside(out_at.column);
  Floats best = {};
  Pack<i32, PACK> winner;
  EACH(j) winner.at[j] = -1;
  EACH_IN(tap_row, rows) EACH_IN(tap_column, columns) {
    i64 row = down.element(out_at.row, tap_row), column = across.element(out_at.column, tap_column);
    Floats values = load_pack(x + windows.input_pixel(out_at.image, row, column) * channels + channel);
    EACH(j) {
      bool wins = winner.at[j] < 0 || values[j] > best[j] || values[j] != values[j];
      if (wins) best[j] = values[j], winner.at[j] = (int)(row * across.size + column);
    }
  }
  store_pack(y + at, best);
  if (winners) *reinterpret_cast<Pack<i32, PACK>*>(winners + at) = winner;
}

KERNEL max_pool_backward(const T* dy, const i32* winners, T* dx, Windows windows, i64 channels) {
  i64 at = this_element(), channel = at % channels;
  if (at >= windows.input_pixels() * channels) return;
  Pixel pixel(at / channels, windows.down.size, windows.across.size);
  Range rows = windows.down.places_over(pixel.row), columns = windows.across.places_over(pixel.column);
  int own = (int)(pixel.row * windows.across.size + pixel.column);
  Floats total = {};
  EACH_IN(row, rows) EACH_IN(column, columns) {
    i64 from = windows.output_pixel(pixel.image, row, column) * channels + channel;
    Pack<i32, PACK> winner = *reinterpret_cast<const Pack<i32, PACK>*>(winners + from);
    Floats slopes = load_pack(dy + from);
    EACH(j) total[j] += winner.at[j] == own ? slopes[j] : 0.0f;
  }
  store_pack(dx + at, total);
}

// How many elements along one axis count towards an average. Its window has no dilation.
INLINE f32 averaged_count(const Axis& axis, i64 out_at, bool count_padding) {
  i64 first = axis.element(out_at, 0), margin = count_padding ? axis.padding : 0;
  return (f32)(min(first + axis.taps, axis.size + margin) - max(first, -margin));
}

KERNEL avg_pool(const T* x, T* y, Windows windows, i64 channels, i32 count_padding) {
  i64 at = this_element(), channel = at % channels;
  if (at >= windows.output_pixels() * channels) return;
  const Axis &down = windows.down, &across = windows.across;
  Pixel out_at(at / channels, down.out_size, across.out_size);
  Range rows = down.taps_inside(out_at.row), columns = across.taps_inside(out_at.column);
  Floats total = {};
  EACH_IN(tap_row, rows) {
    // Summing each row by itself keeps a large window's rounding error down.
    Floats of_row = {};
    EACH_IN(tap_column, columns) {
      i64 row = down.element(out_at.row, tap_row), column = across.element(out_at.column, tap_column);
      Floats values = load_pack(x + windows.input_pixel(out_at.image, row, column) * channels + channel);
      EACH(j) of_row[j] += values[j];
    }
    EACH(j) total[j] += of_row[j];
  }
  f32 count = averaged_count(down, out_at.row, count_padding) * averaged_count(across, out_at.column, count_padding);
  EACH(j) total[j] /= count;
  store_pack(y + at, total);
}

KERNEL avg_pool_backward(const T* dy, T* dx, Windows windows, i64 channels, i32 count_padding) {
  i64 at = this_element(), channel = at % channels;
  if (at >= windows.input_pixels() * channels) return;
  const Axis &down = windows.down, &across = windows.across;
  Pixel pixel(at / channels, down.size, across.size);
  Range rows = down.places_over(pixel.row), columns = across.places_over(pixel.column);
  Floats total = {};
  EACH_IN(row, rows) EACH_IN(column, columns) {
    Floats slopes = load_pack(dy + windows.output_pixel(pixel.image, row, column) * channels + channel);
    f32 count = averaged_count(down, row, count_padding) * averaged_count(across, column, count_padding);
    EACH(j) total[j] += slopes[j] / count;
  }
  store_pack(dx + at, total);
}
