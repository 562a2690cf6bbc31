// The int8 screen, for Euclidean and cosine, except for its matrix products. It writes no distance.
//
// With hats for decoded vectors, |q^ - x^|^2 = |q^|^2 + |x^|^2 - 2 s(q) s(x) dot, where dot is the
// integer product of the codes. A tile's rows share one scale and nearly one length, so for each
// query and tile the bounds fold into one integer, which the dot of a row within reach must attain.
//
// A warp holds the dots of 16 queries with a tile's 128 rows. Lane 4g + t has queries g and g + 8
// (its two *halves*), each with rows 8j + 2t and 8j + 2t + 1, at dots[4j + 2 * half + {0, 1}].
constexpr int NEVER = 0x7fffffff;
constexpr int LANE_ROWS = TILE_ROWS / 4;

struct TileShape {
  float inner;
  float inverse_scale;
  float error;
};

struct QueryShape {
  float length;
  float half_inverse_scale;
  float error;
};

// Distances from a cell's centre. It is empty if low > high.
struct Band {
  float low;
  float high;
};

// The part of a cell that a slice takes.
struct CellRun {
  int cell;
  int first;
  int end;
  int stride;
};

struct Hit {
  int position;
  int query;
  int dot;
};

// A warp's shared memory.
struct WarpScratch {
  int2 dots[LANE_ROWS / 2];  // of one lane's query, for the whole warp to look through
  int threshold;
  int query;
  Hit hits[64];  // They wait until a whole warp can look them up and claim their slots at once.
};

__device__ __forceinline__ QueryShape query_shape(const Batch& batch, const CodedQueries& coded,
                                                  int cell, int query) {
  const float4 shape = __ldg((const float4*)coded.shapes + (i64)cell * batch.n_queries + query);
  return {shape.x, shape.y, shape.z};
}

__device__ __forceinline__ const int4* query_codes(const Batch& batch, const CodedQueries& coded,
                                                   int cell, int query) {
  return (const int4*)coded.codes + ((i64)cell * batch.n_queries + query) * coded.n_chunks;
}

__device__ __forceinline__ const int4* tile_codes(const Tiles& tiles, int tile) {
  return (const int4*)tiles.codes + (i64)tile * tiles.n_chunks * TILE_ROWS;
}

// A row within reach has |q^ - x^| <= reach + e(q) + e(x), and so at least this dot.
__device__ __forceinline__ int least_dot(float reach, QueryShape query, TileShape tile) {
  const float widened = reach + query.error + tile.error;
  const float squares = query.length * query.length + tile.inner * tile.inner;
  const float excess = squares * (1 - MARGIN) - widened * widened * (1 + MARGIN);
  // This saturates, and no dot product reaches NEVER.
  const int least = __float2int_rd(excess * (query.half_inverse_scale * tile.inverse_scale));
  return reach == CLOSED ? NEVER : least;
}

// The same inequality, solved for the distance.
__device__ __forceinline__ Candidate candidate_of(int row, int dot, QueryShape query,
                                                  TileShape tile) {
  const float squares = query.length * query.length + tile.inner * tile.inner;
  const float product = (float)dot / (query.half_inverse_scale * tile.inverse_scale);
  const float decoded = sqrtf(fmaxf(squares * (1 - 2 * MARGIN) - product, 0));
  const float lower = decoded * (1 - MARGIN) - (query.error + tile.error) * (1 + MARGIN);
  // A coarse tile's rows look nearer than they are, so its error counts against them.
  return {row, fmaxf(lower, 0), decoded + tile.error};
}

__device__ __forceinline__ Band merge_across_warp(Band band) {
  for (int half = 16; half; half /= 2) {
    band.low = fminf(band.low, __shfl_xor_sync(ALL_LANES, band.low, half));
    band.high = fmaxf(band.high, __shfl_xor_sync(ALL_LANES, band.high, half));
  }
  return band;
}

__device__ __forceinline__ Band empty_band() { return {(float)infinity(), -(float)infinity()}; }

