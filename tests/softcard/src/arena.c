// Allocates device and pinned memory.
#include "arena.h"

#include <sys/mman.h>
#include <unistd.h>

typedef enum { PAGEABLE, PINNED, DEVICE } MemoryType;  // In CUDA's numbering.
enum { POISON_FILE_BYTES = SLOT_BYTES };

u64 arena;
u64 allocation_ends[N_SLOTS];

static bool is_pinned[N_SLOTS];
static u64 next_slot = 1;
static int poison_file = -1;

static void *map(u64 address, u64 n_bytes, int flags, int file) {
  flags |= MAP_PRIVATE | MAP_NORESERVE;
  return mmap((void *)address, n_bytes, PROT_READ | PROT_WRITE, flags, file, 0);
}

static u64 n_slots_for(u64 n_bytes) { return (n_bytes + SLOT_BYTES - 1) / SLOT_BYTES; }

// A large allocation is made of private views of one poisoned file. They cost nothing until used.
static bool poison(u64 address, u64 n_bytes) {
  if (n_bytes < POISON_FILE_BYTES) {
    memset((void *)address, POISON, n_bytes);
    return true;
  }
  if (poison_file < 0) {
    static u8 page[4096];
    memset(page, POISON, sizeof page);
    poison_file = memfd_create("poison", MFD_CLOEXEC);
    for (u64 done = 0; done < POISON_FILE_BYTES; done += sizeof page) {
      if (write(poison_file, page, sizeof page) != sizeof page) return false;
    }
  }
  for (u64 done = 0; done < n_bytes; done += POISON_FILE_BYTES) {
    if (map(address + done, POISON_FILE_BYTES, MAP_FIXED, poison_file) == MAP_FAILED) return false;
  }
  return true;
}

EXPORTED bool reserve_arena(void) {
  arena = (u64)map(0, (u64)N_SLOTS * SLOT_BYTES, MAP_ANONYMOUS, -1);
  return (void *)arena != MAP_FAILED;
}

// Returns zero if the addresses have run out.
EXPORTED u64 allocate(u64 n_bytes, MemoryType type, bool is_poisoned) {
  const u64 first = next_slot;
  const u64 end = first + n_slots_for(n_bytes);
  const u64 address = arena + first * SLOT_BYTES;
  if (end >= N_SLOTS) return 0;
  next_slot = end + 1;
  if (is_poisoned && !poison(address, n_bytes)) return 0;
  for (u64 slot = first; slot < end; slot++) {
    allocation_ends[slot] = address + n_bytes;
    is_pinned[slot] = type == PINNED;
  }
  return address;
}

EXPORTED void release(u64 address, u64 n_bytes) {
  const u64 n_slots = n_slots_for(n_bytes);
  for (u64 i = 0; i < n_slots; i++) allocation_ends[slot_of(address) + i] = FREED;
  map(address, n_slots * SLOT_BYTES, MAP_FIXED | MAP_ANONYMOUS, -1);
}

EXPORTED MemoryType memory_type(u64 address) {
  const u64 slot = slot_of(address);
  if (slot >= N_SLOTS) return PAGEABLE;
  return is_pinned[slot] ? PINNED : DEVICE;
}

EXPORTED bool is_allocated(u64 address, u64 n_bytes) {
  const u64 end = allocation_end(address);
  return address < end && n_bytes <= end - address;
}
