// Attention a tile of scores at a time, so that memory grows only with the sequence (Dao et al., 2022).
//
// A workgroup owns a tile of `out`'s rows and features, and passes over the other side: the keys, or with OWNS_KEYS
// the queries. So there are no atomic additions. In a tile, a thread has the own rows of quad `thread / LANES`, and
// the other rows of quad `thread % LANES`.

const Q = 0u;
const K = 1u;
const V = 2u;
const DY = 3u;
const Y = 4u;
const SPREAD = vec4(0u, 1u, 2u, 3u) * QUADS;

// Outside its bounds a matrix reads as 0, so tiles may overhang.
fn element(which: u32, row: u32, column: u32) -> f32 {
  let is_of_keys = which == K || which == V;
  if row >= select(p.queries, text.end, is_of_keys) || column >= select(p.width, p.depth, which <= K) { return 0.0; }
  let at = vec4(select(vec2(batch, head), vec2(text.lane, head / p.sharing), is_of_keys), row, column);
  if which == Q { return q(dot(at, p.q_strides)); }
  if which == K { return k(dot(at, p.k_strides)); }
  if which == V { return v(dot(at, p.v_strides)); }
  if which == DY { return dy(dot(at, p.dy_strides)); }
  return y(dot(at, p.y_strides));
}

fn elements(which: u32, rows: vec4u, columns: vec4u) -> vec4f {
  var quad: vec4f;
  for (var i = 0u; i < not_unrolled(4u); i++) { quad[i] = element(which, rows[i], columns[i]); }
  return quad;
}

fn plus_panels(start: mat4x4f, thread: u32) -> mat4x4f {
  var tile = start;
  for (var i = 0u; i < STEP; i++) {
    tile = plus_outer(tile, left_panel[i * PITCH + thread / LANES], right_panel[i * PITCH + thread % LANES]);
  }
  return tile;
}

// Rows of a matrix of queries times rows of a matrix of keys. `corner` is the first own row and the first other row.
fn row_products(of_queries: u32, of_keys: u32, depth: u32, corner: vec2u, thread: u32) -> mat4x4f {
  let share = fetch_position(thread, true);
  var tile: mat4x4f;
  for (var first = 0u; first < depth; first += STEP) {
    let own = elements(select(of_queries, of_keys, OWNS_KEYS), corner.x + share.y + SPREAD, vec4(first + share.x));
    let others = elements(select(of_keys, of_queries, OWNS_KEYS), corner.y + share.y + SPREAD, vec4(first + share.x));
    fill_panels(share, own, share, others);
    tile = plus_panels(tile, thread);
  }
  return tile;
}

// Adds `weights` times the tile of a matrix whose first row and feature are `corner`.
fn plus_weighted(start: mat4x4f, weights: mat4x4f, which: u32, corner: vec2u, thread: u32) -> mat4x4f {
  let share = fetch_position(thread, false);
  var tile = start;
  for (var j = 0u; j < not_unrolled(4u); j++) {
    let features = elements(which, vec4(corner.x + j * STEP + share.x), corner.y + share.y + SPREAD);
    fill_panels(fetch_position(thread, true), weights[j], share, features);
    tile = plus_panels(tile, thread);
  }
  return tile;
}

// The query and the key of a thread's `tile[j][i]`.
fn pair_at(corner: vec2u, thread: u32, j: u32, i: u32) -> vec2u {
  let pair = corner + vec2(thread / LANES, thread % LANES) + vec2(i, j) * QUADS;
  return select(pair, pair.yx, OWNS_KEYS);
}

// What dropout multiplies a weight by.
fn dropout_scale(pair: vec2u) -> f32 {
  if !DROPS { return 1.0; }
  let draw = Random(int_add(whole_product(query_number(pair.x), p.keys), Int(pair.y, 0u)));
  return select(0.0, 1.0 / (1.0 - p.rate), draw >= p.rate);
}

// Combines a value from each of the threads that share own rows.
fn across_lanes(values: vec4f, thread: u32, takes_max: bool) -> vec4f {
  fill_panels(fetch_position(thread, true), values, fetch_position(thread, true), values);
  var result = left_panel[thread / LANES];
  for (var lane = 1u; lane < LANES; lane++) {
    let more = left_panel[lane * PITCH + thread / LANES];
    result = select(result + more, select(result, more, more > result), takes_max);
  }
  return result;
}

// Finds the workgroup's sequence and head, and gives its first row and feature.
fn locate_tile(group: u32) -> vec2u {
  let tiles = (p.out_shape.zw + SIDE - 1u) / SIDE;
  turn_to(group / (tiles.x * tiles.y), p.out_shape.y);
  return vec2(group / tiles.y % tiles.x, group % tiles.y) * SIDE;
}

fn store_out(own_head: u32, corner: vec2u, tile: mat4x4f, thread: u32) {
  for (var i = 0u; i < not_unrolled(16u); i++) {
    let at = corner + vec2(thread / LANES, thread % LANES) + vec2(i / 4u, i % 4u) * QUADS;
    if all(at < p.out_shape.zw) { set_out(dot(vec4(batch, own_head, at), p.out_strides), tile[i % 4u][i / 4u]); }
  }
}

