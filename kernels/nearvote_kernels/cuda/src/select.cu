// Top-k for any k: one block merges a query's verified candidates into its ordered list.
// Candidates are sorted a chunk at a time in shared memory; the list stays in global memory.
constexpr int CHUNK = 1024;

__device__ __forceinline__ bool precedes(double key, i64 row, double other_key, i64 other_row) {
  return key < other_key || (key == other_key && row < other_row);
}

// How many of the n ordered entries precede (key, row).
__device__ __forceinline__ int rank_in(const double* keys, const i64* rows, int n, double key, i64 row) {
  int low = 0;
  while (low < n) {
    const int middle = (low + n) / 2;
    if (precedes(keys[middle], rows[middle], key, row)) low = middle + 1;
    else n = middle;
  }
  return low;
}

// A bitonic network in which every comparison puts the lesser first. Entries past n act as
// infinite, so they never move and need no storage.
__device__ __forceinline__ void sort_chunk(double* keys, i64* rows, int n) {
  for (int run = 2; run < 2 * n; run *= 2) {
    for (int gap = run / 2; gap; gap /= 2) {
      for (int i = threadIdx.x; i < n; i += blockDim.x) {
        const int j = i ^ (gap == run / 2 ? run - 1 : gap);
        if (i < j && j < n && precedes(keys[j], rows[j], keys[i], rows[i])) {
          const double key = keys[i];
          const i64 row = rows[i];
          keys[i] = keys[j], rows[i] = rows[j];
          keys[j] = key, rows[j] = row;
        }
      }
      __syncthreads();
    }
  }
}

// Merge n sorted entries into the list, in place. Entries only move back, so go from the back.
__device__ __forceinline__ void merge_chunk(double* best_keys, i64* best_rows, int k, const double* keys,
                                            const i64* rows, int* places, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) places[i] = i + rank_in(best_keys, best_rows, k, keys[i], rows[i]);
  __syncthreads();
  const int first_moved = places[0];
  for (int end = k; end > first_moved; end -= blockDim.x) {
    const int i = end - 1 - (int)threadIdx.x;
    const double key = i >= first_moved ? best_keys[i] : 0;
    const i64 row = i >= first_moved ? best_rows[i] : 0;
    const int place = i >= first_moved ? i + rank_in(keys, rows, n, key, row) : k;
    __syncthreads();
    if (place < k) best_keys[place] = key, best_rows[place] = row;
  }
  for (int i = threadIdx.x; i < n; i += blockDim.x) {
    if (places[i] < k) best_keys[places[i]] = keys[i], best_rows[places[i]] = rows[i];
  }
}

// Ends a stage: merges, tightens the bound and empties the buffer. After a seed, only the bound is
// kept, because the stages will find the seed's rows again.
extern "C" __global__ void __launch_bounds__(512) select_best(const Table table, const Batch batch, int is_seed) {
  __shared__ double keys[CHUNK];
  __shared__ i64 rows[CHUNK];
  __shared__ int places[CHUNK];
  __shared__ int n_kept;
  const int query = blockIdx.x, k = batch.k, count = min(batch.counts[query], (unsigned)batch.capacity);
  if (count == 0) return;
  double* best_keys = batch.best_keys + (i64)query * k;
  i64* best_rows = batch.best_rows + (i64)query * k;
  const i64 start = (i64)query * batch.capacity;
  const double bound = batch.bounds[query];

  for (int first = 0; first < count; first += CHUNK) {
    if (threadIdx.x == 0) n_kept = 0;
    __syncthreads();
    const double last_key = best_keys[k - 1];
    const i64 last_row = best_rows[k - 1];
    for (int i = first + threadIdx.x; i < min(count, first + CHUNK); i += blockDim.x) {
      const double key = batch.found_keys[start + i];
      const i64 row = batch.found_rows[start + i];
      if (key <= bound && precedes(key, row, last_key, last_row)) {
        const int slot = atomicAdd(&n_kept, 1);
        keys[slot] = key, rows[slot] = row;
      }
    }
    __syncthreads();
    const int n = n_kept;
    if (n) {
      sort_chunk(keys, rows, n);
      merge_chunk(best_keys, best_rows, k, keys, rows, places, n);
    }
    __syncthreads();
  }

  if (threadIdx.x == 0) {
    const bool overflowed = batch.reaches[query] == CLOSED;
    set_bound(table, batch, query, fmin(bound, best_keys[k - 1]));
    if (overflowed) batch.reaches[query] = CLOSED;
    batch.verified[query] += count;
    batch.counts[query] = 0;
  }
  if (is_seed) {
    __syncthreads();
    for (int i = threadIdx.x; i < k; i += blockDim.x) best_keys[i] = infinity(), best_rows[i] = -1;
  }
}
