// Products with a packed weight, and its unpacking. docs/quantization.md has the layout.
//
// The host defines BITS, HAS_FACTORS and HAS_OFFSETS, and `T`: a 16-bit float, or u32 for words of codes.

constexpr int PANEL = 16, BLOCK = 32, SHARES = TILE_THREADS / PANEL;
constexpr u32 ONES = 0x01010101u;

// A block's weights are `step * (code - middle) - offset`, with a step for each half. No product here rounds.
struct BlockScales {
  f32 first_step, second_step, offset;
};

struct PackedWeight {
  const T* values;
  const f16* scales;
  const u8* factors;
  i64 rows, depth;

  __device__ i64 blocks() const { return (depth + BLOCK - 1) / BLOCK; }

  __device__ BlockScales block_scales(i64 row, i64 block) const {
    if (BITS == 16) return {};
    const i64 at = row / PANEL * blocks() + block, lane = row % PANEL;
    const f32 scale = widen(scales[(HAS_FACTORS ? at / 8 * (1 + HAS_OFFSETS) : at) * PANEL + lane]);
    if (!HAS_FACTORS) return {scale, scale, 0.0f};
    const f32 first = factors[at * 2 * PANEL + lane], second = factors[(at * 2 + 1) * PANEL + lane];
    if (!HAS_OFFSETS) return {scale * (first - 128.0f), scale * (second - 128.0f), 0.0f};
    return {scale * first, scale * first, widen(scales[(at / 8 * 2 + 1) * PANEL + lane]) * second};
  }

  // The weight of one input of a block. In an unrolled loop, the inputs of a word share its load.
  __device__ f32 at(i64 row, i64 block, int input, BlockScales scaling) const {
#if BITS == 16
    return widen(values[(row / PANEL * depth + block * BLOCK + input) * PANEL + row % PANEL]);
#else
    const u32* words = values + (row / PANEL * blocks() + block) * BITS * PANEL + row % PANEL;
    const int quad = input / 4;
    u32 codes = BITS == 8 ? words[quad * PANEL] : words[quad % 4 * PANEL] >> (quad / 4 * 4) & ONES * 15;
    if (BITS == 5) codes |= (words[4 * PANEL] >> quad & ONES) << 4;
    if (BITS == 6) codes |= (words[(4 + quad / 4) * PANEL] >> (quad % 4 * 2) & ONES * 3) << 4;
    const int code = codes >> (input % 4 * 8) & 255, middle = HAS_OFFSETS ? 0 : 1 << (BITS - 1);
    return (input < BLOCK / 2 ? scaling.first_step : scaling.second_step) * (code - middle) - scaling.offset;
#endif
  }

  __device__ f32 at(i64 row, i64 k) const { return at(row, k / BLOCK, k % BLOCK, block_scales(row, k / BLOCK)); }
};

KERNEL unpack_rows(PackedWeight weight, const i64* index, f32* out, i64 count, Fault* fault) {
  FOR_GRID(item, count * weight.depth) {
    const i64 row = index ? index[item / weight.depth] : item / weight.depth;
    out[item] = check_index(fault, row, weight.rows) ? weight.at(row, item % weight.depth) : 0.0f;
  }
}

KERNEL __launch_bounds__(TILE_THREADS)
multiply_many(PackedWeight weight, const f32* x, const f32* bias, f32* out, i64 rows) {
  const Corner corner(rows, weight.rows);
  Tile tile = {};
  add_product<INNER, OUTER>(
    tile, 0, weight.depth,
    [&](int row, i64 k) { return corner.row + row < rows ? x[(corner.row + row) * weight.depth + k] : 0.0f; },
    [&](int column, i64 k) { return corner.column + column < weight.rows ? weight.at(corner.column + column, k) : 0.0f; });
  EACH_OWN(i) EACH_OWN(j) {
    const i64 row = corner.row + own_row(i), column = corner.column + own_column(j);
    if (row < rows && column < weight.rows) out[row * weight.rows + column] = tile.at[i][j] + (bias ? bias[column] : 0.0f);
  }
}

// A thread block for each panel and ROWS of x. Neighbouring threads have neighbouring lanes of the panel, so they read
// one run of memory, and the weight's blocks are dealt out to the 16 sets of such threads.
template <int ROWS>
INLINE void multiply_rows(PackedWeight weight, const f32* x, const f32* bias, f32* out, i64 rows) {
  const int lane = threadIdx.x % PANEL, share = threadIdx.x / PANEL;
  const i64 column = (i64)blockIdx.x * PANEL + lane, first_row = blockIdx.y * ROWS;
  f32 sums[ROWS] = {};
  for (i64 block = share; block < weight.blocks(); block += SHARES) {
    const BlockScales scaling = weight.block_scales(column, block);
    const auto add = [&](int input) {
      const f32 value = weight.at(column, block, input, scaling);
#pragma unroll
      for (int i = 0; i < ROWS; i++) sums[i] += value * x[min(first_row + i, rows - 1) * weight.depth + block * BLOCK + input];
    };
    if ((block + 1) * BLOCK <= weight.depth) {
#pragma unroll
      for (int input = 0; input < BLOCK; input++) add(input);
    } else {
      for (int input = 0; input < weight.depth % BLOCK; input++) add(input);
    }
  }
  __shared__ f32 share_sums[ROWS][SHARES][PANEL];
#pragma unroll
  for (int i = 0; i < ROWS; i++) share_sums[i][share][lane] = sums[i];
  __syncthreads();
  if (share >= ROWS || first_row + share >= rows || column >= weight.rows) return;
  f32 total = bias ? bias[column] : 0.0f;
  for (int other = 0; other < SHARES; other++) total += share_sums[share][other][lane];
  out[(first_row + share) * weight.rows + column] = total;
}

KERNEL __launch_bounds__(TILE_THREADS)
multiply_one(PackedWeight weight, const f32* x, const f32* bias, f32* out, i64 rows) {
  multiply_rows<1>(weight, x, bias, out, rows);
}

KERNEL __launch_bounds__(TILE_THREADS)
multiply_few(PackedWeight weight, const f32* x, const f32* bias, f32* out, i64 rows) {
  multiply_rows<ROWS_AT_ONCE>(weight, x, bias, out, rows);
}
