// Pruning for narrow tables: a warp tests 32 boxes at a time, and opens only the leaves within the bound.
constexpr int GROUP_ROWS = 32 * TILE_ROWS;

// The key of the nearest point in a child's box, or infinity if it holds no possible neighbour.
__device__ __forceinline__ double box_key(const Table& table, const Batch& batch, const Tree& tree, int query,
                                          i64 family, int child) {
  if (tree.first_copy[32 * family + child] >= batch.copy_limit) return infinity();
  const double* point = batch.points + (i64)query * table.n_values;
  const double* low = tree.boxes + family * table.n_columns * 64 + child;
  const double* high = low + table.n_columns * 32;
  double key = 0;
  for (int column = 0; column < table.n_values; column++) {
    const double nearest = fmin(fmax(point[column], low[32 * column]), high[32 * column]);
    key = fold(key, column_term(table, nearest, point, column));
  }
  for (int c = 0, column = table.n_values; c < table.n_codes; c++, column++) {
    if (SKIPS_MISSING && batch.codes[(i64)query * table.n_codes + c] == MISSING_CODE) continue;
    const double remainder = stand_in(table, batch.codes, query, column);
    if (remainder < low[32 * column] || remainder > high[32 * column]) key = fold(key, table.costs[c]);
  }
  return SKIPS_MISSING ? key / table.divisor : key;
}

__device__ __forceinline__ bool may_hold(double box, double bound) {
  return box < infinity() && box <= bound * (1 + (double)MARGIN) + KEY_SLACK;
}

// One warp a query: descend through the nearest boxes, and write the span of `count` positions around that leaf.
extern "C" __global__ void __launch_bounds__(128)
    find_homes(const Table table, const Batch batch, const Tree tree, i64* spans, int count) {
  const int query = blockIdx.x * 4 + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (query >= batch.n_queries) return;
  i64 node = 0;
  for (int level = tree.n_levels - 1; level >= 0; level--) {
    const double own = box_key(table, batch, tree, query, tree.level_starts[level] + node, lane);
    double least = own;
    for (int half = 16; half; half /= 2) least = fmin(least, __shfl_xor_sync(ALL_LANES, least, half));
    node = 32 * node + max(0, __ffs(__ballot_sync(ALL_LANES, own == least)) - 1);
  }
  if (lane == 0) {
    const i64 end = tree.n_leaves * TILE_ROWS;
    const i64 first = max((i64)0, min(node * TILE_ROWS + (TILE_ROWS - count) / 2, end - count));
    spans[2 * query] = first, spans[2 * query + 1] = min(first + count, end);
  }
}

// Searches the groups that lie at least `near` and less than `far` groups from the query's home.
// One warp for each query and slice of those groups. Grid: (n_queries / 4, slices).
extern "C" __global__ void __launch_bounds__(128, 4)
    walk(const Table table, const Batch batch, const Tree tree, const i64* spans, i64 near, i64 far) {
  const int query = blockIdx.x * 4 + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (query >= batch.n_queries) return;
  const double bound = batch.bounds[query];
  const i64 home = (spans[2 * query] + spans[2 * query + 1]) / 2 / GROUP_ROWS;
  const i64 end = min(home + far, tree.level_starts[1]), slices = gridDim.y;

  for (i64 first = max((i64)0, home - far + 1) + blockIdx.y; first < end; first += 32 * slices) {
    const i64 own = first + lane * slices;
    const bool is_due = own < end && max(own - home, home - own) >= near;
    const bool is_open = is_due && may_hold(box_key(table, batch, tree, query, tree.level_starts[1] + own / 32, own % 32), bound);
    for (unsigned groups = __ballot_sync(ALL_LANES, is_open); groups; groups &= groups - 1) {
      if (__ballot_sync(ALL_LANES, current_reach(batch, query) == CLOSED)) return;
      const i64 group = first + (__ffs(groups) - 1) * slices;
      unsigned leaves = __ballot_sync(ALL_LANES, may_hold(box_key(table, batch, tree, query, group, lane), bound));
      for (; leaves; leaves &= leaves - 1) {
        const i64* members = table.order + (32 * group + __ffs(leaves) - 1) * TILE_ROWS;
#pragma unroll 1
        for (int i = lane; i < TILE_ROWS; i += 32) {
          const i64 row = members[i];
          if (row >= 0 && own_key(table, batch, query, row) <= bound) offer(table, batch, query, row);
        }
      }
    }
  }
}
