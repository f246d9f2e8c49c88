// Decides how each op that moves elements between threads does so.
//
// An Exchange, Reshape, Slice or Flip may have any layouts on its two sides. A Gather's result has
// its indices' layout. All of a Scan's tiles have one layout, and so have all of a Scatter's
// operands, while its result may have any.
#pragma once

#include "compiler/layout/layout.h"

namespace tile {

// For layout inference: what scanning a tile of this layout costs, in estimate_exchange's units.
int64_t estimate_scan(const Layout& layout, const Shape& shape, int axis, int element_bytes,
                      int block_threads);

}  // namespace tile
