#include "compiler/analysis/launch_values.h"

#include "compiler/analysis/host_values.h"
#include "compiler/ir/nesting.h"
#include "compiler/ir/rows.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

// The operand that is the result, or null.
Value* identity_of(ScalarOp op, const Values& operands) {
  Value* left = operands.front();
  Value* right = operands.back();
  if (op == Select) {
    if (const auto holds = constant_int(left)) return *holds != 0 ? operands[1] : right;
    return operands[1] == right ? right : nullptr;
  }
  if (is_float(left->type.element)) return nullptr;
  const bool is_bool = left->type.element == ScalarType::Bool;
  for (const auto& [known, other] : {std::pair(right, left), std::pair(left, right)}) {
    const auto number = constant_int(known);
    if (number == 0 && (op == Add || op == Or || (op == Sub && known == right))) return other;
    if (number == 0 && (op == Mul || op == And)) return known;
    if (number == 1 && (op == Mul || (op == Div && known == right))) return other;
    if (number == 1 && is_bool && (op == And || op == Or)) return op == And ? other : known;
  }
  return nullptr;
}

}  // namespace

Value* LaunchValues::find_or_add(const Key& key, const Attribute& attribute) {
  Value*& value = known_[key];
  if (value == nullptr) {
    const auto& [kind, type, number, operands] = key;
    value = Builder(scratch_, scratch_.body).value(kind, operands, {type}, attribute);
  }
  return value;
}

Value* LaunchValues::constant(Scalar value) {
  return find_or_add({OpKind::Constant, value.type, value.bits, {}}, value);
}

Value* LaunchValues::input(const Op& op) {
  uint64_t number = 0;
  if (const auto* index = std::get_if<int>(&op.attribute)) number = *index;
  if (const auto* axes = std::get_if<Axes>(&op.attribute))
    number = static_cast<uint64_t>(axes->front()) << 32 | axes->back();
  return find_or_add({op.kind, op.result()->type.element, number, {}}, op.attribute);
}

Value* LaunchValues::compute(ScalarOp op, ScalarType type, Values operands) {
  std::vector<Scalar> constants;
  for (const Value* operand : operands) {
    if (const auto known = constant_of(operand)) constants.push_back(*known);
  }
  if (constants.size() == operands.size()) return constant(evaluate(op, type, constants));
  if (Value* same = identity_of(op, operands)) return same;
  return find_or_add({OpKind::Compute, type, static_cast<uint64_t>(op), std::move(operands)}, op);
}

Value* LaunchValues::operator()(ScalarOp op, const Values& operands) {
  const ScalarType type = operands[op == Select ? 1 : 0]->type.element;
  return compute(op, is_comparison(op) ? ScalarType::Bool : type, operands);
}

Value* LaunchValues::convert(Value* value, ScalarType type) {
  return value->type.element == type ? value : compute(Convert, type, {value});
}

Value* LaunchValues::last_position(int64_t length, ScalarType index_type) {
  if (!is_row_length(length)) return integer(ScalarType::I64, length - 1);
  const int size = size_of_row(length);
  Value* extent = find_or_add({OpKind::Size, index_type, static_cast<uint64_t>(size), {}}, size);
  return (*this)(Sub, {convert(extent, ScalarType::I64), integer(ScalarType::I64, 1)});
}

void LaunchValues::require(Kernel& kernel, const Value* condition, Span span, std::string message) {
  if (constant_int(condition) == 1 || copies_.contains(condition)) return;
  Region added;
  Builder out(kernel, added, span);
  out.add(OpKind::Require, {copy_for_host(out, condition, copies_)}, {}, std::move(message));
  for (Op& op : added.ops) {
    op.span = span;
    for (Value* result : op.results) result->level = Level::Launch;
  }
  kernel.body.ops.splice(kernel.body.ops.end(), added.ops);
}

}  // namespace tile
