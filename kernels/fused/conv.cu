// Convolution as a matrix product whose operands are gathered as they are read (an implicit GEMM).
//
// x is [images, height, width, groups, INPUTS], y is [images, out height, out width, groups, OUTPUTS],
// and the weight is [groups, OUTPUTS, TAPS_DOWN, TAPS_ACROSS, INPUTS]. Finding an element is mostly division, so the
// host defines the divisors that it can, and `Index`: the narrowest signed type that counts every array.

constexpr Index TAPS = TAPS_DOWN * TAPS_ACROSS;
// The weights of one output channel.
constexpr Index FILTER = TAPS * INPUTS;

struct ConvPixel {
  Index image, row, column;

  __device__ ConvPixel(Index pixel, Index height, Index width)
    : image(pixel / width / height), row(pixel / width % height), column(pixel % width) {}
};

struct Convolution {
  Windows windows;
  i64 groups;

  __device__ Index x_pixels() const { return windows.input_pixels(); }
  __device__ Index y_pixels() const { return windows.output_pixels(); }

  // The element of x that element `k` of a filter multiplies at one of y's pixels.
  __device__ f32 im2col_x(const T* x, Index group, Index pixel, Index k) const {
    const Axis &down = windows.down, &across = windows.across;
    const ConvPixel out_at(pixel, down.out_size, across.out_size);
    const Index height = down.size, width = across.size, tap = k / INPUTS;
    const Index row = out_at.row * STRIDE_DOWN - (Index)down.padding + tap / TAPS_ACROSS * (Index)down.dilation;
    const Index column = out_at.column * STRIDE_ACROSS - (Index)across.padding + tap % TAPS_ACROSS * (Index)across.dilation;
    if (pixel >= y_pixels() || k >= FILTER || row < 0 || row >= height || column < 0 || column >= width) return 0.0f;
    return widen(x[(((out_at.image * height + row) * width + column) * (Index)groups + group) * INPUTS + k % INPUTS]);
  }

  // The element of y that one of x's pixels contributes to, through the tap and output channel that `k` stands for.
  __device__ f32 im2col_y(const T* y, Index group, Index pixel, Index k) const {
    const Axis &down = windows.down, &across = windows.across;
    const ConvPixel in_at(pixel, down.size, across.size);
    const Index height = down.out_size, width = across.out_size, tap = k / OUTPUTS;
    const Index top = in_at.row + (Index)down.padding - tap / TAPS_ACROSS * (Index)down.dilation;
    const Index left = in_at.column + (Index)across.padding - tap % TAPS_ACROSS * (Index)across.dilation;
    const Index row = top / STRIDE_DOWN, column = left / STRIDE_ACROSS;
    if (pixel >= x_pixels() || top < 0 || left < 0 || top % STRIDE_DOWN || left % STRIDE_ACROSS) return 0.0f;
    if (row >= height || column >= width) return 0.0f;
    return widen(y[(((in_at.image * height + row) * width + column) * (Index)groups + group) * OUTPUTS + k % OUTPUTS]);
  }
};

// For each group, [y's pixels, filter] times [filter, outputs].
KERNEL __launch_bounds__(TILE_THREADS)
conv(const T* x, const T* weight, const T* bias, T* y, Convolution of) {
  const Corner corner(of.y_pixels(), OUTPUTS);
  const Index group = corner.product, first_pixel = corner.row, first_output = corner.column;
  Tile tile = {};
  add_product<INNER, INNER, Index>(
    tile, 0, FILTER, [&](int row, Index k) { return of.im2col_x(x, group, first_pixel + row, k); },
    [&](int column, Index k) {
      const Index output = first_output + column;
      return output < OUTPUTS ? widen(weight[(group * OUTPUTS + output) * FILTER + k]) : 0.0f;
    });
  EACH_OWN(i) EACH_OWN(j) {
    const Index pixel = first_pixel + own_row(i), output = first_output + own_column(j);
    if (pixel >= of.y_pixels() || output >= OUTPUTS) continue;
    const f32 shift = bias ? widen(bias[group * OUTPUTS + output]) : 0.0f;
    y[(pixel * (Index)of.groups + group) * OUTPUTS + output] = convert<T>(tile.at[i][j] + shift);
  }
}

// For each group, [x's pixels, taps and outputs] times [taps and outputs, inputs].
KERNEL __launch_bounds__(TILE_THREADS)
conv_backward_input(const T* dy, const T* weight, T* dx, Convolution of) {
  const Corner corner(of.x_pixels(), INPUTS);
  const Index group = corner.product, first_pixel = corner.row, first_input = corner.column;
  Tile tile = {};
  add_product<INNER, OUTER, Index, INPUTS>(
    tile, 0, TAPS * OUTPUTS, [&](int row, Index k) { return of.im2col_y(dy, group, first_pixel + row, k); },
    [&](int column, Index k) {
      const Index input = first_input + column, filter = group * OUTPUTS + k % OUTPUTS;
      return input < INPUTS ? widen(weight[filter * FILTER + k / OUTPUTS * INPUTS + input]) : 0.0f;
    });
  EACH_OWN(i) EACH_OWN(j) {
    const Index pixel = first_pixel + own_row(i), input = first_input + own_column(j);
    if (pixel < of.x_pixels() && input < INPUTS) dx[(pixel * (Index)of.groups + group) * INPUTS + input] = convert<T>(tile.at[i][j]);
  }
}

// For each group, [outputs, y's pixels] times [y's pixels, filter]. That is few tiles and a long sum, so the
// pixels are cut into bands to fill the GPU. `bands` gets a partial weight gradient from each, which the host then adds.
KERNEL __launch_bounds__(TILE_THREADS)
conv_backward_weight(const T* dy, const T* x, f32* bands, Convolution of, i64 band_pixels) {
  const Corner corner(OUTPUTS, FILTER);
  const Index group = corner.product % of.groups, first = corner.product / of.groups * band_pixels;
  const Index first_output = corner.row, first_k = corner.column;
  Tile tile = {};
  add_product<OUTER, OUTER, Index, FILTER>(
    tile, first, min(first + band_pixels, (i64)of.y_pixels()),
    [&](int row, Index pixel) {
      const Index output = first_output + row;
      return output < OUTPUTS ? widen(dy[(pixel * (Index)of.groups + group) * OUTPUTS + output]) : 0.0f;
    },
    [&](int column, Index pixel) { return of.im2col_x(x, group, pixel, first_k + column); });
  EACH_OWN(i) EACH_OWN(j) {
    const Index output = first_output + own_row(i), k = first_k + own_column(j);
    if (output < OUTPUTS && k < FILTER) bands[(corner.product * OUTPUTS + output) * FILTER + k] = tile.at[i][j];
  }
}
