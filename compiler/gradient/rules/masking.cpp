#include "compiler/gradient/rules/masking.h"

#include <algorithm>
#include <cmath>

#include "compiler/analysis/aliasing.h"
#include "compiler/analysis/combiners.h"
#include "compiler/analysis/host_values.h"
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
    if (op.kind == OpKind::Exchange || op.kind == OpKind::Detach) {
      const bool is_saved = op.regions.empty() && op.operands.size() == 2 * op.results.size();
      return contains(op.operands[is_saved ? op.results.size() + result : result]);
    }
    if (op.kind != OpKind::For) return false;
    // Later iterations must keep what an earlier one, or the initial value, brought.
    const Region& body = op.regions[0];
    const Value* next = body.yields[result + 1];
    return (contains(next) || contains(op.operands[result + 3])) &&
           Carriers(body, body.arguments[result + 1]).contains(next);
  }

  std::unordered_set<const Value*> values_;
};

// What each value is where every window holds nothing but its fill, if that is a finite constant.
class PaddedRows {
 public:
  // Gives whether the op's result is known to be infinite or NaN there.
  bool follow(const Op& op) {
    if (op.results.size() != 1) return false;
    const std::optional<Scalar> result = evaluate_on_padding(op);
    if (result && std::isfinite(result->as_double())) known_[op.result()] = *result;
    if (op.kind != OpKind::Compute) return false;
    return (divides(op) && is_zero(op.operands[1])) ||
           (result && !std::isfinite(result->as_double()));
  }

 private:
  static bool divides(const Op& op) { return computes(op, Div) || computes(op, FastDiv); }

  std::optional<Scalar> of(const Value* value) const {
    const auto found = known_.find(value);
    return found != known_.end() ? std::optional(found->second) : std::nullopt;
  }
  bool is_zero(const Value* value) const { return of(value) && of(value)->as_double() == 0; }

  std::optional<Scalar> evaluate_on_padding(const Op& op) const {
    const Scalar zero{op.result()->type.element, 0};
    if (!is_float(zero.type)) return std::nullopt;
    if (op.kind == OpKind::Constant) return constant_of(op.result());
    if (op.kind == OpKind::Load)
      return op.result()->type.is_tile() ? of(AccessOp(op).fill()) : std::nullopt;
    if (keeps_ends(op) || op.kind == OpKind::Reshape) return of(source_of(op));
    if (op.kind == OpKind::Reduce && simple_combiner(op) && is_zero(source_of(op))) return zero;
    if (op.kind != OpKind::Compute && op.kind != OpKind::Matmul) return std::nullopt;
    const bool multiplies = computes(op, Mul) || computes(op, Fma) || op.kind == OpKind::Matmul;
    if (multiplies && (is_zero(op.operands[0]) || is_zero(op.operands[1])))
      return computes(op, Mul) ? zero : of(op.operands[2]);
    if (divides(op) && is_zero(op.operands[0])) return zero;
    if (op.kind == OpKind::Matmul) return std::nullopt;
    std::vector<Scalar> operands;
    for (const Value* operand : op.operands) {
      if (!of(operand)) return std::nullopt;
      operands.push_back(*of(operand));
    }
    return evaluate(op.get<ScalarOp>(), zero.type, operands);
  }

  std::unordered_map<const Value*, Scalar> known_;
};

size_t axis_along(const Op& access, int tile_axis) {
  const auto& axes = access.get<Access>().axes;
  return std::ranges::find(axes, tile_axis, &AccessAxis::tile_axis) - axes.begin();
}

// As a multiple of a block's index is. A launch in which that would wrap is refused.
bool is_never_negative(const Value* origin) {
  const Affine sum = affine_form(origin, Affine::Wrapping::RuledOut);
  return sum.constant >= 0 && std::ranges::all_of(sum.terms, [](const auto& term) {
           return is_defined_by(term.first, OpKind::Tid) && term.second > 0;
         });
}

// Whether the product counts only through that write, each element in its own place.
bool goes_only_to(const Kernel& kernel, const Op& product, const Op& write) {
  const Flow::Nodes reached = Flow(kernel).reached_from({product.result()});
  bool only = true;
  walk(kernel.body, [&](const Op& op) {
    if (&op == &write || is_loop(op) || op.kind == OpKind::Compute || op.kind == OpKind::Map ||
        op.kind == OpKind::Exchange || (op.kind == OpKind::Detach && op.regions.empty()))
      return;
    for (const Value* operand : op.operands) {
      const bool only_adds =
          op.kind == OpKind::Matmul && operand != MatmulOp(op).a() && operand != MatmulOp(op).b();
      only &= only_adds || !reached.contains(operand);
    }
  });
  return only;
}

