#include "compiler/transform/tidy_loops.h"

#include <algorithm>
#include <unordered_set>

#include <utility>
#include "compiler/analysis/accumulation.h"
#include "compiler/analysis/affine.h"
#include "compiler/analysis/aliasing.h"
#include "compiler/analysis/trend.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/nesting.h"
#include "compiler/transform/combine_atomics.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

bool only_sums(const Kernel& kernel, const Op& loop, const std::set<int>& sums) {
  const Aliasing aliasing(kernel, {.disjoint = true});
  bool commutes = runs_to_its_end(loop);
  walk(loop.regions[0], [&](const Op& op) {
    if (op.kind == OpKind::Load) commutes &= !aliasing.may_change(buffer_of(op));
    if (op.regions.empty() && has_effects(op))
      commutes &= is_access(op) && sums.contains(buffer_of(op));
  });
  const auto kinds = commutes ? accumulations_of(kernel, loop) : std::nullopt;
  return kinds && std::ranges::count(*kinds, Add) == std::ssize(*kinds);
}

void hoist_from(Region& inner, std::unordered_set<const Value*>& own, Region& outer,
                Position loop) {
  own.insert(inner.arguments.begin(), inner.arguments.end());
  for (auto next = inner.ops.begin(); next != inner.ops.end();) {
    const Position op = next++;
    bool can_move =
        op->kind == OpKind::Compute || op->kind == OpKind::Reshape || op->kind == OpKind::Constant;
    can_move &= std::ranges::none_of(op->operands, [&](Value* v) { return own.contains(v); });
    if (can_move) {
      outer.ops.splice(loop, inner.ops, op);
      continue;
    }
    own.insert(op->results.begin(), op->results.end());
    if (op->kind != OpKind::If) continue;
    for (Region& side : op->regions) hoist_from(side, own, outer, loop);
  }
}

// The branch that holds all of a loop's work.
Op* guard_of(Op& loop) {
  Region& body = loop.regions[0];
  if (!runs_to_its_end(loop) || !loop.results.empty()) return nullptr;
  Op* guard = nullptr;
  for (Op& op : body.ops) {
    if (!has_effects(op)) continue;
    if (guard != nullptr || op.kind != OpKind::If) return nullptr;
    guard = &op;
  }
  return guard != nullptr && guard->results.empty() && IfOp(*guard).otherwise().ops.empty()
             ? guard
             : nullptr;
}

Value* copy_arithmetic(const Builder& out, const Nesting& body, Value* value, ValueMap& copies) {
  if (copies.contains(value) || !body.contains(value)) return lookup(copies, value);
  for (Value* operand : value->definition->operands) copy_arithmetic(out, body, operand, copies);
  return out.copy(*value->definition, copies).result();
}

// By bisection, the first index from which on the condition is `wanted`; or else the loop's end.
Value* first_where(Builder out, const Nesting& nesting, const Op& loop, Value* condition,
                   bool wanted) {
  const ForOp bounds(loop);
  const auto number = [&](int value) { return out.number_like(bounds.index(), value); };
  Value* is_open = nullptr;
  Op& search = out.repeat(
      number(8 * byte_size(bounds.index()->type.element)), {bounds.start(), bounds.stop()},
      [&](const Values& state) {
        Value* low = state[1];
        Value* high = state[2];
        Value* middle = out(Add, {low, out(Shr, {out(Sub, {high, low}), number(1)})});
        ValueMap copies{{bounds.index(), middle}};
        Value* holds = copy_arithmetic(out, nesting, condition, copies);
        Value* is_past = out(Or, {wanted ? holds : out(Not, {holds}), out(Ge, {low, high})});
        low = out(Select, {is_past, low, out(Add, {middle, number(1)})});
        high = out(Select, {is_past, middle, high});
        is_open = out(Lt, {low, high});
        return Values{low, high};
      });
  LoopOp(search).continues() = is_open;
  return search.results[0];
}

bool tighten(Kernel& kernel, Region& region, Position loop) {
  Op* guard = guard_of(*loop);
  if (guard == nullptr || constant_int(ForOp(*loop).step()) != 1) return false;
  const Nesting nesting(loop->regions[0]);
  Value* condition = IfOp(*guard).condition();
  const Trend trend = trend_in(*loop, condition);
  if (trend != Trend::Rises && trend != Trend::Falls) return false;
  Value* change =
      first_where({kernel, region, loop}, nesting, *loop, condition, trend == Trend::Rises);
  (trend == Trend::Rises ? ForOp(*loop).start() : ForOp(*loop).stop()) = change;
  const Cursor place = nesting.cursor_in(loop->regions[0], *guard);
  place.region->ops.splice(place.op, IfOp(*guard).then().ops);
  place.region->ops.erase(place.op);
  return true;
}

}  // namespace

void run_sums_forwards(Kernel& kernel) {
  const std::set<int> sums = summed_buffers(kernel);
  walk(kernel.body, [&](Op& loop) {
    if (loop.kind != OpKind::For) return;
    Value* index = ForOp(loop).index();
    Affine backwards = affine_form(ForOp(loop).stop(), Affine::Wrapping::RuledOut);
    backwards.add(index, -1);
    --backwards.constant;
    const Op* reversal = nullptr;
    int uses = 0;
    for_each_use(std::as_const(loop), [&](const Value* value) { uses += value == index ? 1 : 0; });
    for (const Op& op : loop.regions[0].ops) {
      if (computes(op, Sub) && op.operands[1] == index &&
          affine_form(op.result(), Affine::Wrapping::RuledOut) == backwards)
        reversal = &op;
    }
    if (uses == 1 && reversal != nullptr && only_sums(kernel, loop, sums))
      replace_uses(loop.regions[0], {{reversal->result(), index}});
  });
}

void hoist_invariants(Kernel& kernel) {
  rewrite(kernel.body, [](Region& region, Position op) {
    std::unordered_set<const Value*> own;
    if (op->kind == OpKind::For) hoist_from(op->regions[0], own, region, op);
  });
}

void tighten_loops(Kernel& kernel, Region& region) {
  rewrite(region, [&](Region& owner, Position op) {
    while (op->kind == OpKind::For && tighten(kernel, owner, op)) {
    }
  });
}

}  // namespace tile
