#include "compiler/analysis/affine.h"

#include <algorithm>

#include "compiler/ir/query.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

constexpr int64_t kMaxFactor = 1 << 24;
constexpr int kMaxOps = 64;

bool keeps_value(const Op& op, Affine::Wrapping wrapping) {
  if (!computes(op, Convert)) return keeps_ends(op);
  return source_of(op)->type.element == ScalarType::I32 &&
         op.result()->type.element == ScalarType::I64 &&
         (wrapping == Affine::Wrapping::RuledOut ||
          is_defined_by(source_of(op), OpKind::ThreadIndex));
}

}  // namespace

void Affine::add(const Value* value, int64_t factor, Wrapping wrapping) {
  std::vector<std::pair<const Value*, int64_t>> pending{{value, factor}};
  for (int budget = kMaxOps; !pending.empty(); --budget) {
    const auto [term, times] = pending.back();
    pending.pop_back();
    const Op* op = budget > 0 ? term->definition : nullptr;
    const int64_t scale =
        op && computes(*op, Mul) ? small_constant(op->operands.back()).value_or(0) : 0;
    if (const auto known = small_constant(term)) {
      constant += times * *known;
    } else if (op && (computes(*op, Add) || computes(*op, Sub))) {
      pending.emplace_back(op->operands.front(), times);
      pending.emplace_back(op->operands.back(), computes(*op, Add) ? times : -times);
    } else if (scale != 0 && std::abs(times * scale) < kMaxFactor) {
      pending.emplace_back(op->operands.front(), times * scale);
    } else if (op && keeps_value(*op, wrapping)) {
      pending.emplace_back(source_of(*op), times);
    } else {
      terms[term] += times;
      if (terms[term] == 0) terms.erase(term);
    }
  }
}

Affine affine_form(const Value* value, Affine::Wrapping wrapping) {
  Affine form;
  form.add(value, 1, wrapping);
  return form;
}

std::optional<int64_t> small_constant(const Value* value) {
  const auto constant = constant_int(value);
  return constant && *constant > -kMaxFactor && *constant < kMaxFactor ? constant : std::nullopt;
}

bool keeps_ends(const Op& op) {
  if (op.kind == OpKind::Slice) {
    return source_of(op)->type == op.result()->type &&
           std::ranges::all_of(origin_of(op),
                               [](const Value* at) { return constant_int(at) == 0; });
  }
  return op.kind == OpKind::Splat || op.kind == OpKind::Broadcast || op.kind == OpKind::Permute ||
         op.kind == OpKind::Reshape || op.kind == OpKind::Exchange;
}

}  // namespace tile
