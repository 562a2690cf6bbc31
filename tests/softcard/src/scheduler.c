// Runs a grid on one processor: blocks one after another, and each of their threads as a fiber.
// The order is shuffled, and a warp runs as far ahead as it can, so that a missing barrier shows.
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>

#include "runtime.h"

enum {
  STACK_BYTES = 256 << 10,
  N_ORDERS = 64,
  POLLS_PER_PAUSE = 64,
  MAX_POLLS = 1 << 26,
};

Launch launch;
Thread *current;
Warp warps[MAX_WARPS];
u32 n_warps;

static u8 *stacks;
static void *host_stack_pointer;
static u64 random_state;
static u8 orders[N_ORDERS][32];  // Permutations of the lanes, which serve for the warps too.
static u32 n_polls;

// swapcontext makes a system call, which would take most of the time.
__attribute__((visibility("hidden"))) void switch_stack(void **from, void *to);
__asm__(
    ".pushsection .text\n"
    "switch_stack:\n"
    "  push %r15; push %r14; push %r13; push %r12; push %rbx; push %rbp\n"
    "  mov %rsp, (%rdi)\n"
    "  mov %rsi, %rsp\n"
    "  pop %rbp; pop %rbx; pop %r12; pop %r13; pop %r14; pop %r15\n"
    "  ret\n"
    ".popsection");

u32 random_below(u32 limit) {
  random_state = random_state * 6364136223846793005ul + 1442695040888963407ul;
  return (random_state >> 32) * limit >> 32;
}

static __attribute__((noreturn)) void return_to_host(void) {
  void *abandoned;
  switch_stack(&abandoned, host_stack_pointer);
  __builtin_unreachable();
}

void fail(int site, const char *format, ...) {
  const u32 *block = launch.grid.block;
  const u32 thread = 32 * current->warp->index + current->context.lane;
  const int length = sprintf(launch.failure, "thread %u of block (%u, %u, %u) ", thread, block[0],
                             block[1], block[2]);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(launch.failure + length, sizeof launch.failure - length, format, arguments);
  va_end(arguments);
  launch.failed_site = site;
  return_to_host();
}

void wake(Warp *warp, u32 lanes) {
  const u8 *order = orders[random_below(N_ORDERS)];
  if (lanes == ALL_LANES) {
    memcpy(warp->ready, order, 32);
    warp->n_ready = 32;
    return;
  }
  for (int i = 0; i < 32; i++) {
    if (lanes >> order[i] & 1) warp->ready[warp->n_ready++] = order[i];
  }
}

static bool wake_paused(void) {
  bool found = false;
  for (Warp *warp = warps; warp < warps + n_warps; warp++) {
    if (!warp->paused) continue;
    wake(warp, warp->paused);
    warp->paused = 0;
    found = true;
  }
  return found;
}

static void fail_if_waiting(Warp *warp, u32 lanes, const char *cause) {
  if (!lanes) return;
  current = &warp->lanes[__builtin_ctz(lanes)];
  fail(current->site, "is in a deadlock: %s", cause);
}

// Nothing can run, which is right only if every thread has ended.
static __attribute__((noreturn)) void end_block(void) {
  for (Warp *warp = warps; warp < warps + n_warps; warp++) {
    fail_if_waiting(warp, warp->meeting, "the lanes of its warp wait at different places");
  }
  for (Warp *warp = warps; warp < warps + n_warps; warp++) {
    fail_if_waiting(warp, warp->alive, "its barrier never completes");
  }
  check_copies_landed();
  check_wgmma_finished();
  return_to_host();
}

static __attribute__((noinline)) Warp *next_warp(void) {
  for (;;) {
    const u8 *order = orders[random_below(N_ORDERS)];
    for (int i = 0; i < 32; i++) {
      if (order[i] < n_warps && warps[order[i]].n_ready) return &warps[order[i]];
    }
    if (random_below(2) && land_awaited_copy()) continue;
    if (!wake_paused() && !land_awaited_copy()) end_block();
  }
}

// Runs other threads until something wakes this one.
void suspend(void) {
  Thread *self = current;
  Warp *warp = self->warp->n_ready ? self->warp : next_warp();
  current = &warp->lanes[warp->ready[--warp->n_ready]];
  if (current != self) switch_stack(&self->stack_pointer, current->stack_pointer);
}

// Lets every other thread go as far as it can.
void pause_thread(void) {
  current->warp->paused |= 1u << current->context.lane;
  suspend();
}

