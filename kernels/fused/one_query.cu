// Attention for one query, as in decoding. Its time is that of reading the keys and values, so they are cut into bands
// for many blocks, and the query heads that share them take them together. A second kernel merges the bands.
//
// The host defines TEAM, the lanes that share a key with PACK features each, and MEMBERS, the query heads of a block.

constexpr int THREADS = 128, TEAMS = THREADS / TEAM;
constexpr int AT_ONCE = 4;  // A team has so many keys in flight.

#define EACH_MEMBER(m) _Pragma("unroll") for (int m = 0; m < MEMBERS; m++)
#define EACH_KEY(i) _Pragma("unroll") for (int i = 0; i < AT_ONCE; i++)

// One feature's share of a softmax over some keys. The sums are of exp(score - highest).
struct Part {
  f32 highest = lowest<f32>(), sum = 0.0f, weighted = 0.0f;

  __device__ void merge(Part other) {
    const f32 both = fmaxf(highest, other.highest), shift = exp_shift(both);
    const f32 own = expf(highest - shift), theirs = expf(other.highest - shift);
    highest = both, sum = sum * own + other.sum * theirs, weighted = weighted * own + other.weighted * theirs;
  }

  __device__ void finish(const Heads& y, f32* log_sums, i64 heads, i64 index, i64 feature) const {
    *Matrix<T>(y, index / heads, index % heads).at(0, feature) = convert<T>(sum == 0.0f ? 0.0f : weighted / sum);
    if (log_sums && feature == 0) log_sums[index] = highest + logf(sum);
  }
};

template <class S> INLINE Floats load_features(const Matrix<S>& from, i64 row, int feature, bool is_wanted) {
  return is_wanted && from.has(row, feature) ? load_pack(from.at(row, feature)) : Floats{};
}

// A block for each MEMBERS heads, along x, and each band, along y. `parts` is [heads, bands, features], or null for one band.
KERNEL __launch_bounds__(THREADS) attend_one_query(AttentionParams of, Heads y, f32* log_sums, Part* parts) {
  const i64 first_head = (i64)blockIdx.x * MEMBERS;
  const Head shared(of, first_head);
  const int team = threadIdx.x / TEAM, feature = threadIdx.x % TEAM * PACK;
  const i64 seen = shared.first_key(0), all = shared.end_of_keys(0), step = TEAMS * AT_ONCE;
  const i64 band = ((all - seen + gridDim.y - 1) / gridDim.y + step - 1) / step * step;
  const i64 begin = seen + blockIdx.y * band, end = min(all, begin + band);

  Floats queries[MEMBERS], totals[MEMBERS] = {};
  f32 highest[MEMBERS], sums[MEMBERS] = {};
  EACH_MEMBER(m) queries[m] = load_features(shared.sibling(m).q, 0, feature, true), highest[m] = lowest<f32>();
  for (i64 first = begin; first < end; first += step) {
    Floats keys[AT_ONCE], values[AT_ONCE];
    EACH_KEY(i) {
      const i64 key = first + i * TEAMS + team;
      keys[i] = load_features(shared.k, key, feature, key < end), values[i] = load_features(shared.v, key, feature, key < end);
    }
    EACH_MEMBER(m) {
      const f32 before = highest[m];
      f32 scores[AT_ONCE];
      EACH_KEY(i) {
        f32 product = 0.0f;
        EACH(j) product += queries[m][j] * keys[i][j];
        scores[i] = shared.sibling(m).score(lanes_sum<TEAM>(product), 0, first + i * TEAMS + team, of.mask.data);
        highest[m] = fmaxf(highest[m], scores[i]);
      }
      const f32 shift = exp_shift(highest[m]), factor = expf(before - shift);
      sums[m] *= factor;
      EACH(j) totals[m][j] *= factor;
      EACH_KEY(i) {
        const f32 power = expf(scores[i] - shift);
        sums[m] += power;
        EACH(j) totals[m][j] += power * values[i][j];
      }
    }
  }

  __shared__ f32 team_highest[MEMBERS][TEAMS], team_sums[MEMBERS][TEAMS], team_totals[MEMBERS][TEAMS][TEAM * PACK];
  EACH_MEMBER(m) {
    if (feature == 0) team_highest[m][team] = highest[m], team_sums[m][team] = sums[m];
    EACH(j) team_totals[m][team][feature + j] = totals[m][j];
  }
  __syncthreads();
  const int features = y.columns;
  for (int item = threadIdx.x; item < MEMBERS * features; item += THREADS) {
    const int m = item / features, own = item % features;
    Part part;
    for (int other = 0; other < TEAMS; other++) part.merge({team_highest[m][other], team_sums[m][other], team_totals[m][other][own]});
    if (parts) parts[((first_head + m) * gridDim.y + blockIdx.y) * features + own] = part;
    else part.finish(y, log_sums, of.heads, first_head + m, own);
  }
}

// A thread for each feature of each head.
KERNEL merge_bands(const Part* parts, i64 bands, i64 all_heads, i64 heads, Heads y, f32* log_sums) {
  FOR_GRID(item, all_heads * y.columns) {
    const i64 index = item / y.columns, feature = item % y.columns;
    Part part;
#pragma unroll 4
    for (i64 band = 0; band < bands; band++) part.merge(parts[(index * bands + band) * y.columns + feature]);
    part.finish(y, log_sums, heads, index, feature);
  }
}
