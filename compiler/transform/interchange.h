// Gives atomic adds a kernel of their own, in which each block owns the elements that it adds to.
// What many blocks would have added becomes one block's loop.
//
//   block (i, j): for k: y[i, k] += a[i, j] b[j, k]     becomes     block (i, k): for j: ...
//   thread i: y[i - 1] += f(i); y[i + 1] += g(i)        becomes     y[i] += f(i + 1) + g(i - 1)
//
// A product that a loop adds to one place can come along as a guest, if it is among the buffers.
// Its add stays atomic.
//
// analysis/ownership.h finds the new grid. The kernel is normalized, and its tensors do not
// overlap.
#pragma once

#include <set>

#include "compiler/ir/ir.h"

namespace tile {

// The sets of summed buffers that would gain from one such kernel each. Those in a set are the sums
// of products that share their work, as the gradients of attention's keys and values do.
std::vector<std::set<int>> worth_interchanging(const ir::Kernel& kernel,
                                               const std::set<int>& buffers);

// What stands for a[i, j] above may be costly, and no iteration should repeat that. This writes
// such values to tapes, and gives their buffers.
std::set<int> tape_costly_operands(ir::Kernel& kernel, const std::set<int>& summed);

// For speed, it must save work. For a fixed order, it must leave no two adds that can meet.
enum class InterchangeFor : uint8_t { Speed, Order };

// The kernel for just the adds to those buffers, if there is one. It reads the tapes, which the
// given kernel must write first.
std::optional<ir::Kernel> interchange(const ir::Kernel& kernel, const std::set<int>& summed,
                                      const std::set<int>& tapes, InterchangeFor aim);

}  // namespace tile
