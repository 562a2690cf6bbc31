// What translated kernels may use. It includes nothing, so that each of them compiles quickly.
// A `site` is the number of a PTX instruction in its kernel, for error messages.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;
typedef unsigned __int128 u128;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long s64;
typedef __int128 s128;
typedef float f32;
typedef double f64;
#ifdef __FLT16_MAX__
typedef _Float16 f16;
#endif

// Registers hold bits, which each instruction reads as its own type.
#define BIT_CAST(From, To, value) (((union { From from; To to; }){.from = (value)}).to)

// Shared and local addresses are small offsets. Their generic forms lie in these windows.
#define SHARED_WINDOW 0xa000000000000000ul
#define LOCAL_WINDOW 0xb000000000000000ul

typedef struct {
  u32 n_blocks[3];
  u32 n_threads[3];
  u32 block[3];
  u32 dynamic_shared_bytes;
  u8 *parameters;
  u64 *variables;  // The addresses of the module's global and constant variables.
} Grid;

// What a thread knows about itself.
typedef struct {
  const Grid *grid;
  u32 index[3];
  u32 lane;
  u32 n_finished_groups;  // Of wgmma instructions.
} Context;

typedef enum { NEAREST, DOWN, UP, TO_ZERO } Rounding;  // In the processor's own numbering.
typedef enum { ADD, SUB, MUL, DIV, FMA, SQRT, MIN, MAX, AND, OR, XOR } Operation;
typedef enum { SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_BFLY, SHUFFLE_IDX } Shuffle;

#pragma GCC visibility push(default)

// scheduler.c
__attribute__((noreturn, cold, format(printf, 2, 3))) void fail(int site, const char *format, ...);
__attribute__((noreturn)) void exit_thread(void);
void poll_memory(int site);

// memory.c. Each checks an access, and returns where its bytes are.
void *read_global(u64 address, u32 n_bytes, int site);
void *write_global(u64 address, u32 n_bytes, int site);
void *read_shared(u32 address, u32 n_bytes, int site);
void *write_shared(u32 address, u32 n_bytes, int site);
void *read_local(u64 address, u32 n_bytes, int site);
void *write_local(u64 address, u32 n_bytes, int site);
void *read_generic(u64 address, u32 n_bytes, int site);
void *write_generic(u64 address, u32 n_bytes, int site);
void fence_async_proxy(void);

// warps.c
void sync_warp(u32 mask, int site);
u32 ballot(u32 vote, u32 mask, int site);
u32 match_any(u64 value, u32 mask, int site);
u32 reduce_warp(Operation operation, s64 value, u32 mask, int site);
// The upper half of the result says whether the source lane was in range.
u64 shuffle(Shuffle mode, u32 value, u32 distance, u32 limits, u32 mask, int site);

// barriers.c. With `n_threads` zero they wait for the whole block.
u32 barrier_sync(u32 id, u32 n_threads, u32 vote, int is_aligned, int site);  // Counts the votes.
void barrier_arrive(u32 id, u32 n_threads, int is_aligned, int site);

// mbarriers.c
void mbarrier_init(u32 address, u32 n_arrivals, int site);
void mbarrier_arrive(u32 address, u32 n_arrivals, u32 n_bytes, int site);
void mbarrier_wait(u32 address, u32 parity, int site);
void copy_bulk(u32 target, u64 source, u32 n_bytes, u32 barrier, int site);

// tensor_cores.c
typedef struct {
  u32 a[4];
  u32 b[2];
  u32 c[4];
} Fragments;
void mma_m16n8k32(Fragments *fragments, int site);
void mma_m8n8k16(Fragments *fragments, int site);
void wgmma_fence(void);
void wgmma(u64 *accumulators, u32 n_columns, u64 a, u64 b, u32 accumulates, int site);
void wgmma_commit(void);
void wgmma_wait(u32 n_pending_groups, int site);

// numbers.c
#define PURE __attribute__((const))
PURE f32 flush(f32 value);
PURE f32 canonical(f32 value);
PURE u32 add_ftz(u32 a, u32 b);
PURE u32 sub_ftz(u32 a, u32 b);
PURE u32 mul_ftz(u32 a, u32 b);
PURE u32 fma_ftz(u32 a, u32 b, u32 c);
PURE f64 float_min(f64 a, f64 b);
PURE f64 float_max(f64 a, f64 b);
PURE f32 rounded_f32(Rounding rounding, Operation operation, f32 a, f32 b, f32 c);
PURE f64 rounded_f64(Rounding rounding, Operation operation, f64 a, f64 b, f64 c);
PURE f32 convert_f32(Rounding rounding, long double value);
PURE f64 convert_f64(Rounding rounding, long double value);
PURE s64 saturate_signed(f64 value, int n_bits);
PURE u64 saturate_unsigned(f64 value, int n_bits);
PURE u32 permute_bytes(u32 low, u32 high, u32 selectors);
PURE u32 dot_bytes(u32 a, int a_is_signed, u32 b, int b_is_signed);
PURE u64 extract_bits(u64 value, u32 start, u32 length, int n_bits, int is_signed);
PURE u64 insert_bits(u64 field, u64 value, u32 start, u32 length);
PURE u64 reverse_bits(u64 value, int n_bits);

#pragma GCC visibility pop

// A register that wgmma writes holds, above its value, the group that must finish before a read.
static inline __attribute__((always_inline)) u32 finished(const Context *self, u64 held, int site) {
  if (held >> 32 > self->n_finished_groups) {
    fail(site, "reads an accumulator before its wgmma wait");
  }
  return held;
}
