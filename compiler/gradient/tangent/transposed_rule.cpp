#include "compiler/gradient/tangent/transposed_rule.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>
#include <utility>

#include "compiler/gradient/rules/derivatives.h"
#include "compiler/gradient/tangent/refusal.h"
#include "compiler/gradient/tangent/slopes.h"

namespace tile::gradient {
namespace {

using enum ScalarOp;

bool is_zero(const Value* value) {
  if (const auto constant = constant_of(value)) return constant->as_double() == 0;
  const Op* op = value->definition;
  if (op == nullptr) return false;
  if (computes(*op, Mul)) return std::ranges::any_of(op->operands, is_zero);
  if (op->kind == OpKind::Slice)
    return is_zero(SliceOp(*op).tile()) && is_zero(SliceOp(*op).fill());
  return (op->kind == OpKind::Splat || op->kind == OpKind::Broadcast ||
          op->kind == OpKind::Reshape || computes(*op, Convert) || computes(*op, Neg)) &&
         is_zero(source_of(*op));
}

// In a kernel with blocks, a uniform value has one gradient, and a varying one has one a thread.
bool crosses_threads(const Op& call) {
  const auto varies = [](const Value* value) { return value->level == Level::Thread; };
  return !call.per_thread && !std::ranges::all_of(call.results, varies) &&
         (std::ranges::any_of(call.operands, varies) ||
          std::ranges::any_of(call.regions[0].yields, varies));
}

// A smaller result's gradient would be broadcast in the rule, and then summed many times.
bool sums_across_shapes(const Op& call) {
  const auto shape_of = [](const Value* value) { return value->type.shape; };
  return std::ranges::count(call.results, shape_of(call.result()), shape_of) <
             std::ssize(call.results) &&
         !std::ranges::equal(call.operands | std::views::drop(call.results.size()),
                             call.regions[0].yields, {}, shape_of, shape_of);
}

// What does not depend on the gradients is copied. The other ops are then visited last first, and
// each passes its result's sum on to its operands.
class Transposer {
 public:
  Transposer(Builder& out, const Op& call) : out_(out), call_(call) {}

  Values run(const Region& region, const Values& linear, const Values& seeds) {
    linear_.insert(linear.begin(), linear.end());
    ValueMap outer = std::exchange(sums_, {});
    for (const Op& op : region.ops) {
      if (!linear_uses(op).empty()) {
        linear_.insert(op.results.begin(), op.results.end());
        if (has_effects(op)) refuse(op);
      } else if (op.kind != OpKind::Print && op.kind != OpKind::Assert) {
        out_.copy(op, copies_);
      }
    }
    for (size_t i = 0; i < seeds.size(); ++i) give(call_, region.yields[i], seeds[i]);
    for (const Op& op : std::views::reverse(region.ops)) {
      if (std::ranges::any_of(op.results, [&](Value* v) { return sums_.contains(v); }))
        transpose(op);
    }
    Values sums = sums_of(linear);
    sums_ = std::move(outer);
    return sums;
  }

 private:
  [[noreturn]] void refuse(const Op& op) const {
    CompileError failure = no_tangent(
        call_.span, "this function's `grad` rule cannot be transposed",
        "a rule may add, choose, reshape, slice, sum and `matmul` the gradient, and multiply or "
        "divide it by what does not depend on it");
    throw op.span == call_.span ? failure : failure.note(op.span, "here it does something else");
  }

  Values linear_uses(const Op& op) const {
    Values uses;
    for_each_use(op, [&](Value* value) {
      if (linear_.contains(value) && std::ranges::count(uses, value) == 0) uses.push_back(value);
    });
    return uses;
  }

  Value* factor(const Op& op, Value* value) const {
    if (linear_.contains(value)) refuse(op);
    return lookup(copies_, value);
  }

  Values sums_of(const Values& values) const {
    Values sums;
    for (const Value* value : values)
      sums.push_back(sums_.contains(value) ? sums_.at(value) : nullptr);
    return sums;
  }

  Values or_zeros(Values sums, const Values& models) const {
    for (size_t i = 0; i < sums.size(); ++i) {
      if (sums[i] == nullptr) sums[i] = out_.zero(wide(models[i]->type));
    }
    return sums;
  }

  void give(const Op& user, const Value* value, Value* t) {
    if (t == nullptr || is_zero(value)) return;
    if (!linear_.contains(value) || !is_float(value->type.element)) refuse(user);
    t = out_.convert(out_.fit(t, value->type.shape), wide(value->type.element));
    sums_[value] = out_.plus(sums_[value], t);
  }

  void transpose(const Op& op) {
    if (op.kind == OpKind::If) return transpose_if(op);
    if (op.kind == OpKind::Map) return transpose_map(op);
    if (op.results.size() != 1) refuse(op);
    Value* t = sums_.at(op.result());
    if (op.kind == OpKind::Compute) return transpose_compute(op, t);
    if (op.kind == OpKind::Matmul) return transpose_product(op, t);
    give(op, source_of(op), moved_back(op, t));
  }

