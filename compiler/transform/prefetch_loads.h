// Starts loads early, so that their wait for memory overlaps a reduction's wait for other threads.
// The kernel's tensors do not overlap.
#pragma once

#include <set>

#include "compiler/ir/ir.h"

namespace tile {

// Moves the loads of those buffers, which nothing writes, above the reductions before them.
void hoist_loads(ir::Kernel& kernel, const std::set<int>& buffers);

// In a loop over the grid, what an iteration loads before its first reduction is loaded an
// iteration ahead. Such a kernel has too few blocks to cover each other's waits.
void prefetch_loads(ir::Kernel& kernel);

}  // namespace tile
