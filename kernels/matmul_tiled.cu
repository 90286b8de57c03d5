// matmul.cu's product a tile at a time, for floats that cuBLASLt declines. A block for each tile of each output.

KERNEL __launch_bounds__(TILE_THREADS)
matmul_tiled(Matrices a, Matrices b, T* out, i64 batches, i64 m, i64 k, i64 n, int accumulate) {
  const Corner corner(m, n);
  Tile tile = {};
  add_product<A_ADJACENT, B_ADJACENT>(
    tile, 0, k, [&](int row, i64 i) { return corner.row + row < m ? a.at(corner.product, corner.row + row, i) : 0.0f; },
    [&](int column, i64 i) { return corner.column + column < n ? b.at(corner.product, i, corner.column + column) : 0.0f; });
  EACH_OWN(i) EACH_OWN(j) {
    const i64 row = corner.row + own_row(i), column = corner.column + own_column(j), at = (corner.product * m + row) * n + column;
    if (row < m && column < n) out[at] = convert<T>(tile.at[i][j] + (accumulate ? widen(out[at]) : 0.0f));
  }
}
