// The Sort kernel: a merge sort of positions, in which each element computes its own rank.
// A launch leaves rows of `kept` positions, in sorted runs.

// Whether position i of a row goes before position j. NaN is largest, and ties go by position, which makes it stable.
INLINE bool precedes(T a, i64 i, T b, i64 j, int descending) {
  const bool less = a < b || (a == a && b != b), greater = a > b || (a != a && b == b);
  return less || greater ? less != (bool)descending : i < j;
}

// Makes the first runs: an element's rank is the number that precede it in its run.
KERNEL sort_runs(const T* x, i64 rows, i64 width, int descending, i64 run, i64* out, i64 kept) {
  FOR_GRID(at, rows * width) {
    const i64 row = at / width, i = at % width, start = i / run * run;
    const T* values = x + row * width;
    i64 sorted_at = start;
    for (i64 j = start; j < smaller(start + run, width); j++) sorted_at += precedes(values[j], j, values[i], i, descending);
    if (sorted_at < kept) out[row * kept + sorted_at] = i;
  }
}

// Merges pairs of runs: an element moves on by the number that precede it in the other run, found by bisection.
KERNEL merge_runs(const T* x, i64 rows, i64 width, int descending, i64 run, i64* out, i64 kept, const i64* in) {
  FOR_GRID(at, rows * width) {
    const i64 row = at / width, rank = at % width, own = rank / run, i = in[at];
    const T* values = x + row * width;
    const T value = values[i];
    const i64 other = smaller((own ^ 1) * run, width);
    i64 low = other, high = smaller(other + run, width);
    while (low < high) {
      const i64 middle = (low + high) / 2, j = in[row * width + middle];
      if (precedes(values[j], j, value, i, descending)) low = middle + 1;
      else high = middle;
    }
    const i64 sorted_at = (own & ~1ll) * run + (rank - own * run) + (low - other);
    if (sorted_at < kept) out[row * kept + sorted_at] = i;
  }
}
