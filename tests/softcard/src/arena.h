// Device and pinned memory come from one vast range of addresses, which is cut into slots.
// An allocation starts a slot, an empty slot follows it, and no address is ever used twice.
#pragma once

#include "runtime.h"

enum { SLOT_BYTES = 1 << 22, N_SLOTS = 1 << 22 };
enum { UNUSED = 0, FREED = 1 };

extern u64 arena;
// For each slot, the address at which its allocation ends, or UNUSED, or FREED.
extern u64 allocation_ends[N_SLOTS];

static inline u64 slot_of(u64 address) { return (address - arena) / SLOT_BYTES; }

static inline u64 allocation_end(u64 address) {
  const u64 slot = slot_of(address);
  return slot < N_SLOTS ? allocation_ends[slot] : UNUSED;
}