// Comes before each read that a thread might be spinning on.
void poll_memory(int site) {
  n_polls++;
  if (n_polls > MAX_POLLS) fail(site, "is in a deadlock: it spins on memory");
  if (n_polls % POLLS_PER_PAUSE == 0) pause_thread();
}

void exit_thread(void) {
  Warp *warp = current->warp;
  warp->alive &= ~(1u << current->context.lane);
  // Nobody waits for a thread that has ended.
  if (warp->meeting) complete_meetings(warp);
  if (!warp->alive) complete_barriers();
  suspend();
  __builtin_unreachable();
}

static void start_thread(void) {
  launch.kernel(&current->context);
  exit_thread();
}

static Thread *thread_at(u32 index) { return &warps[index / 32].lanes[index % 32]; }

static void reset_thread(u32 index) {
  Thread *thread = thread_at(index);
  // The stacks are staggered, or their tops would all fall in one set of the cache.
  u8 *end = stacks + (index + 1ul) * STACK_BYTES - index % 61 * 64;
  thread->local_memory = end - (launch.local_bytes + 63) / 64 * 64;
  if (launch.local_bytes) memset(thread->local_memory, POISON, launch.local_bytes);
  // switch_stack pops six registers, and then returns to start_thread.
  void **top = (void **)thread->local_memory;
  top[-2] = start_thread;
  thread->stack_pointer = top - 8;
  thread->context.n_finished_groups = 0;
  thread->n_committed_groups = 0;
  thread->has_wgmma_fence = false;
}

static void run_block(u32 n_threads) {
  reset_shared_memory();
  reset_barriers();
  reset_mbarriers();
  reset_wgmma();
  n_polls = 0;
  for (u32 i = 0; i < n_threads; i++) reset_thread(i);
  for (Warp *warp = warps; warp < warps + n_warps; warp++) {
    const u32 n_left = n_threads - 32 * warp->index;
    warp->alive = n_left < 32 ? (1u << n_left) - 1 : ALL_LANES;
    warp->meeting = 0;
    warp->paused = 0;
    warp->n_ready = 0;
    wake(warp, warp->alive);
  }
  Warp *first = next_warp();
  current = &first->lanes[first->ready[--first->n_ready]];
  switch_stack(&host_stack_pointer, current->stack_pointer);
}

static void unflatten(u64 index, const u32 shape[3], u32 position[3]) {
  position[0] = index % shape[0];
  position[1] = index / shape[0] % shape[1];
  position[2] = index / shape[0] / shape[1];
}

static u64 greatest_common_divisor(u64 a, u64 b) {
  return b ? greatest_common_divisor(b, a % b) : a;
}

static __attribute__((constructor)) void set_up_fibers(void) {
  stacks = mmap(NULL, 32ul * MAX_WARPS * STACK_BYTES, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  for (u32 i = 0; i < 32 * MAX_WARPS; i++) {
    warps[i / 32].index = i / 32;
    thread_at(i)->warp = &warps[i / 32];
    thread_at(i)->context.lane = i % 32;
    thread_at(i)->context.grid = &launch.grid;
  }
  for (int order = 0; order < N_ORDERS; order++) {
    for (int i = 0; i < 32; i++) {
      const u32 other = random_below(i + 1);
      orders[order][i] = orders[order][other];
      orders[order][other] = i;
    }
  }
}

EXPORTED void run_grid(Launch *request) {
  launch = *request;
  Grid *grid = &launch.grid;
  const u32 n_threads = grid->n_threads[0] * grid->n_threads[1] * grid->n_threads[2];
  const u64 n_blocks = (u64)grid->n_blocks[0] * grid->n_blocks[1] * grid->n_blocks[2];
  random_state = launch.seed * 0x9e3779b97f4a7c15ul;
  n_warps = (n_threads + 31) / 32;
  for (u32 i = 0; i < n_threads; i++) unflatten(i, grid->n_threads, thread_at(i)->context.index);
  prepare_memory();

  // A step that shares no factor with the number of blocks visits each of them once.
  u64 block = random_below(n_blocks);
  u64 step = 1 + random_below(n_blocks);
  while (greatest_common_divisor(step, n_blocks) != 1) step++;
  for (u64 i = 0; i < n_blocks && !launch.failure[0]; i++) {
    unflatten(block, grid->n_blocks, grid->block);
    run_block(n_threads);
    block = (block + step) % n_blocks;
  }
  *request = launch;
}
