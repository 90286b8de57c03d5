// The Scan kernel: running sums, or with PRODUCT running products, of T, kept in the 64-bit type Wide.
//
// A warp takes one segment of a row. Where a row has several, a first launch gives only each segment's total,
// the host scans those, and a second launch starts each segment from what came before it.

INLINE Wide combine(Wide a, Wide b) { return PRODUCT ? node::Mul(a, b) : node::Add(a, b); }

KERNEL scan(const T* x, i64 rows, i64 width, i64 segment_length, const Wide* carries, T* out, Wide* totals) {
  const Wide identity = PRODUCT;
  const i64 segments = (width + segment_length - 1) / segment_length;
  FOR_GRID(thread, rows * segments * WARP) {
    const int lane = thread % WARP;
    const i64 segment = thread / WARP, row = segment / segments;
    const i64 start = segment % segments * segment_length, end = smaller(start + segment_length, width);
    Wide carry = carries && start > 0 ? carries[segment - 1] : identity;
    for (i64 first = start; first < end; first += WARP) {
      const bool inside = first + lane < end;
      const i64 at = row * width + first + lane;
      Wide running = inside ? (Wide)x[at] : identity;
#pragma unroll
      for (int reach = 1; reach < WARP; reach *= 2) {
        const Wide before = __shfl_up_sync(WHOLE_WARP, running, reach);
        if (lane >= reach) running = combine(before, running);
      }
      running = combine(carry, running);
      if (out && inside) out[at] = (T)running;
      carry = __shfl_sync(WHOLE_WARP, running, WARP - 1);
    }
    if (totals && lane == 0) totals[segment] = carry;
  }
}
