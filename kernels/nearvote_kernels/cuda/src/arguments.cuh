// The kernels' arguments. launcher.py reads these structs, so keep to one plain field a line.
typedef long long i64;
typedef unsigned long long u64;

// The training rows, in the order given.
struct Table {
  const void* values;     // (n_rows, n_values) float or double; may be pinned host memory
  const double* lengths;  // (n_rows), or null unless the metric is cosine
  const int* codes;       // (n_rows, n_codes)
  const i64* tags;        // (n_rows, n_tags)
  const int* copies;      // (n_rows)
  const int* order;       // (n_positions) a row, or -1
  const double* weights;  // (n_values)
  const double* origin;   // (n_values)
  const double* factors;  // (n_values)
  const double* costs;    // (n_codes)
  const double* shares;   // (n_values + n_codes)
  const int* extras;      // (n_columns - n_values, 3) see layout/columns.py
  double divisor;
  double degree;
  double unit;            // screen distance per unit of true distance
  int n_positions;
  int n_values;
  int n_codes;
  int n_columns;
  int n_tags;
  int is_cosine;
};

// The queries of one search, and its state.
struct Batch {
  const void* values;    // (n_queries, n_values) float or double; may be pinned host memory
  const double* limits;  // (n_queries), or null; may be pinned host memory
  const int* codes;      // (n_queries, n_codes)
  const i64* low;        // (n_queries, n_tags), or null with no filter
  const i64* high;
  const bool* outside;
  const bool* live;      // (n_rows), or null
  double* points;        // (n_queries, n_values)
  i64* homes;            // (n_queries, 2) the span of positions that seeds the bound
  int* grouped;          // (n_queries) the queries in order of their homes, or null
  double* best_keys;     // (n_queries, k) in order
  int* best_rows;
  double* bounds;        // (n_queries) no neighbour has a higher key
  float* reaches;        // (n_queries) the bound as a screen distance; CLOSED after an overflow
  unsigned* counts;      // (n_queries) candidates offered and not yet settled, kept or not
  void* candidates;      // (n_queries, capacity) Candidate
  i64* verified;         // (n_queries)
  int n_queries;
  int k;
  int capacity;
  int copy_limit;
  int is_double;
};

// In pinned host memory, so that no copy follows the last kernel.
struct Answers {
  double* keys;          // (n_queries, k)
  int* rows;
  i64* verified;         // (n_queries)
  double* retry_bounds;  // (n_queries) the bound of a query that overflowed, and otherwise -1
};

// See layout/tiles.py. A chunk is 16 columns.
struct Tiles {
  const void* codes;       // int4 (n_tiles, n_chunks, TILE_ROWS)
  const float* shapes;     // (n_tiles, 4) inner, outer, scale, error
  const int* tile_cells;   // (n_tiles)
  const int* first_copy;   // (n_tiles)
  const int* cell_starts;  // (n_cells + 1) in tiles
  const double* centres;   // (n_cells, n_columns)
  const double* weights;   // (n_columns)
  float screen_error;
  float rounding;          // per unit of a tile's scale: how far float32 rounding moves a distance
  int n_cells;
  int n_chunks;
};

// The queries, quantised about each cell's centre. Both pointers are null if nothing reads them.
struct CodedQueries {
  int* codes;     // int4 (n_cells, n_queries, n_chunks)
  float* shapes;  // (n_cells, n_queries, 4) length, 1 / (2 * scale), error, unused
  int n_chunks;   // even: a query is padded with zeros to whole matrix instructions
};

// See layout/tree.py. The fan-out is 32, so a lane tests one child. A group is a family of leaves.
struct Tree {
  const double* boxes;
  const i64* tag_boxes;
  const int* first_copy;
  const i64* level_starts;
  int n_levels;
};

// Every `stride`-th tile, less every `seen`-th (if that is set), which earlier stages took.
// If `seed_tiles` is set, it is instead about that many tiles of each query's home.
struct Stage {
  int stride;
  int seen;
  int seed_tiles;
  int n_slices;  // runs of tiles, each for one block or warp
};
