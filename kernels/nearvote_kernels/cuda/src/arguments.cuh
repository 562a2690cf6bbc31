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
  const i64* order;       // (n_positions) a row, or -1
  const double* weights;  // (n_values)
  const double* origin;   // (n_values)
  const double* factors;  // (n_values)
  const double* costs;    // (n_codes)
  const double* shares;   // (n_values + n_codes)
  const int* extras;      // (n_columns - n_values, 3) see layout/columns.py
  double divisor;
  double degree;
  double unit;            // screen distance per unit of true distance
  int n_values;
  int n_codes;
  int n_columns;
  int n_tags;
  int is_double;
  int is_cosine;
};

// The queries of one search, and its state.
struct Batch {
  const void* values;    // (n_queries, n_values) float or double
  const int* codes;      // (n_queries, n_codes)
  const i64* low;        // (n_queries, n_tags), or null with no filter
  const i64* high;
  const bool* outside;
  const double* limits;  // (n_queries), or null
  const bool* live;      // (n_rows), or null
  double* points;        // (n_queries, n_values)
  double* best_keys;     // (n_queries, k) in order
  i64* best_rows;
  double* bounds;        // (n_queries) no neighbour has a higher key
  float* reaches;        // (n_queries) the bound as a screen distance; CLOSED after an overflow
  unsigned* counts;      // (n_queries) candidates offered in this stage, kept or not
  i64* found_rows;       // (n_queries, capacity)
  double* found_keys;
  i64* verified;         // (n_queries)
  int n_queries;
  int k;
  int capacity;
  int copy_limit;
  int is_double;
};

// See layout/tiles.py.
struct Shells {
  const void* codes;      // int4 (n_tiles, n_steps, 8 groups of 16 rows, 32 lanes)
  const float* tiles;     // (n_tiles, 4)
  const int* tile_cells;  // (n_tiles)
  const int* first_copy;  // (n_tiles)
  const double* centres;  // (n_cells, n_columns)
  const double* weights;  // (n_columns)
  float screen_error;
  float rounding;         // per unit of a tile's scale: how far float32 rounding moves a distance
  int n_steps;            // of 32 columns
};

// The queries, quantised about each cell's centre.
struct CodedQueries {
  int* codes;      // int4 (n_cells, n_padded / tile_queries, n_steps, tile_queries / 16, 32 lanes)
  float* shapes;   // (n_cells, n_padded, 4) length, 1 / (2 * scale), error, unused
  int n_padded;
  int tile_queries;
};

// See layout/tree.py. The fan-out is 32, so a lane tests one child. A group is a family of leaves.
struct Tree {
  const double* boxes;
  const int* first_copy;
  const i64* level_starts;
  i64 n_leaves;
  int n_levels;
};

// Every `stride`-th tile. If `growth` is set, less every `growth`-th of those, which earlier stages saw.
struct Stage {
  i64 stride;
  i64 n_tiles;
  int growth;
};
