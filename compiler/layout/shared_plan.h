// Moves items through shared memory: all store, a barrier, all load.
//
// The buffer is private to the exchange, so it may keep the elements in any order. Cut the index
// wherever both sides allow, and give each piece a stride. From `threads(32) * items(8)` to
// `items(8) * threads(32)` the pieces are the eight bits of the index, and f32 gets:
//
//   bit      0  1  2    3  4  5   6  7
//   stores   i0 i1 i2   t0 t1 t2  t3 t4
//   loads    t0 t1 t2   t3 t4 i0  i1 i2
//   stride   1  2  144  4  8  16  32 64
//
// Bits 0 and 1 make a 16-byte store. Bits 3 to 5, which tell apart the eight lanes that store
// together, come next and so fill the banks. The loading lanes also differ in bit 2, which goes
// last, padded by 16 to land in the other half of the banks.
//
// An exclusive-or swizzle would save that padding, but needs a register for each of several bases,
// and powers of two. With strides, each side has one base and immediates, whatever the radices.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/layout/shared_access.h"

namespace tile {

struct Transfer;

// A barrier parts a round's stores from its loads, and its loads from the next round's stores. A
// load leaves its items as they were in the threads that its guard keeps out.
struct SharedRound {
  std::vector<SharedAccess> stores;
  std::vector<SharedAccess> loads;
};

struct SharedPlan {
  bool within_warp = false;  // Each warp keeps to its own equal part of the bytes.
  int64_t bytes = 0;
  ThreadSum store_base;  // In elements.
  ThreadSum load_base;
  std::vector<SharedRound> rounds;
  // For the first warp, in all rounds.
  int wavefronts = 0;
  int conflicts = 0;  // The wavefronts that bank conflicts add.

  int store_count() const;
  int load_count() const;
};

SharedPlan plan_shared(const Transfer& transfer, bool within_warp, int64_t budget_bytes);

}  // namespace tile
