// Plans a reduction, for any layout of its operand.
#pragma once

#include "compiler/ir/scheduled.h"

namespace tile {

// The last of the plan's offsets is the size of its scratch.
ir::ReductionPlan plan_reduction(const ir::Op& reduce, const Layout& layout, int cluster);

}  // namespace tile
