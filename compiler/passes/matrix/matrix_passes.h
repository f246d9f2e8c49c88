// The passes that put `matmul` on the tensor cores and keep them fed, in the order that they run.
#pragma once

#include "compiler/passes/passes.h"

namespace tile {

// Picks each product's instruction and the block's threads. Without one, it becomes a loop.
void plan_products(ir::Kernel& kernel, const PassContext& context);
// Puts operands in shared memory, fetching those that are windows ahead of their use.
void stage_operands(ir::Kernel& kernel, const PassContext& context);
// Hands the stores of accumulators to the copy engine.
void send_results(ir::Kernel& kernel, const PassContext& context);
// Orders blocks for the L2 cache, pairs those that fetch the same, and keeps them persistent.
void map_blocks(ir::Kernel& kernel, const PassContext& context);
// Lets a loop's last product run during the next iteration's other work.
void overlap_products(ir::Kernel& kernel, const PassContext& context);
// Gives the rings the shared memory that is left.
void size_rings(ir::Kernel& kernel, const PassContext& context);
// Moves each cp.async fetch some iterations ahead.
void prefetch_loops(ir::Kernel& kernel, const PassContext& context);

}  // namespace tile
