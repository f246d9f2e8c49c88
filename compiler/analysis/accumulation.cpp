#include "compiler/analysis/accumulation.h"

#include <algorithm>
#include <utility>

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

// Follows a running value forwards, from its one use to the next.
class Chain {
 public:
  explicit Chain(const std::unordered_map<const Value*, int>& uses) : uses_(uses) {}

  std::optional<ScalarOp> kind;

  bool leads(const Value* value, const Region& region, const Value* end) {
    for (const Op& op : region.ops) {
      bool is_used = false;
      for_each_use(op, [&](const Value* used) { is_used |= used == value; });
      if (is_used) value = through(op, value);
      if (value == nullptr) return false;
    }
    return value == end && std::ranges::count(region.yields, value) == 1 &&
           (uses_.at(value) == 1 || branched_ == value);
  }

 private:
  bool combines_by(ScalarOp op) { return std::exchange(kind, op).value_or(op) == op; }

  const Value* through(const Op& op, const Value* value) {
    const size_t place = std::ranges::find(op.operands, value) - op.operands.begin();
    if (op.kind == OpKind::If) return through_branch(op, value);
    if (place == op.operands.size() || (uses_.at(value) != 1 && branched_ != value) ||
        std::ranges::count(op.operands, value) != 1)
      return nullptr;
    if (op.kind == OpKind::For && runs_to_its_end(op) && place >= 3) {
      const ForOp inner(op);
      return leads(inner.carried()[place - 3], inner.body(), inner.next()[place - 3])
                 ? op.results[place - 3]
                 : nullptr;
    }
    const bool adds = computes(op, Add) || (computes(op, Sub) && place == 0) ||
                      ((computes(op, Fma) || op.kind == OpKind::Matmul) && place == 2);
    const bool picks = computes(op, Min) || computes(op, Max);
    if ((!adds && !picks) || op.result()->type != value->type) return nullptr;
    return combines_by(adds ? Add : op.get<ScalarOp>()) ? op.result() : nullptr;
  }

  // Each side takes the value once, and both give it as the same result.
  const Value* through_branch(const Op& op, const Value* value) {
    if (uses_.at(value) != 2 || IfOp(op).condition() == value) return nullptr;
    for (size_t i = 0; i < op.results.size(); ++i) {
      const auto gives = [&](const Region& side) {
        branched_ = value;
        return leads(value, side, side.yields[i]);
      };
      if (std::ranges::all_of(op.regions, gives)) return op.results[i];
    }
    return nullptr;
  }

  const std::unordered_map<const Value*, int>& uses_;
  const Value* branched_ = nullptr;
};

}  // namespace

std::optional<std::vector<ScalarOp>> accumulations_of(const Kernel& kernel, const Op& op) {
  const auto uses = count_uses(kernel);
  const ForOp loop(op);
  std::vector<ScalarOp> kinds;
  for (size_t i = 0; i < op.results.size(); ++i) {
    Chain chain(uses);
    if (!chain.leads(loop.carried()[i], loop.body(), loop.next()[i]) || !chain.kind)
      return std::nullopt;
    kinds.push_back(*chain.kind);
  }
  return kinds;
}

Scalar neutral_of(ScalarOp op, ScalarType type) {
  if (op != Add) return op == Min ? Scalar::highest(type) : Scalar::lowest(type);
  return is_float(type) ? Scalar::from_double(type, -0.0) : Scalar{type, 0};
}

}  // namespace tile
