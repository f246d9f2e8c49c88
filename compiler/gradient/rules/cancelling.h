// Softmax subtracts a maximum that no result depends on. Its gradient is zero, but would take two
// more reductions to compute.
#pragma once

#include "compiler/ir/ir.h"

namespace tile::gradient {

// Whether nothing that the region writes or yields follows the level. It is used from `first` on,
// there under each of its names.
bool cancels(const ir::Region& region, ir::Position first, const ir::Values& names);

// Detaches each `min` or `max` that provably cancels out.
void detach_cancelling(ir::Kernel& kernel);

}  // namespace tile::gradient
