// Barriers in shared memory, and the bulk copies that report to them.
// A copy lands as late as it can: when no thread can run, and one waits on its barrier.
#include "runtime.h"

enum { MAX_MBARRIERS = 256, MAX_COPIES = 4096, MAX_COUNT = (1 << 20) - 1 };

typedef struct {
  u32 address;
  u32 parity;  // Of the phase in progress.
  u32 n_arrivals;
  u32 n_pending_arrivals;
  s64 n_pending_bytes;
  bool is_awaited;
  u32 waiting_lanes[MAX_WARPS];
} Mbarrier;

typedef struct {
  u32 target;
  const void *source;
  u32 n_bytes;
  Mbarrier *barrier;
  Thread *issuer;
  int site;
} Copy;

static Mbarrier mbarriers[MAX_MBARRIERS];
static u32 n_mbarriers;
static Copy copies[MAX_COPIES];
static u32 n_copies;

void reset_mbarriers(void) {
  n_mbarriers = 0;
  n_copies = 0;
}

static Mbarrier *find_mbarrier(u32 address) {
  for (u32 i = 0; i < n_mbarriers; i++) {
    if (mbarriers[i].address == address) return &mbarriers[i];
  }
  return NULL;
}

static Mbarrier *initialised_mbarrier(u32 address, int site) {
  Mbarrier *barrier = find_mbarrier(address);
  if (!barrier) fail(site, "uses the mbarrier at 0x%x before it is initialised", address);
  // Its state is kept here, so its own eight bytes should hold what mbarrier_init left.
  if (*(u64 *)(shared_memory + address) != address) {
    fail(site, "uses the mbarrier at 0x%x, which has been overwritten", address);
  }
  return barrier;
}

void mbarrier_init(u32 address, u32 n_arrivals, int site) {
  *(u64 *)write_shared(address, 8, site) = address;
  if (n_arrivals < 1 || n_arrivals > MAX_COUNT) fail(site, "expects %u arrivals", n_arrivals);
  Mbarrier *barrier = find_mbarrier(address);
  if (!barrier) {
    if (n_mbarriers == MAX_MBARRIERS) fail(site, "has more mbarriers than the software card");
    barrier = &mbarriers[n_mbarriers++];
  }
  *barrier = (Mbarrier){
      .address = address,
      .n_arrivals = n_arrivals,
      .n_pending_arrivals = n_arrivals,
  };
}

static void complete_phase(Mbarrier *barrier) {
  if (barrier->n_pending_arrivals || barrier->n_pending_bytes) return;
  barrier->parity ^= 1;
  barrier->n_pending_arrivals = barrier->n_arrivals;
  barrier->is_awaited = false;
  for (u32 i = 0; i < n_warps; i++) {
    if (barrier->waiting_lanes[i]) wake(&warps[i], barrier->waiting_lanes[i]);
    barrier->waiting_lanes[i] = 0;
  }
}

void mbarrier_arrive(u32 address, u32 n_arrivals, u32 n_bytes, int site) {
  Mbarrier *barrier = initialised_mbarrier(address, site);
  if (n_arrivals > barrier->n_pending_arrivals) fail(site, "arrives once too often in a phase");
  barrier->n_pending_arrivals -= n_arrivals;
  barrier->n_pending_bytes += n_bytes;
  if (barrier->n_pending_bytes > MAX_COUNT) fail(site, "expects too many bytes in a phase");
  complete_phase(barrier);
}

// try_wait may block for a while. Here it blocks until it succeeds, so a deadlock is plain to see.
void mbarrier_wait(u32 address, u32 parity, int site) {
  Mbarrier *barrier = initialised_mbarrier(address, site);
  if (parity > 1) fail(site, "waits for the parity %u", parity);
  while (barrier->parity == parity) {
    barrier->is_awaited = true;
    barrier->waiting_lanes[current->warp->index] |= 1u << current->context.lane;
    current->site = site;
    suspend();
  }
}

static void note_copy(const Copy *copy) {
  write_clock++;
  for (u32 i = 0; i < copy->n_bytes / 16; i++) {
    copied_at[copy->target / 16 + i] = write_clock;
    stored_at[copy->target / 16 + i] = 0;
  }
}

void copy_bulk(u32 target, u64 source, u32 n_bytes, u32 barrier, int site) {
  if (target % 16 || source % 16) fail(site, "gives a bulk copy a misaligned address");
  if (n_bytes % 16 || !n_bytes) fail(site, "gives a bulk copy the size %u", n_bytes);
  if (n_copies == MAX_COPIES) fail(site, "has more copies in flight than the software card");
  check_shared_range(target, n_bytes, site);
  Copy *copy = &copies[n_copies++];
  *copy = (Copy){
      .target = target,
      .source = read_global_range(source, n_bytes, site),
      .n_bytes = n_bytes,
      .barrier = initialised_mbarrier(barrier, site),
      .issuer = current,
      .site = site,
  };
  memset(shared_memory + target, POISON, n_bytes);
  note_copy(copy);
}

// Lands one copy at a time, so that a barrier that expects too few bytes opens too early.
bool land_awaited_copy(void) {
  if (!n_copies) return false;
  const u32 first = random_below(n_copies);
  for (u32 i = 0; i < n_copies; i++) {
    Copy *copy = &copies[(first + i) % n_copies];
    if (!copy->barrier->is_awaited) continue;
    memcpy(shared_memory + copy->target, copy->source, copy->n_bytes);
    note_copy(copy);
    copy->barrier->n_pending_bytes -= copy->n_bytes;
    complete_phase(copy->barrier);
    *copy = copies[--n_copies];
    return true;
  }
  return false;
}

// On a card such a copy would land in the next block's shared memory.
void check_copies_landed(void) {
  if (!n_copies) return;
  current = copies[0].issuer;
  fail(copies[0].site, "starts a bulk copy that nobody waits for");
}
