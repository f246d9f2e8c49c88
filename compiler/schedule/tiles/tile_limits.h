// How large a tile can be, in elements.
#pragma once

#include <cstdint>

namespace tile {

// For a tile that is held whole. Both are past what fits in registers: the rest spills.
constexpr int64_t kMaxWholeTile = 128 * 1024;
constexpr int64_t kMaxItems = 1024;
// For one that is taken a part at a time.
constexpr int64_t kMaxSplitTile = 4 * 1024 * 1024;
// On a CPU, tiles up to this size belong to one thread, which needs no fibers.
constexpr int64_t kMaxItemsOnCpu = 128;

}  // namespace tile
