#include "compiler/analysis/loop_range.h"

#include "compiler/ir/query.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

const Value* unconverted(const Value* value) {
  return is_computed_by(value, Convert) ? source_of(*value->definition) : value;
}

// The other operand, if the value is that op with that constant; or else null.
const Value* without(const Value* value, ScalarOp op, int64_t constant) {
  const bool matches = value != nullptr && is_computed_by(value, op) &&
                       constant_int(value->definition->operands[1]) == constant;
  return matches ? value->definition->operands[0] : nullptr;
}

}  // namespace

// It undoes the two forms that transform/normalize writes for a known step.
std::optional<LoopRange> range_behind(const Value* count) {
  const Value* quotient = unconverted(count);
  if (!is_computed_by(quotient, Div) || byte_size(quotient->type.element) < 4) return std::nullopt;
  const int64_t step = constant_int(quotient->definition->operands[1]).value_or(0);
  const Value* padded = without(source_of(*quotient->definition), Add, step - 1);
  if (step <= 0 || padded == nullptr) return std::nullopt;
  const Value* distance = without(unconverted(padded), Max, 0);
  if (distance == nullptr || byte_size(distance->type.element) > byte_size(padded->type.element))
    return std::nullopt;
  if (!is_computed_by(distance, Sub) || distance->type.element != ScalarType::I64)
    return LoopRange{nullptr, distance, step};
  return LoopRange{distance->definition->operands[1], distance->definition->operands[0], step};
}

}  // namespace tile
