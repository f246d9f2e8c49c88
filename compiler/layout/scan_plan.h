// Plans a scan as one level for each digit of its axis, from the least significant.
//
// `items(2) * threads(64) * items(4)` has four levels: 4 items in a thread, 32 lanes by shuffles,
// 2 warps through shared memory, and 2 items again. Going up, each level scans the totals of the
// one below. Coming down, what lies before a group is combined into it from the left, so the
// function need not commute. Excess only ever follows the elements, so it needs no identity either.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/layout/thread_sum.h"

namespace tile {

struct ScanLevel {
  enum class Kind : uint8_t { Items, Lanes, Shared };
  Kind kind;
  int64_t size;    // The last warp may lack the last of a level's lanes.
  int64_t stride;  // Of the item or thread number.
  int64_t totals;  // How many each thread has from the level below.

  // Of a Shared level, where total g goes to slot (g * size + digit) * rows + row.
  ThreadSum row;
  int64_t rows = 1;
  ThreadSum duplicate;  // Zero in one of the threads that have the same totals.

  int64_t slots() const { return kind == Kind::Shared ? totals * size * rows : 0; }
};

std::vector<ScanLevel> plan_scan(const Layout& layout, const Shape& shape, int axis,
                                 int block_threads);

}  // namespace tile
