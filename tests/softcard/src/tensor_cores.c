// The int8 matrix instructions. A warp multiplies 16 rows of A by 8 or more rows of B, 32 deep.
#include <immintrin.h>

#include "fragments.h"
#include "runtime.h"

enum { DEPTH_WORDS = 8, MAX_COLUMNS = 256, MAX_PENDING = 256 };

// A word is four values along k. A is kept transposed, so that a vector holds eight of its rows.
static u32 a_words[DEPTH_WORDS][16] __attribute__((aligned(32)));
static u32 b_words[MAX_COLUMNS][DEPTH_WORDS] __attribute__((aligned(32)));
static u32 products[MAX_COLUMNS][16] __attribute__((aligned(32)));

static inline __m256i even_bytes(__m256i words) {
  return _mm256_srai_epi16(_mm256_slli_epi16(words, 8), 8);
}

static inline __m256i odd_bytes(__m256i words) { return _mm256_srai_epi16(words, 8); }

static inline void multiply(int n_rows, int n_columns, int n_words) {
  static u32 b_even[MAX_COLUMNS][DEPTH_WORDS] __attribute__((aligned(32)));
  static u32 b_odd[MAX_COLUMNS][DEPTH_WORDS] __attribute__((aligned(32)));
  for (int column = 0; column < n_columns; column++) {
    *(__m256i *)b_even[column] = even_bytes(*(__m256i *)b_words[column]);
    *(__m256i *)b_odd[column] = odd_bytes(*(__m256i *)b_words[column]);
  }
  for (int row = 0; row < n_rows; row += 8) {
    __m256i a_even[DEPTH_WORDS];
    __m256i a_odd[DEPTH_WORDS];
    for (int k = 0; k < n_words; k++) {
      a_even[k] = even_bytes(*(__m256i *)&a_words[k][row]);
      a_odd[k] = odd_bytes(*(__m256i *)&a_words[k][row]);
    }
    for (int column = 0; column < n_columns; column++) {
      __m256i sums = _mm256_setzero_si256();
      for (int k = 0; k < n_words; k++) {
        const __m256i even = _mm256_madd_epi16(a_even[k], _mm256_set1_epi32(b_even[column][k]));
        const __m256i odd = _mm256_madd_epi16(a_odd[k], _mm256_set1_epi32(b_odd[column][k]));
        sums = _mm256_add_epi32(sums, _mm256_add_epi32(even, odd));
      }
      *(__m256i *)&products[column][row] = sums;
    }
  }
  launch.multiply_adds += n_rows * n_columns * 4 * n_words;
}

static void require_whole_warp(u32 members) {
  if (members != ALL_LANES) fail(current->site, "multiplies matrices without its whole warp");
}

static inline void multiply_fragments(Warp *warp, int n_rows, int n_words) {
  for (int lane = 0; lane < 32; lane++) {
    const Fragments *fragments = warp->lanes[lane].registers;
    for (int word = 0; word < n_rows * n_words / 32; word++) {
      const Element element = a_element(lane, 4 * word);
      a_words[element.column / 4][element.row] = fragments->a[word];
    }
    for (int word = 0; word < 8 * n_words / 32; word++) {
      const Element element = b_element(lane, 4 * word);
      b_words[element.row][element.column / 4] = fragments->b[word];
    }
  }
  multiply(n_rows, 8, n_words);
  for (int lane = 0; lane < 32; lane++) {
    Fragments *fragments = warp->lanes[lane].registers;
    for (int word = 0; word < n_rows * 8 / 32; word++) {
      const Element element = c_element(lane, word);
      fragments->c[word] += products[element.column][element.row];
    }
  }
  wake(warp, ALL_LANES);
}

static void multiply_m16n8k32(Warp *warp, u32 members) {
  require_whole_warp(members);
  multiply_fragments(warp, 16, 8);
}

static void multiply_m8n8k16(Warp *warp, u32 members) {
  require_whole_warp(members);
  multiply_fragments(warp, 8, 4);
}

