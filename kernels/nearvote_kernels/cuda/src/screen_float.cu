// The float32 screen on differences, for every metric. It reads the rows as given and centres them
// on the way into shared memory, so it needs no copy of its own.
constexpr int COLUMNS = 32;  // at a time
constexpr int PADDING = 4;   // floats, so that a warp's 16-byte stores fall in different banks

__device__ __forceinline__ float screen_term(float t, float degree) { return SCREEN_TERM; }

__device__ __forceinline__ float screen_fold(float a, float b) {
  return FOLD_IS_MAX ? fmaxf(a, b) : a + b;
}

// The highest float32 key of a row within reach, in a tile of this scale.
__device__ __forceinline__ float highest_key(float reach, float scale, const Tiles& tiles,
                                             float degree) {
  if (reach == CLOSED || !IS_NORM) return reach;
  const float widened = (reach + scale * tiles.rounding) * (1 + MARGIN);
  return screen_term(widened, degree) * (1 + tiles.screen_error) + 0x1p-100f;
}

__device__ __forceinline__ double row_column(const Table& table, int row, int column) {
  if (column < table.n_values) return point_at(table, row, column);
  return stand_in(table, table.codes, row, column);
}

// Grid: (blocks of queries, slices). A lane owns 4 rows, and a warp PER_WARP queries.
template <int PER_WARP>
__device__ __forceinline__ void screen(const Table& table, const Batch& batch, const Tiles& tiles,
                                       const Stage& stage) {
  constexpr int QUERIES = 8 * PER_WARP;
  __shared__ float4 rows[COLUMNS][(TILE_ROWS + PADDING) / 4];
  __shared__ __align__(16) float queries[COLUMNS][QUERIES + PADDING];
  __shared__ int members[TILE_ROWS];
  __shared__ float thresholds[QUERIES];
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  const int first_query = blockIdx.x * QUERIES;
  const int warp_query = warp * PER_WARP;
  const float degree = (float)table.degree;

  const Span span = tiles_of_slice(table, stage, blockIdx.y);
  for (int tile = round_up(span.first, stage.stride); tile < span.end; tile += stage.stride) {
    if (!is_due(batch, tiles, stage, tile)) continue;
    const double* centre = tiles.centres + (i64)tiles.tile_cells[tile] * table.n_columns;
    __syncthreads();
    if (threadIdx.x < TILE_ROWS) members[threadIdx.x] = table.order[tile * TILE_ROWS + threadIdx.x];
    bool is_open = false;
    if (threadIdx.x < QUERIES) {
      const int query = first_query + threadIdx.x;
      const float reach = current_reach(batch, query < batch.n_queries ? query : -1);
      thresholds[threadIdx.x] = highest_key(reach, tiles.shapes[4 * tile + 2], tiles, degree);
      is_open = reach != CLOSED;
    }
    if (!__syncthreads_or(is_open)) return;

    float keys[PER_WARP][4] = {};
    for (int first = 0; first < table.n_columns; first += COLUMNS) {
      const int column = first + lane;
      const int n_columns = min(COLUMNS, table.n_columns - first);
      if (lane < n_columns) {
        const double middle = centre[column];
        const double weight = tiles.weights[column];
#pragma unroll 2
        for (int quad = warp; quad < TILE_ROWS / 4; quad += 8) {
          float framed[4];
#pragma unroll
          for (int r = 0; r < 4; r++) {
            const int row = max(members[4 * quad + r], 0);  // offer() drops the padding.
            framed[r] = to_frame(row_column(table, row, column), middle, weight);
          }
          rows[lane][quad] = make_float4(framed[0], framed[1], framed[2], framed[3]);
        }
#pragma unroll
        for (int q = warp_query; q < warp_query + PER_WARP; q++) {
          const int query = min(first_query + q, batch.n_queries - 1);
          queries[lane][q] = to_frame(query_column(table, batch, query, column), middle, weight);
        }
      }
      __syncthreads();
      if (first_query + warp_query < batch.n_queries) {
#pragma unroll 2
        for (int c = 0; c < n_columns; c++) {
          const float4 quad = rows[c][lane];
          const float values[4] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
          for (int q = 0; q < PER_WARP; q++) {
            const float query = queries[c][warp_query + q];
#pragma unroll
            for (int r = 0; r < 4; r++) {
              keys[q][r] = screen_fold(keys[q][r], screen_term(values[r] - query, degree));
            }
          }
        }
      }
      __syncthreads();
    }

    unsigned hits = 0;
#pragma unroll
    for (int pair = 0; pair < 4 * PER_WARP; pair++) {
      hits |= (unsigned)(keys[pair / 4][pair % 4] <= thresholds[warp_query + pair / 4]) << pair;
    }
    for (; hits; hits &= hits - 1) {
      const int pair = __ffs(hits) - 1;
      offer(table, batch, first_query + warp_query + pair / 4, {members[4 * lane + pair % 4]});
    }
  }
}

extern "C" __global__ void __launch_bounds__(256, 2)
    screen_float_8(const Table table, const Batch batch, const Tiles tiles, const Stage stage) {
  screen<1>(table, batch, tiles, stage);
}

extern "C" __global__ void __launch_bounds__(256, 2)
    screen_float_64(const Table table, const Batch batch, const Tiles tiles, const Stage stage) {
  screen<8>(table, batch, tiles, stage);
}
