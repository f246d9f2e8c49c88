#include "compiler/gradient/rules/wide_rules.h"

#include <algorithm>
#include <set>

#include "compiler/gradient/flow.h"
#include "compiler/transform/normalize.h"

namespace tile::gradient {
namespace {

// Memory and bits have their own types, and the tensor cores need narrow operands.
bool depends_on_width(const Op& op) {
  return is_access(op) || op.kind == OpKind::Matmul || op.kind == OpKind::MatchAny ||
         computes(op, ScalarOp::Bitcast);
}

class RuleWidener {
 public:
  RuleWidener(Kernel& kernel, const Flow& flow, const Region& rule) : kernel_(kernel) {
    Flow::Nodes seeds;
    for (const Value* seed : rule.arguments) {
      if (seed->type == wide(seed->type)) continue;
      seeds.emplace(seed);
      narrow_types_.insert(seed->type.element);
    }
    gradients_ = flow.reached_from(seeds);
  }

  void widen(Region& region, Span span) {
    retype(region.arguments);
    for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
      Builder before(kernel_, region, op);
      if (!runs_wide(*op)) {
        for (Value*& operand : op->operands) operand = as_written(before, operand);
        continue;
      }
      for (Value*& operand : op->operands) operand = widened(before, operand);
      for (Region& inner : op->regions) widen(inner, op->span);
      retype(op->results);
    }
    Builder last(kernel_, region, span);
    for (Value*& yield : region.yields) yield = widened(last, yield);
  }

 private:
  // The ops inside a region decide for themselves.
  bool runs_wide(const Op& op) const {
    const auto is_gradient = [&](const Value* value) { return gradients_.contains(value); };
    return !op.regions.empty() ||
           (!depends_on_width(op) && std::ranges::any_of(op.operands, is_gradient));
  }

  void retype(const Values& values) {
    for (Value* value : values) {
      if (!narrow_types_.contains(value->type.element)) continue;
      written_types_[value] = value->type.element;
      value->type = wide(value->type);
    }
  }

  Value* widened(Builder& builder, Value* value) const {
    const ScalarType type = value->type.element;
    return narrow_types_.contains(type) ? converted(builder, value, wide(type)) : value;
  }

  Value* as_written(Builder& builder, Value* value) const {
    const auto type = written_types_.find(value);
    return type == written_types_.end() ? value : converted(builder, value, type->second);
  }

  static Value* converted(Builder& builder, Value* value, ScalarType type) {
    Value* result = builder.convert(value, type);
    result->layout = value->layout;
    return result;
  }

  Kernel& kernel_;
  std::set<ScalarType> narrow_types_;
  Flow::Nodes gradients_;
  std::unordered_map<const Value*, ScalarType> written_types_;
};

}  // namespace

void widen_rules(Kernel& kernel) {
  const Flow flow(kernel);
  walk(kernel.body, [&](Op& op) {
    if (op.kind != OpKind::Detach || op.regions.empty()) return;
    RuleWidener(kernel, flow, op.regions[0]).widen(op.regions[0], op.span);
  });
  drop_idle_conversions(kernel.body);
}

}  // namespace tile::gradient