void mma_m16n8k32(Fragments *fragments, int site) {
  current->registers = fragments;
  meet(ALL_LANES, multiply_m16n8k32, true, site);
}

void mma_m8n8k16(Fragments *fragments, int site) {
  current->registers = fragments;
  meet(ALL_LANES, multiply_m8n8k16, true, site);
}

// wgmma is worked out at once. To find what its lateness would break on a card, its accumulators
// may not be read until its wait (see `finished`), and its operands may not be written until then.

enum { A_DESCRIPTOR, B_DESCRIPTOR, N_COLUMNS, ACCUMULATES };  // A thread's operands.

// Rows of a matrix in shared memory. A core matrix is 8 rows of 16 bytes, one after another.
typedef struct {
  u32 start;
  u32 depth_stride;  // Between the two core matrices along k.
  u32 group_stride;  // Between groups of 8 rows.
  u32 n_rows;
} Operand;

typedef struct {
  Operand a;
  Operand b;
  u64 issued_at;
  u32 group;
  int site;
} Product;

typedef struct {
  Product pending[MAX_PENDING];
  u32 n_pending;
  u64 n_issued;
} ProductQueue;

static ProductQueue queues[MAX_WARPS];

void reset_wgmma(void) {
  for (u32 i = 0; i < n_warps; i++) {
    queues[i].n_pending = 0;
    queues[i].n_issued = 0;
  }
}

static Operand decode(u64 descriptor, u32 first_row, u32 n_rows) {
  if (descriptor & ~0x00003fff3fff3ffful) {
    fail(current->site, "sets unknown bits, or a swizzle, in the descriptor 0x%lx", descriptor);
  }
  Operand operand;
  operand.depth_stride = (descriptor >> 16 & 0x3fff) * 16;
  operand.group_stride = (descriptor >> 32 & 0x3fff) * 16;
  operand.start = (descriptor & 0x3fff) * 16 + first_row / 8 * operand.group_stride;
  operand.n_rows = n_rows;
  return operand;
}

static inline u32 row_address(const Operand *operand, u32 row, u32 half) {
  const u32 core = operand->start + row / 8 * operand->group_stride + half * operand->depth_stride;
  return core + row % 8 * 16;
}

static bool is_written_since(const Operand *operand, const u64 *written_at, u64 time) {
  s64 earliest = 0;  // Negative if any write is later than `time`.
  for (u32 row = 0; row < operand->n_rows; row += 8) {
    for (u32 half = 0; half < 2; half++) {
      const u64 *times = written_at + row_address(operand, row, half) / 16;
      for (int i = 0; i < 8; i++) earliest |= time - times[i];
    }
  }
  return earliest < 0;
}

static void load_operand(const Operand *operand, u32 (*words)[DEPTH_WORDS]) {
  for (u32 row = 0; row < operand->n_rows; row += 8) {
    for (u32 half = 0; half < 2; half++) {
      const u32 core = row_address(operand, row, half);
      check_shared_range(core, 128, current->site);
      for (int i = 0; i < 8; i++) {
        memcpy(&words[row + i][4 * half], shared_memory + core + 16 * i, 16);
      }
    }
  }
  if (is_written_since(operand, stored_at, proxy_fenced_at)) {
    fail(current->site, "gives wgmma what threads have stored, with no fence.proxy.async between");
  }
}

static void add_products(Warp *warp, u32 n_columns, u64 group) {
  for (int lane = 0; lane < 32; lane++) {
    u64 *accumulators = warp->lanes[lane].registers;
    const u32 kept = warp->lanes[lane].operands[ACCUMULATES] ? ~0u : 0;
    for (u32 first = 0; first < n_columns / 2; first += 4) {
      for (int word = 0; word < 4; word++) {
        // The words of each four lie eight columns beyond those of the last.
        const Element element = c_element(lane, word);
        const u32 product = products[element.column + 2 * first][element.row];
        const u32 sum = (accumulators[first + word] & kept) + product;
        accumulators[first + word] = group << 32 | sum;
      }
    }
  }
}

