// Instructions for which the lanes of a warp meet. The last lane to arrive does the work of all.
#include "runtime.h"

static void complete_meeting(Warp *warp, const Thread *host) {
  const u32 members = host->mask & warp->alive;
  if (members & ~warp->meeting) return;
  FOR_LANES(lane, members) {
    const Thread *other = &warp->lanes[lane];
    if (other->collective != host->collective || other->mask != host->mask) return;
    if (host->is_aligned && other->site != host->site) return;
  }
  warp->meeting &= ~members;
  host->collective(warp, members);
}

void complete_meetings(Warp *warp) {
  FOR_LANES(lane, warp->meeting) complete_meeting(warp, &warp->lanes[lane]);
}

void meet(u32 mask, Collective collective, bool is_aligned, int site) {
  Thread *self = current;
  Warp *warp = self->warp;
  const u32 own_bit = 1u << self->context.lane;
  if (!(mask & own_bit)) fail(site, "is not in its own mask, 0x%x", mask);
  self->mask = mask;
  self->collective = collective;
  self->is_aligned = is_aligned;
  self->site = site;
  warp->meeting |= own_bit;
  if (!(mask & warp->alive & ~warp->meeting)) complete_meeting(warp, self);
  suspend();
}

static void give_to_all(Warp *warp, u32 members, u64 result) {
  FOR_LANES(lane, members) warp->lanes[lane].result = result;
  wake(warp, members);
}

void sync_warp(u32 mask, int site) { meet(mask, wake, false, site); }

static void collect_votes(Warp *warp, u32 members) {
  u32 votes = 0;
  FOR_LANES(lane, members) votes |= warp->lanes[lane].operands[0] << lane;
  give_to_all(warp, members, votes);
}

u32 ballot(u32 vote, u32 mask, int site) {
  current->operands[0] = vote != 0;
  meet(mask, collect_votes, false, site);
  return current->result;
}

static void find_matches(Warp *warp, u32 members) {
  FOR_LANES(lane, members) {
    Thread *thread = &warp->lanes[lane];
    thread->result = 0;
    FOR_LANES(other, members) {
      if (warp->lanes[other].operands[0] == thread->operands[0]) thread->result |= 1u << other;
    }
  }
  wake(warp, members);
}

u32 match_any(u64 value, u32 mask, int site) {
  current->operands[0] = value;
  meet(mask, find_matches, false, site);
  return current->result;
}

static s64 combine(Operation operation, s64 a, s64 b) {
  switch (operation) {
    case MIN: return a < b ? a : b;
    case MAX: return a > b ? a : b;
    case AND: return a & b;
    case OR: return a | b;
    case XOR: return a ^ b;
    default: return a + b;
  }
}

static void reduce_values(Warp *warp, u32 members) {
  const Thread *first = &warp->lanes[__builtin_ctz(members)];
  s64 total = first->operands[0];
  FOR_LANES(lane, members & (members - 1)) {
    total = combine(first->operands[1], total, warp->lanes[lane].operands[0]);
  }
  give_to_all(warp, members, total);
}

u32 reduce_warp(Operation operation, s64 value, u32 mask, int site) {
  current->operands[0] = value;
  current->operands[1] = operation;
  meet(mask, reduce_values, false, site);
  return current->result;
}

static void exchange_values(Warp *warp, u32 members) {
  FOR_LANES(lane, members) {
    Thread *thread = &warp->lanes[lane];
    const u32 source = thread->operands[1];
    thread->result = members >> source & 1 ? warp->lanes[source].operands[0] : POISON_WORD;
  }
  wake(warp, members);
}

u64 shuffle(Shuffle mode, u32 value, u32 distance, u32 limits, u32 mask, int site) {
  const int lane = current->context.lane;
  const int offset = distance & 31;
  const int segment_mask = limits >> 8 & 31;
  const int segment_start = lane & segment_mask;
  const int bound = segment_start | (limits & 31 & ~segment_mask);
  int source;
  switch (mode) {
    case SHUFFLE_UP: source = lane - offset; break;
    case SHUFFLE_DOWN: source = lane + offset; break;
    case SHUFFLE_BFLY: source = lane ^ offset; break;
    default: source = segment_start | (offset & ~segment_mask);
  }
  const bool is_in_range = mode == SHUFFLE_UP ? source >= bound : source <= bound;
  current->operands[0] = value;
  current->operands[1] = is_in_range ? source : lane;
  meet(mask, exchange_values, false, site);
  return (u64)is_in_range << 32 | current->result;
}
