#include "compiler/analysis/divisibility.h"

#include <algorithm>
#include <numeric>

#include "compiler/ir/query.h"

namespace tile {

using namespace ir;

// Every value starts at kLargest and only falls, so a loop's values settle on the best that holds.
Divisibility::Divisibility(const Kernel& kernel, const Assumptions& assumptions)
    : kernel_(kernel), assumptions_(assumptions) {
  do {
    changed_ = false;
    walk(const_cast<Region&>(kernel.body), [&](Op& op) { visit(op); });
  } while (changed_);
}

int Divisibility::of(const Value* value) const {
  if (value->type.is_tile() || !is_integer(value->type.element)) return 1;
  const auto found = known_.find(value);
  return found == known_.end() ? kLargest : found->second;
}

void Divisibility::lower_to(const Value* value, int multiple) {
  if (multiple >= of(value)) return;
  known_[value] = multiple;
  changed_ = true;
}

void Divisibility::visit(Op& op) {
  if (op.kind == OpKind::For) {
    lower_to(ForOp(op).index(), std::min(of(ForOp(op).start()), of(ForOp(op).step())));
  }
  for (size_t i = 0; i < op.results.size(); ++i) {
    if (op.kind == OpKind::If) {
      for (const Region& region : op.regions) lower_to(op.results[i], of(region.yields[i]));
    } else if (is_loop(op)) {
      const int multiple = std::min(of(LoopOp(op).initial()[i]), of(LoopOp(op).next()[i]));
      lower_to(LoopOp(op).carried()[i], multiple);
      lower_to(op.results[i], multiple);
    } else if (of(op.results[i]) > 1) {
      lower_to(op.results[i], op.kind == OpKind::Compute ? of_compute(op) : of_input(op));
    }
  }
  if (is_loop(op)) return;
  for (const Region& region : op.regions) {
    for (const Value* argument : region.arguments) lower_to(argument, 1);
  }
}

int Divisibility::of_input(const Op& op) const {
  if (op.kind == OpKind::Constant) {
    return static_cast<int>(std::gcd(op.get<Scalar>().bits, uint64_t{kLargest}));
  }
  if (op.kind == OpKind::Size && !assumptions_.size_multiples.empty()) {
    return assumptions_.size_multiples[size_number_of(op)];
  }
  if (op.kind != OpKind::Stride) return 1;
  const Buffer& buffer = kernel_.buffers[buffer_of(op)];
  const int element = byte_size(buffer.element);
  if (assumptions_.parameters.empty()) return element;
  const auto& remainders = assumptions_.parameters[buffer.parameter].stride_remainders;
  return remainders.empty() ? element : std::gcd(remainders[axis_of(op)], kWidestAccess);
}

int Divisibility::of_compute(const Op& op) const {
  const int left = of(op.operands.front());
  const int right = of(op.operands.back());
  const int64_t constant = constant_int(op.operands.back()).value_or(-1);
  switch (op.get<ScalarOp>()) {
    case ScalarOp::Add:
    case ScalarOp::Sub:
    case ScalarOp::Neg:
    case ScalarOp::Abs:
    case ScalarOp::Min:
    case ScalarOp::Max:
    case ScalarOp::Or:
    case ScalarOp::Xor:
    case ScalarOp::Rem:
    case ScalarOp::Convert:
      return std::min(left, right);
    case ScalarOp::Select:
      return std::min(of(op.operands[1]), right);
    case ScalarOp::And:
      return std::max(left, right);
    case ScalarOp::Mul:
      return left * right;
    case ScalarOp::Shl:
      return left << std::clamp<int64_t>(constant, 0, 7);
    case ScalarOp::Div:
      return constant > 0 && left % constant == 0 ? left / static_cast<int>(constant) : 1;
    default:
      return 1;
  }
}

}  // namespace tile
