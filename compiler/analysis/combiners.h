// What is known of the function of a Reduce or a Scan.
#pragma once

#include "compiler/ir/ir.h"

namespace tile {

// If it is one builtin operation on one tile.
std::optional<ScalarOp> simple_combiner(const ir::Op& combination);
// Each operation that has one also commutes.
std::optional<Scalar> identity_of(const ir::Op& combination);

}  // namespace tile
