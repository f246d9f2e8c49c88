// Gives a region a variable, in SSA form: each branch and loop that changes it yields it.
#pragma once

#include "compiler/ir/builder.h"

namespace tile {

// `step` gives the variable's next value at each op that `changes` it, with a builder after that
// op. The result is its value at the region's end.
ir::Value* thread_state(
    ir::Kernel& kernel, ir::Region& region, ir::Value* initial,
    const std::function<bool(const ir::Op&)>& changes,
    const std::function<ir::Value*(const ir::Builder&, const ir::Op&, ir::Value* state)>& step);

}  // namespace tile
