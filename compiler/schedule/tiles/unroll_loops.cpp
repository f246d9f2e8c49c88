#include "compiler/schedule/passes.h"

namespace tile {
namespace {

using namespace ir;

bool is_worth_unrolling(const Op& op, const Heuristics& heuristics) {
  if (!runs_to_its_end(op)) return false;
  const ForOp loop(op);
  const int64_t least = heuristics.least_iterations_to_unroll;
  if (constant_int(loop.step()) != 1 || constant_int(loop.stop()).value_or(least) < least)
    return false;
  int64_t values = 0;  // That a thread computes.
  for (const Op& inner : loop.body().ops) {
    if (!inner.regions.empty() || uses_stages(inner) || inner.kind == OpKind::Print ||
        inner.kind == OpKind::Assert)
      return false;
    for (const Value* result : inner.results)
      values += result->layout ? result->layout->item_count() : 1;
  }
  return values <= heuristics.most_values_to_unroll;
}

}  // namespace

void unroll_loops(ScheduledKernel& kernel, const PassContext& context) {
  walk(kernel.body, [&](Op& op) {
    if (is_worth_unrolling(op, context.heuristics()))
      edit_plan<LoopPlan>(op).unroll = context.heuristics().unroll_factor;
  });
}

}  // namespace tile