// Calls visit(CellRun) for each cell that has tiles of the stage in this slice.
template <class Visit>
__device__ __forceinline__ void each_cell(const Table& table, const Tiles& tiles,
                                          const Stage& stage, int slice, Visit visit) {
  const Span span = tiles_of_slice(table, stage, slice);
  for (int next = span.first; next < span.end;) {
    const int cell = tiles.n_cells > 1 ? tiles.tile_cells[next] : 0;
    const int cell_end = tiles.cell_starts[cell + 1];
    int stride = stage.stride;
    if (stage.seed_tiles) stride = max(1, (cell_end - tiles.cell_starts[cell]) / stage.seed_tiles);
    const CellRun run = {cell, round_up(next, stride), min(cell_end, span.end), stride};
    if (run.first < run.end) visit(run);
    next = cell_end;
  }
}

// Calls visit(tile, TileShape) for each tile of the run whose lengths meet the band. A lane tests
// one tile, so 32 of them cost one wait for memory.
template <class Visit>
__device__ __forceinline__ void each_tile(const Batch& batch, const Tiles& tiles,
                                          const Stage& stage, CellRun run, Band band, Visit visit) {
  if (band.low > band.high) return;
  for (int first = run.first; first < run.end; first += 32 * run.stride) {
    const int tile = first + threadIdx.x % 32 * run.stride;
    TileShape own = {};
    bool is_wanted = false;
    if (tile < run.end) {
      const float4 shape = __ldg((const float4*)tiles.shapes + tile);
      const float error = shape.w * (1 + 2 * MARGIN);
      const bool is_apart =
          shape.y + error < band.low || shape.x * (1 - 2 * MARGIN) - error > band.high;
      is_wanted = is_due(batch, tiles, stage, tile) && !is_apart;
      own = {shape.x, 1 / shape.z, shape.w};
    }
    for (unsigned wanted = __ballot_sync(ALL_LANES, is_wanted); wanted; wanted &= wanted - 1) {
      const int lane = __ffs(wanted) - 1;
      const TileShape shape = {__shfl_sync(ALL_LANES, own.inner, lane),
                               __shfl_sync(ALL_LANES, own.inverse_scale, lane),
                               __shfl_sync(ALL_LANES, own.error, lane)};
      visit(first + lane * run.stride, shape);
    }
  }
}

// One warp's 16 queries, within one cell.
struct WarpScreen {
  WarpScratch* scratch;
  int cell;
  int n_hits;
  int queries[2];
  float reaches[2];
  QueryShape shapes[2];

