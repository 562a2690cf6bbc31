// The int8 screen on tensor cores, for Euclidean and cosine. It never writes a distance.
//
// For each query and tile, the bounds fold into one integer: a row can be within reach only if its
// dot product with the query's codes is at least that threshold. Both sides are stored as mma
// fragments, so a lane's operand is one 16-byte load and warps never wait for each other. Of each 32
// columns, lane 4 * g + t holds columns 8t to 8t + 7 of items g and g + 8; a dot product does not
// care that this is not the instruction's own order of columns.
constexpr int SCREEN_WARPS = 8;
constexpr int NEVER = 0x7fffffff;

// (16 queries, 32 columns) x (32 columns, 8 rows). Lane 4 * g + t gets queries g and g + 8, rows 2t and 2t + 1.
__device__ __forceinline__ void multiply_add(int (&dots)[4], int4 queries, int row_low, int row_high) {
#if __CUDA_ARCH__ >= 800
  mma_m16n8k32(dots, queries, row_low, row_high);
#else
  mma_m8n8k16(dots[0], dots[1], queries.x, row_low);
  mma_m8n8k16(dots[2], dots[3], queries.y, row_low);
  mma_m8n8k16(dots[0], dots[1], queries.z, row_high);
  mma_m8n8k16(dots[2], dots[3], queries.w, row_high);
#endif
}

// One warp for each query and cell. Grid: (n_padded / 4, n_cells).
extern "C" __global__ void __launch_bounds__(128)
    code_queries(const Table table, const Batch batch, const Shells shells, const CodedQueries coded) {
  const int query = blockIdx.x * 4 + threadIdx.x / 32, lane = threadIdx.x % 32, cell = blockIdx.y;
  const int n_columns = query < batch.n_queries ? table.n_columns : 0;
  const double* centre = shells.centres + (i64)cell * n_columns;

  float extent = 0;
  for (int column = lane; column < n_columns; column += 32) {
    extent = fmaxf(extent, fabsf(to_frame(query_column(table, batch, query, column), centre[column], shells.weights[column])));
  }
  for (int half = 16; half; half /= 2) extent = fmaxf(extent, __shfl_xor_sync(ALL_LANES, extent, half));
  const float scale = fmaxf(extent * ((1 + MARGIN) / LEVELS), SMALLEST_SCALE);

  const i64 slot = (i64)cell * coded.n_padded + query;
  const int member = query % coded.tile_queries;
  int* words = coded.codes + (slot - member) * shells.n_steps * 8 + member / 16 * 128 + member % 8 * 16 + member / 8 % 2;
  int squares = 0;
  float residuals = 0;
  for (int word = lane; word < shells.n_steps * 8; word += 32) {
    unsigned packed = 0;
    for (int column = 4 * word; column < min(n_columns, 4 * word + 4); column++) {
      const float steps = to_frame(query_column(table, batch, query, column), centre[column], shells.weights[column]) / scale;
      const int code = __float2int_rn(steps);
      packed |= (code & 0xffu) << column % 4 * 8;
      squares += code * code;
      residuals += (steps - code) * (steps - code);
    }
    words[word / 8 * coded.tile_queries * 8 + word % 8 * 2] = packed;
  }
  for (int half = 16; half; half /= 2) {
    squares += __shfl_xor_sync(ALL_LANES, squares, half);
    residuals += __shfl_xor_sync(ALL_LANES, residuals, half);
  }
  if (lane == 0) {
    const float error = (sqrtf(residuals) * ERROR_FACTOR + ERROR_PER_VALUE * sqrtf((float)n_columns)) * scale;
    ((float4*)coded.shapes)[slot] = make_float4(sqrtf((float)squares) * scale, 0.5f / scale, error, 0);
  }
}

