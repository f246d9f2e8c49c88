// Shares a kernel's long loops out between blocks, where it has too few blocks to fill a GPU.
//
//   for k in 0..n: acc += f(k)        launch 1, in each part p:
//   store(c, g(acc))                    for k in p's share: acc += f(k)
//                                       store(partial[p], acc)
//                                     launch 2: store(c, g(partial[0] + partial[1] + ...))
//
// That is split-K for a product. The parts are added in order, so the result depends only on their
// number. A loop whose iterations only store to separate elements is shared out in the last launch.
#pragma once

#include "compiler/ir/ir.h"

namespace tile {

// An outermost loop, and those inside it that do all of its work.
using LoopNest = std::vector<const ir::Op*>;

// The kernel is normalized, and its tensors do not overlap. The host can count their iterations.
std::vector<LoopNest> splittable_nests(const ir::Kernel& kernel);

struct SplitKernel {
  // Each takes the kernel's parameters, and then a tensor [parts, blocks, ...] for each of the
  // partial results. `parts` and `blocks` are two more sizes.
  std::vector<std::shared_ptr<const ir::Kernel>> launches;
  std::vector<ir::Type> partial_results;
};
SplitKernel split_loops(const ir::Kernel& kernel);

}  // namespace tile