// Whether a shorter extent for the load would leave out just the lines that are not written.
bool can_cut(const Nesting& nesting, const CountingLines& lines) {
  const AccessOp load(*lines.load);
  const AccessOp write(*lines.write);
  const Value* origin = write.position(lines.write_axis);
  return !load.axes()[lines.load_axis].gathered && load.axes()[lines.load_axis].bounded &&
         !write.axes()[lines.write_axis].gathered && write.axes()[lines.write_axis].bounded &&
         nesting.of(origin).owner == nullptr &&
         nesting.of(write.extent(lines.write_axis)).owner == nullptr && is_never_negative(origin);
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

bool spoils_padding(const Kernel& kernel, const BackwardSlice& ops) {
  PaddedRows rows;
  bool spoils = false;
  walk(kernel.body, [&](const Op& op) { spoils |= ops.contains(op) && rows.follow(op); });
  return spoils;
}

bool CountingLines::are_aligned() const {
  return AccessOp(*load).position(load_axis) == AccessOp(*write).position(write_axis) &&
         AccessOp(*load).extent(load_axis) == AccessOp(*write).extent(write_axis);
}

std::optional<CountingLines> counting_lines(const Kernel& kernel, const Nesting& nesting,
                                            const MemoryPlan& memory, const Op& product, int side) {
  int axis = side;  // The operand's, that the product has too.
  const Op* load = product.operands[side]->definition;
  while (load != nullptr && (load->kind == OpKind::Permute || computes(*load, Convert))) {
    if (load->kind == OpKind::Permute) axis = load->get<Axes>()[axis];
    load = load->operands[0]->definition;
  }
  if (load == nullptr || load->kind != OpKind::Load || memory.is_written(buffer_of(*load)) ||
      !is_finite_constant(AccessOp(*load).fill()))
    return std::nullopt;
  const Carriers carriers(kernel.body, product.result());
  std::optional<CountingLines> found;
  walk(kernel.body, [&](const Op& op) {
    const bool lasts =
        is_atomic(op, AtomicOp::Add) || (op.kind == OpKind::Store && memory.is_only_write(op));
    if (!lasts || kernel.buffers[buffer_of(op)].is_shared() ||
        !carriers.contains(op.operands.back()))
      return;
    const Op* owner = nesting.of(op).owner;
    const CountingLines lines{load, axis_along(*load, axis), &op, axis_along(op, side)};
    if ((owner == nullptr || nesting.encloses(*owner, &product)) &&
        (lines.are_aligned() ||
         (!found && can_cut(nesting, lines) && goes_only_to(kernel, product, op))))
      found = lines;
  });
  return found;
}

Value* hangs_over(Builder& out, const CountingLines& lines,
                  const std::function<Value*(const Value*)>& now) {
  using enum ScalarType;
  const AccessOp write(*lines.write);
  const Affine origin = affine_form(write.position(lines.write_axis), Affine::Wrapping::RuledOut);
  Value* extent = now(write.extent(lines.write_axis));
  Value* end = out.integer(I64, origin.constant + write.length(lines.write_axis));
  std::map<int, int64_t> factors;  // By axis, since the order of values differs from run to run.
  for (const auto& [tid, factor] : origin.terms) factors[axis_of(*tid->definition)] += factor;
  for (const auto& [axis, factor] : factors) {
    Value* count = grid_of(out.kernel()).operands[axis];
    if (!host_can_compute(count)) return nullptr;
    ValueMap copies;
    Value* last =
        out(Sub, {out.convert(copy_for_host(out, count, copies), I64), out.integer(I64, 1)});
    end = out(Add, {end, out(Mul, {last, out.integer(I64, factor)})});
  }
  return host_can_compute(extent) ? out(Gt, {end, out.convert(extent, I64)}) : nullptr;
}

const Value* leave_windows_uncut(Kernel& kernel) {
  const Value* condition = nullptr;
  if (!contains(kernel.body, OpKind::Matmul)) return condition;
  walk(kernel.body, [&](Op& op) {
    for (size_t axis = 0; op.kind == OpKind::Load && axis < AccessOp(op).axes().size(); ++axis) {
      Value*& extent = AccessOp(op).extent(axis);
      if (!is_computed_by(extent, Select) || host_can_compute(extent)) continue;
      const Values& choice = extent->definition->operands;
      if (!host_can_compute(choice[0]) || !host_can_compute(choice[2]) ||
          (condition != nullptr && condition != choice[0]))
        continue;
      condition = choice[0];
      extent = choice[2];
    }
  });
  return condition;
}

}  // namespace tile::gradient