static void multiply_shared(Warp *warp, u32 members) {
  require_whole_warp(members);
  const u64 *operands = current->operands;
  for (int lane = 0; lane < 32; lane++) {
    if (memcmp(warp->lanes[lane].operands, operands, 2 * sizeof(u64))) {
      fail(current->site, "is in a warp whose lanes give wgmma different descriptors");
    }
  }
  ProductQueue *queue = &queues[warp->index];
  if (queue->n_pending == MAX_PENDING) fail(current->site, "has too many wgmma in flight");
  const Product product = {
      .a = decode(operands[A_DESCRIPTOR], warp->index % 4 * 16, 16),
      .b = decode(operands[B_DESCRIPTOR], 0, operands[N_COLUMNS]),
      .issued_at = write_clock,
      .group = current->n_committed_groups + 1,
      .site = current->site,
  };
  queue->pending[queue->n_pending++] = product;
  queue->n_issued++;

  u32 a_rows[16][DEPTH_WORDS];
  load_operand(&product.a, a_rows);
  load_operand(&product.b, b_words);
  for (int row = 0; row < 16; row++) {
    for (int k = 0; k < DEPTH_WORDS; k++) a_words[k][row] = a_rows[row][k];
  }
  multiply(16, product.b.n_rows, DEPTH_WORDS);
  add_products(warp, product.b.n_rows, product.group);
  wake(warp, members);
}

void wgmma_fence(void) { current->has_wgmma_fence = true; }

void wgmma(u64 *accumulators, u32 n_columns, u64 a, u64 b, u32 accumulates, int site) {
  if (!current->has_wgmma_fence) fail(site, "starts a wgmma before any wgmma.fence");
  current->registers = accumulators;
  current->operands[A_DESCRIPTOR] = a;
  current->operands[B_DESCRIPTOR] = b;
  current->operands[N_COLUMNS] = n_columns;
  current->operands[ACCUMULATES] = accumulates;
  meet(ALL_LANES, multiply_shared, true, site);
}

void wgmma_commit(void) { current->n_committed_groups++; }

static bool is_overwritten(const Operand *operand, u64 time) {
  return is_written_since(operand, stored_at, time) || is_written_since(operand, copied_at, time);
}

static void retire_products(ProductQueue *queue, u32 n_finished_groups) {
  u32 n_kept = 0;
  for (u32 i = 0; i < queue->n_pending; i++) {
    const Product product = queue->pending[i];
    if (product.group > n_finished_groups) {
      queue->pending[n_kept++] = product;
    } else if (is_overwritten(&product.a, product.issued_at) ||
               is_overwritten(&product.b, product.issued_at)) {
      fail(product.site, "has the operands of a wgmma overwritten before its wait");
    }
  }
  queue->n_pending = n_kept;
}

// The other warps go first, so that one that has been told too soon to refill a buffer does so.
static void pause_warp(Warp *warp, u32 members) { warp->paused |= members; }

void wgmma_wait(u32 n_pending_groups, int site) {
  meet(ALL_LANES, pause_warp, true, site);
  Context *context = &current->context;
  if (current->n_committed_groups > context->n_finished_groups + n_pending_groups) {
    context->n_finished_groups = current->n_committed_groups - n_pending_groups;
  }
  retire_products(&queues[current->warp->index], context->n_finished_groups);
}

void check_wgmma_finished(void) {
  for (u32 i = 0; i < n_warps; i++) {
    const u32 first = i / 4 * 4;
    const bool is_in_whole_group = first + 4 <= n_warps;
    current = &warps[i].lanes[0];
    if (queues[i].n_pending) fail(queues[i].pending[0].site, "ends before its wgmma wait");
    if (queues[i].n_issued != (is_in_whole_group ? queues[first].n_issued : 0)) {
      fail(NO_SITE, "does not run each wgmma together with the other warps of a group of four");
    }
  }
}
