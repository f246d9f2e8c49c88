// `x[-1]` is the last element in NumPy, and here would be outside the tensor.
#pragma once

#include "compiler/check/evaluate/scope.h"
#include "compiler/check/values/indexing.h"

namespace tile::check {

// Throws at an index or a slice's bound that is written as a negative number. One that is
// computed, as in `x[i - 1]`, and a window's origin may be negative.
void check_negative_indices(const Emitter& out, const Scope& scope, const ast::Index& node,
                            const Operand& base, const Subscripts& subscripts);

}  // namespace tile::check
