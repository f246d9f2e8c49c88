#include "compiler/transform/dead_code.h"

#include "compiler/analysis/backward_slice.h"
#include "compiler/ir/op_table.h"
#include "compiler/ir/query.h"
#include "compiler/ir/rewrite.h"

namespace tile {
namespace {

using namespace ir;

void sweep(Region& region, const BackwardSlice& slice) {
  region.ops.remove_if([&](const Op& op) { return !slice.contains(op); });
  for (Op& op : region.ops) {
    if (op.kind == OpKind::If || is_loop(op))
      drop_results(op, [&](size_t i) { return slice.needs_result(op, i); });
    for (Region& inner : op.regions) sweep(inner, slice);
  }
}

// A lane operation orders a warp's atomics, which may show even if its result is unused.
bool can_lanes_order_atomics(const Kernel& kernel) {
  bool has_lanes = false;
  std::vector<const Op*> atomics;
  walk(kernel.body, [&](const Op& op) {
    has_lanes |= has_trait(op, kLanes);
    if (is_relaxed_atomic(op) && op.per_thread && writes_memory(op)) atomics.push_back(&op);
  });
  if (!has_lanes || atomics.empty()) return false;
  const auto uses = count_uses(kernel);
  return std::ranges::any_of(atomics, [&](const Op* op) {
    return is_atomic(*op, AtomicOp::Store) || is_atomic(*op, AtomicOp::Exchange) ||
           is_atomic(*op, AtomicOp::Cas) || uses.contains(op->result());
  });
}

}  // namespace

void keep_only(Kernel& kernel, const std::function<bool(const Op&)>& is_root) {
  BackwardSlice slice(kernel.body);
  walk(kernel.body, [&](const Op& op) {
    if (is_root(op)) slice.add(op);
  });
  sweep(kernel.body, slice);
}

void remove_dead_code(Kernel& kernel, bool keep_scalar_accesses) {
  const bool keeps_lanes = can_lanes_order_atomics(kernel);
  keep_only(kernel, [&](const Op& op) {
    if (keeps_lanes && has_trait(op, kLanes)) return true;
    const bool checked = keep_scalar_accesses && is_access(op) && !involves_tiles(op);
    return checked || op.kind == OpKind::Loop || (op.regions.empty() && has_effects(op));
  });
}

}  // namespace tile
