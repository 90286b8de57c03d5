// A block of 256 threads multiplies matrices whose elements come from functions, so neither need exist in memory.
// This is the core of convolution and attention where cuDNN is absent or declines. It uses no tensor cores.

constexpr int TILE = 64;          // The product is TILE by TILE,
constexpr int LANES = 16;         // shared among LANES by LANES threads,
constexpr int OWN = TILE / LANES; // each of which keeps OWN by OWN elements in registers.
constexpr int STEP = 16;          // How much of the inner dim is in shared memory at a time.
constexpr int TILE_THREADS = LANES * LANES;

#define EACH_OWN(i) _Pragma("unroll") for (int i = 0; i < OWN; i++)

// Where a thread's elements lie in the tile. A row's elements belong to the 16 threads of half a warp.
INLINE int own_row(int i) { return threadIdx.x / LANES + i * LANES; }
INLINE int own_column(int j) { return threadIdx.x % LANES + j * LANES; }

INLINE i64 tiles_in(i64 size) { return (size + TILE - 1) / TILE; }

// The tile that this block makes, of one of several `rows` by `columns` products.
struct Corner {
  i64 product, row, column;

  __device__ Corner(i64 rows, i64 columns)
    : product(blockIdx.x / tiles_in(columns) / tiles_in(rows)),
          row(blockIdx.x / tiles_in(columns) % tiles_in(rows) * TILE),
          column(blockIdx.x % tiles_in(columns) * TILE) {}
};

struct Tile {
  f32 at[OWN][OWN];
};

// The odd row length spreads a column over the banks of shared memory.
typedef f32 Panel[STEP][TILE + 1];

// Which of an operand's indices runs along memory. Neighbouring threads read along it.
enum Adjacent { INNER, OUTER };

template <Adjacent adjacent, class Read>
INLINE void fill(Panel& panel, i64 first, i64 end, Read read) {
#pragma unroll
  for (int pass = 0; pass < STEP * TILE / TILE_THREADS; pass++) {
    int slot = pass * TILE_THREADS + threadIdx.x;
    int inner = adjacent == INNER ? slot % STEP : slot / TILE, outer = adjacent == INNER ? slot / STEP : slot % TILE;
    panel[inner][outer] = first + inner < end ? read(outer, first + inner) : 0.0f;
  }
}

INLINE Panel* panels() {
  __shared__ Panel both[2];
  return both;
}

// Adds Σ a(row, k) b(column, k) over `k` from `begin` up to `end`. All of the block must call it.
// It starts with a barrier, so `a` and `b` may read shared memory that was just written.
template <Adjacent of_a, Adjacent of_b, class A, class B>
INLINE void add_product(Tile& tile, i64 begin, i64 end, A a, B b) {
  Panel &left = panels()[0], &right = panels()[1];
#pragma unroll 1
  for (i64 first = begin; first < end; first += STEP) {
    __syncthreads();
    fill<of_a>(left, first, end, a);
    fill<of_b>(right, first, end, b);
    __syncthreads();
#pragma unroll
    for (int k = 0; k < STEP; k++) {
      EACH_OWN(i) EACH_OWN(j) tile.at[i][j] += left[k][own_row(i)] * right[k][own_column(j)];
    }
  }
}
