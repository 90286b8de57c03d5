// The first half of attention over a cache: it turns the new queries and keys, and stores the keys and values.

// The operands of `Kernel::CachedAttention`, but for the bias.
struct Step {
  Heads q, k, v, keys, values;
  const i64 *ends, *counts, *lanes;
  const f32 *cos, *sin;
  i64 rows, heads, key_heads, lane_count, capacity;

  // A feature of one of the last few tokens, turned with its partner in the other half of the head.
  __device__ f32 turned(const Heads& of, i64 row, i64 head, i64 token, i64 feature) const {
    const Matrix<T> x(of, row, head);
    if (!cos) return x(token, feature);
    const i64 at = ((row + 1) * k.rows - x.rows + token) * x.columns + feature, pairs = x.columns / 2;
    return x(token, feature) * cos[at] + x(token, feature < pairs ? feature + pairs : feature - pairs) * sin[at];
  }
};

// A thread for each element of q, and then of k. A row whose place is out of range is reported, and gets no keys.
KERNEL append_to_cache(Step step, T* turned_q, Place* places, Fault* fault) {
  const i64 width = step.q.columns, of_queries = step.rows * step.heads * step.q.rows * width, time = step.k.rows;
  FOR_GRID(item, of_queries + step.rows * step.key_heads * time * width) {
    const bool is_query = item < of_queries;
    const i64 tokens = is_query ? step.q.rows : time, heads = is_query ? step.heads : step.key_heads;
    const i64 own = is_query ? item : item - of_queries, feature = own % width, token = own / width % tokens;
    const i64 head = own / width / tokens % heads, row = own / width / tokens / heads;
    if (is_query) {
      turned_q[item] = convert<T>(step.turned(step.q, row, head, token, feature));
      continue;
    }
    const i64 end = step.ends[row], count = step.counts ? step.counts[row] : time, lane = step.lanes ? step.lanes[row] : row;
    const bool fits = check_index(fault, lane, step.lane_count) && check_index(fault, end - 1, step.capacity) &&
                      check_index(fault, count - 1, time) && check_index(fault, end - count, step.capacity);
    if (head == 0 && token == 0 && feature == 0) places[row] = fits ? Place{lane, end} : Place{0, 0};
    if (!fits || token < time - count) continue;
    *Matrix<K>(step.keys, lane, head).at(end - time + token, feature) = convert<K>(step.turned(step.k, row, head, token, feature));
    *Matrix<K>(step.values, lane, head).at(end - time + token, feature) = convert<K>(Matrix<T>(step.v, row, head)(token, feature));
  }
}
