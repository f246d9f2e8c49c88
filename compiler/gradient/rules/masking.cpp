#include "compiler/gradient/rules/masking.h"

#include <algorithm>
#include <cmath>

#include "compiler/analysis/aliasing.h"
#include "compiler/gradient/flow.h"
#include "compiler/gradient/rules/derivatives.h"
#include "compiler/transform/combine_atomics.h"

namespace tile::gradient {
namespace {

using enum ScalarOp;

void mask_products(Kernel& kernel, Region& region, const Flow::Nodes& gradients) {
  for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
    for (Region& inner : op->regions) mask_products(kernel, inner, gradients);
    const bool divides = computes(*op, Div) || computes(*op, FastDiv);
    if (!divides && !computes(*op, Mul) && !computes(*op, Fma)) continue;
    const size_t side = divides || gradients.contains(op->operands[0]) ? 0 : 1;
    Value* g = op->operands[side];
    Value*& other = op->operands[1 - side];
    if (!gradients.contains(g) || !is_float(g->type.element) || is_finite_constant(other)) continue;
    const Builder out(kernel, region, op);
    other = out(Select, {out.is_nonzero(g), other, out.number_like(other, 1)});
  }
}

// The values that make use of each element of the source, in its own place.
class Carriers {
 public:
  Carriers(const Region& region, const Value* source) : values_{source} { visit(region); }

  bool contains(const Value* value) const { return values_.contains(value); }

 private:
  void visit(const Region& region) {
    for (const Op& op : region.ops) {
      for (const Region& inner : op.regions) visit(inner);
      for (size_t i = 0; i < op.results.size(); ++i) {
        if (is_float(op.results[i]->type.element) && carries(op, i)) values_.insert(op.results[i]);
      }
    }
  }

  // As in `where(v > 0, v, 0)`, which uses every element, and would be far slower with a mask.
  bool tests_itself(const Value* condition) const {
    return is_defined_by(condition, OpKind::Compute) &&
           contains_any(condition->definition->operands);
  }

  bool contains_any(std::span<Value* const> values) const {
    return std::ranges::any_of(values, [&](const Value* value) { return contains(value); });
  }

  bool carries(const Op& op, size_t result) const {
    if (computes(op, Select)) {
      const int sides = (contains(op.operands[1]) ? 1 : 0) + (contains(op.operands[2]) ? 1 : 0);
      return sides >= (tests_itself(op.operands[0]) ? 1 : 2);
    }
    if (op.kind == OpKind::Matmul) return contains(MatmulOp(op).accumulator());
    if (op.kind == OpKind::Compute) return contains_any(op.operands);
    if (op.kind == OpKind::Exchange || op.kind == OpKind::Detach)
      return contains(op.operands[result]);
    if (op.kind != OpKind::For) return false;
    // Later iterations must keep what an earlier one, or the initial value, brought.
    const Region& body = op.regions[0];
    const Value* next = body.yields[result + 1];
    return (contains(next) || contains(op.operands[result + 3])) &&
           Carriers(body, body.arguments[result + 1]).contains(next);
  }

  std::unordered_set<const Value*> values_;
};

// The origin and the extent of a window along one of its tile's axes.
std::pair<Value*, Value*> range_along(const Op& access, int tile_axis) {
  const auto& axes = access.get<Access>().axes;
  const size_t axis = std::ranges::find(axes, tile_axis, &AccessAxis::tile_axis) - axes.begin();
  return {AccessOp(access).position(axis), AccessOp(access).extent(axis)};
}

}  // namespace

void mask_rules(Kernel& kernel) {
  const Flow flow(kernel);
  walk(kernel.body, [&](Op& op) {
    if (op.kind != OpKind::Detach || op.regions.empty()) return;
    Region& rule = op.regions[0];
    mask_products(kernel, rule, flow.reached_from({rule.arguments.begin(), rule.arguments.end()}));
  });
}

std::unordered_set<const Value*> infinite_by_design(const Kernel& kernel) {
  std::unordered_set<const Value*> infinite;
  walk(kernel.body, [&](const Op& op) {
    // exp(-inf) is 0, which is how a softmax ends its mask, and a maximum passes over the mask.
    const bool ends = computes(op, Exp) || computes(op, Exp2) || computes(op, FastExp) ||
                      computes(op, FastExp2) ||
                      (op.kind == OpKind::Reduce && combining_op(op) == Max);
    bool spreads = op.kind == OpKind::Constant && !is_finite_constant(op.result());
    for_each_use(op, [&](const Value* value) { spreads |= infinite.contains(value); });
    for (const Value* result : op.results) {
      if (spreads && !ends && is_float(result->type.element)) infinite.insert(result);
    }
  });
  return infinite;
}

bool counts_in_full(const Kernel& kernel, const Nesting& nesting, const MemoryPlan& memory,
                    const Op& product, int side) {
  int axis = side;  // The operand's, that the product has too.
  const Op* load = product.operands[side]->definition;
  while (load != nullptr && (load->kind == OpKind::Permute || computes(*load, Convert))) {
    if (load->kind == OpKind::Permute) axis = load->get<Axes>()[axis];
    load = load->operands[0]->definition;
  }
  if (load == nullptr || load->kind != OpKind::Load || memory.is_written(buffer_of(*load)) ||
      !is_finite_constant(AccessOp(*load).fill()))
    return false;
  const Carriers carriers(kernel.body, product.result());
  bool shows = false;
  walk(kernel.body, [&](const Op& op) {
    const bool lasts =
        is_atomic(op, AtomicOp::Add) || (op.kind == OpKind::Store && memory.is_only_write(op));
    if (!lasts || kernel.buffers[buffer_of(op)].is_shared() ||
        !carriers.contains(op.operands.back()))
      return;
    const Op* owner = nesting.of(op).owner;
    shows |= (owner == nullptr || nesting.encloses(*owner, &product)) &&
             range_along(op, side) == range_along(*load, axis);
  });
  return shows;
}

}  // namespace tile::gradient
