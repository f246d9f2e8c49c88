#include <algorithm>

#include "compiler/ir/query.h"
#include "compiler/schedule/layouts/reduction_plan.h"
#include "compiler/schedule/passes.h"

namespace tile {
namespace {

using namespace ir;

void attach_reduction(ScheduledKernel& kernel, Op& op) {
  const ReductionPlan plan = plan_reduction(op, *source_of(op)->layout, kernel.cluster);
  edit_plan(op).choice = plan;
  kernel.blocks_communicate |= plan.across_cluster;
  if (plan.partials == 1) return;
  edit_plan(op).scratch = {.bytes = plan.offsets.back(),
                           .scope = plan.across_cluster ? Scope::Cluster : Scope::Block};
}

// Whether only the first copy of each element has the op's result, and must hand it to the others.
// Copies that each read memory while another block writes it could disagree, and then branch apart.
bool only_first_copy_has_result(const Kernel& kernel, const Op& op) {
  switch (op.kind) {
    case OpKind::Assemble:
      return std::ranges::any_of(op.operands,
                                 [](Value* item) { return item->level == Level::Thread; });
    case OpKind::Atomic:
    case OpKind::Failed:
      return !op.per_thread;
    case OpKind::Load:
      return !op.per_thread && !plan_of<AccessPlan>(op).invariant &&
             !kernel.buffers[buffer_of(op)].is_shared();
    case OpKind::Map: {
      bool varies = false;
      walk(op.regions[0], [&](const Op& inner) {
        varies |= has_effects(inner) && inner.kind != OpKind::Loop;
        varies |= inner.kind == OpKind::Load && !plan_of<AccessPlan>(inner).invariant;
      });
      return varies;
    }
    default:
      return false;
  }
}

// Each result, row-major in the shape of its layout.
Scratch copy_scratch(const Kernel& kernel, const Op& op) {
  const Layout layout = op.result()->layout.value_or(Layout::copies(1));
  if (element_count(layout.shape()) == kernel.threads * layout.item_count()) return {};
  int64_t bytes = 0;
  for (const Value* result : op.results) {
    bytes +=
        round_up(element_count(layout.shape()) * byte_size(result->type.element), kWidestAccess);
  }
  return {.bytes = bytes, .scope = Scope::Block};
}

}  // namespace

void plan_sharing(ScheduledKernel& kernel, const PassContext& /*context*/) {
  if (!kernel.has_blocks) return;
  const auto uses = count_uses(kernel);
  walk(kernel.body, [&](Op& op) {
    if (op.kind == OpKind::Reduce) attach_reduction(kernel, op);
    const bool used =
        std::ranges::any_of(op.results, [&](Value* value) { return uses.contains(value); });
    if (used && only_first_copy_has_result(kernel, op))
      edit_plan(op).scratch = copy_scratch(kernel, op);
  });
}

}  // namespace tile
