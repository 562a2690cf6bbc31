// The start of a search. These kernels are compiled with the Euclidean key, which measures lengths.

// The whole block writes the query's float64 point.
__device__ __forceinline__ void write_point(const Table& table, const Batch& batch, int query) {
  double* point = query_point(table, batch, query);
  const i64 start = (i64)query * table.n_values;
#pragma unroll 4
  for (int column = threadIdx.x; column < table.n_values; column += blockDim.x) {
    const i64 at = start + column;
    const double value = batch.is_double ? __ldg((const double*)batch.values + at)
                                         : widen(__ldg((const float*)batch.values + at));
    point[column] = table.is_cosine ? from_origin(table, value, column) : value;
  }
  __syncthreads();
  if (!table.is_cosine) return;

  double squares = 0;
  for (int column = threadIdx.x % LANES; column < table.n_values; column += LANES) {
    squares = fold(squares, term(point[column], 2));
  }
  const double length = __dsqrt_rn(fold_across_lanes(squares));
  __syncthreads();
  for (int column = threadIdx.x; column < table.n_values; column += blockDim.x) {
    point[column] = __ddiv_rn(point[column], length);
  }
  __syncthreads();
}

// One warp quantises the query about a cell's centre, as layout/tiles.py does the rows.
// Returns the coded length, which is nearly the distance to that centre.
__device__ __forceinline__ float code_query(const Table& table, const Batch& batch,
                                            const Tiles& tiles, const CodedQueries& coded,
                                            int query, int cell) {
  const int lane = threadIdx.x % 32;
  const double* centre = tiles.centres + (i64)cell * table.n_columns;
  const auto framed = [&](int column) {
    const double value = query_column(table, batch, query, column);
    return to_frame(value, centre[column], tiles.weights[column]);
  };

  float extent = 0;
#pragma unroll 4
  for (int column = lane; column < table.n_columns; column += 32) {
    extent = fmaxf(extent, fabsf(framed(column)));
  }
  for (int half = 16; half; half /= 2) {
    extent = fmaxf(extent, __shfl_xor_sync(ALL_LANES, extent, half));
  }
  const float scale = fmaxf(extent * ((1 + MARGIN) / LEVELS), SMALLEST_SCALE);

  const i64 slot = (i64)cell * batch.n_queries + query;
  int squares = 0;
  float residuals = 0;
#pragma unroll 4
  for (int column = lane; column < round_up(table.n_columns, 32); column += 32) {
    const float steps = column < table.n_columns ? framed(column) / scale : 0;
    const int code = __float2int_rn(steps);
    squares += code * code;
    residuals += (steps - code) * (steps - code);
    if (coded.codes) ((signed char*)coded.codes)[slot * coded.n_chunks * 16 + column] = code;
  }
  for (int half = 16; half; half /= 2) {
    squares += __shfl_xor_sync(ALL_LANES, squares, half);
    residuals += __shfl_xor_sync(ALL_LANES, residuals, half);
  }

  const float length = sqrtf((float)squares) * scale;
  if (coded.shapes && lane == 0) {
    const float allowance = ERROR_PER_VALUE * sqrtf((float)table.n_columns);
    const float error = (sqrtf(residuals) * ERROR_FACTOR + allowance) * scale;
    ((float4*)coded.shapes)[slot] = make_float4(length, 0.5f / scale, error, 0);
  }
  return length;
}

// One block a query: its point, an empty list of neighbours and its first bound. If there are
// cells, also its codes and its home: the nearest cell of at least `home_rows`, or else all cells.
extern "C" __global__ void __launch_bounds__(1024, 1)
    prepare(const Table table, const Batch batch, const Tiles tiles, const CodedQueries coded,
            int home_rows) {
  constexpr u64 NO_HOME = ~0ull;
  __shared__ u64 home;  // the bits of its distance, then its number
  const int query = blockIdx.x;
  for (int i = threadIdx.x; i < batch.k; i += blockDim.x) {
    batch.best_keys[(i64)query * batch.k + i] = infinity();
    batch.best_rows[(i64)query * batch.k + i] = -1;
  }
  if (threadIdx.x == 0) {
    const double bound = batch.limits ? batch.limits[query] : infinity();
    batch.bounds[query] = bound;
    batch.reaches[query] = reach_of(table, bound);
    batch.counts[query] = 0;
    batch.verified[query] = 0;
    home = NO_HOME;
  }
  write_point(table, batch, query);
  if (!tiles.n_cells) return;

  for (int cell = threadIdx.x / 32; cell < tiles.n_cells; cell += blockDim.x / 32) {
    const int n_rows = (tiles.cell_starts[cell + 1] - tiles.cell_starts[cell]) * TILE_ROWS;
    const float length = code_query(table, batch, tiles, coded, query, cell);
    if (threadIdx.x % 32 == 0 && n_rows >= home_rows) {
      atomicMin(&home, (u64)__float_as_uint(length) << 32 | cell);
    }
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    const int first_cell = home == NO_HOME ? 0 : (int)home;
    const int end_cell = home == NO_HOME ? tiles.n_cells : first_cell + 1;
    batch.homes[2 * query] = tiles.cell_starts[first_cell] * TILE_ROWS;
    batch.homes[2 * query + 1] = tiles.cell_starts[end_cell] * TILE_ROWS;
  }
}

// One block sorts the queries by their home cells, by counting. Shared memory: an int a cell.
extern "C" __global__ void __launch_bounds__(1024)
    group_queries(const Table table, const Batch batch, const Tiles tiles) {
  extern __shared__ int places[];
  const auto cell_of = [&](int query) {
    return tiles.tile_cells[batch.homes[2 * query] / TILE_ROWS];
  };
  for (int cell = threadIdx.x; cell < tiles.n_cells; cell += blockDim.x) places[cell] = 0;
  __syncthreads();
  for (int query = threadIdx.x; query < batch.n_queries; query += blockDim.x) {
    atomicAdd(places + cell_of(query), 1);
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int cell = 1; cell < tiles.n_cells; cell++) places[cell] += places[cell - 1];
  }
  __syncthreads();
  for (int query = threadIdx.x; query < batch.n_queries; query += blockDim.x) {
    batch.grouped[atomicAdd(places + cell_of(query), -1) - 1] = query;
  }
}

// Offers each query up to `count` rows, unscreened, spread evenly over its span of `order`.
// `spans` is (n_queries, 2), or null if each is [first, end). A span may wrap round `n_ordered`.
extern "C" __global__ void __launch_bounds__(128)
    list_rows(const Table table, const Batch batch, const int* order, int n_ordered,
              const i64* spans, i64 first, i64 end, int count) {
  const int query = blockIdx.x;
  if (spans) {
    first = spans[2 * query];
    end = spans[2 * query + 1];
  }
  const i64 n_listed = min((i64)count, end - first);
  for (i64 i = blockIdx.y * 128 + threadIdx.x; i < n_listed; i += gridDim.y * 128) {
    const i64 place = first + i * (end - first) / n_listed;
    offer(table, batch, query, {order[place < n_ordered ? place : place - n_ordered]});
  }
}
