// Convolution as a matrix product whose operands are gathered as they are read (an implicit GEMM).
//
// x is [images, height, width, groups, inputs], y is [images, places down, places across, groups, outputs],
// and the weight is [groups, outputs, taps down, taps across, inputs].

struct Convolution {
  Windows windows;
  i64 groups, inputs, outputs;

  // The weights of one output channel.
  __device__ i64 filter_size() const { return windows.down.taps * windows.across.taps * inputs; }

  // What element `k` of a filter meets in x at an output pixel.
  __device__ f32 patch(const T* x, i64 group, i64 pixel, i64 k) const {
    if (pixel >= windows.output_pixels() || k >= filter_size()) return 0.0f;
    const Axis &down = windows.down, &across = windows.across;
    Pixel place(pixel, down.places, across.places);
    i64 tap = k / inputs;
    i64 row = down.element(place.row, tap / across.taps), column = across.element(place.column, tap % across.taps);
    if (!down.holds(row) || !across.holds(column)) return 0.0f;
    return widen(x[(windows.input_pixel(place.image, row, column) * groups + group) * inputs + k % inputs]);
  }
};

// For each group, [output pixels, filter] times [filter, outputs].
KERNEL __launch_bounds__(TILE_THREADS)
conv(const T* x, const T* weight, const T* bias, T* y, Convolution of) {
  i64 pixels = of.windows.output_pixels();
  Corner corner(pixels, of.outputs);
  i64 group = corner.product;
  Tile tile = {};
  add_product<INNER, INNER>(
    tile, 0, of.filter_size(), [&](int row, i64 k) { return of.patch(x, group, corner.row + row, k); },
    [&](int column, i64 k) {
      i64 output = corner.column + column;
      return output < of.outputs ? widen(weight[(group * of.outputs + output) * of.filter_size() + k]) : 0.0f;
    });
  EACH_OWN(i) EACH_OWN(j) {
    i64 pixel = corner.row + own_row(i), output = corner.column + own_column(j);
    if (pixel >= pixels || output >= of.outputs) continue;
    f32 shift = bias ? widen(bias[group * of.outputs + output]) : 0.0f;
    y[(pixel * of.groups + group) * of.outputs + output] = convert<T>(tile.at[i][j] + shift);
  }
}

// For each group, [input pixels, taps and outputs] times [taps and outputs, inputs].
KERNEL __launch_bounds__(TILE_THREADS)
conv_backward_input(const T* dy, const T* weight, T* dx, Convolution of) {
  const Axis &down = of.windows.down, &across = of.windows.across;
  i64 pixels = of.windows.input_pixels();
  Corner corner(pixels, of.inputs);
  i64 group = corner.product;
  Tile tile = {};
  add_product<INNER, OUTER>(
    tile, 0, down.taps * across.taps * of.outputs,
    [&](int tile_row, i64 k) {
      if (corner.row + tile_row >= pixels) return 0.0f;
      Pixel pixel(corner.row + tile_row, down.size, across.size);
      i64 tap = k / of.outputs;
      i64 row = down.place_of(pixel.row, tap / across.taps);
      i64 column = across.place_of(pixel.column, tap % across.taps);
      if (row < 0 || column < 0) return 0.0f;
      i64 place = of.windows.output_pixel(pixel.image, row, column);
      return widen(dy[(place * of.groups + group) * of.outputs + k % of.outputs]);
    },
    [&](int column, i64 k) {
      i64 input = corner.column + column, filter = group * of.outputs + k % of.outputs;
      if (input >= of.inputs) return 0.0f;
      return widen(weight[filter * of.filter_size() + k / of.outputs * of.inputs + input]);
    });
  EACH_OWN(i) EACH_OWN(j) {
    i64 pixel = corner.row + own_row(i), input = corner.column + own_column(j);
    if (pixel >= pixels || input >= of.inputs) continue;
    dx[(pixel * of.groups + group) * of.inputs + input] = convert<T>(tile.at[i][j]);
  }
}

// For each group, [outputs, output pixels] times [output pixels, filter]. That is few tiles and a long sum, so the
// pixels are cut into bands to fill the GPU. `bands` gets a weight's worth from each, which the host then adds.
KERNEL __launch_bounds__(TILE_THREADS)
conv_backward_weight(const T* dy, const T* x, f32* bands, Convolution of, i64 band_pixels) {
  Corner corner(of.outputs, of.filter_size());
  i64 group = corner.product % of.groups, first = corner.product / of.groups * band_pixels;
  Tile tile = {};
  add_product<OUTER, OUTER>(
    tile, first, min(first + band_pixels, of.windows.output_pixels()),
    [&](int row, i64 pixel) {
      i64 output = corner.row + row;
      return output < of.outputs ? widen(dy[(pixel * of.groups + group) * of.outputs + output]) : 0.0f;
    },
    [&](int column, i64 pixel) { return of.patch(x, group, pixel, corner.column + column); });
  EACH_OWN(i) EACH_OWN(j) {
    i64 output = corner.row + own_row(i), k = corner.column + own_column(j);
    if (output >= of.outputs || k >= of.filter_size()) continue;
    bands[(corner.product * of.outputs + output) * of.filter_size() + k] = tile.at[i][j];
  }
}
