// The passes that take a checked kernel to one that lower/ can emit. pass_list.cpp orders them.
#pragma once

#include <functional>

#include "compiler/ir/ir.h"
#include "compiler/passes/target.h"

namespace tile {

struct PassContext {
  Target target;
  Assumptions assumptions;

  // Whether to lower as suits a CPU, rather than as for a GPU.
  bool for_cpu() const { return target.arch == nullptr; }
};

void run_passes(ir::Kernel& kernel, const PassContext& context);

// Drops what the host program checks, and makes assumed strides constants.
void specialize(ir::Kernel& kernel, const PassContext& context);
void remove_dead_code(ir::Kernel& kernel, const PassContext& context);
// Removes all that the roots do not depend on.
void keep_only(ir::Kernel& kernel, const std::function<bool(const ir::Op&)>& is_root);
// Makes loops that wait leave once an `assert` has failed.
void end_polling(ir::Kernel& kernel, const PassContext& context);
// Starts the tile of an unaligned row a little earlier, where whole vectors do.
void align_rows(ir::Kernel& kernel, const PassContext& context);
// Spreads tiles too large for a block over a cluster, or takes them a part at a time in loops.
void split_large_tiles(ir::Kernel& kernel, const PassContext& context);
// Finds each access's widest instruction, and the bounds that need no check.
void plan_accesses(ir::Kernel& kernel, const PassContext& context);
// Picks the axis of the grid along which consecutive blocks lie.
void order_blocks(ir::Kernel& kernel, const PassContext& context);
void choose_threads(ir::Kernel& kernel, const PassContext& context);
// Refuses a kernel that would take minutes and gigabytes to lower.
void limit_code_size(ir::Kernel& kernel, const PassContext& context);
// Gives each use of a tile that is cheap to compute its own copy, which can take any layout.
void rematerialize(ir::Kernel& kernel, const PassContext& context);
// Gives every tile a layout, and makes every change of layout an Exchange.
void infer_layouts(ir::Kernel& kernel, const PassContext& context);
// Sizes the scratch of reductions, and of values that one thread hands to the others.
void plan_sharing(ir::Kernel& kernel, const PassContext& context);
void allocate_shared(ir::Kernel& kernel, const PassContext& context);
void place_barriers(ir::Kernel& kernel, const PassContext& context);
void limit_registers(ir::Kernel& kernel, const PassContext& context);

}  // namespace tile
