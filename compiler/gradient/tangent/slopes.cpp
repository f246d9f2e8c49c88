#include "compiler/gradient/tangent/slopes.h"

#include "compiler/gradient/rules/derivatives.h"

namespace tile::gradient {

using enum ScalarOp;

// An elementwise op has a diagonal Jacobian, which is its own transpose.
Value* push_forward(Builder& out, ScalarOp op, const Values& operands, size_t operand, Value* t) {
  Value* term = pull_back(out, op, operands, operand, t, false);
  if (op == Select || op == Min || op == Max || op == Abs) return term;
  Value* slope = pull_back(out, op, operands, operand, out.number_like(t, 1), false);
  if (is_finite_constant(slope) && constant_of(slope)->as_double() != 0) return term;
  // Only a NaN is replaced. Choosing zero wherever a factor is zero would give the same values, but
  // lose their derivatives: that factor's own need not be zero.
  Value* is_number = out(Eq, {term, term});
  Value* has_no_zero = out(And, {out.is_nonzero(t), out.is_nonzero(slope)});
  return out.where(out(Or, {is_number, has_no_zero}), term);
}

Values widened(const Builder& out, Values operands) {
  for (Value*& operand : operands) {
    if (is_float(operand->type.element)) operand = out.widen(operand);
  }
  return operands;
}

Value* add_product(Builder& out, Value* a, Value* b, Value* sum, ScalarType type,
                   const Product& how) {
  if (is_float8(type)) type = ScalarType::BF16;
  return out.value(OpKind::Matmul, {out.convert(a, type), out.convert(b, type), sum}, sum->type,
                   how);
}

}  // namespace tile::gradient
