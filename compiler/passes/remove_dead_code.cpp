#include "compiler/ir/liveness.h"
#include "compiler/ir/query.h"
#include "compiler/passes/passes.h"

namespace tile {
namespace {

using namespace ir;

void sweep(Region& region, const Liveness& liveness) {
  region.ops.remove_if([&](const Op& op) { return !liveness.is_live(op); });
  for (Op& op : region.ops) {
    if (op.kind == OpKind::If || is_loop(op))
      drop_results(op, [&](size_t i) { return liveness.needs_result(op, i); });
    for (Region& inner : op.regions) sweep(inner, liveness);
  }
}

}  // namespace

void keep_only(Kernel& kernel, const std::function<bool(const Op&)>& is_root) {
  Liveness liveness(kernel.body);
  walk(kernel.body, [&](const Op& op) {
    if (is_root(op)) liveness.keep(op);
  });
  sweep(kernel.body, liveness);
}

void remove_dead_code(Kernel& kernel, const PassContext& context) {
  keep_only(kernel, [&](const Op& op) {
    const bool checked = context.target.check && is_access(op) && !involves_tiles(op);
    return checked || op.kind == OpKind::Loop || (op.regions.empty() && has_effects(op));
  });
}

}  // namespace tile
