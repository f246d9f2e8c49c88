// Without a producer, the threads that multiply also fetch, for a later iteration. The loop carries
// a second copy of the scalars that its fetches depend on, which runs ahead of the first:
//
//   for each of the first STAGES - 1 iterations: fetch it
//   for each iteration:
//     await its fetches; barrier     the barrier also frees the slot of the iteration before
//     fetch the iteration STAGES - 1 later, if there is one
//     multiply
#include "compiler/passes/matrix/loop_steps.h"
#include "compiler/passes/matrix/matrix_passes.h"
#include "compiler/passes/matrix/staging.h"

namespace tile {
namespace {

using namespace ir;

class Prefetcher {
 public:
  Prefetcher(Kernel& kernel, Op& loop)
      : kernel_(kernel), loop_(loop), body_(loop.regions[0]), needed_(kernel.body) {}

  void run(Builder before, Builder after) {
    int stages = 0;
    for (const Op& op : body_.ops) {
      if (!is_fetch(op)) continue;
      needed_.keep(op);
      stages = staging_of(kernel_, op).slots;
    }
    if (stages == 0) return;

    Values state{loop_.operands[0]};
    for (size_t i = 0; i < loop_.results.size(); ++i) {
      if (!needed_.is_live(carried_arguments(loop_)[i])) continue;
      slots_.push_back(i);
      state.push_back(initial_values(loop_)[i]);
    }
    after.set_span(loop_.span);
    for (Builder* side : {&before, &after})
      side->add(OpKind::Barrier, {}, {}, Sync{Scope::Block, "the stages' memory has other uses"});
    for (int iteration = 1; iteration < stages; ++iteration) state = fetch_iteration(before, state);

    Region top;
    Builder in(kernel_, top, loop_.span);
    in.add(OpKind::AwaitCopies, {}, {}, stages - 2);
    in.add(OpKind::Barrier, {}, {}, Sync{Scope::Block, "this iteration's operands have arrived"});
    const Values ahead = values_like(kernel_, state, nullptr);
    const Values next = fetch_iteration(in, ahead);

    body_.ops.remove_if([&](const Op& op) { return is_fetch(op); });
    body_.ops.splice(body_.ops.begin(), top.ops);
    append(loop_.operands, state);
    append(body_.arguments, ahead);
    append(body_.yields, next);
    append(loop_.results, values_like(kernel_, state, &loop_));
  }

 private:
  static void append(Values& values, const Values& more) {
    values.insert(values.end(), more.begin(), more.end());
  }

  bool is_fetch(const Op& op) const {
    return op.kind == OpKind::Fetch && staging_of(kernel_, op).feed == Feed::AsyncCopy;
  }

  // A state is the index, then the carried values that the fetches need.
  Values fetch_iteration(Builder& builder, const Values& state) {
    Op& guard =
        builder.add(OpKind::If, {builder.compute(ScalarOp::Lt, {state[0], loop_.operands[1]})}, {});
    guard.results = values_like(kernel_, state, &guard);
    guard.regions.resize(2);
    guard.regions[1].yields = state;

    Region& taken = guard.regions[0];
    ValueMap map{{body_.arguments[0], state[0]}};
    for (size_t i = 0; i < slots_.size(); ++i)
      map[carried_arguments(loop_)[slots_[i]]] = state[i + 1];
    for (const Op& op : body_.ops) {
      if (needed_.is_live(op)) copy_needed(op, taken, map);
    }
    Builder in(kernel_, taken, loop_.span);
    taken.yields = {next_index(in, loop_, state[0])};
    for (const size_t slot : slots_) taken.yields.push_back(lookup(map, next_values(loop_)[slot]));
    builder.add(OpKind::CommitCopies, {}, {});
    return guard.results;
  }

  // An If or an inner loop may hold other work too, which stays behind.
  void copy_needed(const Op& op, Region& into, ValueMap& map) {
    Op& copy = clone(kernel_, op, into, into.ops.end(), map);
    drop_unneeded(op, copy);
  }

  void drop_unneeded(const Op& op, Op& copy) const {
    for (size_t i = 0; i < op.regions.size(); ++i) {
      std::list<Op>& ops = copy.regions[i].ops;
      auto inner = ops.begin();
      for (const Op& original : op.regions[i].ops) {
        if (needed_.is_live(original)) drop_unneeded(original, *inner);
        inner = needed_.is_live(original) ? std::next(inner) : ops.erase(inner);
      }
    }
    if (op.kind == OpKind::If || is_loop(op))
      drop_results(copy, [&](size_t i) { return needed_.needs_result(op, i); });
  }

  Kernel& kernel_;
  Op& loop_;
  Region& body_;
  Liveness needed_;
  std::vector<size_t> slots_;
};

void visit(Kernel& kernel, Region& region) {
  for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
    for (Region& inner : op->regions) visit(kernel, inner);
    if (is_counted_loop(&*op))
      Prefetcher(kernel, *op).run({kernel, region, op}, {kernel, region, std::next(op)});
  }
}

}  // namespace

void prefetch_loops(Kernel& kernel, const PassContext& context) {
  if (!has_feed(kernel, Feed::AsyncCopy)) return;
  visit(kernel, kernel.body);
  remove_dead_code(kernel, context);
}

}  // namespace tile
