// Accesses to shared memory: how items group into wide ones, and what they cost in the banks.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "compiler/layout/thread_sum.h"

namespace tile {

constexpr int kWidestSharedAccess = 16;  // Bytes.
constexpr int kBankRowBytes = 128;       // 32 banks of 4 bytes.

// Adjacent elements, from `offset` elements past the thread's base, aligned to their total size.
struct SharedAccess {
  int64_t offset;
  std::vector<int> items;
  Guard guard;
};

// The widest accesses that cover the items that are within the bounds. `items` names the entries
// of `address`, which counts elements from an aligned start.
std::vector<SharedAccess> group_accesses(const Index& address, const std::vector<Bound>& bounds,
                                         std::span<const int> items, int element_bytes);

// The lanes whose accesses of this size the hardware serves together.
int lanes_per_phase(int access_bytes);

// The passes through the banks that one access takes, when the first `lanes` lanes each access
// `width` elements at these element addresses.
int count_wavefronts(const PerLane<int64_t>& addresses, int lanes, int width, int element_bytes);

// The same without bank conflicts.
int least_wavefronts(int lanes, int access_bytes);

}  // namespace tile
