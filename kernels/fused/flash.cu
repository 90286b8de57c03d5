// attention.cu's method on tensor cores, for 16-bit floats. It takes any mask, and draws the same numbers for dropout.
//
// A block owns STAGED queries, or for their gradients as many keys, and goes through the others a stage at a time.

// What a mask does to a tile of STAGED by STAGED scores. Padding and sliding windows leave few tiles that are MIXED.
enum Effect : u8 { HIDES_ALL, MIXED, NONE };

INLINE i64 stages_in(i64 rows) { return (rows + STAGED - 1) / STAGED; }

// A block for each tile of a mask that is not broadcast.
KERNEL __launch_bounds__(BLOCK_THREADS) mask_effects(Heads mask, i64 heads, i32 is_bool, Effect* effects) {
  const i64 across = stages_in(mask.columns), down = stages_in(mask.rows), matrix = blockIdx.x / across / down;
  const i64 first_row = blockIdx.x / across % down * STAGED, column = blockIdx.x % across * STAGED + threadIdx.x % STAGED;
  int shown = 0, changed = 0;
  const i64 end = column < mask.columns ? min(mask.rows, first_row + STAGED) : 0;
  for (i64 row = first_row + threadIdx.x / STAGED; row < end; row += BLOCK_THREADS / STAGED) {
    const i64 at = mask.index(matrix / heads, matrix % heads, row, column);
    const f32 term = !is_bool ? widen(((const T*)mask.data)[at]) : ((const u8*)mask.data)[at] ? 0.0f : lowest<f32>();
    shown += term != lowest<f32>(), changed += term != 0.0f;
  }
  shown = row_sum(shown), changed = row_sum(changed);
  if (threadIdx.x == 0) effects[blockIdx.x] = shown == 0 ? HIDES_ALL : changed == 0 ? NONE : MIXED;
}

// One tile of a head's scores.
struct ScoreTile {
  const Head& head;
  i64 first_query, first_key;
  Effect effect;

  __device__ ScoreTile(const Head& head, const Heads& effects, i64 first_query, i64 first_key)
    : head(head), first_query(first_query), first_key(first_key), effect(NONE) {
    const i64 at = effects.index(head.batch, head.head, first_query / STAGED, first_key / STAGED);
    if (effects.data) effect = ((const Effect*)effects.data)[at];
  }

  // Turns products into scores. Their columns start at `skipped`, and they are queries if BY_KEYS.
  template <bool BY_KEYS, int WIDTH> __device__ __forceinline__ void score(Strip<WIDTH>& products, int skipped) const {
    const i64 last_query = first_query + STAGED - 1;
    const bool is_all_seen = effect == NONE && last_query < head.q.rows && first_key >= head.first_key(last_query) &&
                             first_key + STAGED <= head.end_of_keys(first_query);
    if (is_all_seen) {
      EACH_SUM(n, i, WIDTH) products.at[n][i] = __fmul_rn(products.at[n][i], head.of.scale);
      return;
    }
    EACH_SUM(n, i, WIDTH) {
      const int row = sum_row(i), column = skipped + sum_column(n, i);
      products.at[n][i] = head.score(products.at[n][i], first_query + (BY_KEYS ? column : row),
                                     first_key + (BY_KEYS ? row : column), effect == MIXED);
    }
  }
};

// Under a causal mask the last queries have the most work, so their blocks start first.
INLINE i64 first_own_query(i64 queries) { return (stages_in(queries) - 1 - blockIdx.x % stages_in(queries)) * STAGED; }

// Calls `visit` with each tile in which a block's queries see anything, once its keys and values are staged.
template <class Visit> INLINE void for_each_key_tile(const Head& head, const Heads& effects, i64 first_query, Visit visit) {
  __shared__ Stage keys, values;
  const i64 end = head.end_of_keys(first_query + STAGED - 1);
  for (i64 first_key = head.first_key(first_query) / STAGED * STAGED; first_key < end; first_key += STAGED) {
    const ScoreTile tile(head, effects, first_query, first_key);
    if (tile.effect == HIDES_ALL) continue;
    __syncthreads();
    keys.fill(head.k, first_key), values.fill(head.v, first_key);
    __syncthreads();
    visit(tile, keys, values);
  }
}

// How many columns of a tile are in registers at once. Backward has more else to hold.
constexpr int FORWARD_WIDTH = 32, BACKWARD_WIDTH = 16;

// A block for each head and STAGED queries. A row's sums belong to 4 lanes, and a lane has a part in 2 rows.
KERNEL __launch_bounds__(BLOCK_THREADS) flash_attention(AttentionParams of, Heads effects, Heads y, f32* log_sums) {
  const Head head(of, blockIdx.x / stages_in(y.rows));
  const i64 first_query = first_own_query(y.rows);
  const OwnRows queries(head.q, first_query);
  Strip<DEPTH> total = {};
  f32 highest[2] = {lowest<f32>(), lowest<f32>()}, sums[2] = {};
  for_each_key_tile(head, effects, first_query, [&](const ScoreTile& tile, const Stage& keys, const Stage& values) {
#pragma unroll 1
    for (int skipped = 0; skipped < STAGED; skipped += FORWARD_WIDTH) {
      Strip<FORWARD_WIDTH> weights = row_products<FORWARD_WIDTH>(queries, keys, skipped);
      tile.score<false>(weights, skipped);
      f32 shifts[2] = {highest[0], highest[1]}, factors[2];
      EACH_SUM(n, i, FORWARD_WIDTH) shifts[i / 2] = fmaxf(shifts[i / 2], weights.at[n][i]);
      UNROLLED(row, 2) {
        const f32 before = highest[row];
        highest[row] = lanes_max<4>(shifts[row]), shifts[row] = exp_shift(highest[row]);
        factors[row] = __expf(before - shifts[row]), sums[row] *= factors[row];
      }
      EACH_SUM(n, i, DEPTH) total.at[n][i] *= factors[i / 2];
      EACH_SUM(n, i, FORWARD_WIDTH) {
        const f32 power = __expf(weights.at[n][i] - shifts[i / 2]);
        sums[i / 2] += power;
        weights.at[n][i] = power * head.dropout_scale(first_query + sum_row(i), tile.first_key + skipped + sum_column(n, i));
      }
      add_weighted(total, weights, values, skipped);
    }
  });
  f32 shares[2];
  UNROLLED(row, 2) {
    const f32 sum = lanes_sum<4>(sums[row]);
    const i64 query = first_query + sum_row(2 * row);
    shares[row] = sum == 0.0f ? 0.0f : 1.0f / sum;
    if (log_sums && query < y.rows && sum_column(0, 0) == 0) log_sums[head.index * y.rows + query] = highest[row] + logf(sum);
  }
  EACH_SUM(n, i, DEPTH) total.at[n][i] *= shares[i / 2];
  total.store(Matrix<T>(y, head.batch, head.head), first_query);
}

