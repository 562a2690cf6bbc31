// Float64 keys: of the candidates, and of whole blocks of the distance matrix.
constexpr int KEYS_PER_BLOCK = 128 / LANES;

// Grid: (queries, slices of each query's candidates).
extern "C" __global__ void __launch_bounds__(128, 6) verify(const Table table, const Batch batch) {
  const int query = blockIdx.x, count = min(batch.counts[query], (unsigned)batch.capacity);
  const i64 start = (i64)query * batch.capacity;
  for (int first = blockIdx.y * KEYS_PER_BLOCK; first < count; first += gridDim.y * KEYS_PER_BLOCK) {
    const int i = first + threadIdx.x / LANES;
    const double key = shared_key(table, batch, query, i < count ? batch.found_rows[start + i] : 0, i < count);
    if (i < count && threadIdx.x % LANES == 0) batch.found_keys[start + i] = key;
  }
}

// Grid: (queries, slices of the rows), so that blocks which run together read the same rows.
extern "C" __global__ void __launch_bounds__(128, 6)
    key_matrix(const Table table, const Batch batch, const i64* rows, int count, double* keys) {
  const int query = blockIdx.x;
  for (int first = blockIdx.y * KEYS_PER_BLOCK; first < count; first += gridDim.y * KEYS_PER_BLOCK) {
    const int i = first + threadIdx.x / LANES;
    const double key = shared_key(table, batch, query, i < count ? rows[i] : 0, i < count);
    if (i < count && threadIdx.x % LANES == 0) keys[(i64)query * count + i] = key;
  }
}
