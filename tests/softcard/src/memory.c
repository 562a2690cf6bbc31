// Checks every address that a kernel uses.
#include "arena.h"
#include "runtime.h"

enum { MAX_WRITES_PER_PAUSE = 256 };

u8 shared_memory[SHARED_BYTES] __attribute__((aligned(128)));
u64 stored_at[SHARED_BYTES / 16];
u64 copied_at[SHARED_BYTES / 16];
u64 proxy_fenced_at;
u64 write_clock;

static bool is_shared_variable[SHARED_BYTES];  // For each byte.
static u32 shared_end;
static u32 writes_until_pause;

void prepare_memory(void) {
  memset(is_shared_variable, false, shared_end);
  for (u64 i = 0; i < launch.n_shared_ranges; i++) {
    const Range range = launch.shared_ranges[i];
    memset(is_shared_variable + range.start, true, range.n_bytes);
    shared_end = range.start + range.n_bytes;
  }
  writes_until_pause = 1 + random_below(MAX_WRITES_PER_PAUSE);
}

void reset_shared_memory(void) {
  memset(shared_memory, POISON, shared_end);
  fence_async_proxy();
}

void fence_async_proxy(void) { proxy_fenced_at = write_clock; }

// Now and then a thread stalls just before it writes, so that an update that is not atomic is lost.
static inline void sometimes_pause(void) {
  if (--writes_until_pause) return;
  writes_until_pause = 1 + random_below(MAX_WRITES_PER_PAUSE);
  pause_thread();
}

static inline void check_alignment(u64 address, u32 alignment, int site) {
  if (address & (alignment - 1)) {
    fail(site, "uses the misaligned address 0x%lx for %u bytes", address, alignment);
  }
}

static inline void check_global(const char *verb, u64 address, u32 n_bytes, int site) {
  const u64 end = allocation_end(address);
  if (end == UNUSED) fail(site, "%s out of bounds, at 0x%lx, in no allocation", verb, address);
  if (end == FREED) fail(site, "%s freed memory, at 0x%lx", verb, address);
  if (address + n_bytes > end) {
    fail(site, "%s out of bounds, to %lu bytes past an allocation", verb, address + n_bytes - end);
  }
}

static __attribute__((noinline)) void count_watched(u64 address, u32 n_bytes) {
  for (u64 i = 0; i < launch.n_watches; i++) {
    const Range watch = launch.watches[i];
    const u64 watch_end = watch.start + watch.n_bytes;
    const u64 start = address > watch.start ? address : watch.start;
    const u64 end = address + n_bytes < watch_end ? address + n_bytes : watch_end;
    if (start < end) launch.watched_bytes[i] += end - start;
  }
}

const void *read_global_range(u64 address, u32 n_bytes, int site) {
  check_global("reads", address, n_bytes, site);
  if (launch.n_watches) count_watched(address, n_bytes);
  return (void *)address;
}

void *read_global(u64 address, u32 n_bytes, int site) {
  check_alignment(address, n_bytes, site);
  return (void *)read_global_range(address, n_bytes, site);
}

void *write_global(u64 address, u32 n_bytes, int site) {
  check_alignment(address, n_bytes, site);
  check_global("writes", address, n_bytes, site);
  sometimes_pause();
  return (void *)address;
}

// The gaps between variables are wider than any one access, so its two ends tell all.
static inline void check_shared(const char *verb, u32 address, u32 n_bytes, int site) {
  const u64 last = (u64)address + n_bytes - 1;
  if (last >= SHARED_BYTES || !is_shared_variable[address] || !is_shared_variable[last]) {
    fail(site, "%s shared memory out of bounds, at 0x%x", verb, address);
  }
}

void check_shared_range(u32 address, u32 n_bytes, int site) {
  check_shared("uses", address, n_bytes, site);
  if (memchr(is_shared_variable + address, false, n_bytes)) {
    fail(site, "uses shared memory out of bounds, in %u bytes from 0x%x", n_bytes, address);
  }
}

void *read_shared(u32 address, u32 n_bytes, int site) {
  check_alignment(address, n_bytes, site);
  check_shared("reads", address, n_bytes, site);
  return shared_memory + address;
}

void *write_shared(u32 address, u32 n_bytes, int site) {
  check_alignment(address, n_bytes, site);
  check_shared("writes", address, n_bytes, site);
  sometimes_pause();
  stored_at[address / 16] = ++write_clock;
  return shared_memory + address;
}

static inline void *use_local(const char *verb, u64 address, u32 n_bytes, int site) {
  check_alignment(address, n_bytes, site);
  if (address >= launch.local_bytes || address + n_bytes > launch.local_bytes) {
    fail(site, "%s local memory out of bounds, at 0x%lx", verb, address);
  }
  return current->local_memory + address;
}

void *read_local(u64 address, u32 n_bytes, int site) {
  return use_local("reads", address, n_bytes, site);
}

void *write_local(u64 address, u32 n_bytes, int site) {
  return use_local("writes", address, n_bytes, site);
}

static inline bool is_in_window(u64 address, u64 window) { return address - window < 1ul << 32; }

void *read_generic(u64 address, u32 n_bytes, int site) {
  if (is_in_window(address, SHARED_WINDOW)) return read_shared(address, n_bytes, site);
  if (is_in_window(address, LOCAL_WINDOW)) return read_local((u32)address, n_bytes, site);
  if (address - (u64)launch.grid.parameters < launch.parameter_bytes) return (void *)address;
  return read_global(address, n_bytes, site);
}

void *write_generic(u64 address, u32 n_bytes, int site) {
  if (is_in_window(address, SHARED_WINDOW)) return write_shared(address, n_bytes, site);
  if (is_in_window(address, LOCAL_WINDOW)) return write_local((u32)address, n_bytes, site);
  return write_global(address, n_bytes, site);
}
