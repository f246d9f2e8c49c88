// Values that a loop only accumulates, so that its iterations can be taken in any groups.
#pragma once

#include "compiler/ir/query.h"

namespace tile {

// For each value that the loop carries, Add, Min or Max. Nothing if any is used in another way.
std::optional<std::vector<ScalarOp>> accumulations_of(const ir::Kernel& kernel, const ir::Op& loop);

// The identity element of Add, Min or Max.
Scalar neutral_of(ScalarOp op, ScalarType type);

}  // namespace tile
