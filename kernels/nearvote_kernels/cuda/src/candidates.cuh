// How a row becomes a candidate.
constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr float CLOSED = -1.0f;

__device__ __forceinline__ double infinity() { return __longlong_as_double(0x7ff0000000000000LL); }

__device__ __forceinline__ i64 tile_of(const Stage& stage, i64 i) {
  return stage.stride * (stage.growth ? i + i / (stage.growth - 1) + 1 : i);
}

// Other blocks may close a query at any time. Seeing that late costs only time.
__device__ __forceinline__ float current_reach(const Batch& batch, int query) {
  return query < batch.n_queries ? *(volatile const float*)(batch.reaches + query) : CLOSED;
}

__device__ __forceinline__ void set_bound(const Table& table, const Batch& batch, int query, double key) {
  const double slack = key + KEY_SLACK;
  const double root = table.degree == 2 ? sqrt(slack) : table.degree == 1 ? slack : pow(slack, 1 / table.degree);
  batch.bounds[query] = key;
  batch.reaches[query] = (float)(root * table.unit * (1 + (double)MARGIN));
}

__device__ __forceinline__ bool is_eligible(const Table& table, const Batch& batch, int query, i64 row) {
  if (row < 0 || table.copies[row] >= batch.copy_limit || (batch.live && !batch.live[row])) return false;
  if (batch.low) {
    for (int t = 0; t < table.n_tags; t++) {
      const i64 tag = table.tags[row * table.n_tags + t], at = (i64)query * table.n_tags + t;
      if ((batch.low[at] <= tag && tag <= batch.high[at]) == batch.outside[at]) return false;
    }
  }
  return true;
}

// A full buffer closes the query, and the host searches for it again. Nothing is silently dropped.
__device__ __forceinline__ void offer(const Table& table, const Batch& batch, int query, i64 row) {
  if (!is_eligible(table, batch, query, row)) return;
  const unsigned slot = atomicAdd(batch.counts + query, 1u);
  if (slot < (unsigned)batch.capacity) {
    batch.found_rows[(i64)query * batch.capacity + slot] = row;
  } else {
    *(volatile float*)(batch.reaches + query) = CLOSED;
  }
}

// As frame.to_frame.
__device__ __forceinline__ float to_frame(double point, double centre, double weight) {
  return fminf(fmaxf((float)((point - centre) * weight), -CLIP), CLIP);
}
