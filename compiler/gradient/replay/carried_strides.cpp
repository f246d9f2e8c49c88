#include "compiler/gradient/replay/carried_strides.h"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/gradient/flow.h"
#include "compiler/transform/dead_code.h"

namespace tile::gradient {
namespace {

using enum ScalarOp;
using enum ScalarType;

class Factorer {
 public:
  Factorer(Kernel& kernel, const Flow::Nodes& strides)
      : kernel_(kernel),
        flow_(kernel),
        strides_(strides),
        from_strides_(flow_.reached_from(strides)) {}

  void run() {
    rewrite(kernel_.body, [&](Region& region, Position op) {
      for (size_t i = 0; (op->kind == OpKind::If || is_loop(*op)) && i < op->results.size(); ++i) {
        if (!from_strides_.contains(op->results[i])) continue;
        choices_.push_back({&region, op, i});
        chosen_.emplace(op->results[i]);
        if (is_loop(*op)) chosen_.emplace(LoopOp(*op).carried()[i]);
      }
    });
    if (choices_.empty() ||
        !std::ranges::all_of(flow_.between(strides_, chosen_),
                             [&](const Flow::Node& node) { return is_linear(node); }))
      return;
    for (Choice& choice : choices_) add_factors(choice);
    for (const Choice& choice : choices_) give_factors(choice);
    ValueMap sums;
    for (const auto& [region, op, index, bases] : choices_) {
      add_up(Builder::after(kernel_, *region, op), op->results[index], sums);
      if (!is_loop(*op)) continue;
      Region& body = op->regions[0];
      add_up(Builder(kernel_, body, body.ops.begin()), LoopOp(*op).carried()[index], sums);
    }
    replace_uses(kernel_.body, sums);
    remove_dead_code(kernel_, true);
  }

 private:
  // A result of a branch or a loop, and the index of the result that has each of its factors.
  struct Choice {
    Region* region;
    Position op;
    size_t index;
    std::map<Axes, size_t> bases = {};
  };

  bool is_linear(const Flow::Node& node) const {
    const auto* value = std::get_if<const Value*>(&node);
    if (value == nullptr || (*value)->type != Type{I64}) return false;
    const Flow::Nodes sources = flow_.sources_of(node);
    if (is_computed_by(*value, Mul)) {
      const Values& sides = (*value)->definition->operands;
      return from_strides_.contains(sides[0]) != from_strides_.contains(sides[1]);
    }
    const bool sums_or_chooses = chosen_.contains(node) || is_computed_by(*value, Add) ||
                                 is_computed_by(*value, Sub) || is_computed_by(*value, Neg) ||
                                 is_computed_by(*value, Select);
    return strides_.contains(node) ||
           (sums_or_chooses && std::ranges::all_of(sources, [&](const Flow::Node& source) {
              return from_strides_.contains(source) ||
                     constant_int(std::get<const Value*>(source)) == 0;
            }));
  }

  void add_factors(Choice& choice) {
    Op& op = *choice.op;
    const Value* result = op.results[choice.index];
    std::set<Axes> bases;
    for (const Flow::Node& node : flow_.between(strides_, {result})) {
      if (strides_.contains(node))
        bases.insert(std::get<const Value*>(node)->definition->get<Axes>());
    }
    for (const Axes& base : bases) {
      choice.bases[base] = op.results.size();
      if (is_loop(op)) {
        const Value* carried = LoopOp(op).carried()[choice.index];
        factors_[carried][base] = add_carried(kernel_, op, LoopOp(op).initial()[choice.index]);
      } else {
        add_result(kernel_, op, {I64});
      }
      for (Region& region : op.regions) region.yields.push_back(nullptr);
      factors_[result][base] = op.results.back();
    }
  }

  void give_factors(const Choice& choice) {
    Op& op = *choice.op;
    for (const auto& [base, place] : choice.bases) {
      const auto give = [&](const Builder& out, std::span<Value*> values) {
        values[place] = factor(out, values[choice.index], base);
      };
      if (is_loop(op)) give(Builder(kernel_, *choice.region, choice.op), LoopOp(op).initial());
      for (Region& region : op.regions)
        give(Builder(kernel_, region, op.span), std::span(region.yields).last(op.results.size()));
    }
  }

  // Its value where that stride is 1, and all others are 0.
  Value* factor(const Builder& out, Value* value, const Axes& base) const {
    if (!from_strides_.contains(value)) return value;
    if (chosen_.contains(value)) {
      const auto& own = factors_.at(value);
      return own.contains(base) ? own.at(base) : out.integer(I64, 0);
    }
    const Op& op = *value->definition;
    if (op.kind == OpKind::Stride) return out.integer(I64, op.get<Axes>() == base ? 1 : 0);
    Values operands;
    for (Value* operand : op.operands) operands.push_back(factor(out, operand, base));
    return out(op.get<ScalarOp>(), operands);
  }

  void add_up(const Builder& out, const Value* value, ValueMap& sums) const {
    for (const auto& [base, times] : factors_.at(value))
      sums[value] =
          out.plus(sums[value], out(Mul, {times, out.value(OpKind::Stride, {}, {I64}, base)}));
  }

  Kernel& kernel_;
  Flow flow_;
  const Flow::Nodes& strides_;
  Flow::Nodes from_strides_;
  Flow::Nodes chosen_;
  std::vector<Choice> choices_;
  std::unordered_map<const Value*, std::map<Axes, Value*>> factors_;
};

}  // namespace

void carry_factors_of_strides(Kernel& kernel) {
  Flow::Nodes strides;
  bool may_carry = false;
  walk(kernel.body, [&](const Op& op) {
    if (op.kind == OpKind::Stride) strides.emplace(op.result());
    may_carry |= !op.regions.empty() && std::ranges::any_of(op.results, [](const Value* result) {
      return result->type == Type{I64};
    });
  });
  if (may_carry) Factorer(kernel, strides).run();
}

}  // namespace tile::gradient
