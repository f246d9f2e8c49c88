// What may have run just before a kernel in the same call, and may not have ended when it starts.
#pragma once

#include <set>

#include "compiler/ir/ir.h"

namespace tile {

struct EarlierLaunches {
  bool any = false;
  std::set<int> written = {};  // The kernel's parameters that they may write.
};

// For each of Kernel::launched, given those before the pipeline itself.
std::vector<EarlierLaunches> earlier_launches_in(const ir::Kernel& pipeline,
                                                 const EarlierLaunches& outer);

}  // namespace tile
