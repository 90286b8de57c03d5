// The Matmul kernel's operands for product.wgsl. Strides are those of the batch, the rows and the columns.

fn left(product: u32, row: u32, k: u32) -> Number { return a(dot(vec3(product, row, k), p.a_strides.xyz)); }

fn right(product: u32, k: u32, column: u32) -> Number { return b(dot(vec3(product, k, column), p.b_strides.xyz)); }

fn put(product: u32, row: u32, column: u32, total: Number) {
  let at = (product * p.rows + row) * p.columns + column;
  var value = total;
  if has_bias { value = Add(value, bias(column * p.bias_stride)); }
  if ACCUMULATES { value = Add(value, out(at)); }
  set_out(at, value);
}
