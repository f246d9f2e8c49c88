// Gives an adjoint another grid, so that a sum which many blocks would add to is one block's loop.
#pragma once

#include <set>

#include "compiler/ir/writer.h"

namespace tile::gradient {

using namespace ir;

// Where all blocks add to the same elements, as to a weight's gradient, starts only enough blocks
// to fill the device. Each takes many of the user's in turn, and adds once.
void share_grid(Kernel& kernel);

// A kernel for just the gradient of a product's operand, if that is as simple as
//
//   block (i, j): for k: d_a[i, k] += d_c[i, j] b[k, j]'
//
// It has the loop and that axis of the grid exchanged:  block (i, k): for j: ...
// It may read the `kept` buffers, which the kernel writes.
std::optional<Kernel> with_loop_over_blocks(const Kernel& kernel, int gradient,
                                            const std::set<int>& kept);

// Where math follows the product, what stands for d_c above takes the forward loop to compute. This
// stores such tiles in new parameters, one tile for each block, and gives their buffers.
std::set<int> keep_costly_operands(Kernel& kernel);

}  // namespace tile::gradient
