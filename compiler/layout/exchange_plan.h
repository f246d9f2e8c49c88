// Plans the movement of a tile's elements between two layouts.
#pragma once

#include <cstdint>

#include "compiler/layout/layout.h"

namespace tile {

// Roughly the clocks that a multiprocessor spends on the whole block's exchange, counting one for
// each shared-memory wavefront or shuffle; 0 when no element leaves its thread. Quick enough for
// layout inference to call many times.
int64_t estimate_exchange(const Layout& from, const Layout& to, const Shape& shape,
                          int element_bytes, int block_threads);

}  // namespace tile
