#include "compiler/ir/liveness.h"
#include "compiler/ir/query.h"
#include "compiler/passes/passes.h"

namespace tile {
namespace {

using namespace ir;

void drop_unused_results(Op& op, const Liveness& liveness) {
  for (size_t i = op.results.size(); i-- > 0;) {
    if (liveness.is_live(op.results[i])) continue;
    if (is_loop(op) && liveness.is_live(carried_arguments(op)[i])) continue;
    const auto from_end = static_cast<ptrdiff_t>(op.results.size() - i);
    const auto drop = [&](Values& values) { values.erase(values.end() - from_end); };
    for (Region& region : op.regions) drop(region.yields);
    if (is_loop(op)) {
      drop(op.operands);
      drop(op.regions[0].arguments);
    }
    drop(op.results);
  }
}

void sweep(Region& region, const Liveness& liveness) {
  region.ops.remove_if([&](const Op& op) { return !liveness.is_live(op); });
  for (Op& op : region.ops) {
    if (op.kind == OpKind::If || is_loop(op)) drop_unused_results(op, liveness);
    for (Region& inner : op.regions) sweep(inner, liveness);
  }
}

}  // namespace

void remove_dead_code(Kernel& kernel, const PassContext& context) {
  Liveness liveness(kernel.body);
  walk(kernel.body, [&](const Op& op) {
    const bool checked = context.target.check && is_access(op) && !involves_tiles(op);
    if (checked || op.kind == OpKind::Loop || (op.regions.empty() && has_effects(op))) {
      liveness.keep(op);
    }
  });
  sweep(kernel.body, liveness);
}

}  // namespace tile
