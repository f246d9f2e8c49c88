// Elementwise operations, with implicit conversions, broadcasting and folding.
#pragma once

#include <functional>

#include "compiler/check/values/emitter.h"

namespace tile::check {

// It folds when every operand is known and simplifies nothing else, which uniformity relies on.
Number compute(Emitter& out, ScalarOp op, Numbers operands);

// For addresses and sizes, where adding a known 0 should leave no trace.
Number offset_by(Emitter& out, const Number& base, const Number& step);
// `a && b` of bools, which leaves out a known `true`.
Number both(Emitter& out, const Number& a, const Number& b);

// Applies `each` to scalars and tiles, or to the elements of arrays in turn. An error marks every
// operand with its type. `what` is "`+`" or the like.
Value elementwise(Emitter& out, const Operands& operands, std::string_view what,
                  const std::function<Number(Numbers)>& each);
Value apply(Emitter& out, ScalarOp op, const Operands& operands, std::string_view what);

// Says what each operand is, where that is somewhere else than the error.
void mark_operands(const Emitter& out, CompileError& failure, const Operands& operands);

}  // namespace tile::check
