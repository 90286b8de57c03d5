// A workgroup multiplies a tile of two matrices whose elements come from functions, so neither need exist in memory.
// Matmul and convolution define `left`, `right` and `put`. Attention uses only the panels.
//
// The 16 × 16 threads each keep 4 × 4 results in registers, or 8 × 8 with IS_WIDE. A panel holds STEP indices of the
// inner dim for one operand, as quads: quad q has elements q, q + QUADS, q + 2 QUADS and q + 3 QUADS of the tile's side.

const LANES = 16u;
const QUADS = LANES * (1u + u32(IS_WIDE));
const SIDE = 4u * QUADS;
const STEP = THREADS / QUADS;
// The odd length spreads a column over the banks of workgroup memory.
const PITCH = QUADS + 1u;

var<workgroup> left_panel: array<vec4f, STEP * PITCH>;
var<workgroup> right_panel: array<vec4f, STEP * PITCH>;

// Hides a loop's count from a software adapter's compiler, which would take half a minute to unroll a long body.
fn not_unrolled(count: u32) -> u32 { return select(count, count + p.zero, IS_SOFTWARE); }

// The index in the inner dim, and the quad, that a thread fetches. Neighbouring threads read along memory.
fn fetch_position(thread: u32, inner_is_adjacent: bool) -> vec2u {
  return select(vec2(thread / QUADS, thread % QUADS), vec2(thread % STEP, thread / STEP), inner_is_adjacent);
}

fn fill_panels(left_share: vec2u, left_quad: vec4f, right_share: vec2u, right_quad: vec4f) {
  workgroupBarrier();
  left_panel[left_share.x * PITCH + left_share.y] = left_quad;
  right_panel[right_share.x * PITCH + right_share.y] = right_quad;
  workgroupBarrier();
}

// `tile[j][i]` belongs to element i of the left quad and element j of the right.
fn plus_outer(tile: mat4x4f, rows: vec4f, columns: vec4f) -> mat4x4f {
  return mat4x4f(tile[0] + rows * columns.x, tile[1] + rows * columns.y, tile[2] + rows * columns.z, tile[3] + rows * columns.w);
}

fn left_quad_at(product: u32, row: u32, k: u32, end: u32) -> vec4f {
  var quad = vec4f();
  for (var i = 0u; i < not_unrolled(4u); i++) {
    if k < end && row + i * QUADS < p.rows { quad[i] = left(product, row + i * QUADS, k); }
  }
  return quad;
}

fn right_quad_at(product: u32, column: u32, k: u32, end: u32) -> vec4f {
  var quad = vec4f();
  for (var i = 0u; i < not_unrolled(4u); i++) {
    if k < end && column + i * QUADS < p.columns { quad[i] = right(product, k, column + i * QUADS); }
  }
  return quad;
}

fn store_tile(product: u32, band: u32, corner: vec2u, tile: mat4x4f) {
  for (var i = 0u; i < not_unrolled(16u); i++) {
    let at = corner + vec2(i / 4u, i % 4u) * QUADS;
    if at.x < p.rows && at.y < p.columns {
      let value = tile[i % 4u][i / 4u];
      if has_partials {
        set_partials(((band * p.products + product) * p.rows + at.x) * p.columns + at.y, value);
      } else {
        put(product, at.x, at.y, value);
      }
    }
  }
}

// A workgroup for each band of the inner dim, product and tile.
fn multiply(group: u32, thread: u32) {
  let tiles = (vec2(p.rows, p.columns) + SIDE - 1u) / SIDE;
  let corner = vec2(group / tiles.y % tiles.x, group % tiles.y) * SIDE;
  let product = group / (tiles.x * tiles.y) % p.products;
  let band = group / (tiles.x * tiles.y) / p.products;
  let end = min((band + 1u) * p.band_length, p.depth);
  let on_left = fetch_position(thread, LEFT_ALONG_INNER);
  let on_right = fetch_position(thread, RIGHT_ALONG_INNER);
  let own = vec2(thread / LANES, thread % LANES);

  var sums: array<mat4x4f, 4>;
  var first = band * p.band_length;
  var next_left = left_quad_at(product, corner.x + on_left.y, first + on_left.x, end);
  var next_right = right_quad_at(product, corner.y + on_right.y, first + on_right.x, end);
  while first < end {
    fill_panels(on_left, next_left, on_right, next_right);
    // Prefetching overlaps the next reads from memory with this step.
    first += STEP;
    next_left = left_quad_at(product, corner.x + on_left.y, first + on_left.x, end);
    next_right = right_quad_at(product, corner.y + on_right.y, first + on_right.x, end);
    for (var k = 0u; k < STEP; k++) {
      let rows = left_panel[k * PITCH + own.x];
      let columns = right_panel[k * PITCH + own.y];
      sums[0] = plus_outer(sums[0], rows, columns);
      if IS_WIDE {
        let more_rows = left_panel[k * PITCH + own.x + QUADS - LANES];
        let more_columns = right_panel[k * PITCH + own.y + QUADS - LANES];
        sums[1] = plus_outer(sums[1], rows, more_columns);
        sums[2] = plus_outer(sums[2], more_rows, columns);
        sums[3] = plus_outer(sums[3], more_rows, more_columns);
      }
    }
  }
  store_tile(product, band, corner + own, sums[0]);
  if IS_WIDE {
    store_tile(product, band, corner + own + vec2(0u, LANES), sums[1]);
    store_tile(product, band, corner + own + vec2(LANES, 0u), sums[2]);
    store_tile(product, band, corner + own + LANES, sums[3]);
  }
}

fn put_item(item: u32, value: Number) {
  put(item / p.columns / p.rows, item / p.columns % p.rows, item % p.columns, value);
}

fn add_bands(item: u32) {
  var total = Number();
  for (var band = 0u; band < p.bands; band++) { total = Add(total, partials(band * p.items + item)); }
  put_item(item, total);
}

// For int64 and float64: a thread for each band of each result.
fn multiply_plainly(item: u32) {
  let count = p.items / p.bands;
  let band = item / count;
  let product = item % count / p.columns / p.rows;
  var total = Number();
  for (var k = band * p.band_length; k < min((band + 1u) * p.band_length, p.depth); k++) {
    total = Add(total, Mul(left(product, item / p.columns % p.rows, k), right(product, k, item % p.columns)));
  }
  if has_partials { set_partials(item, total); } else { put_item(item, total); }
}
