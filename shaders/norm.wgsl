// Layer and RMS norm: y = x̂ weight + bias, where x̂ = (x - mean) / std.
// With g = dy weight, the gradient is dx = (g - mean(g) - x̂ mean(g x̂)) / std.

fn scale_at(column: u32) -> f32 { return select(1.0, weight(column), has_weight); }

fn layer_norm(group: u32, thread: u32) {
  let row = row_of(group, thread);
  var rough_mean = 0.0;
  if IS_CENTRED {
    for (var at = row.first; at < row.end; at += p.lanes) { rough_mean += x(at); }
    rough_mean = row_mean(rough_mean, thread);
  }
  // Distances from the mean keep the variance accurate however far that is from 0. Their mean is its rounding error.
  var sums = vec2f();
  for (var at = row.first; at < row.end; at += p.lanes) {
    let gap = opaque(x(at) - rough_mean);
    sums += vec2(gap, gap * gap);
  }
  var rest = 0.0;
  if IS_CENTRED { rest = row_mean(sums.x, thread); }
  let inverse_std = Div(1.0, Sqrt(Max(row_mean(sums.y, thread) - rest * rest, 0.0) + p.eps));
  for (var at = row.first; at < row.end; at += p.lanes) {
    set_out(at, (opaque(x(at) - rough_mean) - rest) * inverse_std * scale_at(at - row.start) + bias(at - row.start));
  }
  if row.is_leader {
    set_means(row.number, rough_mean + rest);
    set_inverse_stds(row.number, inverse_std);
  }
}

// g and x̂.
fn gradient_and_normalized(row: Row, at: u32) -> vec2f {
  return vec2(dy(at) * scale_at(at - row.start), opaque(x(at) - means(row.number)) * inverse_stds(row.number));
}

fn layer_norm_backward(group: u32, thread: u32) {
  let row = row_of(group, thread);
  var sums = vec2f();
  for (var at = row.first; at < row.end; at += p.lanes) {
    let pair = gradient_and_normalized(row, at);
    sums += vec2(pair.x, pair.x * pair.y);
  }
  var g_mean = 0.0;
  if IS_CENTRED { g_mean = row_mean(sums.x, thread); }
  let gx_mean = row_mean(sums.y, thread);
  for (var at = row.first; at < row.end; at += p.lanes) {
    let pair = gradient_and_normalized(row, at);
    set_out(at, (pair.x - g_mean - pair.y * gx_mean) * inverse_stds(row.number));
  }
}
