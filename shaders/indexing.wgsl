// The Gather and Scatter kernels. Each pairs the elements of an array that has the index's shape with the elements
// of a table that the index names. `walk` has a stride of 0 for the table's indexed dim.

const TABLE = 0;
const INDEX = 1;
const OTHER = 2;

fn gather(item: u32) {
  let at = walk(item);
  let index_value = index(at[INDEX]);
  var value = Number();
  if check_range(OUT_OF_RANGE, index_value, p.size) { value = table(at[TABLE] + index_value.x * p.stride); }
  set_other(at[OTHER], value);
}

fn scatter(item: u32) {
  let at = walk(item);
  let index_value = index(at[INDEX]);
  if check_range(OUT_OF_RANGE, index_value, p.size) { set_table(at[TABLE] + index_value.x * p.stride, other(at[OTHER])); }
}

fn scatter_add(item: u32) {
  let at = walk(item);
  let index_value = index(at[INDEX]);
  if check_range(OUT_OF_RANGE, index_value, p.size) { add_to_table(at[TABLE] + index_value.x * p.stride, other(at[OTHER])); }
}

// Scatters without a race. The index has contiguous lines along the indexed dim, and `order` sorts each line, which
// brings equal indices together. The thread at the last of them does the work of all.
fn scatter_sorted(item: u32) {
  let at = walk(item);
  let line = at[INDEX] - at[INDEX] % p.length;
  let own = order(at[INDEX]).x;
  let index_value = index(line + own);
  if (at[INDEX] + 1u) % p.length != 0u && all(index(line + order(at[INDEX] + 1u).x) == index_value) { return; }
  if !check_range(OUT_OF_RANGE, index_value, p.size) { return; }
  let entry = at[TABLE] + index_value.x * p.stride;
  var value = other(at[OTHER] + own * p.other_stride);
  if ADDS {
    var first = at[INDEX];
    while first > line && all(index(line + order(first - 1u).x) == index_value) { first--; }
    value = table(entry);
    for (; first <= at[INDEX]; first++) { value = Add(value, other(at[OTHER] + order(first).x * p.other_stride)); }
  }
  set_table(entry, value);
}
