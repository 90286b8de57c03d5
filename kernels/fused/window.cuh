// A window that slides over channels-last images: the geometry of pooling and convolution.

// From `begin` up to, but not including, `end`.
struct Range {
  i64 begin, end;
};

#define EACH_IN(i, range) for (i64 i = range.begin; i < range.end; i++)

// The height or the width. The window takes `places` places along `size` elements, and has `taps` taps.
struct Axis {
  i64 size, places, taps, stride, padding, dilation;

  // The element under a tap. It may lie in the padding.
  __device__ i64 element(i64 place, i64 tap) const { return place * stride - padding + tap * dilation; }

  // The taps of the window at `place` that miss the padding.
  __device__ Range taps_inside(i64 place) const {
    i64 first = element(place, 0);
    return {first < 0 ? (dilation - 1 - first) / dilation : 0, min(taps, (size - first + dilation - 1) / dilation)};
  }

  // The places whose window reaches over an element.
  __device__ Range places_over(i64 element) const {
    i64 last = element + padding, first = last - (taps - 1) * dilation;
    return {first > 0 ? (first + stride - 1) / stride : 0, min(places, last / stride + 1)};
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
    return (image * down.places + row) * across.places + column;
  }
  __device__ i64 input_pixels() const { return images * down.size * across.size; }
  __device__ i64 output_pixels() const { return images * down.places * across.places; }
};

struct Pixel {
  i64 image, row, column;

  __device__ Pixel(i64 index, i64 height, i64 width)
    : image(index / width / height), row(index / width % height), column(index % width) {}
};
