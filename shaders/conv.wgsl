// Convolution and its gradients, as products for tile.wgsl whose operands are gathered as they are read.
// Each group is a product. `x` has `inputs` channels in each group, and `y` has `outputs`.
//
//   CONV_PASS         rows         inner dim          columns
//   FORWARD           y's pixels   taps and inputs    outputs
//   BACKWARD_INPUT    x's pixels   taps and outputs   inputs
//   BACKWARD_WEIGHT   outputs      y's pixels         taps and inputs

const FORWARD = 0u;
const BACKWARD_INPUT = 1u;
const BACKWARD_WEIGHT = 2u;

fn weight_at(group: u32, output: u32, input: u32, tap: u32) -> u32 {
  return ((group * p.outputs + output) * p.inputs + input) * p.taps.x * p.taps.y + tap;
}

// The element of x that element `k` of a filter multiplies at one of y's pixels.
fn im2col_x(group: u32, pixel: u32, k: u32) -> f32 {
  let out_at = pixel_of(pixel, p.out_size);
  let at = input_under_tap(out_at.at, tap_of(k / p.inputs));
  if any(at >= p.size) { return 0.0; }
  return x((pixel_index(out_at.image, at, p.size) * p.products + group) * p.inputs + k % p.inputs);
}

// The element of y that one of x's pixels contributes to, through the tap and output channel that `k` stands for.
fn im2col_y(group: u32, pixel: u32, k: u32) -> f32 {
  let in_at = pixel_of(pixel, p.size);
  let reach = tap_of(k / p.outputs) * p.dilation;
  let start = in_at.at + p.padding - reach;
  let out_at = start / p.stride;
  if any(in_at.at + p.padding < reach) || any(out_at * p.stride != start) || any(out_at >= p.out_size) { return 0.0; }
  return y((pixel_index(in_at.image, out_at, p.out_size) * p.products + group) * p.outputs + k % p.outputs);
}

fn left(group: u32, row: u32, k: u32) -> f32 {
  if CONV_PASS == FORWARD { return im2col_x(group, row, k); }
  if CONV_PASS == BACKWARD_INPUT { return im2col_y(group, row, k); }
  return y((k * p.products + group) * p.outputs + row);
}

fn right(group: u32, k: u32, column: u32) -> f32 {
  if CONV_PASS == FORWARD { return weight(weight_at(group, column, k % p.inputs, k / p.inputs)); }
  if CONV_PASS == BACKWARD_INPUT { return weight(weight_at(group, k % p.outputs, column, k / p.outputs)); }
  return im2col_x(group, k, column);
}

fn put(group: u32, row: u32, column: u32, total: f32) {
  var at = (row * p.products + group) * p.columns + column;
  if CONV_PASS == BACKWARD_WEIGHT { at = weight_at(group, row, column % p.inputs, column / p.inputs); }
  set_out(at, total + bias(group * p.columns + column));
}