  // `give` does the broadcasting and the summing.
  Value* moved_back(const Op& op, Value* t) {
    const auto flip = [&](Value* tile) {
      return out_.value(OpKind::Flip, {tile}, tile->type, op.attribute);
    };
    switch (op.kind) {
      case OpKind::Splat:
      case OpKind::Broadcast:
      case OpKind::Exchange:
        return t;
      case OpKind::Reshape:
        return out_.reshape(t, source_of(op)->type.shape);
      case OpKind::Flip:
        return flip(t);
      case OpKind::Permute: {
        Axes inverse(t->type.rank());
        for (int axis = 0; axis < t->type.rank(); ++axis) inverse[op.get<Axes>()[axis]] = axis;
        return out_.permute(t, inverse);
      }
      case OpKind::Slice: {
        if (!is_zero(SliceOp(op).fill())) refuse(op);
        Values operands{t, out_.number_like(t, 0)};
        for (Value* start : origin_of(op)) operands.push_back(out_(Neg, {factor(op, start)}));
        return out_.value(op.kind, operands, wide(source_of(op)->type));
      }
      case OpKind::Reduce:
      case OpKind::Scan:
        if (combining_op(op) != Add || op.operands.size() != 1) refuse(op);
        if (op.kind == OpKind::Reduce) return t;
        return flip(out_.scan({flip(t)}, axis_of(op),
                              [&](const Values& pair) { return Values{out_(Add, pair)}; })[0]);
      default:
        refuse(op);
    }
  }

  void transpose_compute(const Op& op, Value* t) {
    const ScalarOp kind = op.get<ScalarOp>();
    const auto pass = [&](size_t to, ScalarOp by, const Values& operands) {
      give(op, op.operands[to], push_forward(out_, by, widened(out_, operands), to, t));
    };
    if (kind == Add || kind == Sub || kind == Neg || kind == Convert) {
      for (size_t i = 0; i < op.operands.size(); ++i) pass(i, kind, {t, t});
    } else if (kind == Select) {
      for (const size_t side : {1, 2}) pass(side, kind, {factor(op, op.operands[0])});
    } else if (kind == Div || kind == FastDiv) {
      pass(0, kind, {t, factor(op, op.operands[1])});
    } else if (kind == Mul || kind == Fma) {
      const size_t side = linear_.contains(op.operands[0]) ? 0 : 1;
      Value* other = factor(op, op.operands[1 - side]);
      pass(side, Mul, {other, other});
      if (kind == Fma) give(op, op.operands[2], t);
    } else {
      refuse(op);
    }
  }

  void transpose_product(const Op& op, Value* t) {
    const MatmulOp product(op);
    const size_t side = linear_.contains(product.a()) ? 0 : 1;
    const Value* own = product.factors()[side];
    Values factors(2, t);
    factors[1 - side] = out_.permute(factor(op, product.factors()[1 - side]), {1, 0});
    give(op, own,
         add_product(out_, factors[0], factors[1], out_.zero(wide(own->type)), own->type.element,
                     op.get<Product>()));
    give(op, product.accumulator(), t);
  }

  void transpose_if(const Op& op) {
    const Values uses = linear_uses(op);
    const Values seeds = sums_of(op.results);
    const auto side = [&](const Region& region) {
      return [&](const Values&) { return or_zeros(run(region, uses, seeds), uses); };
    };
    const Values sums = out_.branch(factor(op, IfOp(op).condition()), side(IfOp(op).then()),
                                    side(IfOp(op).otherwise()));
    for (size_t i = 0; i < uses.size(); ++i) give(op, uses[i], sums[i]);
  }

  void transpose_map(const Op& op) {
    const Region& body = op.regions[0];
    Values tiles;
    Values fixed;
    Values linear;
    Values targets;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const bool is_linear = linear_.contains(op.operands[i]);
      (is_linear ? linear : fixed).push_back(body.arguments[i]);
      is_linear ? targets.push_back(op.operands[i]) : tiles.push_back(factor(op, op.operands[i]));
    }
    for (Value* use : linear_uses(op)) {
      if (use->type.is_tile() && std::ranges::count(targets, use) > 0) continue;
      linear.push_back(use);
      targets.push_back(use);
    }
    const Values sums = out_.map(
        joined(tiles, or_zeros(sums_of(op.results), op.results)), [&](const Values& elements) {
          for (size_t i = 0; i < fixed.size(); ++i) copies_[fixed[i]] = elements[i];
          const Values seeds(elements.begin() + std::ssize(fixed), elements.end());
          return or_zeros(run(body, linear, seeds), linear);
        });
    for (size_t i = 0; i < targets.size(); ++i) give(op, targets[i], sums[i]);
  }

  Builder& out_;
  const Op& call_;
  std::unordered_set<const Value*> linear_;  // All that depends on the gradients.
  ValueMap copies_;
  ValueMap sums_;
};

}  // namespace

Values transposed_rule(Builder& out, const Op& call, const Values& tangents) {
  if (crosses_threads(call)) {
    throw no_tangent(call.span, "this function has a uniform result, but values that vary",
                     "give its uniform and its varying results separate functions");
  }
  if (sums_across_shapes(call)) {
    throw no_tangent(
        call.span,
        "this function's results differ in shape, and its rule leaves a gradient to be summed",
        "have the rule give each gradient in its argument's own shape");
  }
  const Region& rule = call.regions[0];
  return Transposer(out, call).run(rule, rule.arguments, tangents);
}

}  // namespace tile::gradient
