// Plans a reduction, for any layout of its operand.
#pragma once

#include "compiler/ir/scheduled.h"

namespace tile {

// The last of the plan's offsets is the size of its scratch.
ir::ReductionPlan plan_reduction(const ir::Op& reduce, const Layout& layout, int cluster);

// Of a Reduce whose function is one builtin operation on one tile.
std::optional<ScalarOp> simple_combiner(const ir::Op& reduce);
std::optional<Scalar> identity_of(const ir::Op& reduce);

}  // namespace tile
