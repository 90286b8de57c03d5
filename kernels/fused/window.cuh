// A window that slides over channels-last images: the geometry of pooling and convolution.

// From `begin` up to, but not including, `end`.
struct Range {
  i64 begin, end;
};

#define EACH_IN(i, range) for (i64 i = range.begin; i < range.end; i++)

// The height or the width. The input has `size` elements along it, the output `out_size`, and the kernel `taps`.
struct Axis {
  i64 size, out_size, taps, stride, padding, dilation;

  // The element under a tap. It may lie in the padding.
  __device__ i64 element(i64 out_at, i64 tap) const { return out_at * stride - padding + tap * dilation; }

  // The taps of the window at `out_at` that miss the padding.
  __device__ Range taps_inside(i64 out_at) const {
    i64 first = element(out_at, 0);
    return {first < 0 ? (dilation - 1 - first) / dilation : 0, min(taps, (size - first + dilation - 1) / dilation)};
  }

  // The outputs whose windows cover an input element.
  __device__ Range places_over(i64 element) const {
    i64 last = element + padding, first = last - (taps - 1) * dilation;
    return {first > 0 ? (first + stride - 1) / stride : 0, min(out_size, last / stride + 1)};
  }
};

struct Windows {
  i64 images;
  Axis down, across;

  // Pixels are counted through the whole batch.
  __device__ i64 input_pixel(i64 image, i64 row, i64 column) const {
    return (image * down.size + row) * across.size + column;
  }
  __device__ i64 output_pixel(i64 image, i64 row, i64 column) const {
    return (image * down.out_size + row) * across.out_size + column;
  }
  __device__ i64 input_pixels() const { return images * down.size * across.size; }
  __device__ i64 output_pixels() const { return images * down.out_size * across.out_size; }
};

struct Pixel {
  i64 image, row, column;

  __device__ Pixel(i64 index, i64 height, i64 width)
    : image(index / width / height), row(index / width % height), column(index % width) {}
};
