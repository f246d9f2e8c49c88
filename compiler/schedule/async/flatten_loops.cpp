// Threads that prefetch for themselves fill their stages before a loop, and drain them at its end.
// In a nest, such as a convolution's over taps and channels, that would happen for each inner loop.
// So the nest becomes one loop, which carries the indices:
//
//   for r in 0..R {                  for n in 0..R * C, carrying (r, c):
//     for c in 0..C { work }           work
//   }                                  (r, c) = c + 1 < C ? (r, c + 1) : (r + 1, 0)
//
// A producer warp needs none of this, since it runs ahead through any loops.
#include <algorithm>

#include "compiler/ir/builder.h"
#include "compiler/ir/nesting.h"
#include "compiler/ir/op_table.h"
#include "compiler/schedule/passes.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

bool is_cheap_to_repeat(const Op& op) {
  return has_trait(op, kLaunchInput | kIndex) || op.kind == OpKind::Compute ||
         op.kind == OpKind::Iota || op.kind == OpKind::Splat || op.kind == OpKind::Broadcast ||
         op.kind == OpKind::Reshape || op.kind == OpKind::Exchange;
}

// Outermost first.
using Nest = std::vector<Op*>;

// A wider index's count of iterations might not fit an i64.
bool can_count(const Op& op) {
  return is_counted_loop(op) && byte_size(ForOp(op).index()->type.element) <= 4;
}

// Each loop but the last only hands what it carries to the next, and all have fixed bounds.
Nest find_nest(const Kernel& kernel, Op& outermost) {
  const Nesting nesting{ForOp(outermost).body()};
  const auto uses = count_uses(kernel);
  const auto is_inside = [&](const Value* value) { return nesting.contains(value); };
  const auto has_one_use = [&](const Value* value) { return uses.at(value) == 1; };
  for (Nest nest{&outermost};;) {
    const ForOp outer(*nest.back());
    std::list<Op>& ops = outer.body().ops;
    if (ops.empty() || !can_count(ops.back())) return nest;
    const ForOp inner(ops.back());
    if (!std::all_of(ops.begin(), std::prev(ops.end()), is_cheap_to_repeat) ||
        std::ranges::any_of(std::array{inner.start(), inner.stop(), inner.step()}, is_inside) ||
        !std::ranges::equal(inner.initial(), outer.carried()) ||
        !std::ranges::equal(inner.op.results, outer.next()) ||
        !std::ranges::all_of(outer.carried(), has_one_use))
      return nest;
    nest.push_back(&inner.op);
  }
}

Value* count_iterations(const Builder& out, const Op& op) {
  const ForOp loop(op);
  const auto wide = [&](Value* value) { return out.convert(value, ScalarType::I64); };
  Value* one = out.integer(ScalarType::I64, 1);
  Value* last = out(Sub, {out(Sub, {wide(loop.stop()), wide(loop.start())}), one});
  return out.where(out(Lt, {loop.start(), loop.stop()}),
                   out(Add, {out(Div, {last, wide(loop.step())}), one}));
}

// They count as an odometer does.
Values next_indices(const Builder& out, const Nest& nest, Values indices) {
  Value* turns = out.boolean(true);
  for (size_t depth = nest.size(); depth-- > 0;) {
    const ForOp loop(*nest[depth]);
    Value* index = indices[depth];
    Value* after = out(Add, {index, loop.step()});
    Value* ends = out(Or, {out(Ge, {after, loop.stop()}), out(Lt, {after, index})});
    indices[depth] = out(Select, {turns, out(Select, {ends, loop.start(), after}), index});
    turns = out(And, {turns, ends});
  }
  return indices;
}

void flatten(ScheduledKernel& kernel, Region& region, Position position, const Nest& nest) {
  const ForOp innermost(*nest.back());
  const size_t carried = position->results.size();
  Builder out(kernel, region, position);
  Value* count = out.integer(ScalarType::I64, 1);
  const auto given = ForOp(*position).initial();
  Values initial(given.begin(), given.end());
  for (const Op* loop : nest) {
    count = out(Mul, {count, count_iterations(out, *loop)});
    initial.push_back(ForOp(*loop).start());
  }
  const Op& flat = out.repeat(count, initial, [&](const Values& state) {
    const Values indices(state.end() - std::ssize(nest), state.end());
    ValueMap map;
    for (size_t i = 0; i < carried; ++i) map[innermost.carried()[i]] = state[i + 1];
    for (size_t depth = 0; depth < nest.size(); ++depth) {
      map[ForOp(*nest[depth]).index()] = indices[depth];
      for (const Op& op : ForOp(*nest[depth]).body().ops) {
        if (std::ranges::count(nest, &op) == 0) out.copy(op, map);
      }
    }
    Values next;
    for (Value* value : innermost.next()) next.push_back(lookup(map, value));
    return joined(next, next_indices(out, nest, indices));
  });
  for (size_t i = 0; i < carried; ++i) {
    for (Value* value : {flat.results[i], ForOp(flat).carried()[i]}) {
      value->layout = innermost.carried()[i]->layout;
      value->level = innermost.carried()[i]->level;
    }
  }
  kernel.remarks.push_back({position->span, FastPath::FlattenedLoops});
  replace_op(region, position, {flat.results.begin(), flat.results.end() - std::ssize(nest)});
}

void flatten_loops(ScheduledKernel& kernel, Region& region) {
  const auto is_own_prefetch = [&](const Op& op) {
    return op.kind == OpKind::Prefetch && !kernel.stages_of(op).has_producer;
  };
  for (auto next = region.ops.begin(); next != region.ops.end();) {
    const Position op = next++;
    const Nest nest = can_count(*op) ? find_nest(kernel, *op) : Nest();
    if (nest.size() > 1 && std::ranges::any_of(ForOp(*nest.back()).body().ops, is_own_prefetch)) {
      flatten(kernel, region, op, nest);
      continue;
    }
    for (Region& inner : op->regions) flatten_loops(kernel, inner);
  }
}

}  // namespace

void flatten_loops(ScheduledKernel& kernel, const PassContext& /*context*/) {
  if (!kernel.stages.empty()) flatten_loops(kernel, kernel.body);
}

}  // namespace tile
