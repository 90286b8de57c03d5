// A window that slides over channels-last images: the geometry of convolution and pooling.
// Pairs are (down, across). The input's size is `size`, the output's `out_size`, and the kernel's `taps`.

struct Pixel { image: u32, at: vec2u }

fn pixel_of(number: u32, extent: vec2u) -> Pixel {
  return Pixel(number / extent.y / extent.x, vec2(number / extent.y % extent.x, number % extent.y));
}

fn pixel_index(image: u32, at: vec2u, extent: vec2u) -> u32 { return (image * extent.x + at.x) * extent.y + at.y; }

// The element under a tap. In the padding it is at least `size`, if need be by wrapping round.
fn input_under_tap(out_at: vec2u, tap: vec2u) -> vec2u { return out_at * p.stride - p.padding + tap * p.dilation; }

fn tap_of(number: u32) -> vec2u { return vec2(number / p.taps.y, number % p.taps.y); }
