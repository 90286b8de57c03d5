// Softmax, log-softmax and cross entropy over the rows of a matrix.
//
// With RAGGED, the width is no multiple of PACK, as a vocabulary of 50,257 is not. A row is then taken as padded at both
// ends, out to the nearest aligned addresses, so all but two of its packs still move in one instruction each.

// How much padding comes before a row. It is the same for that row of every operand.
INLINE i64 lead_of(const T* row) { return RAGGED ? (u64)row / sizeof(T) % PACK : 0; }

#define EACH_PADDED_PACK(at, row, width) \
  for (i64 at = threadIdx.x * PACK - lead_of(row); at < (width); at += blockDim.x * PACK)

INLINE bool is_whole(i64 at, i64 width) { return !RAGGED || (at >= 0 && at + PACK <= width); }

INLINE Floats load_padded(const T* row, i64 at, i64 width, f32 padding) {
  if (is_whole(at, width)) return load_pack(row + at);
  Floats values;
  EACH(j) values[j] = at + j >= 0 && at + j < width ? widen(row[at + j]) : padding;
  return values;
}

INLINE void store_unpadded(T* row, i64 at, i64 width, Floats values) {
  if (is_whole(at, width)) return store_pack(row + at, values);
  EACH(j) if (at + j >= 0 && at + j < width) row[at + j] = convert<T>(values[j]);
}

struct ExpSum {
  f32 highest;
  f32 total;  // Σ exp(x - highest)
};

// Reads the row once: each thread rescales its sum whenever its maximum rises (Milakov and Gimelshein, 2018).
INLINE ExpSum exp_sum_of(const T* x, i64 width) {
  f32 highest = lowest<f32>(), total = 0.0f;
  EACH_PADDED_PACK(at, x, width) {
    Floats values = load_padded(x, at, width, lowest<f32>());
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
  EACH_PADDED_PACK(at, x, width) {
    Floats values = load_padded(x, at, width, lowest<f32>());
    EACH(j) {
      f32 shifted = values[j] - powers.highest;
      values[j] = take_log ? shifted - log_total : expf(shifted) * share;
    }
    store_unpadded(y, at, width, values);
  }
}

// dx = y (dy - Σ dy y), or after a logarithm, dx = dy - exp(y) Σ dy.
KERNEL __launch_bounds__(1024)
softmax_backward(const T* dy, const T* y, T* dx, i64 rows, i64 width, i32 take_log) {
  i64 row = this_row();
  if (row >= rows) return;
  dy += row * width, y += row * width, dx += row * width;
  f32 total = 0.0f;
  EACH_PADDED_PACK(at, y, width) {
    Floats slopes = load_padded(dy, at, width, 0.0f), values = load_padded(y, at, width, 0.0f);
    EACH(j) total += take_log ? slopes[j] : slopes[j] * values[j];
  }
  total = row_sum(total);
  EACH_PADDED_PACK(at, y, width) {
    Floats slopes = load_padded(dy, at, width, 0.0f), values = load_padded(y, at, width, 0.0f);
    EACH(j) slopes[j] = take_log ? slopes[j] - expf(values[j]) * total : values[j] * (slopes[j] - total);
    store_unpadded(dx, at, width, slopes);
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
  EACH_PADDED_PACK(at, logits, classes) {
    Floats values = load_padded(logits, at, classes, 0.0f);
    EACH(j) values[j] = slope * (expf(values[j] - shift) * share - (at + j == label ? 1.0f : 0.0f));
    store_unpadded(dlogits, at, classes, values);
  }
}
