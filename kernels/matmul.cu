// A plain matrix product, for what cuBLASLt does not do: integers, and an empty inner dim.

struct Matrices {
  const T* first;
  i64 batch_stride, row_stride, column_stride;

  INLINE Compute<T> at(i64 batch, i64 row, i64 column) const {
    return widen(first[batch * batch_stride + row * row_stride + column * column_stride]);
  }
};

KERNEL matmul(Matrices a, Matrices b, T* out, i64 batches, i64 m, i64 k, i64 n, int accumulate) {
  FOR_GRID(at, batches * m * n) {
    const i64 batch = at / n / m, row = at / n % m, column = at % n;
    Compute<T> total = 0;
    for (i64 i = 0; i < k; i++) total = node::Add(total, node::Mul(a.at(batch, row, i), b.at(batch, i, column)));
    out[at] = convert<T>(accumulate ? node::Add(total, widen(out[at])) : total);
  }
}