// `query` is (length, 1 / (2 * scale), error) and `tile` is (inner, outer, 1 / scale, error).
__device__ __forceinline__ int least_dot(float reach, float4 query, float4 tile) {
  const float widened = reach + query.z + tile.w;
  const float gap = fmaxf(query.x * (1 - MARGIN) - tile.y, tile.x * (1 - MARGIN) - query.x);
  if (reach == CLOSED || gap > widened * (1 + MARGIN)) return NEVER;
  const float excess = (query.x * query.x + tile.x * tile.x) * (1 - MARGIN) - widened * widened * (1 + MARGIN);
  return __float2int_rd(excess * (query.y * tile.z));  // This saturates, and no dot product reaches NEVER.
}

// Hits wait in shared memory until a whole warp can look them up and claim their slots at once.
struct HitQueue {
  i64* hits;  // (64) position * 128 + the query's place in its block
  int size;

  __device__ __forceinline__ void flush(const Table& table, const Batch& batch, int first_query) {
    __syncwarp();
    for (int i = threadIdx.x % 32; i < size; i += 32) {
      offer(table, batch, first_query + (int)(hits[i] & 127), table.order[hits[i] >> 7]);
    }
    size = 0;
    __syncwarp();
  }
};

// The dot products of QUERY_GROUPS * 16 queries with ROW_GROUPS * 16 rows.
template <int QUERY_GROUPS, int ROW_GROUPS>
struct Dots {
  static constexpr int PER_QUERY = 4 * ROW_GROUPS;  // in one lane
  int dots[QUERY_GROUPS][2 * ROW_GROUPS][4];

  __device__ __forceinline__ void add_step(const int4* queries, const int4 (&rows)[ROW_GROUPS]) {
#pragma unroll
    for (int q = 0; q < QUERY_GROUPS; q++) {
      const int4 fragment = __ldg(queries + 32 * q);
#pragma unroll
      for (int r = 0; r < ROW_GROUPS; r++) {
        multiply_add(dots[q][2 * r], fragment, rows[r].x, rows[r].y);
        multiply_add(dots[q][2 * r + 1], fragment, rows[r].z, rows[r].w);
      }
    }
  }

  // This lane's i-th dot product with its `slot`-th query.
  __device__ __forceinline__ int at(int slot, int i) const { return dots[slot / 2][i / 2][slot % 2 * 2 + i % 2]; }

  // Sets bit slot * PER_QUERY + i for each hit. Most pairs cost one maximum and nothing more.
  __device__ __forceinline__ void find_hits(const int* thresholds, u64 (&bits)[2]) const {
    unsigned slots = 0;  // Found without a branch, so that the chains of maxima overlap.
#pragma unroll
    for (int slot = 0; slot < 2 * QUERY_GROUPS; slot++) {
      int highest = at(slot, 0);
#pragma unroll
      for (int i = 1; i < PER_QUERY; i++) highest = max(highest, at(slot, i));
      slots |= (unsigned)(highest >= thresholds[8 * slot]) << slot;
    }
    if (!slots) return;
#pragma unroll
    for (int slot = 0; slot < 2 * QUERY_GROUPS; slot++) {
      if (slots >> slot & 1) {
        unsigned passed = 0;
#pragma unroll
        for (int i = 0; i < PER_QUERY; i++) passed |= (unsigned)(at(slot, i) >= thresholds[8 * slot]) << i;
        bits[slot * PER_QUERY / 64] |= (u64)passed << slot * PER_QUERY % 64;
      }
    }
  }
};

template <int ROW_GROUPS>
__device__ __forceinline__ void load_rows(int4 (&rows)[ROW_GROUPS], const int4* codes) {
#pragma unroll
  for (int r = 0; r < ROW_GROUPS; r++) rows[r] = load_row_codes(codes + 32 * r);
}

