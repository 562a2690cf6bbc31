// Pruning for narrow tables: a warp tests 32 boxes at a time, and opens only the leaves within the
// bound.
constexpr int GROUP_ROWS = 32 * TILE_ROWS;

// Whether the tags under a child leave room for a row that passes the query's filter.
__device__ __forceinline__ bool may_pass(const Table& table, const Batch& batch, const Tree& tree,
                                         int query, i64 family, int child) {
  if (!batch.low) return true;
  const i64* lowest = tree.tag_boxes + family * table.n_tags * 64 + child;
  const i64* highest = lowest + table.n_tags * 32;
#pragma unroll 1
  for (int t = 0; t < table.n_tags; t++) {
    const i64 at = (i64)query * table.n_tags + t;
    const bool all_inside = batch.low[at] <= lowest[32 * t] && highest[32 * t] <= batch.high[at];
    const bool all_outside = highest[32 * t] < batch.low[at] || batch.high[at] < lowest[32 * t];
    if (batch.outside[at] ? all_inside : all_outside) return false;
  }
  return true;
}

// The key of the nearest point in a child's box, or infinity if it holds no possible neighbour.
__device__ __forceinline__ double box_key(const Table& table, const Batch& batch, const Tree& tree,
                                          int query, i64 family, int child) {
  if (tree.first_copy[32 * family + child] >= batch.copy_limit) return infinity();
  if (!may_pass(table, batch, tree, query, family, child)) return infinity();
  const double* point = query_point(table, batch, query);
  const double* low = tree.boxes + family * table.n_columns * 64 + child;
  const double* high = low + table.n_columns * 32;
  double key = 0;
  for (int column = 0; column < table.n_values; column++) {
    const double nearest = fmin(fmax(point[column], low[32 * column]), high[32 * column]);
    key = fold(key, column_term(table, nearest, point, column));
  }
  for (int c = 0; c < table.n_codes; c++) {
    if (SKIPS_MISSING && batch.codes[(i64)query * table.n_codes + c] == MISSING_CODE) continue;
    const int column = table.n_values + c;
    const double remainder = stand_in(table, batch.codes, query, column);
    if (remainder < low[32 * column] || remainder > high[32 * column]) {
      key = fold(key, table.costs[c]);
    }
  }
  return SKIPS_MISSING ? key / table.divisor : key;
}

__device__ __forceinline__ bool may_hold(double box, double bound) {
  return box < infinity() && box <= bound * (1 + (double)MARGIN) + KEY_SLACK;
}

// One warp a query descends through the nearest boxes. Its home is `count` positions there.
extern "C" __global__ void __launch_bounds__(128)
    find_homes(const Table table, const Batch batch, const Tree tree, int count) {
  const int query = blockIdx.x * 4 + threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  if (query >= batch.n_queries) return;
  i64 node = 0;
  for (int level = tree.n_levels - 1; level >= 0; level--) {
    const double own = box_key(table, batch, tree, query, tree.level_starts[level] + node, lane);
    double least = own;
    for (int half = 16; half; half /= 2) {
      least = fmin(least, __shfl_xor_sync(ALL_LANES, least, half));
    }
    node = 32 * node + max(0, __ffs(__ballot_sync(ALL_LANES, own == least)) - 1);
  }
  if (lane == 0) {
    const i64 end = table.n_positions;
    const i64 first = max((i64)0, min(node * TILE_ROWS + (TILE_ROWS - count) / 2, end - count));
    batch.homes[2 * query] = first;
    batch.homes[2 * query + 1] = min(first + count, end);
  }
}

// One warp offers the rows of a group's open leaves that are within the bound.
__device__ __forceinline__ void scan_group(const Table& table, const Batch& batch, const Tree& tree,
                                           int query, i64 group, double bound) {
  const int lane = threadIdx.x % 32;
  const bool is_open = may_hold(box_key(table, batch, tree, query, group, lane), bound);
  for (unsigned leaves = __ballot_sync(ALL_LANES, is_open); leaves; leaves &= leaves - 1) {
    const int* members = table.order + (32 * group + __ffs(leaves) - 1) * TILE_ROWS;
#pragma unroll 1
    for (int i = lane; i < TILE_ROWS; i += 32) {
      const int row = members[i];
      if (row < 0) continue;
      const double key = own_key(table, batch, query, row);
      if (key > bound) continue;
      // With its true distance as both figures, only the nearest k are verified again.
      const float distance = reach_of(table, key);
      offer(table, batch, query, {row, distance * (1 - 2 * MARGIN), distance});
    }
  }
}

// Searches the groups that lie at least `near` and less than `far` groups from the query's home.
// One warp for each query and slice of those groups. Grid: (n_queries / 4, slices).
extern "C" __global__ void __launch_bounds__(128, 4)
    walk(const Table table, const Batch batch, const Tree tree, i64 near, i64 far) {
  const int query = blockIdx.x * 4 + threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  if (query >= batch.n_queries) return;
  const double bound = batch.bounds[query];
  const i64 home = (batch.homes[2 * query] + batch.homes[2 * query + 1]) / 2 / GROUP_ROWS;
  const i64 n_groups = tree.level_starts[1];
  const i64 end = min(home + far, n_groups);
  const i64 n_slices = gridDim.y;

  for (i64 first = max((i64)0, home - far + 1) + blockIdx.y; first < end; first += 32 * n_slices) {
    const i64 own = first + lane * n_slices;
    bool is_open = own < end && max(own - home, home - own) >= near;
    if (is_open) {
      is_open = may_hold(box_key(table, batch, tree, query, n_groups + own / 32, own % 32), bound);
    }
    for (unsigned groups = __ballot_sync(ALL_LANES, is_open); groups; groups &= groups - 1) {
      if (__any_sync(ALL_LANES, current_reach(batch, query) == CLOSED)) return;
      scan_group(table, batch, tree, query, first + (__ffs(groups) - 1) * n_slices, bound);
    }
  }
}
