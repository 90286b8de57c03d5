// Max and average pooling. A thread makes one element.
//
// In backward that is an input's, which gathers from the windows that cover it. Scattering from each window would
// need atomic additions, whose order varies.

fn element_at(image: u32, at: vec2u, extent: vec2u, item: u32) -> u32 {
  return pixel_index(image, at, extent) * p.channels + item % p.channels;
}

// How many elements count towards an average. Its window has no dilation.
fn divisor_at(out_at: vec2u) -> f32 {
  let first = vec2i(input_under_tap(out_at, vec2u()));
  let margin = vec2i(p.padding * p.counts_padding);
  let counts = min(first + vec2i(p.taps), vec2i(p.size) + margin) - max(first, -margin);
  return f32(counts.x * counts.y);
}

fn pool(item: u32) {
  let out_at = pixel_of(item / p.channels, p.out_size);
  var result = 0.0;
  var winner = -1;
  for (var down = 0u; down < p.taps.x; down++) {
    // Summing each row by itself keeps a large window's rounding error down.
    var of_row = 0.0;
    for (var across = 0u; across < p.taps.y; across++) {
      let at = input_under_tap(out_at.at, vec2(down, across));
      if any(at >= p.size) { continue; }
      let value = given(element_at(out_at.image, at, p.size, item));
      of_row += value;
      if TAKES_MAX && (winner < 0 || less(result, value) || is_nan(value)) {
        result = value;
        winner = i32(pixel_index(0u, at, p.size));
      }
    }
    if !TAKES_MAX { result += of_row; }
  }
  set_out(item, select(Div(result, divisor_at(out_at.at)), result, TAKES_MAX));
  set_winners(item, int_from_i32(winner));
}

fn pool_backward(item: u32) {
  let pixel = pixel_of(item / p.channels, p.size);
  let padded = pixel.at + p.padding;
  let first = (padded - min(padded, (p.taps - 1u) * p.dilation) + p.stride - 1u) / p.stride;
  let end = min(p.out_size, padded / p.stride + 1u);
  var total = 0.0;
  for (var down = first.x; down < end.x; down++) {
    for (var across = first.y; across < end.y; across++) {
      let at = element_at(pixel.image, vec2(down, across), p.out_size, item);
      if !TAKES_MAX {
        total += Div(given(at), divisor_at(vec2(down, across)));
      } else if winners(at).x == pixel_index(0u, pixel.at, p.size) {
        total += given(at);
      }
    }
  }
  set_out(item, total);
}
