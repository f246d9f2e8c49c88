// On a GPU, `rsqrt` is `fast_rsqrt` with three more instructions, which scale a subnormal operand.
//
//   rsqrt(x + 0.01)
//
// needs none of them. A sum that is far smaller than one of its terms has cancelled, and is then a
// multiple of that term's last bit: zero, or a normal number.
#include <algorithm>
#include <cmath>

#include "compiler/analysis/affine.h"
#include "compiler/ir/query.h"
#include "compiler/schedule/passes.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

// An `fma` may cancel it down to the last of its product's 48 bits, which must still be normal.
constexpr double kLeastTerm = 0x1p-76;

const Value* without_moves(const Value* value) {
  while (value->definition && keeps_ends(*value->definition)) value = source_of(*value->definition);
  return value;
}

double constant_or_zero(const Value* value) {
  const auto known = constant_of(without_moves(value));
  return known ? known->as_double() : 0;
}

// Whether it is at least kLeastTerm, or NaN: a constant, with only squares added to it.
bool is_well_above_zero(const Value* value) {
  for (value = without_moves(value); is_computed_by(value, Fma);
       value = without_moves(value->definition->operands[2])) {
    if (value->definition->operands[0] != value->definition->operands[1]) return false;
  }
  return constant_or_zero(value) >= kLeastTerm;
}

bool is_never_subnormal(const Value* value) {
  value = without_moves(value);
  const auto is_large = [](const Value* term) {
    return std::abs(constant_or_zero(term)) >= kLeastTerm;
  };
  if (is_computed_by(value, Add) || is_computed_by(value, Sub))
    return std::ranges::any_of(value->definition->operands, is_large);
  if (is_computed_by(value, Max))
    return std::ranges::any_of(value->definition->operands, is_well_above_zero);
  return is_well_above_zero(value) ||
         (is_computed_by(value, Fma) && is_large(value->definition->operands[2]));
}

}  // namespace

void drop_subnormal_tests(ScheduledKernel& kernel, const PassContext& /*context*/) {
  walk(kernel.body, [](Op& op) {
    if (computes(op, Rsqrt) && op.result()->type.element == ScalarType::F32 &&
        is_never_subnormal(source_of(op)))
      op.attribute = FastRsqrt;
  });
}

}  // namespace tile
