// Software pipelining without a producer: the threads that multiply also prefetch, for a later
// iteration.
//
//   for each of the first STAGES - 1 iterations: prefetch it
//   for each iteration:
//     await its copies; barrier      the barrier also frees the stage of the iteration before
//     prefetch the iteration STAGES - 1 later, if there is one
//     multiply
//
// That is for cp.async. With TMA one thread prefetches, and each stage's mbarriers do the waiting.
#include <algorithm>

#include "compiler/schedule/async/stages.h"
#include "compiler/schedule/passes.h"
#include "compiler/transform/run_ahead.h"

namespace tile {
namespace {

using namespace ir;

void add_barrier(const Builder& out, BarrierCause cause) {
  edit_plan<BarrierPlan>(out.add(OpKind::Barrier, {}, {})).cause = cause;
}

bool is_own_prefetch(const ScheduledKernel& kernel, const Op& op) {
  return op.kind == OpKind::Prefetch && !kernel.stages_of(op).has_producer;
}

void pipeline(ScheduledKernel& kernel, Region& region, Position loop) {
  Region& body = ForOp(*loop).body();
  std::vector<const Op*> prefetches;
  bool has_groups = false;  // TMA needs none of this: its stages have mbarriers.
  for (const Op& op : body.ops) {
    if (!is_own_prefetch(kernel, op)) continue;
    prefetches.push_back(&op);
    has_groups |= kernel.stages_of(op).copy == CopyMethod::CpAsync;
  }
  if (prefetches.empty()) return;
  const int stages = kernel.stages_of(*prefetches.front()).count;
  const IterationSlice iteration(kernel, *loop, prefetches);
  const auto prefetch = [&](Builder& out, const Values& state) {
    const Values next = iteration.copy_if_reached(out, state);
    if (has_groups) out.add(OpKind::CommitCopies, {}, {});
    return next;
  };

  Builder prologue(kernel, region, loop);
  if (has_groups) {
    add_barrier(prologue, BarrierCause::StageMemory);
    add_barrier(Builder::after(kernel, region, loop), BarrierCause::StageMemory);
  }
  Values state = iteration.first_state();
  for (int stage = 1; stage < stages; ++stage) state = prefetch(prologue, state);

  Region start;
  Builder top(kernel, start, loop->span);
  if (has_groups) {
    top.add(OpKind::AwaitCopies, {}, {}, stages - 2);
    add_barrier(top, BarrierCause::OperandsArrived);
  }
  const Values ahead = values_like(kernel, state, nullptr);
  body.yields = joined(body.yields, prefetch(top, ahead));
  body.arguments = joined(body.arguments, ahead);
  loop->operands = joined(loop->operands, state);
  loop->results = joined(loop->results, values_like(kernel, state, &*loop));
  body.ops.remove_if([&](const Op& op) { return is_own_prefetch(kernel, op); });
  body.ops.splice(body.ops.begin(), start.ops);
}

}  // namespace

void pipeline_loops(ScheduledKernel& kernel, const PassContext& context) {
  if (kernel.stages.empty()) return;
  rewrite(kernel.body, [&](Region& region, Position op) {
    if (is_counted_loop(*op)) pipeline(kernel, region, op);
  });
  rewrite(kernel.body, [&](Region& region, Position op) {
    if (is_own_prefetch(kernel, *op) && kernel.stages_of(*op).copy == CopyMethod::TmaLoad)
      leave_to_first_thread(kernel, region, op);
  });
  if (kernel.has_stage_barriers())
    Builder(kernel, kernel.body, kernel.body.ops.begin()).add(OpKind::InitStages, {}, {});
  // Shared memory must outlast the copies that read it.
  if (kernel.copies_by(CopyMethod::TmaStore))
    Builder(kernel, kernel.body).add(OpKind::AwaitStores, {}, {});
  remove_dead_code(kernel, context);
}

}  // namespace tile