  // Returns the band in which rows within reach of any of the queries lie.
  __device__ __forceinline__ Band enter(const Batch& batch, const CodedQueries& coded,
                                        const Stage& stage, CellRun run, int first_slot) {
    cell = run.cell;
    n_hits = 0;
    Band band = empty_band();
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const int query = query_in_slot(batch, first_slot + 8 * half + threadIdx.x % 32 / 4);
      queries[half] = max(query, 0);
      shapes[half] = query_shape(batch, coded, cell, queries[half]);
      reaches[half] = current_reach(batch, query);
      if (stage.seed_tiles) {
        const i64* home = batch.homes + 2 * queries[half];
        const int position = run.first * TILE_ROWS;
        if (position < home[0] || position >= home[1]) reaches[half] = CLOSED;
      }
      if (reaches[half] != CLOSED) {
        const float length = shapes[half].length;
        const float widened = reaches[half] + shapes[half].error;
        band.low = fminf(band.low, length * (1 - 2 * MARGIN) - widened * (1 + 2 * MARGIN));
        band.high = fmaxf(band.high, (length + widened) * (1 + 2 * MARGIN));
      }
    }
    return merge_across_warp(band);
  }

  // Offers up to 32 of the waiting hits.
  __device__ __forceinline__ void flush(const Table& table, const Batch& batch, const Tiles& tiles,
                                        const CodedQueries& coded) {
    __syncwarp();
    const int i = n_hits - 1 - threadIdx.x % 32;
    n_hits = max(0, n_hits - 32);
    bool overflowed = false;
    if (i >= 0) {
      const Hit hit = scratch->hits[i];
      const float4 tile = __ldg((const float4*)tiles.shapes + hit.position / TILE_ROWS);
      const QueryShape query = query_shape(batch, coded, cell, hit.query);
      const int row = table.order[hit.position];
      const Candidate candidate = candidate_of(row, hit.dot, query, {tile.x, 1 / tile.z, tile.w});
      overflowed = offer(table, batch, hit.query, candidate);
    }
    __syncwarp();
    if (__any_sync(ALL_LANES, overflowed)) {
#pragma unroll
      for (int half = 0; half < 2; half++) {
        if (current_reach(batch, queries[half]) == CLOSED) reaches[half] = CLOSED;
      }
    }
  }

  // Offers the rows that may be within reach. Most pairs cost one maximum and nothing more.
  // While seeding, each lane offers only its best row for each query.
  __device__ __forceinline__ void take(const Table& table, const Batch& batch, const Tiles& tiles,
                                       const CodedQueries& coded, const Stage& stage, int tile,
                                       TileShape shape, const int (&dots)[64]) {
    const int lane = threadIdx.x % 32;
    int thresholds[2];
    int highest[2];
    unsigned halves = 0;  // those with a hit
#pragma unroll
    for (int half = 0; half < 2; half++) {
      thresholds[half] = least_dot(reaches[half], shapes[half], shape);
      highest[half] = highest_dot(dots, half);
      halves |= (highest[half] >= thresholds[half]) << half;
    }

    while (const unsigned hitting = __ballot_sync(ALL_LANES, halves)) {
      const bool is_first = halves & 1;
      const int query = is_first ? queries[0] : queries[1];
      Hit hit;
      bool is_hit;
      if (stage.seed_tiles) {
        const int dot = is_first ? highest[0] : highest[1];
        const int i = is_first ? place_of(dots, 0, dot) : place_of(dots, 1, dot);
        hit = {position_of(tile, lane, i), query, dot};
        is_hit = halves;
        halves &= halves - 1;
      } else {
        // Registers cannot be indexed, so one lane's dots go through shared memory to the warp.
        const int source = __ffs(hitting) - 1;
        if (lane == source) {
          if (is_first) share(dots, 0);
          else share(dots, 1);
          scratch->threshold = is_first ? thresholds[0] : thresholds[1];
          scratch->query = query;
          halves &= halves - 1;
        }
        __syncwarp();
        hit = {position_of(tile, source, lane), scratch->query, ((int*)scratch->dots)[lane]};
        is_hit = hit.dot >= scratch->threshold;
        __syncwarp();
      }
      const unsigned hits = __ballot_sync(ALL_LANES, is_hit);
      if (is_hit) scratch->hits[n_hits + __popc(hits & ((1u << lane) - 1))] = hit;
      n_hits += __popc(hits);
      if (n_hits >= 32) flush(table, batch, tiles, coded);
    }
  }

 private:
  // A lane's i-th dot of one half.
  __device__ __forceinline__ static int dot_at(const int (&dots)[64], int half, int i) {
    return dots[i / 2 * 4 + 2 * half + i % 2];
  }

  __device__ __forceinline__ static int position_of(int tile, int lane, int i) {
    return tile * TILE_ROWS + i / 2 * 8 + lane % 4 * 2 + i % 2;
  }

  // Two chains, so that one maximum need not wait for the last.
  __device__ __forceinline__ static int highest_dot(const int (&dots)[64], int half) {
    int chains[2] = {dot_at(dots, half, 0), dot_at(dots, half, 1)};
#pragma unroll
    for (int i = 2; i < LANE_ROWS; i += 2) {
      int& chain = chains[i / 2 % 2];
      chain = max(chain, max(dot_at(dots, half, i), dot_at(dots, half, i + 1)));
    }
    return max(chains[0], chains[1]);
  }

  __device__ __forceinline__ static int place_of(const int (&dots)[64], int half, int dot) {
    int place = 0;
#pragma unroll
    for (int i = LANE_ROWS - 1; i >= 0; i--) place = dot_at(dots, half, i) == dot ? i : place;
    return place;
  }

  __device__ __forceinline__ void share(const int (&dots)[64], int half) {
#pragma unroll
    for (int i = 0; i < LANE_ROWS; i += 2) {
      scratch->dots[i / 2] = make_int2(dot_at(dots, half, i), dot_at(dots, half, i + 1));
    }
  }
};
