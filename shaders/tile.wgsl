// A workgroup multiplies a tile of two matrices whose elements come from functions, so neither need exist in memory.
// Attention uses only the panels.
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

// A workgroup for each band of the inner dim, product and tile.
fn multiply(group: u32, thread: u32) {
  let place = place_of(group, vec2(SIDE), vec2(p.rows, p.columns));
  let on_left = fetch_position(thread, LEFT_ALONG_INNER);
  let on_right = fetch_position(thread, RIGHT_ALONG_INNER);
  let own = vec2(thread / LANES, thread % LANES);

  var sums: array<mat4x4f, 4>;
  var first = place.first;
  var next_left = left_quad_at(place.product, place.corner.x + on_left.y, first + on_left.x, place.end);
  var next_right = right_quad_at(place.product, place.corner.y + on_right.y, first + on_right.x, place.end);
  while first < place.end {
    fill_panels(on_left, next_left, on_right, next_right);
    // Prefetching overlaps the next reads from memory with this step.
    first += STEP;
    next_left = left_quad_at(place.product, place.corner.x + on_left.y, first + on_left.x, place.end);
    next_right = right_quad_at(place.product, place.corner.y + on_right.y, first + on_right.x, place.end);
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
  store_tile(place, own, QUADS, sums[0]);
  if IS_WIDE {
    store_tile(place, own + vec2(0u, LANES), QUADS, sums[1]);
    store_tile(place, own + vec2(LANES, 0u), QUADS, sums[2]);
    store_tile(place, own + LANES, QUADS, sums[3]);
  }
}
