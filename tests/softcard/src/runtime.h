// What the files of the runtime share. One launch runs at a time, and one block of it at a time.
#pragma once

#include <stdbool.h>
#include <string.h>

#include "kernel.h"

#define EXPORTED __attribute__((visibility("default")))
#define ALL_LANES 0xffffffffu
#define FOR_LANES(lane, mask) \
  for (u32 left = (mask), lane; left && (lane = __builtin_ctz(left), true); left &= left - 1)

enum {
  MAX_WARPS = 32,
  MAX_WATCHES = 8,
  SHARED_BYTES = 1 << 18,
  POISON = 0x7b,  // Huge as an integer or a float, so that it is no use as an index or a distance.
  POISON_WORD = 0x7b7b7b7b,
  NO_SITE = -1,
};

typedef struct {
  u64 start;
  u64 n_bytes;
} Range;

// kernels.py has the same fields.
typedef struct {
  Grid grid;
  void (*kernel)(const Context *);
  u64 seed;
  u64 parameter_bytes;
  u64 local_bytes;
  u64 n_shared_ranges;
  Range *shared_ranges;
  u64 n_watches;
  Range watches[MAX_WATCHES];
  // The rest is what the launch reports.
  u64 watched_bytes[MAX_WATCHES];
  u64 multiply_adds;
  s64 failed_site;
  char failure[256];
} Launch;

typedef struct Warp Warp;

// Runs once, when all the members have arrived. It sets their results and wakes them.
typedef void (*Collective)(Warp *warp, u32 members);

typedef struct {
  Context context;
  Warp *warp;
  void *stack_pointer;
  u8 *local_memory;
  // Where it waits, and for whom.
  int site;
  bool is_aligned;  // Whether the other lanes must come to the very same instruction.
  u32 mask;
  Collective collective;
  u64 operands[4];
  void *registers;
  u64 result;
  u32 n_committed_groups;
  bool has_wgmma_fence;
} Thread;

struct Warp {
  u32 index;
  // Masks of lanes.
  u32 alive;
  u32 meeting;
  u32 paused;
  u32 n_ready;
  u8 ready[32];  // The lanes that can run. The last goes first.
  Thread lanes[32];
};

// scheduler.c
extern Launch launch;
extern Thread *current;
extern Warp warps[MAX_WARPS];
extern u32 n_warps;
u32 random_below(u32 limit);
void wake(Warp *warp, u32 lanes);
void suspend(void);
void pause_thread(void);

// memory.c
extern u8 shared_memory[SHARED_BYTES];
void prepare_memory(void);
void reset_shared_memory(void);
void check_shared_range(u32 address, u32 n_bytes, int site);
const void *read_global_range(u64 address, u32 n_bytes, int site);
// The time of the last write to each 16 bytes of shared memory, by a thread and by a bulk copy.
extern u64 stored_at[SHARED_BYTES / 16];
extern u64 copied_at[SHARED_BYTES / 16];
extern u64 proxy_fenced_at;
extern u64 write_clock;

// warps.c
void meet(u32 mask, Collective collective, bool is_aligned, int site);
void complete_meetings(Warp *warp);

// barriers.c
void reset_barriers(void);
void complete_barriers(void);

// mbarriers.c
void reset_mbarriers(void);
bool land_awaited_copy(void);
void check_copies_landed(void);

// tensor_cores.c
void reset_wgmma(void);
void check_wgmma_finished(void);
