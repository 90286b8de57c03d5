// Convolution and its gradients, as products for tile.wgsl whose operands are gathered as they are read.
// Each group is a product. `x` has `inputs` channels in each group, and `y` has `outputs`.
//
//   UNKNOWN   rows            inner dim          columns
//   Y         y's pixels      taps and inputs    outputs
//   X         x's pixels      taps and outputs   inputs
//   WEIGHT    outputs         y's pixels         taps and inputs

const Y = 0u;
const X = 1u;
const WEIGHT = 2u;

fn weight_at(group: u32, output: u32, input: u32, tap: u32) -> u32 {
  return ((group * p.outputs + output) * p.inputs + input) * p.taps.x * p.taps.y + tap;
}

// What element `k` of a filter meets in x at one of y's pixels.
fn met_in_x(group: u32, pixel: u32, k: u32) -> f32 {
  let place = pixel_of(pixel, p.places);
  let at = under_tap(place.at, tap_numbered(k / p.inputs));
  if any(at >= p.size) { return 0.0; }
  return x((number_of(place.image, at, p.size) * p.products + group) * p.inputs + k % p.inputs);
}

// What one of x's pixels went into through a tap and an output.
fn met_in_y(group: u32, pixel: u32, k: u32) -> f32 {
  let source = pixel_of(pixel, p.size);
  let reach = tap_numbered(k / p.outputs) * p.dilation;
  let start = source.at + p.padding - reach;
  let place = start / p.stride;
  if any(source.at + p.padding < reach) || any(place * p.stride != start) || any(place >= p.places) { return 0.0; }
  return y((number_of(source.image, place, p.places) * p.products + group) * p.outputs + k % p.outputs);
}

fn left(group: u32, row: u32, k: u32) -> f32 {
  if UNKNOWN == Y { return met_in_x(group, row, k); }
  if UNKNOWN == X { return met_in_y(group, row, k); }
  return y((k * p.products + group) * p.outputs + row);
}

fn right(group: u32, k: u32, column: u32) -> f32 {
  if UNKNOWN == Y { return weight(weight_at(group, column, k % p.inputs, k / p.inputs)); }
  if UNKNOWN == X { return weight(weight_at(group, k % p.outputs, column, k / p.outputs)); }
  return met_in_x(group, k, column);
}

fn put(group: u32, row: u32, column: u32, total: f32) {
  var at = (row * p.products + group) * p.columns + column;
  if UNKNOWN == WEIGHT { at = weight_at(group, row, column % p.inputs, column / p.inputs); }
  set_out(at, total + bias(group * p.columns + column));
}
