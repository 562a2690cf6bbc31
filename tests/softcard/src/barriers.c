// A block's sixteen numbered barriers. As on a card, they count whole warps.
#include "runtime.h"

enum { N_BARRIERS = 16 };
enum { ID, N_THREADS, VOTE, WAITS };  // A thread's operands.

typedef struct {
  u32 n_threads;
  u32 n_arrived_warps;
  u32 waiting_warps;  // A mask.
  u32 n_votes;
} Barrier;

static Barrier barriers[N_BARRIERS];

void reset_barriers(void) { memset(barriers, 0, sizeof barriers); }

static u32 n_expected_warps(const Barrier *barrier) {
  if (barrier->n_threads) return barrier->n_threads / 32;
  u32 n_alive = 0;
  for (u32 i = 0; i < n_warps; i++) n_alive += warps[i].alive != 0;
  return n_alive;
}

static void complete_barrier(Barrier *barrier) {
  if (!barrier->n_arrived_warps || barrier->n_arrived_warps < n_expected_warps(barrier)) return;
  FOR_LANES(index, barrier->waiting_warps) {
    Warp *warp = &warps[index];
    FOR_LANES(lane, warp->alive) warp->lanes[lane].result = barrier->n_votes;
    wake(warp, warp->alive);
  }
  *barrier = (Barrier){0};
}

void complete_barriers(void) {
  for (int id = 0; id < N_BARRIERS; id++) complete_barrier(&barriers[id]);
}

static void arrive_as_warp(Warp *warp, u32 members) {
  const Thread *first = &warp->lanes[__builtin_ctz(members)];
  Barrier *barrier = &barriers[first->operands[ID]];
  if (barrier->n_arrived_warps && barrier->n_threads != first->operands[N_THREADS]) {
    fail(first->site, "gives barrier %lu another count than other warps do", first->operands[ID]);
  }
  barrier->n_threads = first->operands[N_THREADS];
  barrier->n_arrived_warps++;
  FOR_LANES(lane, members) {
    const Thread *thread = &warp->lanes[lane];
    if (thread->operands[ID] != first->operands[ID]) {
      fail(first->site, "is in a warp whose lanes name different barriers");
    }
    barrier->n_votes += thread->operands[VOTE];
  }
  if (first->operands[WAITS]) {
    barrier->waiting_warps |= 1u << warp->index;
  } else {
    wake(warp, members);
  }
  complete_barrier(barrier);
}

static void arrive(u32 id, u32 n_threads, bool is_aligned, int site) {
  if (id >= N_BARRIERS || n_threads % 32) {
    fail(site, "names barrier %u for %u threads, which cannot be", id, n_threads);
  }
  current->operands[ID] = id;
  current->operands[N_THREADS] = n_threads;
  meet(ALL_LANES, arrive_as_warp, is_aligned, site);
}

u32 barrier_sync(u32 id, u32 n_threads, u32 vote, int is_aligned, int site) {
  current->operands[VOTE] = vote != 0;
  current->operands[WAITS] = true;
  arrive(id, n_threads, is_aligned, site);
  return current->result;
}

void barrier_arrive(u32 id, u32 n_threads, int is_aligned, int site) {
  current->operands[VOTE] = false;
  current->operands[WAITS] = false;
  arrive(id, n_threads, is_aligned, site);
}