fn end_of_keys(first_query: u32) -> u32 { return keys_seen(first_query + SIDE - 1u).y; }

// Keeps each query's running maximum and sum, and rescales what it has so far when the maximum rises.
// Backward runs it first, for three numbers for each query: its weights are exp(score - shift) * share, and
// Σ weight dweight = dy · y. The saved log-sum-exp would be too coarse under large scores.
fn attend(group: u32, thread: u32) {
  let corner = locate_tile(group);
  var total: mat4x4f;
  var peaks = vec4(lowest());
  var shifts = vec4f();
  var sums = vec4f();
  for (var first = keys_seen(corner.x).x; first < end_of_keys(corner.x); first += SIDE) {
    let tile = vec2(corner.x, first);
    var weights = row_products(Q, K, p.depth, tile, thread);
    let before = peaks;
    for (var n = 0u; n < not_unrolled(16u); n++) {
      let score = score_of(weights[n / 4u][n % 4u], pair_at(tile, thread, n / 4u, n % 4u));
      weights[n / 4u][n % 4u] = score;
      // The maximum ignores NaN; the sum propagates it.
      peaks[n % 4u] = select(peaks[n % 4u], score, less(peaks[n % 4u], score));
    }
    peaks = across_lanes(peaks, thread, true);
    var factors: vec4f;
    for (var i = 0; i < 4; i++) {
      shifts[i] = exp_shift(peaks[i]);
      factors[i] = quick_exp(before[i] - shifts[i]);
    }
    sums *= factors;
    for (var n = 0u; n < not_unrolled(16u); n++) {
      let power = quick_exp(weights[n / 4u][n % 4u] - shifts[n % 4u]);
      sums[n % 4u] += power;
      weights[n / 4u][n % 4u] = power * dropout_scale(pair_at(tile, thread, n / 4u, n % 4u));
    }
    if has_out {
      total = mat4x4f(total[0] * factors, total[1] * factors, total[2] * factors, total[3] * factors);
      total = plus_weighted(total, weights, V, vec2(first, corner.y), thread);
    }
  }
  sums = across_lanes(sums, thread, false);
  let queries = corner.x + thread / LANES + SPREAD;
  var dots = vec4f();
  if has_notes {
    for (var column = thread % LANES; column < p.width; column += LANES) {
      dots += elements(DY, queries, vec4(column)) * elements(Y, queries, vec4(column));
    }
    dots = across_lanes(dots, thread, false);
  }
  var shares: vec4f;
  for (var i = 0; i < 4; i++) {
    shares[i] = share_of_sum(sums[i]);
    if thread % LANES == 0u && corner.y == 0u && queries[i] < p.queries {
      let number = query_number(queries[i]);
      set_log_sums(number, peaks[i] + Log(sums[i]));
      set_notes(3u * number, shifts[i]);
      set_notes(3u * number + 1u, shares[i]);
      set_notes(3u * number + 2u, dots[i]);
    }
  }
  store_out(head, corner, mat4x4f(total[0] * shares, total[1] * shares, total[2] * shares, total[3] * shares), thread);
}

// Makes the gradient of the matrix WANTED: dq = slopes k, dk = slopesᵀ q, or dv = weightsᵀ dy.
fn attend_backward(group: u32, thread: u32) {
  let corner = locate_tile(group);
  let own_head = head;
  let members = select(1u, p.sharing, OWNS_KEYS);
  let begin = select(0u, corner.x, OWNS_KEYS && p.is_causal != 0u);
  let end = select(end_of_keys(corner.x), p.queries, OWNS_KEYS);
  var total: mat4x4f;
  for (var member = 0u; member < members; member++) {
    head = own_head * members + member;
    for (var first = begin; first < end; first += SIDE) {
      let tile = vec2(corner.x, first);
      var weights = row_products(Q, K, p.depth, tile, thread);
      var slopes: mat4x4f;
      if WANTED != V { slopes = row_products(DY, V, p.width, tile, thread); }
      for (var n = 0u; n < not_unrolled(16u); n++) {
        let pair = pair_at(tile, thread, n / 4u, n % 4u);
        let note = 3u * query_number(min(pair.x, p.queries - 1u));
        let weight = quick_exp(score_of(weights[n / 4u][n % 4u], pair) - notes(note)) * notes(note + 1u);
        let slope = (slopes[n / 4u][n % 4u] * dropout_scale(pair) - notes(note + 2u)) * p.scale;
        weights[n / 4u][n % 4u] = weight * select(slope, dropout_scale(pair), WANTED == V);
      }
      let partner = select(select(K, Q, WANTED == K), DY, WANTED == V);
      total = plus_weighted(total, weights, partner, vec2(first, corner.y), thread);
    }
  }
  store_out(own_head, corner, total, thread);
}
