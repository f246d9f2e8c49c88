// Where the gradient goes when several elements are the minimum or the maximum. These change what
// is written only in a kernel that is checked for its adjoint, and there they keep the value.
#pragma once

#include "compiler/check/builtins/builtin.h"

namespace tile::check {

// The result of `reduce` on an array, whose equal elements share the gradient as a tile's do. Pair
// by pair, the last one would get half of it.
Value with_ties_shared(const Call& reduce, const std::vector<Value>& elements, const Value& result);

// Makes a `scan` take the later of two equal elements, as PyTorch's `cummax` and `cummin` do.
void prefer_later_ties(Call& scan);

}  // namespace tile::check
