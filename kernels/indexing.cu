// The Gather and Scatter kernels, for elements of type T. Each pairs the elements of an array that has the index's
// shape with the elements of a table that the index names. A thread takes N neighbours, which share one index.

enum Track { TABLE, INDEX, OTHER };

struct Pairing {
  T* table;
  const i64* index;
  T* other;
  i64 count;
  // The table's indexed dim, for which `walk` has a stride of 0.
  i64 size, stride;
  Fault* fault;
  StridedLoop<INDEX_DIMS> walk;
};

typedef Pack<T, N> Run;

// Calls `visit` with each run of the other array and the table's run for it, which is null for an index out of range.
template <class Visit> INLINE void for_pairs(const Pairing& pairing, Visit visit) {
  FOR_GRID(run, pairing.count / N) {
    i64 offsets[TRACKS] = {};
    pairing.walk.advance(run * N, offsets);
    const i64 index = pairing.index[offsets[INDEX]];
    T* entry = check_index(pairing.fault, index, pairing.size) ? pairing.table + offsets[TABLE] + index * pairing.stride : nullptr;
    visit((Run*)entry, (Run*)(pairing.other + offsets[OTHER]));
  }
}

KERNEL gather(const __grid_constant__ Pairing pairing) {
  for_pairs(pairing, [](Run* entry, Run* output) {
    if (entry) *output = *entry;
    else *output = Run{};
  });
}

KERNEL scatter(const __grid_constant__ Pairing pairing) {
  for_pairs(pairing, [](Run* entry, Run* source) {
    if (entry) *entry = *source;
  });
}

#if HAS_ATOMICS
INLINE void atomicAdd(i64* to, i64 value) { atomicAdd((u64*)to, (u64)value); }

KERNEL scatter_add(const __grid_constant__ Pairing pairing) {
  for_pairs(pairing, [](Run* entry, Run* source) {
    if (!entry) return;
    const Run terms = *source;
#pragma unroll
    for (int i = 0; i < N; i++) atomicAdd(&entry->at[i], terms.at[i]);
  });
}
#endif

// Scatters without a race. `pairing.index` has contiguous lines of `length` along the indexed dim, and `order` sorts
// each line, which brings equal indices together. The thread at the first of them does the work of all, in their order.
KERNEL scatter_sorted(const __grid_constant__ Pairing pairing, const i64* order, i64 length, i64 source_stride, int adds) {
  FOR_GRID(run, pairing.count / N) {
    i64 offsets[TRACKS] = {};
    pairing.walk.advance(run * N, offsets);
    const i64 first = offsets[INDEX] % length;
    const i64 *line = pairing.index + offsets[INDEX] - first, *sorted = order + offsets[INDEX] - first;
    const i64 index = line[sorted[first]];
    if ((first > 0 && line[sorted[first - 1]] == index) || !check_index(pairing.fault, index, pairing.size)) continue;

    Run* entry = (Run*)(pairing.table + offsets[TABLE] + index * pairing.stride);
    Run result = *entry;
    Compute<T> totals[N];
#pragma unroll
    for (int i = 0; i < N; i++) totals[i] = widen(result.at[i]);
    for (i64 rank = first; rank < length && line[sorted[rank]] == index; rank++) {
      result = *(const Run*)(pairing.other + offsets[OTHER] + sorted[rank] * source_stride);
#pragma unroll
      for (int i = 0; i < N; i++) totals[i] = node::Add(totals[i], widen(result.at[i]));
    }
#pragma unroll
    for (int i = 0; i < N; i++) {
      if (adds) result.at[i] = convert<T>(totals[i]);
    }
    *entry = result;
  }
}
