// How a row becomes a candidate.
constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr float CLOSED = -1.0f;

// Both distances are in the screen's frame. A stage that knows neither gives zeros.
struct Candidate {
  int row;
  float lower;     // proven: the row is no nearer than this
  float estimate;  // steers only which rows are verified first
};

struct Span {
  int first;
  int end;
};

__device__ __forceinline__ double infinity() { return __longlong_as_double(0x7ff0000000000000LL); }

__device__ __forceinline__ int round_up(int value, int step) {
  return (value + step - 1) / step * step;
}

__device__ __forceinline__ Span tiles_of_slice(const Table& table, const Stage& stage, int slice) {
  const i64 n_tiles = table.n_positions / TILE_ROWS;
  return {(int)(n_tiles * slice / stage.n_slices), (int)(n_tiles * (slice + 1) / stage.n_slices)};
}

// Whether a tile on the stage's stride is new, and may hold a row that is not a late copy.
__device__ __forceinline__ bool is_due(const Batch& batch, const Tiles& tiles, const Stage& stage,
                                       int tile) {
  return tiles.first_copy[tile] < batch.copy_limit && !(stage.seen && tile % stage.seen == 0);
}

// The query in a screen's slot, or -1. Queries of one cell share a warp, which skips other cells.
__device__ __forceinline__ int query_in_slot(const Batch& batch, int slot) {
  if (slot >= batch.n_queries) return -1;
  return batch.grouped ? batch.grouped[slot] : slot;
}

// Other blocks may close a query at any time. Seeing that late costs only time.
__device__ __forceinline__ float current_reach(const Batch& batch, int query) {
  return query < 0 ? CLOSED : *(volatile const float*)(batch.reaches + query);
}

// A screen distance that no row with at most this key exceeds.
__device__ __forceinline__ float reach_of(const Table& table, double key) {
  double root = key + KEY_SLACK;
  if (table.degree == 2) {
    root = sqrt(root);
  } else if (table.degree != 1) {
    root = exp2(log2(root) / table.degree);
  }
  return (float)(root * table.unit * (1 + (double)MARGIN));
}

__device__ __forceinline__ bool is_eligible(const Table& table, const Batch& batch, int query,
                                            int row) {
  if (row < 0 || table.copies[row] >= batch.copy_limit) return false;
  if (batch.live && !batch.live[row]) return false;
  if (!batch.low) return true;
#pragma unroll 1
  for (int t = 0; t < table.n_tags; t++) {
    const i64 tag = table.tags[(i64)row * table.n_tags + t];
    const i64 at = (i64)query * table.n_tags + t;
    if ((batch.low[at] <= tag && tag <= batch.high[at]) == batch.outside[at]) return false;
  }
  return true;
}

__device__ __forceinline__ Candidate* candidates_of(const Batch& batch, int query) {
  return (Candidate*)batch.candidates + (i64)query * batch.capacity;
}

// A full buffer closes the query, and the host searches for it again. Nothing is silently dropped.
// Returns whether that happened.
__device__ __forceinline__ bool offer(const Table& table, const Batch& batch, int query,
                                      Candidate candidate) {
  if (!is_eligible(table, batch, query, candidate.row)) return false;
  const unsigned slot = atomicAdd(batch.counts + query, 1u);
  if (slot < (unsigned)batch.capacity) {
    candidates_of(batch, query)[slot] = candidate;
    return false;
  }
  *(volatile float*)(batch.reaches + query) = CLOSED;
  return true;
}

// As frame.to_frame.
__device__ __forceinline__ float to_frame(double point, double centre, double weight) {
  return fminf(fmaxf((float)((point - centre) * weight), -CLIP), CLIP);
}
