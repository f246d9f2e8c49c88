// Starts loads early, so that their wait for memory overlaps other work.
#pragma once

#include <set>

#include "compiler/ir/ir.h"

namespace tile {

// If arithmetic alone gives the address of a load in a For's body, makes the loop load it an
// iteration ahead and carry it. Nothing may write its tensor. The load also runs for the iteration
// after the last, which is safe since it tests its bounds.
bool load_ahead(ir::Kernel& kernel, ir::Region& region, ir::Position loop, ir::Position load);

// Moves the loads of those buffers, which nothing writes, above the reductions before them.
void hoist_loads(ir::Kernel& kernel, const std::set<int>& buffers);

// In a loop over the grid, what an iteration loads before its first reduction is loaded an
// iteration ahead. Such a kernel has too few blocks to cover each other's waits. Its tensors do not
// overlap.
void prefetch_loads(ir::Kernel& kernel);

}  // namespace tile
