// Top-k for any k, by one block: the k-th least estimate, a sort, and a merge into the best.
constexpr int N_BINS = 256;

struct Histogram {
  int bins[N_BINS];
  unsigned low;
  unsigned high;
  int n_below;  // estimates under `low`
  int n_up_to;  // estimates up to `high`
};

// Warp 0 narrows [low, high] to the bin in which the count reaches `n_wanted`.
__device__ __forceinline__ void choose_bin(Histogram& histogram, int shift, int n_wanted) {
  constexpr int LANE_BINS = N_BINS / 32;
  const int lane = threadIdx.x;
  const unsigned low = histogram.low;
  const unsigned high = histogram.high;
  int own = 0;
  for (int i = 0; i < LANE_BINS; i++) own += histogram.bins[lane * LANE_BINS + i];
  int total = own + (lane ? 0 : histogram.n_below);
  for (int step = 1; step < 32; step *= 2) {
    const int earlier = __shfl_up_sync(ALL_LANES, total, step);
    if (lane >= step) total += earlier;
  }
  __syncwarp();
  total -= own;
  if (total >= n_wanted || total + own < n_wanted) return;
  int bin = lane * LANE_BINS;
  while (total + histogram.bins[bin] < n_wanted) total += histogram.bins[bin++];
  histogram.low = low + ((unsigned)bin << shift);
  histogram.high = min(high, low + ((bin + 1u) << shift) - 1);
  histogram.n_below = total;
  histogram.n_up_to = total + histogram.bins[bin];
}

// An estimate that `n_wanted` candidates reach, and few more. Floats that are not negative order as
// their bits do, so each pass counts bits into bins, and keeps one bin.
__device__ __forceinline__ float cutoff_for(const Candidate* candidates, int count, int n_wanted,
                                            Histogram& histogram) {
  const int n_tolerated = n_wanted + n_wanted / 3;
  if (count <= n_tolerated) return (float)infinity();
  if (threadIdx.x == 0) {
    histogram.low = ~0u;
    histogram.high = 0;
    histogram.n_below = 0;
    histogram.n_up_to = count;
  }
  __syncthreads();
  unsigned low = ~0u;
  unsigned high = 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    low = min(low, __float_as_uint(candidates[i].estimate));
    high = max(high, __float_as_uint(candidates[i].estimate));
  }
  for (int half = 16; half; half /= 2) {
    low = min(low, __shfl_xor_sync(ALL_LANES, low, half));
    high = max(high, __shfl_xor_sync(ALL_LANES, high, half));
  }
  if (threadIdx.x % 32 == 0) {
    atomicMin(&histogram.low, low);
    atomicMax(&histogram.high, high);
  }

  for (;;) {
    __syncthreads();
    low = histogram.low;
    high = histogram.high;
    if (low == high || histogram.n_up_to <= n_tolerated) return __uint_as_float(high);
    for (int bin = threadIdx.x; bin < N_BINS; bin += blockDim.x) histogram.bins[bin] = 0;
    __syncthreads();
    const int shift = max(0, 32 - __clz(high - low) - 8);
#pragma unroll 4
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      const unsigned offset = __float_as_uint(candidates[i].estimate) - low;
      if (offset <= high - low) atomicAdd(histogram.bins + (offset >> shift), 1);
    }
    __syncthreads();
    if (threadIdx.x < 32) choose_bin(histogram, shift, n_wanted);
  }
}

// Keys, each with its row.
struct List {
  double* keys;
  int* rows;
};

__device__ __forceinline__ bool precedes(double key, int row, double other_key, int other_row) {
  return key < other_key || (key == other_key && row < other_row);
}

// How many of the list's first n entries, which are in order, precede (key, row).
__device__ __forceinline__ int rank_in(List list, int n, double key, int row) {
  int low = 0;
  while (low < n) {
    const int middle = (low + n) / 2;
    if (precedes(list.keys[middle], list.rows[middle], key, row)) low = middle + 1;
    else n = middle;
  }
  return low;
}

// A bitonic network in which every comparison puts the lesser first. Entries past n act as
// infinite, so they never move and need no storage. A thread takes a pair.
__device__ __forceinline__ void sort_list(List list, int n) {
  for (int run = 2; run < 2 * n; run *= 2) {
    for (int gap = run / 2; gap; gap /= 2) {
      const int i = 2 * threadIdx.x - (threadIdx.x & (gap - 1));
      const int j = i ^ (gap == run / 2 ? run - 1 : gap);
      if (j < n) {
        const double key = list.keys[i];
        const int row = list.rows[i];
        if (precedes(list.keys[j], list.rows[j], key, row)) {
          list.keys[i] = list.keys[j];
          list.rows[i] = list.rows[j];
          list.keys[j] = key;
          list.rows[j] = row;
        }
      }
      // A warp's pairs lie within its own 64 entries, in this step and the next.
      if (gap <= 32 && (gap > 1 || run < 64)) __syncwarp();
      else __syncthreads();
    }
  }
  __syncthreads();
}

// Merges n sorted entries into the best k, in place. Entries only move back, so go from the back.
__device__ __forceinline__ void merge_list(List best, int k, List fresh, int n, int* places) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) {
    places[i] = i + rank_in(best, k, fresh.keys[i], fresh.rows[i]);
  }
  __syncthreads();
  const int first_moved = places[0];
  for (int end = k; end > first_moved; end -= blockDim.x) {
    const int i = end - 1 - (int)threadIdx.x;
    const bool moves = i >= first_moved;
    const double key = moves ? best.keys[i] : 0;
    const int row = moves ? best.rows[i] : 0;
    const int place = moves ? i + rank_in(fresh, n, key, row) : k;
    __syncthreads();
    if (place < k) {
      best.keys[place] = key;
      best.rows[place] = row;
    }
  }
  for (int i = threadIdx.x; i < n; i += blockDim.x) {
    if (places[i] < k) {
      best.keys[places[i]] = fresh.keys[i];
      best.rows[places[i]] = fresh.rows[i];
    }
  }
}