// Grid: (blocks of queries, slices of the stage), so that blocks which run together share rows in L2.
// A block keeps to its queries, and each of its warps takes whole tiles.
template <int QUERY_GROUPS, int ROW_GROUPS>
__device__ __forceinline__ void screen(const Table& table, const Batch& batch, const Shells& shells,
                                       const CodedQueries& coded, const Stage& stage) {
  constexpr int QUERIES = 16 * QUERY_GROUPS, TILE_GROUPS = TILE_ROWS / 16;
  typedef Dots<QUERY_GROUPS, ROW_GROUPS> Block;
  __shared__ int all_thresholds[SCREEN_WARPS][QUERIES];
  __shared__ i64 all_hits[SCREEN_WARPS][64];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, first_query = blockIdx.x * QUERIES;
  int* thresholds = all_thresholds[warp];
  HitQueue queue = {all_hits[warp], 0};

  for (i64 i = blockIdx.y * SCREEN_WARPS + warp; i < stage.n_tiles; i += gridDim.y * SCREEN_WARPS) {
    const i64 tile = tile_of(stage, i);
    if (shells.first_copy[tile] >= batch.copy_limit) continue;
    const i64 first_slot = (i64)shells.tile_cells[tile] * coded.n_padded + first_query;
    float4 shape = __ldg((const float4*)shells.tiles + tile);
    shape.z = 1 / shape.z;
    bool wanted = false;
    __syncwarp();
#pragma unroll
    for (int q = lane; q < QUERIES; q += 32) {
      const float4 query = __ldg((const float4*)coded.shapes + first_slot + q);
      thresholds[q] = least_dot(current_reach(batch, first_query + q), query, shape);
      wanted |= thresholds[q] != NEVER;
    }
    __syncwarp();
    if (!__ballot_sync(ALL_LANES, wanted)) continue;

    const int4* query_codes = (const int4*)coded.codes + first_slot * shells.n_steps * 2 + lane;
    const int4* row_codes = (const int4*)shells.codes + tile * shells.n_steps * TILE_GROUPS * 32 + lane;
    int4 next[ROW_GROUPS];
    load_rows(next, row_codes);
#pragma unroll 1
    for (int group = 0; group < TILE_GROUPS; group += ROW_GROUPS) {
      Block block = {};
#pragma unroll 1
      for (int step = 0; step < shells.n_steps; step++) {
        int4 rows[ROW_GROUPS];
#pragma unroll
        for (int r = 0; r < ROW_GROUPS; r++) rows[r] = next[r];
        const bool is_last = step + 1 == shells.n_steps;
        if (!is_last || group + ROW_GROUPS < TILE_GROUPS) {
          load_rows(next, row_codes + 32 * (is_last ? group + ROW_GROUPS : (step + 1) * TILE_GROUPS + group));
        }
        block.add_step(query_codes + step * QUERY_GROUPS * 32, rows);
      }

      u64 bits[2] = {};
      block.find_hits(thresholds + lane / 4, bits);
      while (const unsigned hitting = __ballot_sync(ALL_LANES, (bits[0] | bits[1]) != 0)) {
        if (bits[0] | bits[1]) {
          const int bit = bits[0] ? __ffsll(bits[0]) - 1 : __ffsll(bits[1]) + 63;
          if (bits[0]) bits[0] &= bits[0] - 1;
          else bits[1] &= bits[1] - 1;
          const int slot = bit / Block::PER_QUERY, dot = bit % Block::PER_QUERY;
          const i64 position = tile * TILE_ROWS + 16 * group + dot / 2 * 8 + lane % 4 * 2 + dot % 2;
          queue.hits[queue.size + __popc(hitting & ((1u << lane) - 1))] = position * 128 + 8 * slot + lane / 4;
        }
        queue.size += __popc(hitting);
        if (queue.size >= 32) queue.flush(table, batch, first_query);
      }
    }
  }
  queue.flush(table, batch, first_query);
}

extern "C" __global__ void __launch_bounds__(256, 1)
    screen_int8_16(const Table table, const Batch batch, const Shells shells, const CodedQueries coded, const Stage stage) {
  screen<1, 8>(table, batch, shells, coded, stage);
}

extern "C" __global__ void __launch_bounds__(256, 1)
    screen_int8_64(const Table table, const Batch batch, const Shells shells, const CodedQueries coded, const Stage stage) {
  screen<4, 4>(table, batch, shells, coded, stage);
}

extern "C" __global__ void __launch_bounds__(256, 1)
    screen_int8_128(const Table table, const Batch batch, const Shells shells, const CodedQueries coded, const Stage stage) {
  screen<8, 2>(table, batch, shells, coded, stage);
}
