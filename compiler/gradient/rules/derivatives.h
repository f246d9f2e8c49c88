// The derivatives of scalar ops.
#pragma once

#include "compiler/ir/builder.h"

namespace tile::gradient {

using namespace ir;

// What one operand gets of the gradient `g` of an op on floats. The operands have been widened.
// Null if the op is constant in it, steps aside.
//
// With `masked`, a zero in g gives zero even where the derivative is infinite or NaN: the element
// may be one that a `where` did not choose, or that lies outside its tensor.
Value* pull_back(Builder& out, ScalarOp op, const Values& operands, size_t operand, Value* g,
                 bool masked);

// Whether the op makes its result of bits or of an integer, through which no gradient can pass.
bool takes_bits(const Op& op);

// The function of a reduction or a scan, if it is one op.
std::optional<ScalarOp> combining_op(const Op& combiner);

}  // namespace tile::gradient
