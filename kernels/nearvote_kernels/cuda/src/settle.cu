// Float64 keys: of the candidates, and of whole blocks of the distance matrix.

// One block's work on one query. Its lists are in shared memory, with two entries a thread.
struct Settler {
  struct Counts {
    int n_taken;    // rows that wait for their keys
    int n_better;   // of those, the ones that belong among the best
    int n_pending;  // candidates that stay in the buffer
  };

  int query;
  List best;
  List better;
  int* taken;
  Counts* counts;
  double bound;
  float reach;
  int n_verified;

  // Computes the keys of the taken rows, merges them into the best, and tightens the bound.
  __device__ __forceinline__ void verify(const Table& table, const Batch& batch) {
    const int n_taken = counts->n_taken;
    const double last_key = best.keys[batch.k - 1];
    const int last_row = best.rows[batch.k - 1];
    for (int first = threadIdx.x / 32 * 4; first < n_taken; first += blockDim.x / LANES) {
      const int i = first + threadIdx.x % 32 / LANES;
      const int row = i < n_taken ? taken[i] : -1;
      const double key = shared_key(table, batch, query, row);
      const bool is_better = row >= 0 && key <= bound && precedes(key, row, last_key, last_row);
      if (is_better && threadIdx.x % LANES == 0) {
        const int slot = atomicAdd(&counts->n_better, 1);
        better.keys[slot] = key;
        better.rows[slot] = row;
      }
    }
    n_verified += n_taken;
    __syncthreads();
    const int n_better = counts->n_better;
    if (n_better) {
      sort_list(better, n_better);
      merge_list(best, batch.k, better, n_better, taken);
    }
    __syncthreads();
    if (threadIdx.x == 0) counts->n_taken = counts->n_better = 0;
    bound = fmin(bound, best.keys[batch.k - 1]);
    reach = reach_of(table, bound);
  }

  // Drops the candidates that are out of reach, verifies those whose estimate is at most `cutoff`,
  // and moves the rest to the front of the buffer. Returns how many those are.
  __device__ __forceinline__ int sift(const Table& table, const Batch& batch, int count,
                                      float cutoff) {
    Candidate* candidates = candidates_of(batch, query);
    __syncthreads();
    if (threadIdx.x == 0) *counts = {};
    for (int first = 0; first < count; first += blockDim.x) {
      const bool has_one = first + threadIdx.x < count;
      const Candidate candidate = has_one ? candidates[first + threadIdx.x] : Candidate{};
      __syncthreads();
      if (has_one && candidate.lower <= reach) {
        if (candidate.estimate <= cutoff) taken[atomicAdd(&counts->n_taken, 1)] = candidate.row;
        else candidates[atomicAdd(&counts->n_pending, 1)] = candidate;
      }
      __syncthreads();
      const bool is_last = first + blockDim.x >= count;
      if (counts->n_taken > (is_last ? 0 : blockDim.x)) verify(table, batch);
    }
    return counts->n_pending;
  }
};

// Ends a stage, with one block a query. It verifies about k candidates, those that look nearest,
// which tightens the bound nearly as much as all of them would. The others wait in the buffer, and
// a later bound puts most of them out of reach.
//
// After a seed only the bound is kept, because the stages will find the seed's rows again. After
// the last stage, which has `answers`, nothing may wait. Shared memory: 32 bytes a thread.
extern "C" __global__ void __launch_bounds__(1024, 1)
    settle(const Table table, const Batch batch, const Answers answers, int is_seed) {
  extern __shared__ double lists[];
  __shared__ Histogram histogram;
  __shared__ Settler::Counts counts;
  const int query = blockIdx.x;
  const i64 start = (i64)query * batch.k;
  const int room = 2 * blockDim.x;
  int* rows = (int*)(lists + room);
  const List best = {batch.best_keys + start, batch.best_rows + start};
  Settler settler = {query, best, {lists, rows}, rows + room, &counts, batch.bounds[query]};
  settler.reach = reach_of(table, settler.bound);
  const bool overflowed = !is_seed && batch.reaches[query] == CLOSED;

  int count = min(batch.counts[query], (unsigned)batch.capacity);
  const int n_wanted = max(batch.k, blockDim.x / LANES * 3 / 4);  // Fewer would leave threads idle.
  float cutoff = cutoff_for(candidates_of(batch, query), count, n_wanted, histogram);
#pragma unroll 1
  for (int pass = 0; count; pass++) {
    count = settler.sift(table, batch, count, cutoff);
    if (is_seed || overflowed) count = 0;
    // The second pass drops what the new bound rules out. The next stage needs room for its own.
    if (pass && count <= batch.capacity / 4) break;
    cutoff = answers.keys || pass ? (float)infinity() : -1;
  }

  __syncthreads();
  if (threadIdx.x == 0) {
    const i64 n_verified = batch.verified[query] + settler.n_verified;
    batch.verified[query] = n_verified;
    batch.bounds[query] = settler.bound;
    batch.reaches[query] = overflowed ? CLOSED : settler.reach;
    batch.counts[query] = count;
    if (answers.keys) {
      answers.verified[query] = n_verified;
      answers.retry_bounds[query] = overflowed ? fmax(settler.bound, 0.0) : -1;
    }
  }
  for (int i = threadIdx.x; i < batch.k; i += blockDim.x) {
    if (answers.keys) {
      answers.keys[start + i] = best.keys[i];
      answers.rows[start + i] = best.rows[i];
    } else if (is_seed) {
      best.keys[i] = infinity();
      best.rows[i] = -1;
    }
  }
}

// Grid: (queries, slices of the rows), so that blocks which run together read the same rows.
extern "C" __global__ void __launch_bounds__(128, 6)
    key_matrix(const Table table, const Batch batch, const int* rows, int count, double* keys) {
  constexpr int BLOCK_KEYS = 128 / LANES;
  const int query = blockIdx.x;
  for (int first = blockIdx.y * BLOCK_KEYS; first < count; first += gridDim.y * BLOCK_KEYS) {
    const int i = first + threadIdx.x / LANES;
    const double key = shared_key(table, batch, query, i < count ? rows[i] : -1);
    if (i < count && threadIdx.x % LANES == 0) keys[(i64)query * count + i] = key;
  }
}
