// Attention a tile of scores at a time, so that memory grows only with the sequence (Dao et al., 2022).
//
// Forward keeps each query's running maximum and sum, and rescales what it has so far when the maximum rises.
// Backward makes each tile of weights again from the saved log-sum-exp. A block owns all that it writes, so there are
// no atomic additions. It writes at most TILE features: a wider head takes several blocks, which repeat the scores.

// Writes the part of a tile that does not overhang.
INLINE void store_tile(const Matrix<T>& to, i64 first_row, i64 first_column, const Tile& tile) {
  EACH_OWN(i) EACH_OWN(j) {
    i64 row = first_row + own_row(i), column = first_column + own_column(j);
    if (to.has(row, column)) *to.at(row, column) = convert<T>(tile.at[i][j]);
  }
}

// Rows of `a` from `a_row` on, times the transpose of those of `b` from `b_row` on.
INLINE Tile row_products(const Matrix<T>& a, i64 a_row, const Matrix<K>& b, i64 b_row) {
  Tile tile = {};
  add_product<INNER, INNER>(
    tile, 0, a.columns, [&](int row, i64 k) { return a(a_row + row, k); },
    [&](int row, i64 k) { return b(b_row + row, k); });
  return tile;
}

// Adds `weights`, or its transpose, times the tile of `b` whose corner is at `b_row` and `b_column`.
template <class S>
INLINE void add_weighted(Tile& total, const Tile& weights, bool transpose, const Matrix<S>& b, i64 b_row, i64 b_column) {
  // The last `add_product` to read this passed a barrier after doing so.
  __shared__ f32 staged[TILE][TILE + 1];
  EACH_OWN(i) EACH_OWN(j) {
    int row = own_row(i), column = own_column(j);
    staged[transpose ? column : row][transpose ? row : column] = weights.at[i][j];
  }
  add_product<INNER, OUTER>(
    total, 0, min((i64)TILE, b.rows - b_row), [&](int row, i64 k) { return staged[row][k]; },
    [&](int column, i64 k) { return b(b_row + k, b_column + column); });
}

// No query of the tile that starts at `first_query` sees a key from here on.
INLINE i64 end_of_keys(const Head& head, i64 first_query) { return head.end_of_keys(first_query + TILE - 1); }

INLINE Tile scores_of(const Head& head, i64 first_query, i64 first_key) {
  Tile tile = row_products(head.q, first_query, head.k, first_key);
  EACH_OWN(i) EACH_OWN(j) {
    tile.at[i][j] = head.score(tile.at[i][j], first_query + own_row(i), first_key + own_column(j), head.of.mask.data);
  }
  return tile;
}

// A block for each head, tile of queries and tile of y's features.
KERNEL __launch_bounds__(TILE_THREADS) attention(AttentionParams of, Heads y, f32* log_sums) {
  Corner corner(y.rows, y.columns);
  Head head(of, corner.product);
  Tile total = {};
  f32 highest[OWN], sums[OWN];
  EACH_OWN(i) highest[i] = lowest<f32>(), sums[i] = 0.0f;
  for (i64 first_key = head.first_key(corner.row); first_key < end_of_keys(head, corner.row); first_key += TILE) {
    Tile weights = scores_of(head, corner.row, first_key);
    EACH_OWN(i) {
      f32 before = highest[i];
      EACH_OWN(j) highest[i] = fmaxf(highest[i], weights.at[i][j]);
      highest[i] = lanes_max<LANES>(highest[i]);
      f32 shift = exp_shift(highest[i]), factor = expf(before - shift);
      sums[i] *= factor;
      EACH_OWN(j) {
        f32 power = expf(weights.at[i][j] - shift);
        sums[i] += power;
        weights.at[i][j] = power * head.dropout_scale(corner.row + own_row(i), first_key + own_column(j));
        total.at[i][j] *= factor;
      }
    }
    add_weighted(total, weights, false, head.v, first_key, corner.column);
  }
  EACH_OWN(i) {
    f32 sum = lanes_sum<LANES>(sums[i]);
    EACH_OWN(j) total.at[i][j] = sum == 0.0f ? 0.0f : total.at[i][j] / sum;
    i64 query = corner.row + own_row(i);
    if (log_sums && query < y.rows && corner.column + own_column(0) == 0) {
      log_sums[head.index * y.rows + query] = highest[i] + logf(sum);
    }
  }
  store_tile(Matrix<T>(y, head.batch, head.head), corner.row, corner.column, total);
}

