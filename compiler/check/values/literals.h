#pragma once

#include "compiler/check/values/number.h"

namespace tile::check {

// The op on literals, exactly for integers and in f64 for floats. Nothing if an operand has a type,
// or if the result depends on one.
std::optional<Number> fold_literals(ScalarOp op, const Numbers& operands, Span span);

}  // namespace tile::check
