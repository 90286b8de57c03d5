// The product for large matrices. A workgroup makes 128 × 128 results, and a thread keeps 8 × 8 of them in registers.
// For 64 multiply-adds it reads four vectors from workgroup memory, and for 1,024 it fetches one block.

const SIDE = 128u;
const STEP = 16u;
const QUADS = SIDE / 4u;
const PANEL = STEP * QUADS;

// The left operand's panel, and then the right one's. Together they fill the 16 KiB that WebGPU promises.
var<workgroup> panels: array<vec4f, 2u * PANEL>;

// Where a block starts in its panel. Its vectors are QUADS apart. There is no room for padding, so the exclusive or
// is what spreads a run of blocks along the inner dim over the banks of workgroup memory.
fn block_slot(outer: u32, inner: u32) -> u32 { return 4u * inner * QUADS + (outer ^ (2u * inner)); }

fn multiply_wide(group: u32, thread: u32) {
  let place = place_of(group, vec2(SIDE), p.sides);
  let share = share_of(thread, SIDE);
  let slot = select(PANEL, 0u, share.is_left) + block_slot(share.outer, share.inner);
  // Threads run 32 at a time. As a patch of 4 × 8, they read few vectors between them, from different banks.
  let own = vec2(thread / 64u * 4u + thread / 8u % 4u, thread / 32u % 2u * 8u + thread % 8u);

  var sums: array<mat4x4f, 4>;
  var next = fetch_share(share, place, place.first);
  for (var first = place.first; first < place.end; first += STEP) {
    workgroupBarrier();
    for (var j = 0u; j < 4u; j++) { panels[slot + j * QUADS] = next[j]; }
    workgroupBarrier();
    // These reads are under way while this step is multiplied.
    next = fetch_share(share, place, first + STEP);
    for (var inner = 0u; inner < not_unrolled(STEP / 4u); inner++) {
      let slots = vec2(block_slot(own.x, inner), PANEL + block_slot(own.y, inner));
      for (var j = 0u; j < not_unrolled(4u); j++) {
        let at = slots + j * QUADS;
        let rows = panels[at.x];
        let more_rows = panels[at.x + QUADS / 2u];
        let columns = panels[at.y];
        let more_columns = panels[at.y + QUADS / 2u];
        sums[0] = plus_outer(sums[0], rows, columns);
        sums[1] = plus_outer(sums[1], rows, more_columns);
        sums[2] = plus_outer(sums[2], more_rows, columns);
        sums[3] = plus_outer(sums[3], more_rows, more_columns);
      }
    }
  }
  store_tile(place, 4u * own, 1u, sums[0]);
  store_tile(place, 4u * own + vec2(0u, SIDE / 2u), 1u, sums[1]);
  store_tile(place, 4u * own + vec2(SIDE / 2u, 0u), 1u, sums[2]);
  store_tile(place, 4u * own + SIDE / 2u, 1u, sums[3]);
}
