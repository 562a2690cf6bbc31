// The float64 key of space.py, bit for bit. The _rn intrinsics are never fused into a multiply-add.
// source.py defines Value, TERM and the other macros from the metric's entry in metrics.py.

__device__ __forceinline__ double term(double t, double degree) { return TERM; }

__device__ __forceinline__ double fold(double a, double b) {
  return FOLD_IS_MAX ? fmax(a, b) : __dadd_rn(a, b);
}

__device__ __forceinline__ double from_origin(const Table& table, double value, int column) {
  return __dmul_rn(__dsub_rn(value, table.origin[column]), table.factors[column]);
}

__device__ __forceinline__ Value value_at(const Table& table, int row, int column) {
  return __ldg((const Value*)table.values + (i64)row * table.n_values + column);
}

__device__ __forceinline__ double point_of(const Table& table, Value value, int row, int column) {
  if (!IS_COSINE) return widen(value);
  return __ddiv_rn(from_origin(table, widen(value), column), table.lengths[row]);
}

__device__ __forceinline__ double point_at(const Table& table, int row, int column) {
  return point_of(table, value_at(table, row, column), row, column);
}

__device__ __forceinline__ double* query_point(const Table& table, const Batch& batch, int query) {
  return batch.points + (i64)query * table.n_values;
}

// One of the columns that stand in for a row's or a query's categories.
__device__ __forceinline__ double stand_in(const Table& table, const int* codes, i64 row,
                                           int column) {
  const int* extra = table.extras + 3 * (column - table.n_values);
  const int remainder = (codes[row * table.n_codes + extra[0]] & 0x7fffffff) % extra[1];
  return extra[2] == ITSELF ? remainder : remainder == extra[2];
}

__device__ __forceinline__ double query_column(const Table& table, const Batch& batch, int query,
                                               int column) {
  if (column < table.n_values) return query_point(table, batch, query)[column];
  return stand_in(table, batch.codes, query, column);
}

__device__ __forceinline__ double column_term(const Table& table, double point, const double* query,
                                              int column) {
  return term(__dmul_rn(__dsub_rn(point, query[column]), table.weights[column]), table.degree);
}

// Rows are read at random, so a lane starts several loads before it needs the first.
__device__ __forceinline__ double fold_lane(const Table& table, const double* query, int row,
                                            int lane) {
  constexpr int AT_ONCE = 32 / sizeof(Value);
  double sum = 0;
  for (int first = lane; first < table.n_values; first += AT_ONCE * LANES) {
    Value values[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) {
      const int column = first + i * LANES;
      values[i] = column < table.n_values ? value_at(table, row, column) : 0;
    }
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) {
      const int column = first + i * LANES;
      if (column >= table.n_values) break;
      sum = fold(sum, column_term(table, point_of(table, values[i], row, column), query, column));
    }
  }
  return sum;
}

// Every thread of the warp must call this. Each eight in a row fold their lanes.
__device__ __forceinline__ double fold_across_lanes(double sum) {
#pragma unroll
  for (int half = LANES / 2; half; half /= 2) {
    sum = fold(sum, __shfl_xor_sync(ALL_LANES, sum, half));
  }
  return sum;
}

// Finishes a key: the categories, and Gower's mean.
__device__ __forceinline__ double fold_codes(const Table& table, const Batch& batch, int query,
                                             int row, double key) {
  const double* point = query_point(table, batch, query);
  double shared = 0;
  for (int c = 0; SKIPS_MISSING && c < table.n_values; c++) {
    const double difference = __dsub_rn(point_at(table, row, c), point[c]);
    if (difference == difference) shared = __dadd_rn(shared, table.shares[c]);
  }
  for (int c = 0; c < table.n_codes; c++) {
    const int code = table.codes[(i64)row * table.n_codes + c];
    const int query_code = batch.codes[(i64)query * table.n_codes + c];
    if (SKIPS_MISSING) {
      if (code == MISSING_CODE || query_code == MISSING_CODE) continue;
      shared = __dadd_rn(shared, table.shares[table.n_values + c]);
    }
    if (code != query_code) key = fold(key, table.costs[c]);
  }
  if (!SKIPS_MISSING) return key;
  return shared > 0 ? __ddiv_rn(key, shared) : 1.0;
}

// One key from eight threads, which read a row together. Threads with no row pass -1.
__device__ __forceinline__ double shared_key(const Table& table, const Batch& batch, int query,
                                             int row) {
  const double* point = query_point(table, batch, query);
  const double own = row < 0 ? 0.0 : fold_lane(table, point, row, threadIdx.x % LANES);
  const double key = fold_across_lanes(own);
  return row < 0 ? key : fold_codes(table, batch, query, row, key);
}

// One key from one thread, for narrow rows.
__device__ __forceinline__ double own_key(const Table& table, const Batch& batch, int query,
                                          int row) {
  const double* point = query_point(table, batch, query);
  double sums[LANES] = {};
  for (int first = 0; first < table.n_values; first += LANES) {
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
      const int column = first + lane;
      if (column < table.n_values) {
        const double added = column_term(table, point_at(table, row, column), point, column);
        sums[lane] = fold(sums[lane], added);
      }
    }
  }
#pragma unroll
  for (int half = LANES / 2; half; half /= 2) {
#pragma unroll
    for (int lane = 0; lane < half; lane++) sums[lane] = fold(sums[lane], sums[lane + half]);
  }
  return fold_codes(table, batch, query, row, sums[0]);
}
