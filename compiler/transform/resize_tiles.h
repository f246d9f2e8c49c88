// Gives a kernel other tile sizes than it was written with. An adjoint needs that: the forward
// pass's 128 x 256 tile with a depth of 64 makes its products 128 x 64, with a depth of 256.
//
// The kernel is normalized, and its tensors do not overlap.
#pragma once

#include "compiler/ir/ir.h"

namespace tile {

// Takes each iteration of a loop of several products in parts, until their results fit the
// registers. A tile of 128 keys becomes two of 64.
void shorten_iterations(ir::Kernel& kernel);

// Without products, a block of large matrices takes a few of their rows at a time.
void take_rows_in_turn(ir::Kernel& kernel);

// If the kernel is one product of loaded tiles, this gives it Kernel::candidates, as `auto` would.
void offer_product_tiles(ir::Kernel& kernel);

}  // namespace tile
