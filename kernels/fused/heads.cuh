// What the attention kernels share: their operands, and which keys a query sees.
//
// The host defines `T`, and `K`, the type of the keys and values. They differ only for float32 over a float16 cache.

// [batch, heads, rows, columns], with any strides.
struct Heads {
  void* data;
  i64 rows, columns, strides[4];

  __device__ i64 index(i64 batch, i64 head, i64 row, i64 column) const {
    return batch * strides[0] + head * strides[1] + row * strides[2] + column * strides[3];
  }
};

// One head's matrix. Outside its bounds it reads as 0, so tiles may overhang.
template <class S> struct Matrix {
  S* data;
  i64 rows, columns, row_stride;

  __device__ Matrix(const Heads& of, i64 batch, i64 head)
    : data((S*)of.data + of.index(batch, head, 0, 0)), rows(of.rows), columns(of.columns), row_stride(of.strides[2]) {}

  __device__ bool has(i64 row, i64 column) const { return row < rows && column < columns; }
  __device__ S* at(i64 row, i64 column) const { return data + row * row_stride + column; }
  __device__ f32 operator()(i64 row, i64 column) const { return has(row, column) ? widen(*at(row, column)) : 0.0f; }
};

// Where a sequence's keys lie in a cache, and how many there are. Its queries are those of the last tokens.
struct Place { i64 lane, end; };

struct AttentionParams {
  Heads q, k, v, mask;
  i64 heads, group;  // `group` query heads share a key head.
  i32 causal, mask_is_bool;
  f32 scale, dropout_rate;
  Key dropout_key;
  const Place* places;  // Null without a cache.
  i64 window;           // How many keys a query sees at most, counting back from its own.
};

// One query head of one sequence.
struct Head {
  const AttentionParams& of;
  i64 index, batch, head;
  Matrix<T> q;
  Matrix<K> k, v;
  i64 past = 0;  // How many keys come before the first query's own.
  u64 dropout_key;

  __device__ Head(const AttentionParams& of, i64 index)
    : of(of), index(index), batch(index / of.heads), head(index % of.heads), q(of.q, batch, head),
      k(of.k, lane(), head / of.group), v(of.v, lane(), head / of.group), dropout_key(of.dropout_key) {
    if (of.places) k.rows = v.rows = of.places[batch].end, past = k.rows - q.rows;
  }

  __device__ i64 lane() const { return of.places ? of.places[batch].lane : batch; }

  // A later head of the same group, without the divisions that making one takes.
  __device__ Head sibling(int distance) const {
    Head other = *this;
    other.index += distance, other.head += distance, other.q.data += distance * of.q.strides[1];
    return other;
  }

  // The keys that a query can see, before the mask. Neither bound falls as the query rises.
  __device__ i64 first_key(i64 query) const { return max(past + query + 1 - of.window, 0ll); }
  __device__ i64 end_of_keys(i64 query) const { return of.causal ? min(k.rows, past + query + 1) : k.rows; }

  // Scores of -∞ stand for what is masked, and for where a tile overhangs.
  __device__ f32 score(f32 product, i64 query, i64 key, bool reads_mask) const {
    if (query >= q.rows || key < first_key(query) || key >= end_of_keys(query)) return lowest<f32>();
    // Not fused into a later subtraction, which could leave the highest score above the maximum.
    const f32 scaled = __fmul_rn(product, of.scale);
    if (!reads_mask) return scaled;
    const i64 at = of.mask.index(batch, head, query, key);
    if (of.mask_is_bool) return ((const u8*)of.mask.data)[at] ? scaled : lowest<f32>();
    return scaled + widen(((const T*)of.mask.data)[at]);
  }

  // What dropout multiplies a weight by.
  __device__ f32 dropout_scale(i64 query, i64 key) const {
    if (of.dropout_rate == 0.0f) return 1.0f;
    f32 draw = uniform<f32>(dropout_key, (index * q.rows + query) * k.rows + key);
    return draw >= of.dropout_rate ? 1.0f / (1.0f - of.dropout_rate) : 0.0f;
  }
};

// What backward needs to know of a query, beside the operands. A weight is exp(score - shift) * share.
struct Query {
  f32 shift, share;
  f32 mean_slope;  // Σ weight dweight, which equals dy · y.
};

// Combines a value from each of `COUNT` neighbouring lanes, and gives all of them the result.
template <int COUNT, class Combine>
INLINE f32 across_lanes(f32 value, Combine combine) {
#pragma unroll
  for (int distance = COUNT / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
  }
  return value;
}

template <int COUNT> INLINE f32 lanes_sum(f32 value) {
  return across_lanes<COUNT>(value, [](f32 a, f32 b) { return a + b; });
}

// Skips NaN, which the sum of the powers then propagates.
template <int COUNT> INLINE f32 lanes_max(f32 value) {
  return across_lanes<COUNT>(value, [](f32 a, f32 b) { return fmaxf(a, b); });
}
