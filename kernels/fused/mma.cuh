// Products on tensor cores. A warp keeps 16 rows of one matrix in registers, and multiplies them by rows of another,
// which its block has staged in shared memory. The PTX manual's section on mma.m16n8k16 draws who holds what.
//
// The host defines `T`, a 16-bit float, IS_BFLOAT, and DEPTH, the length of a row rounded up to a multiple of 16.

constexpr int WARP_ROWS = 16, BLOCK_THREADS = 128;
constexpr int STAGED = BLOCK_THREADS / WARP * WARP_ROWS;  // A block owns so many rows, and stages as many at a time.

#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

INLINE int lane_in_warp() { return threadIdx.x % WARP; }

// Four squares of 8 by 8. In each, a lane has two neighbours of row `lane / 4`.
struct Squares { u32 at[4]; };

// Adds a 16 by 16 matrix times a 16 by 8 one, whose squares are stored by columns.
INLINE void multiply_add(f32 (&sums)[4], const Squares& a, u32 upper, u32 lower) {
#if IS_BFLOAT
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(upper), "r"(lower));
#elif __CUDA_ARCH__ >= 800
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(upper), "r"(lower));
#else
  // Turing takes half of the inner dim at a time.
  UNROLLED(half, 2) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a.at[2 * half]), "r"(a.at[2 * half + 1]), "r"(half ? lower : upper));
  }
#endif
}

// Lane `8 i + r` gives the address of row `r` of square `i`, in shared memory.
template <bool TRANSPOSE> INLINE Squares load_squares(const T* row) {
  const u32 address = __cvta_generic_to_shared(row);
  Squares to;
  if (TRANSPOSE) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to.at[0]), "=r"(to.at[1]), "=r"(to.at[2]), "=r"(to.at[3]) : "r"(address) : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to.at[0]), "=r"(to.at[1]), "=r"(to.at[2]), "=r"(to.at[3]) : "r"(address) : "memory");
  }
  return to;
}

INLINE u32 pair_of(f32 first, f32 second) { return convert<T>(first).bits | (u32)convert<T>(second).bits << 16; }

// Where a lane's four sums lie in piece `n` of a warp's 16 rows. The rows are counted from the block's first.
INLINE int sum_row(int i) { return threadIdx.x / WARP * WARP_ROWS + lane_in_warp() / 4 + i / 2 * 8; }
INLINE int sum_column(int n, int i) { return n * 8 + lane_in_warp() % 4 * 2 + i % 2; }

// A warp's 16 rows of float sums, in pieces of 8 columns.
template <int WIDTH> struct Strip {
  f32 at[WIDTH / 8][4];

  __device__ void store(const Matrix<T>& to, i64 first_row) const {
    UNROLLED(n, WIDTH / 8) UNROLLED(half, 2) {
      const i64 row = first_row + sum_row(2 * half), column = sum_column(n, 0);
      if (to.has(row, column)) *(u32*)to.at(row, column) = pair_of(at[n][2 * half], at[n][2 * half + 1]);
    }
  }
};

#define EACH_SUM(n, i, width) UNROLLED(n, (width) / 8) UNROLLED(i, 4)

// A warp's 16 rows of a matrix, ready to be the left operand.
struct OwnRows {
  Squares at[DEPTH / 16];

  __device__ OwnRows(const Matrix<T>& from, i64 first_row) {
    UNROLLED(k, DEPTH / 16) UNROLLED(i, 4) {
      const i64 row = first_row + sum_row(i % 2 * 2), column = sum_column(2 * k + i / 2, 0);
      at[k].at[i] = from.has(row, column) ? *(const u32*)from.at(row, column) : 0;
    }
  }
};

// The 16 spare bytes in each row put the 8 rows of a square in different banks.
struct alignas(16) Stage {
  T at[STAGED][DEPTH + 8];

  // All of the block must call it, between barriers.
  __device__ void fill(const Matrix<T>& from, i64 first_row) {
    typedef Pack<u32, 4> Eight;
    UNROLLED(turn, STAGED * DEPTH / 8 / BLOCK_THREADS) {
      const int item = turn * BLOCK_THREADS + threadIdx.x, row = item / (DEPTH / 8), column = item % (DEPTH / 8) * 8;
      Eight values = {};
      if (from.has(first_row + row, column)) values = *(const Eight*)from.at(first_row + row, column);
      *(Eight*)&at[row][column] = values;
    }
  }
};

// The dot products of a warp's rows with `COUNT` staged ones.
template <int COUNT> INLINE Strip<COUNT> row_products(const OwnRows& own, const Stage& stage, int first_row) {
  const int lane = lane_in_warp(), row = first_row + lane % 8 + lane / 16 * 8, column = lane / 8 % 2 * 8;
  Strip<COUNT> products = {};
  UNROLLED(k, DEPTH / 16) UNROLLED(n, COUNT / 16) {
    const Squares b = load_squares<false>(&stage.at[row + 16 * n][column + 16 * k]);
    multiply_add(products.at[2 * n], own.at[k], b.at[0], b.at[1]);
    multiply_add(products.at[2 * n + 1], own.at[k], b.at[2], b.at[3]);
  }
  return products;
}

// Adds `weights` times `COUNT` staged rows. Sums lie in the lanes just as a left operand does, so they need only rounding.
template <int COUNT> INLINE void add_weighted(Strip<DEPTH>& total, const Strip<COUNT>& weights, const Stage& stage, int first_row) {
  const int row = first_row + lane_in_warp() % 16, column = lane_in_warp() / 16 * 8;
  UNROLLED(k, COUNT / 16) {
    Squares a;
    UNROLLED(i, 4) a.at[i] = pair_of(weights.at[2 * k + i / 2][i % 2 * 2], weights.at[2 * k + i / 2][i % 2 * 2 + 1]);
    UNROLLED(n, DEPTH / 16) {
      const Squares b = load_squares<true>(&stage.at[row + 16 * k][column + 16 * n]);
      multiply_add(total.at[2 * n], a, b.at[0], b.at[1]);
      multiply_add(total.at[2 * n + 1], a, b.at[2], b.at[3]);
    }
  }
}
