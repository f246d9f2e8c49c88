#pragma once

#include "compiler/analysis/backward_slice.h"

namespace tile {

// What the roots depend on, through memory too. Each buffer that the slice reads is added to
// `read`, and `is_root` should take the writes to those.
BackwardSlice slice_through_memory(const ir::Region& body, std::set<int>& read,
                                   const std::function<bool(const ir::Op&)>& is_root);

}  // namespace tile