// A block for each head and tile of queries.
KERNEL __launch_bounds__(TILE_THREADS)
attention_queries(AttentionParams of, Heads dy, Heads y, const f32* log_sums, Query* queries) {
  Corner corner(y.rows, 1);
  Head head(of, corner.product);
  Matrix<T> slopes(dy, head.batch, head.head), values(y, head.batch, head.head);
  __shared__ bool any_coarse;
  if (threadIdx.x == 0) any_coarse = false;
  __syncthreads();
  f32 shifts[OWN], sums[OWN];
  EACH_OWN(i) {
    i64 query = corner.row + own_row(i);
    shifts[i] = query < y.rows ? exp_shift(log_sums[head.index * y.rows + query]) : 0.0f, sums[i] = 0.0f;
    // 16-bit gradients would not show an error 32 times as large.
    if (is_coarse(sizeof(T) == 2 ? shifts[i] / 32 : shifts[i])) any_coarse = true;
  }
  __syncthreads();
  // Weights made from a coarse log-sum-exp do not add up to 1. Dividing by their sum undoes its rounding.
  for (i64 first_key = 0; any_coarse && first_key < end_of_keys(head, corner.row); first_key += TILE) {
    Tile scores = scores_of(head, corner.row, first_key);
    EACH_OWN(i) EACH_OWN(j) sums[i] += expf(scores.at[i][j] - shifts[i]);
  }
  EACH_OWN(i) {
    i64 query = corner.row + own_row(i);
    f32 dot = 0.0f, sum = lanes_sum<LANES>(sums[i]);
    for (i64 column = own_column(0); column < y.columns; column += LANES) {
      dot += slopes(query, column) * values(query, column);
    }
    dot = lanes_sum<LANES>(dot);
    if (query < y.rows && own_column(0) == 0) {
      queries[head.index * y.rows + query] = {shifts[i], sum > 0.0f ? 1.0f / sum : 1.0f, dot};
    }
  }
}

// A tile's weights after dropout, and the gradient of its products q · k.
struct ScoreGradients {
  Tile weights, products;

  __device__ ScoreGradients(const Head& head, const Matrix<T>& dy, const Query* queries, i64 first_query, i64 first_key)
    : weights(scores_of(head, first_query, first_key)), products(row_products(dy, first_query, head.v, first_key)) {
    EACH_OWN(i) {
      i64 row = first_query + own_row(i);
      Query query = row < dy.rows ? queries[head.index * dy.rows + row] : Query{};
      EACH_OWN(j) {
        f32 weight = expf(weights.at[i][j] - query.shift) * query.share;
        f32 multiplier = head.dropout_scale(row, first_key + own_column(j));
        weights.at[i][j] = weight * multiplier;
        products.at[i][j] = weight * (products.at[i][j] * multiplier - query.mean_slope) * head.of.scale;
      }
    }
  }
};

// A block for each head, tile of queries and tile of dq's features. Two fit a multiprocessor's registers, just.
KERNEL __launch_bounds__(TILE_THREADS, 2)
attention_backward_query(AttentionParams of, Heads dy, const Query* queries, Heads dq) {
  Corner corner(dq.rows, dq.columns);
  Head head(of, corner.product);
  Tile total = {};
  for (i64 first_key = 0; first_key < end_of_keys(head, corner.row); first_key += TILE) {
    ScoreGradients slopes(head, Matrix<T>(dy, head.batch, head.head), queries, corner.row, first_key);
    add_weighted(total, slopes.products, false, head.k, first_key, corner.column);
  }
  store_tile(Matrix<T>(dq, head.batch, head.head), corner.row, corner.column, total);
}

// A block for each key head, tile of keys and tile of the features of dk and dv.
KERNEL __launch_bounds__(TILE_THREADS)
attention_backward_key(AttentionParams of, Heads dy, const Query* queries, Heads dk, Heads dv) {
  Corner corner(dk.rows, max(dk.columns, dv.columns));
  Tile of_keys = {}, of_values = {};
  for (i64 member = 0; member < of.group; member++) {
    Head head(of, corner.product * of.group + member);
    Matrix<T> own_dy(dy, head.batch, head.head);
    for (i64 first_query = of.causal ? corner.row : 0; first_query < dy.rows; first_query += TILE) {
      ScoreGradients slopes(head, own_dy, queries, first_query, corner.row);
      add_weighted(of_values, slopes.weights, true, own_dy, first_query, corner.column);
      add_weighted(of_keys, slopes.products, true, head.q, first_query, corner.column);
    }
  }
  i64 key_heads = of.heads / of.group, batch = corner.product / key_heads, key_head = corner.product % key_heads;
  store_tile(Matrix<T>(dk, batch, key_head), corner.row, corner.column, of_keys);
  store_tile(Matrix<T>(dv, batch, key_head), corner.row, corner.column, of_values);
}
