// Exchanges a loop with an axis of the grid, so that a sum which many blocks would add to is one
// block's loop.
//
//   block (i, j): for k: y[i, k] += a[i, j] b[j, k]     becomes     block (i, k): for j: ...
//
// The kernel is normalized, and its tensors do not overlap.
#pragma once

#include <set>

#include "compiler/ir/ir.h"

namespace tile {

// A kernel for just the adds to that buffer, if they are as simple as above. It may read the `kept`
// buffers, which the given kernel writes.
std::optional<ir::Kernel> interchange(const ir::Kernel& kernel, int summed,
                                      const std::set<int>& kept);

// What stands for a[i, j] above may take a loop to compute, which no iteration should repeat. This
// stores such tiles in new parameters, one tile for each block, and gives their buffers.
std::set<int> keep_costly_operands(ir::Kernel& kernel);

}  // namespace tile
