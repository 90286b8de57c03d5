// Softmax, log-softmax and cross entropy over the rows of a matrix.

struct ExpSum {
  f32 highest;
  f32 total;  // Σ exp(x - highest)
};

// Reads the row once: each thread rescales its sum whenever its maximum rises (Milakov and Gimelshein, 2018).
INLINE ExpSum exp_sum_of(const T* x, i64 width) {
  f32 highest = lowest<f32>(), total = 0.0f;
  EACH_PACK(at, width) {
    Floats values = load_pack(x + at);
    f32 before = highest, sum = 0.0f;
    EACH(j) highest = fmaxf(highest, values[j]);
    EACH(j) sum += expf(values[j] - exp_shift(highest));
    total = total * expf(before - exp_shift(highest)) + sum;
  }
  f32 of_row = row_max(highest);
  return {of_row, row_sum(total * expf(highest - of_row))};
}

KERNEL __launch_bounds__(1024) softmax(const T* x, T* y, i64 rows, i64 width, i32 take_log) {
  i64 row = this_row();
  if (row >= rows) return;
  x += row * width, y += row * width;
  ExpSum powers = exp_sum_of(x, width);
  f32 log_total = logf(powers.total), share = 1.0f / powers.total;
  EACH_PACK(at, width) {
    Floats values = load_pack(x + at);
    EACH(j) {
      f32 shifted = values[j] - powers.highest;
      values[j] = take_log ? shifted - log_total : expf(shifted) * share;
    }
    store_pack(y + at, values);
  }
}

// dx = y (dy - Σ dy y), or after a logarithm, dx = dy - exp(y) Σ dy.
KERNEL __launch_bounds__(1024)
softmax_backward(const T* dy, const T* y, T* dx, i64 rows, i64 width, i32 take_log) {
  i64 row = this_row();
  if (row >= rows) return;
  dy += row * width, y += row * width, dx += row * width;
  f32 total = 0.0f;
  EACH_PACK(at, width) {
    Floats slopes = load_pack(dy + at), values = load_pack(y + at);
    EACH(j) total += take_log ? slopes[j] : slopes[j] * values[j];
  }
  total = row_sum(total);
  EACH_PACK(at, width) {
    Floats slopes = load_pack(dy + at), values = load_pack(y + at);
    EACH(j) slopes[j] = take_log ? slopes[j] - expf(values[j]) * total : values[j] * (slopes[j] - total);
    store_pack(dx + at, slopes);
  }
}

INLINE bool check_label(Fault* fault, i64 label, i64 classes) {
  if ((u64)label < (u64)classes) return true;
  report(fault, BAD_LABEL, label, classes);
  return false;
}

KERNEL __launch_bounds__(1024)
cross_entropy(const T* logits, const i64* labels, f32* losses, f32* log_sums, i64 rows, i64 classes,
              i64 ignore_index, Fault* fault) {
  i64 row = this_row();
  if (row >= rows) return;
  logits += row * classes;
  ExpSum powers = exp_sum_of(logits, classes);
  if (threadIdx.x != 0) return;
  f32 log_total = logf(powers.total), loss = 0.0f;
  i64 label = labels[row];
  if (label != ignore_index && check_label(fault, label, classes)) {
    // Adding the maximum to the logarithm first would round a small loss away under large logits.
    loss = (powers.highest - widen(logits[label])) + log_total;
  }
  losses[row] = loss;
  log_sums[row] = powers.highest + log_total;
}

// dlogits = dloss (softmax(logits) - one_hot(label)).
KERNEL __launch_bounds__(1024)
cross_entropy_backward(const f32* dlosses, const T* logits, const i64* labels, const f32* log_sums, T* dlogits,
                       i64 rows, i64 classes, i64 ignore_index) {
  i64 row = this_row();
  if (row >= rows) return;
  logits += row * classes, dlogits += row * classes;
  i64 label = labels[row];
  bool counts = label != ignore_index && label >= 0 && label < classes;
  f32 slope = counts ? dlosses[row] : 0.0f, shift = log_sums[row], share = 1.0f;
  if (is_coarse(shift)) {
    ExpSum powers = exp_sum_of(logits, classes);
    shift = powers.highest, share = 1.0f / powers.total;
  }
  EACH_PACK(at, classes) {
    Floats values = load_pack(logits + at);
    EACH(j) values[j] = slope * (expf(values[j] - shift) * share - (at + j == label ? 1.0f : 0.0f));
    store_pack(dlogits + at, values);
  }
}
