#include "compiler/analysis/padding_uses.h"

#include <algorithm>

#include "compiler/analysis/combiners.h"
#include "compiler/analysis/padding_values.h"

namespace tile {
namespace {

using namespace ir;

// Where the op's result has that axis of its operand, if it keeps the axis as it is.
std::optional<int> axis_after(const Op& op, int axis) {
  const auto elements_after = [](const Shape& shape, int at) {
    return element_count(Shape(shape.begin() + at + 1, shape.end()));
  };
  const bool is_elementwise = op.kind == OpKind::Compute || op.kind == OpKind::Exchange;
  if (!is_elementwise && op.kind != OpKind::Reduce && op.kind != OpKind::Reshape) return {};
  if (is_elementwise || axis < 0) return axis;
  if (op.kind == OpKind::Reduce)
    return std::ranges::count(op.get<Reduction>().axes, axis) > 0 ? -1 : axis;
  const Shape& before = source_of(op)->type.shape;
  const Shape& after = op.result()->type.shape;
  for (int at = 0; at < std::ssize(after); ++at) {
    if (after[at] == before[axis] && elements_after(after, at) == elements_after(before, axis))
      return at;
  }
  return -1;
}

}  // namespace

ResultUses::ResultUses(const Kernel& kernel, const Nesting& nesting) : nesting_(nesting) {
  walk(kernel.body, [&](const Op& op) {
    for (const Value* operand : op.operands) users_[operand].push_back(&op);
    for (const Region& region : op.regions) {
      for (const Value* yield : region.yields) users_[yield].push_back(nullptr);
    }
  });
}

bool ResultUses::is_beaten_later(const Value* result, ScalarOp op, Scalar constant) const {
  constexpr int kMostValues = 16;
  std::vector pending{result};
  for (int budget = kMostValues; !pending.empty(); --budget) {
    const Value* value = pending.back();
    pending.pop_back();
    if (budget == 0 || !users_.contains(value)) return false;
    for (const Op* user : users_.at(value)) {
      if (user == nullptr) return false;
      const bool is_same_op = computes(*user, op);
      if (is_same_op && always_beats(nesting_, op, user->result(), constant)) continue;
      if (!is_same_op && !keeps_ends(*user) &&
          (user->kind != OpKind::Reduce || simple_combiner(*user) != op))
        return false;
      pending.push_back(user->result());
    }
  }
  return true;
}

std::vector<Exposure::Store> ResultUses::stores_of(const Op& reduction, int groups) const {
  int budget = 64;
  std::vector<Exposure::Store> stores;
  for (const Value* result : reduction.results) {
    if (!find_stores(result, groups, nesting_.of(reduction).owner, budget, stores)) return {};
  }
  return stores;
}

bool ResultUses::find_stores(const Value* value, int groups, const Op* owner, int& budget,
                             std::vector<Exposure::Store>& stores) const {
  if (!users_.contains(value)) return true;
  return std::ranges::all_of(users_.at(value), [&](const Op* user) {
    if (user == nullptr || --budget < 0 || nesting_.of(*user).owner != owner) return false;
    if (user->kind == OpKind::Store) {
      stores.push_back({user, groups});
      return std::ranges::count(address_of(*user), value) == 0;
    }
    const std::optional<int> next = axis_after(*user, groups);
    return next && std::ranges::all_of(user->results, [&](const Value* result) {
             return find_stores(result, *next, owner, budget, stores);
           });
  });
}

}  // namespace tile
