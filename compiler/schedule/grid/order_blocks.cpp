// Blocks that run at about the same time should write neighbouring memory. Their pieces of a row
// then meet in the L2 cache and reach memory together, which matters more for writes than for
// reads.
#include <set>

#include "compiler/ir/query.h"
#include "compiler/schedule/passes.h"

namespace tile {
namespace {

using namespace ir;

// The grid's axes that a position follows from, by a little arithmetic.
void collect_axes(const Value* position, int depth, std::set<int>& axes) {
  if (is_defined_by(position, OpKind::Tid)) axes.insert(axis_of(*position->definition));
  if (depth == 0 || !is_defined_by(position, OpKind::Compute)) return;
  for (const Value* operand : position->definition->operands)
    collect_axes(operand, depth - 1, axes);
}

}  // namespace

void order_blocks(ScheduledKernel& kernel, const PassContext& context) {
  constexpr int kDeepestArithmetic = 4;
  // The race checker names blocks by the order in which they run.
  if (!kernel.has_blocks || context.target.check) return;
  std::set<int> along_rows;
  bool has_atomics = false;
  walk(kernel.body, [&](const Op& op) {
    has_atomics |= op.kind == OpKind::Atomic;
    if (op.kind != OpKind::Store) return;
    const auto& access = op.get<Access>();
    if (plan_of<AccessPlan>(op).unit_axis < 0 || kernel.buffers[access.buffer].is_shared()) return;
    for (size_t axis = 0; axis < access.axes.size(); ++axis) {
      if (access.axes[axis].tile_axis != plan_of<AccessPlan>(op).unit_axis) continue;
      collect_axes(AccessOp(op).position(axis), kDeepestArithmetic, along_rows);
    }
  });
  along_rows.erase(static_cast<int>(grid_of(kernel).operands.size()));  // A rank in a cluster.
  if (along_rows.size() == 1 && !has_atomics) kernel.fastest_axis = *along_rows.begin();
}

}  // namespace tile
