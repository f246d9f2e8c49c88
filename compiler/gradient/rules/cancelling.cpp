#include "compiler/gradient/rules/cancelling.h"

#include <algorithm>
#include <cmath>

#include "compiler/gradient/rules/derivatives.h"

namespace tile::gradient {
namespace {

using enum ScalarOp;

// Adding d to the maximum adds `shift` * d to a value, or multiplies it by exp(`scale` * d).
struct Response {
  int shift = 0;
  int scale = 0;

  bool operator==(const Response&) const = default;
};

std::optional<Response> through(ScalarOp op, Response a, Response b) {
  const bool only_shifts = a.scale == 0 && b.scale == 0;
  const bool only_scales = a.shift == 0 && b.shift == 0;
  if (op == Add || op == Sub) {
    if (only_shifts) return Response{.shift = op == Add ? a.shift + b.shift : a.shift - b.shift};
    if (a == b) return a;
  }
  if (op == Neg) return Response{-a.shift, a.scale};
  if (op == Convert) return a;
  if ((op == Exp || op == FastExp) && only_shifts) return Response{.scale = a.shift};
  if (op == Log && only_scales) return Response{.shift = a.scale};
  if (op == Mul && only_scales) return Response{.scale = a.scale + b.scale};
  if ((op == Div || op == FastDiv) && only_scales) return Response{.scale = a.scale - b.scale};
  return std::nullopt;
}

// Nothing if the op is none of those that are understood.
std::optional<Response> through(const Op& op, Response a, Response b) {
  constexpr int kLargest = 1 << 16;
  if (op.results.size() != 1 || !is_float(op.result()->type.element) ||
      std::abs(a.shift + a.scale) > kLargest || std::abs(b.shift + b.scale) > kLargest)
    return std::nullopt;
  switch (op.kind) {
    case OpKind::Compute:
      return through(op.get<ScalarOp>(), a, b);
    case OpKind::Splat:
    case OpKind::Broadcast:
    case OpKind::Reshape:
      return a;
    case OpKind::Reduce:
      return combining_op(op) == Add && a.shift == 0 ? std::optional(a) : std::nullopt;
    default:
      return std::nullopt;
  }
}

// The maxima along an axis each move by themselves. This says whether every element of the op's
// result still follows its own line's.
bool keeps_lines(const Op& op, const Op& extreme) {
  const Shape& lines = extreme.result()->type.shape;
  const Shape& whole = source_of(extreme)->type.shape;
  const Shape& from = source_of(op)->type.shape;
  if (element_count(lines) == 1 || op.kind == OpKind::Compute) return true;
  if (op.kind == OpKind::Reshape) return element_count(from) == element_count(lines);
  if (op.kind == OpKind::Broadcast) return from == lines && op.result()->type.shape == whole;
  return op.kind == OpKind::Reduce && from == whole && op.result()->type.shape == lines;
}

bool cancels(const Region& region, Position extreme) {
  std::unordered_map<const Value*, Response> moved{{extreme->result(), {.shift = 1}}};
  const auto response = [&](const Value* value) {
    return moved.contains(value) ? moved.at(value) : Response{};
  };
  for (auto op = std::list<Op>::const_iterator(std::next(extreme)); op != region.ops.end(); ++op) {
    bool is_reached = false;
    for_each_use(*op, [&](const Value* value) { is_reached |= moved.contains(value); });
    if (!is_reached) continue;
    if (op->operands.empty()) return false;
    const auto result = through(*op, response(op->operands.front()), response(op->operands.back()));
    if (!result || !keeps_lines(*op, *extreme)) return false;
    if (*result != Response{}) moved[op->result()] = *result;
  }
  return std::ranges::none_of(region.yields,
                              [&](const Value* value) { return moved.contains(value); });
}

void detach_in(Kernel& kernel, Region& region) {
  for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
    for (Region& inner : op->regions) detach_in(kernel, inner);
    if (op->kind != OpKind::Reduce || (combining_op(*op) != Min && combining_op(*op) != Max) ||
        !cancels(region, op))
      continue;
    Value*& tile = source_of(*op);
    tile = Builder(kernel, region, op).value(OpKind::Detach, {tile}, tile->type);
  }
}

}  // namespace

void detach_cancelling(Kernel& kernel) { detach_in(kernel, kernel.body); }

}  // namespace tile::gradient
