// The derivatives of scalar ops, for forward mode.
#pragma once

#include "compiler/ir/builder.h"

namespace tile::gradient {

using namespace ir;

// The term of the result's tangent that comes from `t`, the tangent of one operand. It is a scalar
// if all that it depends on is. The operands have been widened.
//
// A zero tangent or slope gives zero even if the other is infinite or NaN, as in an adjoint.
Value* push_forward(Builder& out, ScalarOp op, const Values& operands, size_t operand, Value* t);

// With each float in its wide type.
Values widened(const Builder& out, Values operands);

// A product for the tensor cores: `a` and `b` are rounded to `type`, or to bf16 if that has 8 bits.
Value* add_product(Builder& out, Value* a, Value* b, Value* sum, ScalarType type,
                   const Product& how);

}  // namespace tile::gradient