// Turns a score into its weight after dropout, and the gradient of that into the score's.
INLINE void differentiate(f32& score, f32& slope, const Query& query, f32 dropout_scale) {
  const f32 weight = __expf(score - query.shift) * query.share;
  score = weight * dropout_scale, slope = weight * (slope * dropout_scale - query.mean_slope);
}

INLINE Query query_at(const Query* queries, const Head& head, i64 row) {
  return row < head.q.rows ? queries[head.index * head.q.rows + row] : Query{};
}

// A block for each head and STAGED queries.
KERNEL __launch_bounds__(BLOCK_THREADS)
flash_backward_query(AttentionParams of, Heads effects, Heads dy, const Query* queries, Heads dq) {
  const Head head(of, blockIdx.x / stages_in(dq.rows));
  const i64 first_query = first_own_query(dq.rows);
  const OwnRows own_q(head.q, first_query), own_dy(Matrix<T>(dy, head.batch, head.head), first_query);
  const Query own[2] = {query_at(queries, head, first_query + sum_row(0)), query_at(queries, head, first_query + sum_row(2))};
  Strip<DEPTH> total = {};
  for_each_key_tile(head, effects, first_query, [&](const ScoreTile& tile, const Stage& keys, const Stage& values) {
#pragma unroll 1
    for (int skipped = 0; skipped < STAGED; skipped += BACKWARD_WIDTH) {
      auto weights = row_products<BACKWARD_WIDTH>(own_q, keys, skipped), slopes = row_products<BACKWARD_WIDTH>(own_dy, values, skipped);
      tile.score<false>(weights, skipped);
      EACH_SUM(n, i, BACKWARD_WIDTH) {
        const f32 kept = head.dropout_scale(first_query + sum_row(i), tile.first_key + skipped + sum_column(n, i));
        differentiate(weights.at[n][i], slopes.at[n][i], own[i / 2], kept);
      }
      add_weighted(total, slopes, keys, skipped);
    }
  });
  EACH_SUM(n, i, DEPTH) total.at[n][i] *= of.scale;
  total.store(Matrix<T>(dq, head.batch, head.head), first_query);
}

// A block for each key head and STAGED keys. Its tiles of scores are transposed: a row is a key.
KERNEL __launch_bounds__(BLOCK_THREADS)
flash_backward_key(AttentionParams of, Heads effects, Heads dy, const Query* queries, Heads dk, Heads dv) {
  __shared__ Stage staged_q, staged_dy;
  __shared__ Query staged[STAGED];
  const i64 first_key = blockIdx.x % stages_in(dk.rows) * STAGED;
  const Head first(of, blockIdx.x / stages_in(dk.rows) * of.group);
  const OwnRows keys(first.k, first_key), values(first.v, first_key);
  Strip<DEPTH> of_keys = {}, of_values = {};
  for (i64 member = 0; member < of.group; member++) {
    const Head head(of, first.index + member);
    for (i64 first_query = of.causal ? first_key : 0; first_query < dy.rows; first_query += STAGED) {
      const ScoreTile tile(head, effects, first_query, first_key);
      if (tile.effect == HIDES_ALL) continue;
      __syncthreads();
      staged_q.fill(head.q, first_query), staged_dy.fill(Matrix<T>(dy, head.batch, head.head), first_query);
      if (threadIdx.x < STAGED) staged[threadIdx.x] = query_at(queries, head, first_query + threadIdx.x);
      __syncthreads();
#pragma unroll 1
      for (int skipped = 0; skipped < STAGED; skipped += BACKWARD_WIDTH) {
        auto weights = row_products<BACKWARD_WIDTH>(keys, staged_q, skipped), slopes = row_products<BACKWARD_WIDTH>(values, staged_dy, skipped);
        tile.score<true>(weights, skipped);
        EACH_SUM(n, i, BACKWARD_WIDTH) {
          const int query = skipped + sum_column(n, i);
          differentiate(weights.at[n][i], slopes.at[n][i], staged[query], head.dropout_scale(first_query + query, first_key + sum_row(i)));
        }
        add_weighted(of_values, weights, staged_dy, skipped);
        add_weighted(of_keys, slopes, staged_q, skipped);
      }
    }
  }
  EACH_SUM(n, i, DEPTH) of_keys.at[n][i] *= of.scale;
  of_keys.store(Matrix<T>(dk, first.batch, first.head / of.group), first_key);
  of_values.store(Matrix<T>(dv, first.batch, first.head / of.group), first_key);
}
