#include "compiler/ir/builder.h"

#include "compiler/ir/query.h"

namespace tile::ir {

Builder::Builder(Kernel& kernel, Region& region, Span span)
    : kernel_(&kernel), region_(&region), span_(span) {}

Builder::Builder(Kernel& kernel, Region& region, Position position)
    : kernel_(&kernel), region_(&region), position_(position) {
  if (position != region.ops.end()) span_ = position->span;
}

Op& Builder::add(OpKind kind, Values operands, const std::vector<Type>& results,
                 Attribute attribute) {
  Op& op = *region_->ops.emplace(position_.value_or(region_->ops.end()));
  op.kind = kind;
  op.span = span_;
  op.operands = std::move(operands);
  op.attribute = std::move(attribute);
  for (const Type& type : results) {
    op.results.push_back(kernel_->new_value(type));
    op.results.back()->definition = &op;
  }
  return op;
}

Value* Builder::value(OpKind kind, Values operands, Type result, Attribute attribute) {
  return add(kind, std::move(operands), {std::move(result)}, std::move(attribute)).result();
}

void Builder::splice(std::list<Op>& ops) {
  region_->ops.splice(position_.value_or(region_->ops.end()), ops);
}

Value* Builder::constant(Scalar scalar) {
  Value* result = value(OpKind::Constant, {}, {scalar.type}, scalar);
  result->level = Level::Launch;
  return result;
}

Value* Builder::integer(ScalarType type, int64_t value) {
  return constant(Scalar::from_int(type, value));
}

Value* Builder::boolean(bool value) { return constant(Scalar::from_bool(value)); }

Value* Builder::compute(ScalarOp op, Values operands) {
  const ScalarType result =
      is_comparison(op) ? ScalarType::Bool : operands[op == ScalarOp::Select ? 1 : 0]->type.element;
  return compute(op, result, std::move(operands));
}

Value* Builder::convert(Value* value, ScalarType type) {
  return value->type.element == type ? value : compute(ScalarOp::Convert, type, {value});
}

Value* Builder::compute(ScalarOp op, ScalarType result, Values operands) {
  Type type{result};
  std::vector<Scalar> constants;
  for (const Value* operand : operands) {
    if (operand->type.is_tile()) type.shape = operand->type.shape;
    if (const auto scalar = constant_of(operand)) constants.push_back(*scalar);
  }
  if (constants.size() == operands.size()) return constant(evaluate(op, result, constants));
  return value(OpKind::Compute, std::move(operands), std::move(type), op);
}

}  // namespace tile::ir
