// Softmax, log-softmax and cross entropy over the rows of `x`.

// The row's highest value, and Σ exp(x - peak). The first ignores NaN; the second propagates it.
struct ExpSum { peak: f32, total: f32 }

fn exp_sum_of(row: Row, thread: u32) -> ExpSum {
  var peak = lowest();
  for (var at = row.first; at < row.end; at += p.lanes) { peak = select(peak, x(at), less(peak, x(at))); }
  peak = across_row(peak, thread, true);
  var total = 0.0;
  for (var at = row.first; at < row.end; at += p.lanes) { total += quick_exp(x(at) - peak); }
  return ExpSum(peak, row_sum(total, thread));
}

fn softmax(group: u32, thread: u32) {
  let row = row_of(group, thread);
  let powers = exp_sum_of(row, thread);
  let log_total = Log(powers.total);
  for (var at = row.first; at < row.end; at += p.lanes) {
    let shifted = opaque(x(at) - powers.peak);
    set_out(at, select(Div(quick_exp(shifted), powers.total), shifted - log_total, TAKES_LOG));
  }
}

// dx = y (dy - Σ dy y), or after a logarithm, dx = dy - exp(y) Σ dy.
fn softmax_backward(group: u32, thread: u32) {
  let row = row_of(group, thread);
  var total = 0.0;
  for (var at = row.first; at < row.end; at += p.lanes) { total += dy(at) * select(y(at), 1.0, TAKES_LOG); }
  total = row_sum(total, thread);
  for (var at = row.first; at < row.end; at += p.lanes) {
    set_out(at, select(y(at) * (dy(at) - total), dy(at) - quick_exp(y(at)) * total, TAKES_LOG));
  }
}

fn cross_entropy(group: u32, thread: u32) {
  let row = row_of(group, thread);
  let powers = exp_sum_of(row, thread);
  if !row.is_leader { return; }
  let label = labels(row.number);
  let log_total = Log(powers.total);
  var loss = 0.0;
  if any(label != p.ignored) && check_range(BAD_LABEL, label, p.width) {
    // Adding the peak to the logarithm first would round a small loss away under large logits.
    loss = opaque(powers.peak - x(row.start + label.x)) + log_total;
  }
  set_out(row.number, loss);
  set_log_sums(row.number, powers.peak + log_total);
}

// dx = dloss (softmax(x) - one_hot(label)). The saved log-sum-exp is too coarse under large logits, and goes unused.
fn cross_entropy_backward(group: u32, thread: u32) {
  let row = row_of(group, thread);
  let powers = exp_sum_of(row, thread);
  let label = labels(row.number);
  let slope = select(0.0, dy(row.number), any(label != p.ignored));
  for (var at = row.first; at < row.end; at += p.lanes) {
    set_out(at, slope * (Div(quick_exp(x(at) - powers.peak), powers.total) - f32(at - row.start == label.x)));
  }
}
