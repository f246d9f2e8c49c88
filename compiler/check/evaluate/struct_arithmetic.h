// Arithmetic on structs and tuples: by a struct's own operators, or member by member.
#pragma once

#include <string_view>
#include <vector>

#include "compiler/check/values/arithmetic.h"

namespace tile::check {

// Those of the operands' own files whose parameters are of the right kinds.
std::vector<Definition> operators_for(std::string_view spelling, const Operands& operands);

// As `apply`, but member by member on tuples and structs. A number may multiply or divide one.
Value apply_to_members(Emitter& out, ScalarOp op, const Operands& operands, std::string_view what);

}  // namespace tile::check
