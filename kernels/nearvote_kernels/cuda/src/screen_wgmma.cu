// The int8 screen for compute capability 9.0. A block keeps up to 192 queries in shared memory, 64
// for each warpgroup. One more warp has the copy engine stream tiles through a ring of buffers.
// While one warpgroup looks for hits, the others keep the tensor cores busy.
constexpr int GROUP_QUERIES = 64;
constexpr int MOST_WARPS = 12;
constexpr int MOST_BUFFERS = 16;
constexpr int CHUNK_BYTES = 16 * TILE_ROWS;

// A warp's place in the ring. A buffer holds `chunks` chunks of one tile, at most eight.
struct Ring {
  unsigned buffers;
  unsigned barriers;  // for each buffer: it is filled, it is emptied
  int n_buffers;
  int chunks;
  int index;
  int lap;

  __device__ __forceinline__ unsigned buffer() const {
    return buffers + index * chunks * CHUNK_BYTES;
  }
  __device__ __forceinline__ unsigned filled() const { return barriers + 16 * index; }
  __device__ __forceinline__ unsigned emptied() const { return filled() + 8; }
  __device__ __forceinline__ void advance() {
    if (++index == n_buffers) {
      index = 0;
      lap ^= 1;
    }
  }
};

__device__ __forceinline__ void fetch_tile(const Tiles& tiles, int tile, Ring& ring) {
  for (int first = 0; first < tiles.n_chunks; first += ring.chunks) {
    if (threadIdx.x % 32 == 0) {
      wait_for_phase(ring.emptied(), ring.lap ^ 1);  // On the first lap this passes at once.
      const int n_bytes = min(ring.chunks, tiles.n_chunks - first) * CHUNK_BYTES;
      const int4* source = tile_codes(tiles, tile) + first * TILE_ROWS;
      start_copy(ring.buffer(), source, n_bytes, ring.filled());
    }
    ring.advance();
  }
}

// A warpgroup copies its queries' codes into `shared`, which is (n_chunks, GROUP_QUERIES).
__device__ __forceinline__ void load_queries(const Batch& batch, const CodedQueries& coded,
                                             int cell, int first_slot, int4* shared) {
  const int member = threadIdx.x % GROUP_QUERIES;
  const int query = max(0, query_in_slot(batch, first_slot + member));
  const int4* codes = query_codes(batch, coded, cell, query);
#pragma unroll 4
  for (int chunk = threadIdx.x / GROUP_QUERIES % 2; chunk < coded.n_chunks; chunk += 2) {
    shared[chunk * GROUP_QUERIES + member] = __ldg(codes + chunk);
  }
  fence_shared_writes();
  sync_warpgroup(threadIdx.x / 128);
}

// The compiler overlaps the instructions only if no branch comes between them.
template <int STEPS>
__device__ __forceinline__ void multiply_steps(u64 queries, u64 rows, int adds, int (&dots)[64]) {
  begin_products(dots);
#pragma unroll
  for (int step = 0; step < STEPS; step++) {
    wgmma_m64n128k32(dots, queries + 2 * step * GROUP_QUERIES, rows + 2 * step * TILE_ROWS,
                     step ? 1 : adds);
  }
  finish_products(dots);
}

// With an odd number of chunks, the last step meets a stale one, and the queries' zeros cancel it.
__device__ __forceinline__ void multiply(int n_chunks, unsigned queries, Ring& ring,
                                         int (&dots)[64]) {
  int first = 0;
#pragma unroll 1
  do {
    const u64 left = describe_matrix(queries + first * 16 * GROUP_QUERIES, GROUP_QUERIES);
    const u64 right = describe_matrix(ring.buffer(), TILE_ROWS);
    const int chunks = min(ring.chunks, n_chunks - first);
    wait_for_phase(ring.filled(), ring.lap);
    if (chunks > 6) multiply_steps<4>(left, right, first, dots);
    else if (chunks > 4) multiply_steps<3>(left, right, first, dots);
    else if (chunks > 2) multiply_steps<2>(left, right, first, dots);
    else multiply_steps<1>(left, right, first, dots);
    if (threadIdx.x % 32 == 0) arrive(ring.emptied());
    ring.advance();
    first += ring.chunks;
  } while (first < n_chunks);
}

// Grid: (blocks of queries, slices), so that blocks which run together share rows in L2.
// Dynamic shared memory: the ring, then each warpgroup's queries.
extern "C" __global__ void __launch_bounds__(416, 1)
    screen_wgmma(const Table table, const Batch batch, const Tiles tiles, const CodedQueries coded,
                 const Stage stage, int n_buffers, int buffer_chunks) {
  extern __shared__ __align__(128) int4 operands[];
  __shared__ WarpScratch scratch[MOST_WARPS];
  __shared__ Band bands[MOST_WARPS];
  __shared__ u64 barriers[MOST_BUFFERS][2];
  const int n_warps = blockDim.x / 32 - 1;
  const int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);  // The compiler sees it is uniform.
  const int lane = threadIdx.x % 32;
  const bool is_fetcher = warp == n_warps;
  const int block_slot = blockIdx.x * n_warps * 16;
  int4* queries = operands + n_buffers * buffer_chunks * TILE_ROWS;
  queries += warp / 4 * coded.n_chunks * GROUP_QUERIES;

  Ring ring = {shared_address(operands), shared_address(barriers), n_buffers, buffer_chunks};
  if (threadIdx.x < n_buffers) {
    init_barrier(shared_address(&barriers[threadIdx.x][0]), 1);
    init_barrier(shared_address(&barriers[threadIdx.x][1]), n_warps);
    fence_shared_writes();
  }

  each_cell(table, tiles, stage, blockIdx.y, [&](CellRun run) {
    // Every warp gets the same band, and so picks the same tiles without being told.
    WarpScreen screen = {scratch + warp};
    if (!is_fetcher) {
      const Band own = screen.enter(batch, coded, stage, run, block_slot + 16 * warp);
      if (lane == 0) bands[warp] = own;
    }
    __syncthreads();
    const Band band = merge_across_warp(lane < n_warps ? bands[lane] : empty_band());
    __syncthreads();

    if (is_fetcher) {
      each_tile(batch, tiles, stage, run, band,
                [&](int tile, TileShape) { fetch_tile(tiles, tile, ring); });
      return;
    }
    bool has_queries = false;
    int dots[64] = {};
    each_tile(batch, tiles, stage, run, band, [&](int tile, TileShape shape) {
      if (!has_queries) {
        load_queries(batch, coded, run.cell, block_slot + warp / 4 * GROUP_QUERIES, queries);
        has_queries = true;
      }
      multiply(tiles.n_chunks, shared_address(queries), ring, dots);
      screen.take(table, batch, tiles, coded, stage, tile, shape, dots);
    });
    screen.flush(table, batch, tiles, coded);
  });
}
