// The int8 screen's matrix products, on tensor cores. Operands go from memory straight into
// registers, so warps never wait for each other. Of each four chunks, lane 4g + t loads chunk t of
// item g: a dot product does not care that this is not the instruction's own order of columns.
constexpr int MMA_WARPS = 8;

template <int GROUPS>
__device__ __forceinline__ void multiply(const Batch& batch, const Tiles& tiles,
                                         const CodedQueries& coded,
                                         const WarpScreen (&screens)[GROUPS], int tile,
                                         int (&dots)[GROUPS][64]) {
  const int lane = threadIdx.x % 32;
#pragma unroll 1
  for (int first = 0; first < tiles.n_chunks; first += 4) {
    // A lane past the last chunk reads that one again, and multiplies it by zeros.
    const bool has_chunk = first + lane % 4 < tiles.n_chunks;
    const int chunk = min(first + lane % 4, tiles.n_chunks - 1);
    int4 queries[GROUPS][2] = {};
#pragma unroll
    for (int i = 0; i < 2 * GROUPS; i++) {
      const WarpScreen& screen = screens[i / 2];
      const int4* codes = query_codes(batch, coded, screen.cell, screen.queries[i % 2]);
      if (has_chunk) queries[i / 2][i % 2] = __ldg(codes + chunk);
    }
    const int4* rows = tile_codes(tiles, tile) + chunk * TILE_ROWS + lane / 4;
#pragma unroll
    for (int j = 0; j < TILE_ROWS / 8; j++) {
      const int4 row = __ldg(rows + 8 * j);
#pragma unroll
      for (int group = 0; group < GROUPS; group++) {
        const int4 upper = queries[group][0];
        const int4 lower = queries[group][1];
        mma_m16n8k32(dots[group] + 4 * j, {upper.x, lower.x, upper.y, lower.y}, row.x, row.y);
        mma_m16n8k32(dots[group] + 4 * j, {upper.z, lower.z, upper.w, lower.w}, row.z, row.w);
      }
    }
  }
}

// Each warp takes 16 * GROUPS queries and one slice. Neighbouring warps share a slice's rows in L1.
template <int GROUPS>
__device__ __forceinline__ void screen(const Table& table, const Batch& batch, const Tiles& tiles,
                                       const CodedQueries& coded, const Stage& stage) {
  __shared__ WarpScratch scratch[MMA_WARPS][GROUPS];
  const int warp = blockIdx.x * MMA_WARPS + threadIdx.x / 32;
  const int warps_a_slice = round_up(batch.n_queries, 16 * GROUPS) / (16 * GROUPS);
  const int slice = warp / warps_a_slice;
  const int first_slot = warp % warps_a_slice * 16 * GROUPS;
  if (slice >= stage.n_slices) return;

  each_cell(table, tiles, stage, slice, [&](CellRun run) {
    WarpScreen screens[GROUPS];
    Band band = empty_band();
#pragma unroll
    for (int group = 0; group < GROUPS; group++) {
      screens[group].scratch = &scratch[threadIdx.x / 32][group];
      const Band own = screens[group].enter(batch, coded, stage, run, first_slot + 16 * group);
      band = {fminf(band.low, own.low), fmaxf(band.high, own.high)};
    }
    each_tile(batch, tiles, stage, run, band, [&](int tile, TileShape shape) {
      int dots[GROUPS][64] = {};
      multiply(batch, tiles, coded, screens, tile, dots);
#pragma unroll
      for (int group = 0; group < GROUPS; group++) {
        screens[group].take(table, batch, tiles, coded, stage, tile, shape, dots[group]);
      }
    });
#pragma unroll
    for (int group = 0; group < GROUPS; group++) screens[group].flush(table, batch, tiles, coded);
  });
}

extern "C" __global__ void __launch_bounds__(256, 1)
    screen_mma_16(const Table table, const Batch batch, const Tiles tiles, const CodedQueries coded,
                  const Stage stage) {
  screen<1>(table, batch, tiles, coded, stage);
}

extern "C" __global__ void __launch_bounds__(256, 1)
    screen_mma_32(const Table table, const Batch batch, const Tiles tiles, const CodedQueries coded,
                  const Stage stage) {
  screen<2>(table, batch, tiles, coded, stage);
}
