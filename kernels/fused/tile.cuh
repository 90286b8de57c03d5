// A block of 256 threads multiplies matrices whose elements come from functions, so neither need exist in memory.
// This is the core of convolution and attention where cuDNN is absent, declines or is slower. It uses no tensor cores.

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

// The OWN elements of an operand that one thread needs, which move in one instruction.
typedef Pack<f32, OWN> Quad;

// The odd row length spreads a column over the banks of shared memory.
typedef Quad Panel[STEP][LANES + 1];

// Which of an operand's indices runs along memory. Neighbouring threads read along it.
enum Adjacent { INNER, OUTER };

// The index in the inner dim, and the quad, that this thread fetches.
template <Adjacent adjacent> INLINE int fetched_place() { return adjacent == INNER ? threadIdx.x % STEP : threadIdx.x / LANES; }
template <Adjacent adjacent> INLINE int fetched_quad() { return adjacent == INNER ? threadIdx.x / STEP : threadIdx.x % LANES; }

template <Adjacent adjacent, class Count, class Read>
INLINE Quad fetch(Count first, Count end, Read read) {
  const Count k = first + fetched_place<adjacent>();
  Quad quad;
  EACH_OWN(i) quad.at[i] = k < end ? read(fetched_quad<adjacent>() + i * LANES, k) : 0.0f;
  return quad;
}

INLINE Panel* panels() {
  __shared__ Panel both[2];
  return both;
}

// Adds Σ a(row, k) b(column, k) over `k` from `begin` up to `end`. All of the block must call it. A product that is
// known to have few COLUMNS skips the rest. It starts with a barrier, so `a` and `b` may read shared memory that was
// just written.
template <Adjacent of_a, Adjacent of_b, class Count = i64, i64 COLUMNS = TILE, class A, class B>
INLINE void add_product(Tile& tile, decltype(Count()) begin, decltype(Count()) end, A a, B b) {
  Panel &left = panels()[0], &right = panels()[1];
  __syncthreads();
  Quad next_left = fetch<of_a>(begin, end, a), next_right = fetch<of_b>(begin, end, b);
#pragma unroll 1
  for (Count first = begin; first < end; first += STEP) {
    left[fetched_place<of_a>()][fetched_quad<of_a>()] = next_left;
    right[fetched_place<of_b>()][fetched_quad<of_b>()] = next_right;
    __syncthreads();
    // Prefetching overlaps the next reads from memory with this step.
    next_left = fetch<of_a>(first + STEP, end, a), next_right = fetch<of_b>(first + STEP, end, b);
#pragma unroll
    for (int k = 0; k < STEP; k++) {
      const Quad rows = left[k][threadIdx.x / LANES], columns = right[k][threadIdx.x % LANES];
      EACH_OWN(i) EACH_OWN(j) if (j * LANES < COLUMNS) tile.at[i][j] += rows.at[i] * columns.at[j];
    }
    __syncthreads();
  }
}
