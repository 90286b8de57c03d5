// The Scan and Sort kernels, which take each row of `x` in order.

// A thread scans one segment of a row. `carries` holds the running totals of the segments.
fn scan(item: u32) {
  let segment = item % p.segments;
  let row = item / p.segments * p.width;
  var running = truth(MULTIPLIES);
  var carry = running;
  if has_carries && segment > 0u { carry = carries(item - 1u); }
  // A product starts from its carry, to overflow only where the whole one does. A sum adds it last, or small terms vanish.
  if MULTIPLIES { running = carry; }
  for (var i = segment * p.run; i < min((segment + 1u) * p.run, p.width); i++) {
    running = select(Add(running, x(row + i)), Mul(running, x(row + i)), MULTIPLIES);
    set_out(row + i, select(Add(carry, opaque(running)), running, MULTIPLIES));
  }
  set_totals(item, running);
}

// ---- A merge sort of positions, in which each element computes its own rank. A pass leaves rows of `kept`.

// Whether position i of a row goes before position j. NaN is largest, and ties go by position, which makes it stable.
fn precedes(row: u32, i: u32, j: u32) -> bool {
  let a = x(row + i);
  let b = x(row + j);
  let is_less = less(a, b) || (!is_nan(a) && is_nan(b));
  let is_greater = less(b, a) || (is_nan(a) && !is_nan(b));
  return select(i < j, is_less != (p.descending != 0u), is_less || is_greater);
}

fn store_sorted(item: u32, sorted_at: u32, position: u32) {
  if sorted_at < p.kept { set_sorted(item / p.width * p.kept + sorted_at, Int(position, 0u)); }
}

// Makes the first runs: an element's rank is the number that precede it in its run.
fn sort_runs(item: u32) {
  let i = item % p.width;
  let start = i - i % p.run;
  var sorted_at = start;
  for (var j = start; j < min(start + p.run, p.width); j++) { sorted_at += u32(precedes(item - i, j, i)); }
  store_sorted(item, sorted_at, i);
}

// Merges pairs of runs: an element moves on by the number that precede it in the other run, found by bisection.
fn merge_runs(item: u32) {
  let rank = item % p.width;
  let row = item - rank;
  let own = rank / p.run;
  let i = runs(item).x;
  let partner = min((own ^ 1u) * p.run, p.width);
  var low = partner;
  var high = min(partner + p.run, p.width);
  while low < high {
    let middle = (low + high) / 2u;
    if precedes(row, runs(row + middle).x, i) { low = middle + 1u; } else { high = middle; }
  }
  store_sorted(item, (own & ~1u) * p.run + rank % p.run + low - partner, i);
}
