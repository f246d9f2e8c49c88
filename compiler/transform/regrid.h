// Gives a kernel another grid, with a loop over the blocks that it had.
#pragma once

#include "compiler/ir/builder.h"

namespace tile {

bool is_declaration(const ir::Op& op);
// Whether nothing in the kernel can tell which block or thread does its work: it has no per-thread
// code, shared tensor or report.
bool has_interchangeable_blocks(const ir::Kernel& kernel);

// Moves a block's work to the builder's place, with `indices` for its place in the old grid.
void place_work(const ir::Builder& out, ir::Region& work, const ir::Values& indices);

// Takes the work and the grid out of a normalized kernel. The caller adds a new grid.
struct Regridder {
  explicit Regridder(ir::Kernel& kernel);

  ir::Value* number(int value) const { return out.number(out.kernel().index_type, value); }
  // Puts the work back in a loop, for each index of which `indices` gives a place in the old grid.
  void finish(const ir::Values& bounds, const std::function<ir::Values(ir::Value*)>& indices);

  ir::Builder out;
  ir::Region work;
  ir::Values extents;
};

// Where all blocks add to the same elements, as to a weight's gradient, starts only enough blocks
// to fill the device. Each takes many of the user's in turn, and adds once.
void make_persistent(ir::Kernel& kernel);

}  // namespace tile
