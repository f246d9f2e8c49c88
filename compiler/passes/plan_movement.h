// Decides how each op that moves elements between threads does so.
#pragma once

#include <string>

#include "compiler/ir/ir.h"
#include "compiler/passes/target.h"

namespace tile {

// Sets `plan` and `scratch` (all but its offset) on each Exchange, Reshape, Slice, Flip, Extract,
// Gather, Scatter and Scan. Every tile has a layout by now, and kernel.threads is set. The first
// four may have any layouts on their two sides. A Gather's result has its indices' layout; all of a
// Scan's tiles have one layout, and so have all of a Scatter's operands, while its result may have
// any.
void plan_movement(ir::Kernel& kernel, const Target& target);

// For --explain: the route, its instruction count and its bank conflicts, in one line. Empty if the
// op only renames registers that were never meant to move, as a Reshape that relabels.
std::string describe_movement(const ir::Op& op);

// For layout inference: what scanning a tile of this layout costs, in estimate_exchange's units.
int64_t estimate_scan(const Layout& layout, const Shape& shape, int axis, int element_bytes,
                      int block_threads);

}  // namespace tile
