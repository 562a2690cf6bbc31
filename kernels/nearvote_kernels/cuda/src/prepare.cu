// The start of a search. These kernels are compiled with the Euclidean key, which measures lengths.

// One warp a query: its float64 point, an empty list of neighbours, and its first bound.
extern "C" __global__ void __launch_bounds__(128) prepare(const Table table, const Batch batch) {
  const int query = blockIdx.x * 4 + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (query >= batch.n_queries) return;
  const i64 start = (i64)query * table.n_values;

  double length = 0;
  if (table.is_cosine) {
    for (int column = lane % LANES; column < table.n_values; column += LANES) {
      length = fold(length, term(from_origin(table, value_at(batch.values, batch.is_double, start + column), column), 2));
    }
    length = __dsqrt_rn(fold_across_lanes(length));
  }
  for (int column = lane; column < table.n_values; column += 32) {
    const double value = value_at(batch.values, batch.is_double, start + column);
    batch.points[start + column] = table.is_cosine ? __ddiv_rn(from_origin(table, value, column), length) : value;
  }
  for (int i = lane; i < batch.k; i += 32) {
    batch.best_keys[(i64)query * batch.k + i] = infinity();
    batch.best_rows[(i64)query * batch.k + i] = -1;
  }
  if (lane == 0) {
    batch.counts[query] = 0;
    batch.verified[query] = 0;
    set_bound(table, batch, query, batch.limits ? batch.limits[query] : infinity());
  }
}

// What cosine divides each training row by. Eight threads a row.
extern "C" __global__ void __launch_bounds__(128) measure_rows(const Table table, double* lengths, i64 n_rows) {
  const i64 row = ((i64)blockIdx.x * 128 + threadIdx.x) / LANES;
  double sum = 0;
  for (int column = threadIdx.x % LANES; row < n_rows && column < table.n_values; column += LANES) {
    const double value = value_at(table.values, table.is_double, row * table.n_values + column);
    sum = fold(sum, term(from_origin(table, value, column), 2));
  }
  sum = fold_across_lanes(sum);
  if (row < n_rows && threadIdx.x % LANES == 0) lengths[row] = __dsqrt_rn(sum);
}

// Offer each query up to `count` rows, unscreened, spread evenly over its span of positions.
// `spans` is (n_queries, 2), or null if every span is [first, last).
extern "C" __global__ void __launch_bounds__(128)
    list_rows(const Table table, const Batch batch, const i64* spans, i64 first, i64 last, int count) {
  const int query = blockIdx.x;
  if (spans) first = spans[2 * query], last = spans[2 * query + 1];
  const i64 n_listed = min((i64)count, last - first);
  for (i64 i = blockIdx.y * 128 + threadIdx.x; i < n_listed; i += gridDim.y * 128) {
    offer(table, batch, query, table.order[first + i * (last - first) / n_listed]);
  }
}
