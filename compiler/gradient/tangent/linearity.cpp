#include "compiler/gradient/tangent/linearity.h"

#include <algorithm>

#include "compiler/gradient/flow.h"
#include "compiler/gradient/tangent/refusal.h"
#include "compiler/transform/pipeline_builder.h"

namespace tile::gradient {
namespace {

using enum ScalarOp;

bool is_zero(const Value* value) {
  if (const auto number = constant_of(value))
    return convert(*number, ScalarType::F64).bits << 1 == 0;
  const bool repeats = is_computed_by(value, Convert) || is_defined_by(value, OpKind::Splat) ||
                       is_defined_by(value, OpKind::Broadcast) ||
                       is_defined_by(value, OpKind::Reshape) ||
                       is_defined_by(value, OpKind::Exchange);
  return repeats && is_zero(source_of(*value->definition));
}

class Linearity {
 public:
  Linearity(const Kernel& kernel, const std::set<int>& parameters)
      : kernel_(kernel), flow_(kernel) {
    for (const int parameter : parameters) linear_.merge(nodes_of(kernel, parameter));
    linear_ = flow_.reached_from(linear_);
  }

  void check() const {
    walk(kernel_.body, [&](const Op& op) {
      if (op.kind == OpKind::Launch ? launch_keeps_linear(op) : keeps_linear(op)) return;
      throw no_tangent(op.span, "this adjoint is not linear in the gradients that it is given",
                       "a tangent is its transpose, so use a version without the `grad` clause");
    });
  }

 private:
  bool is_linear(const Value* value) const { return linear_.contains(value); }
  bool is_term(const Value* value) const { return is_linear(value) || is_zero(value); }

  // Of values that are sums of, or choices among, whatever flows into them.
  bool have_only_terms(const Values& values) const {
    const auto fits = [&](const Flow::Node& source) {
      const auto* value = std::get_if<const Value*>(&source);
      return value != nullptr ? is_term(*value) : linear_.contains(source);
    };
    return std::ranges::all_of(values, [&](const Value* value) {
      return !is_linear(value) || std::ranges::all_of(flow_.sources_of(value), fits);
    });
  }

  bool is_linear_product(const Op& op) const {
    return is_linear(op.operands[0]) != is_linear(op.operands[1]) &&
           (op.operands.size() == 2 || is_term(op.operands[2]));
  }

  bool computes_linearly(const Op& op) const {
    if (!is_linear(op.result()) || !is_float(op.result()->type.element)) return false;
    switch (op.get<ScalarOp>()) {
      case Mul:
      case Fma:
        return is_linear_product(op);
      case Div:
      case FastDiv:
        return !is_linear(op.operands[1]);
      case Add:
      case Sub:
      case Neg:
      case Convert:
      case Select:
        return have_only_terms(op.results);
      default:
        return false;
    }
  }

  bool keeps_linear(const Op& op) const {
    const bool takes_linear =
        std::ranges::any_of(op.operands, [&](const Value* value) { return is_linear(value); });
    if (op.kind == OpKind::Compute) return !takes_linear || computes_linearly(op);
    if (op.kind == OpKind::Matmul) return !takes_linear || is_linear_product(op);
    // Its derivative is not that of its value.
    if (op.kind == OpKind::Detach || op.kind == OpKind::MatchAny) return !takes_linear;
    if (is_access(op) && writes_memory(op) && linear_.contains(buffer_of(op))) {
      const bool sums_or_replaces = op.kind == OpKind::Store || is_atomic(op, AtomicOp::Add) ||
                                    is_atomic(op, AtomicOp::Store);
      return sums_or_replaces && is_term(AccessOp(op).written());
    }
    return have_only_terms(op.results) && std::ranges::all_of(op.regions, [&](const Region& each) {
             return have_only_terms(each.arguments);
           });
  }

  // A fault inside the callee is thrown from there.
  bool launch_keeps_linear(const Op& op) const {
    const Kernel& callee = callee_of(kernel_, op);
    std::set<int> parameters;
    for (int i = 0; i < std::ssize(callee.parameters); ++i) {
      if (linear_.contains(op.get<Callee>().buffers[i])) parameters.insert(i);
    }
    if (parameters.empty()) return true;
    // That is the library's running sum, whose body passes floats on as bits.
    if (callee.adjoint) return parameters.size() == callee.parameters.size();
    expect_linear(callee, parameters);
    return true;
  }

  const Kernel& kernel_;
  Flow flow_;
  Flow::Nodes linear_;
};

}  // namespace

void expect_linear(const Kernel& kernel, const std::set<int>& parameters) {
  Linearity(kernel, parameters).check();
}

}  // namespace tile::gradient
