#include "compiler/analysis/host_values.h"

#include <unordered_set>

#include "compiler/ir/op_table.h"

namespace tile {

using namespace ir;

bool host_can_compute(const Value* value) {
  std::unordered_set<const Value*> seen{value};
  for (std::vector pending{value}; !pending.empty();) {
    const Op* op = pending.back()->definition;
    pending.pop_back();
    if (op == nullptr || (!has_trait(*op, kLaunchInput) && op->kind != OpKind::Compute))
      return false;
    for (const Value* operand : op->operands) {
      if (seen.insert(operand).second) pending.push_back(operand);
    }
  }
  return true;
}

Value* copy_for_host(Builder& out, const Value* value, ValueMap& copies) {
  if (copies.contains(value)) return copies.at(value);
  for (const Value* operand : value->definition->operands) copy_for_host(out, operand, copies);
  return out.copy(*value->definition, copies).result();
}

Value* HostValues::input(OpKind kind, ScalarType type, Attribute attribute) const {
  if (!known_) return out_.value(kind, {}, {type}, std::move(attribute));
  Value result{{type}};
  return out_.constant(
      known_({.kind = kind, .results = {&result}, .attribute = std::move(attribute)}));
}

Value* HostValues::operator()(const Value* value) {
  if (copies_.contains(value)) return copies_.at(value);
  const Op& op = *value->definition;
  const ScalarType type = value->type.element;
  if (op.kind == OpKind::Constant) return copies_[value] = out_.constant(op.get<Scalar>());
  if (op.kind != OpKind::Compute) return copies_[value] = input(op.kind, type, op.attribute);
  std::vector<Scalar> constants;
  for (const Value* operand : op.operands) {
    if (const auto constant = constant_of((*this)(operand))) constants.push_back(*constant);
  }
  if (constants.size() < op.operands.size()) return out_.copy(op, copies_).result();
  return copies_[value] = out_.constant(evaluate(op.get<ScalarOp>(), type, constants));
}

}  // namespace tile
