// Products with a packed weight, and its unpacking. docs/quantization.md has the layout. A weight has `p.depth` inputs,
// and its values are in `floats` if BITS is 16, and in `code_words` otherwise.

const PANEL = 16u;
const SHARES = THREADS / PANEL;
const ONES = 0x01010101u;

fn block_count() -> u32 { return (p.depth + 31u) / 32u; }

// A block's weights are `steps[half] * code - offset`. No product here rounds.
struct BlockScales { steps: vec2f, offset: f32, middle: f32 }

fn block_scales(row: u32, block: u32) -> BlockScales {
  if BITS == 16u { return BlockScales(); }
  let at = row / PANEL * block_count() + block;
  let lane = row % PANEL;
  let middle = f32(1u << (BITS - 1u));
  if !has_factors { return BlockScales(vec2(scales(at * PANEL + lane)), 0.0, middle); }
  let own = vec2f(vec2(factors(at * 2u * PANEL + lane).x, factors((at * 2u + 1u) * PANEL + lane).x));
  if !HAS_OFFSETS { return BlockScales(scales(at / 8u * PANEL + lane) * (own - 128.0), 0.0, middle); }
  let first = at / 8u * 2u * PANEL + lane;
  return BlockScales(vec2(scales(first) * own.x), scales(first + PANEL) * own.y, 0.0);
}

// The weights of inputs `4 quad` to `4 quad + 3` of a block. Those past the row's end are 0.
fn four_weights(row: u32, block: u32, quad: u32, scaling: BlockScales) -> vec4f {
  if BITS == 16u {
    var four = vec4f();
    for (var i = 0u; i < 4u; i++) {
      let k = block * 32u + quad * 4u + i;
      if k < p.depth { four[i] = floats((row / PANEL * p.depth + k) * PANEL + row % PANEL); }
    }
    return four;
  }
  let first = (row / PANEL * block_count() + block) * BITS * PANEL + row % PANEL;
  var codes = code_words(first + select(quad % 4u, quad, BITS == 8u) * PANEL).x;
  if BITS < 8u { codes = (codes >> (quad / 4u * 4u)) & (ONES * 15u); }
  if BITS == 5u { codes |= ((code_words(first + 4u * PANEL).x >> quad) & ONES) << 4u; }
  if BITS == 6u { codes |= ((code_words(first + (4u + quad / 4u) * PANEL).x >> (quad % 4u * 2u)) & (ONES * 3u)) << 4u; }
  let bytes = (vec4(codes) >> vec4(0u, 8u, 16u, 24u)) & vec4(255u);
  return select(scaling.steps.x, scaling.steps.y, quad >= 4u) * (vec4f(bytes) - scaling.middle) - scaling.offset;
}

fn weight_at(row: u32, k: u32) -> f32 {
  if BITS == 16u { return floats((row / PANEL * p.depth + k) * PANEL + row % PANEL); }
  var four = four_weights(row, k / 32u, k % 32u / 4u, block_scales(row, k / 32u));
  return four[k % 4u];
}

fn unpack_rows(item: u32) {
  var row = item / p.depth;
  if has_index {
    if !check_range(OUT_OF_RANGE, index(row), p.size) { set_out(item, 0.0); return; }
    row = index(row).x;
  }
  set_out(item, weight_at(row, item % p.depth));
}

// ---- Many rows of x: the operands for tile.wgsl.

fn left(product: u32, row: u32, k: u32) -> Number { return x(row * p.depth + k); }

fn right(product: u32, k: u32, column: u32) -> Number { return weight_at(column, k); }

fn put(product: u32, row: u32, column: u32, total: Number) { set_out(row * p.columns + column, total + bias(column)); }

// ---- A few rows: a workgroup for each panel and ROWS of x. Neighbouring threads have neighbouring lanes of the panel,
// so they read one run of memory, and the blocks are dealt out to the 16 sets of such threads.

var<workgroup> share_sums: array<vec4f, THREADS>;

fn multiply_few(group: u32, thread: u32) {
  let panels = (p.columns + PANEL - 1u) / PANEL;
  let column = group % panels * PANEL + thread % PANEL;
  let first_row = group / panels * ROWS;
  var sums = vec4f();
  for (var block = thread / PANEL; block < block_count(); block += SHARES) {
    let scaling = block_scales(column, block);
    for (var quad = 0u; quad < 8u; quad++) {
      let weights = four_weights(column, block, quad, scaling);
      let k = block * 32u + quad * 4u;
      for (var i = 0u; i < ROWS; i++) {
        sums[i] += dot(weights, x_four(min(first_row + i, p.rows - 1u) * p.depth + k, 1u, remaining(k, p.depth)));
      }
    }
  }
  share_sums[thread] = sums;
  workgroupBarrier();
  let own = thread / PANEL;
  if own < ROWS && first_row + own < p.rows && column < p.columns {
    var total = 0.0;
    for (var share = 0u; share < SHARES; share++) { total += share_sums[share * PANEL + thread % PANEL][own]; }
    put(0u, first_row + own, column, total);
  }
}
