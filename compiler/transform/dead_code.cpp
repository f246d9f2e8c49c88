#include "compiler/transform/dead_code.h"
#include "compiler/analysis/backward_slice.h"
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

}  // namespace

void keep_only(Kernel& kernel, const std::function<bool(const Op&)>& is_root) {
  BackwardSlice slice(kernel.body);
  walk(kernel.body, [&](const Op& op) {
    if (is_root(op)) slice.add(op);
  });
  sweep(kernel.body, slice);
}

void remove_dead_code(Kernel& kernel, bool keep_scalar_accesses) {
  keep_only(kernel, [&](const Op& op) {
    const bool checked = keep_scalar_accesses && is_access(op) && !involves_tiles(op);
    return checked || op.kind == OpKind::Loop || (op.regions.empty() && has_effects(op));
  });
}

}  // namespace tile
