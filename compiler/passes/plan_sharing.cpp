#include <algorithm>

#include "compiler/ir/query.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/reduction_plan.h"

namespace tile {
namespace {

using namespace ir;

Scratch reduction_scratch(const Kernel& kernel, const Op& op) {
  const ReductionPlan plan = plan_reduction(op, *op.operands[0]->layout, kernel.cluster);
  if (plan.partials == 1) return {};
  return {.bytes = scratch_offsets(op, plan).back(),
          .scope = op.get<Reduction>().across_cluster ? Scope::Cluster : Scope::Block};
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
    case OpKind::Load: {
      const auto& access = op.get<Access>();
      return !op.per_thread && !access.plan.invariant && !kernel.buffers[access.buffer].is_shared();
    }
    case OpKind::Map: {
      bool varies = false;
      walk(op.regions[0], [&](const Op& inner) {
        varies |= has_effects(inner) && inner.kind != OpKind::Loop;
        varies |= inner.kind == OpKind::Load && !inner.get<Access>().plan.invariant;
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

void plan_sharing(Kernel& kernel, const PassContext& /*context*/) {
  if (!kernel.has_blocks) return;
  const auto uses = count_uses(kernel);
  walk(kernel.body, [&](Op& op) {
    if (op.kind == OpKind::Reduce) op.scratch = reduction_scratch(kernel, op);
    const bool used =
        std::ranges::any_of(op.results, [&](Value* value) { return uses.contains(value); });
    if (used && only_first_copy_has_result(kernel, op)) op.scratch = copy_scratch(kernel, op);
  });
}

}  // namespace tile
