// Warpgroups that start together stay together: all multiply at once, each at a part of the rate,
// and then the tensor cores idle while all compute. Taking turns puts them out of step.
//
//   together   0: mmmmmmmm....mmmmmmmm....     in turns   0: mmmm....mmmm....mmmm
//              1: mmmmmmmm....mmmmmmmm....                1:     mmmm....mmmm....
#include <algorithm>

#include "compiler/ir/rewrite.h"
#include "compiler/schedule/passes.h"

namespace tile {
namespace {

using namespace ir;

// A warpgroup that has the turn must not wait for another.
bool ends_turn(const Op& op) {
  const auto any_inside = [](const Region& region) {
    return std::ranges::any_of(region.ops, ends_turn);
  };
  return op.kind == OpKind::AwaitMma || op.kind == OpKind::Barrier || is_loop(op) ||
         scratch_of(op).bytes > 0 || std::ranges::any_of(op.regions, any_inside);
}

bool computes_tiles(const Region& body) {
  bool computes = false;
  walk(body, [&](const Op& op) {
    computes |=
        op.kind == OpKind::Compute && involves_tiles(op) && is_float(op.result()->type.element);
  });
  return computes;
}

}  // namespace

void alternate_warpgroups(ScheduledKernel& kernel, const PassContext& /*context*/) {
  if (kernel.threads <= kWarpgroupSize || !kernel.has_producer()) return;
  rewrite(kernel.body, [&](Region& region, Position loop) {
    if (!is_loop(*loop) || (kernel.persistent && &region == &kernel.body)) return;
    Region& body = LoopOp(*loop).body();
    // With one product, the warpgroups fall out of step by themselves.
    if (std::ranges::count_if(body.ops, starts_product) < 2 || !computes_tiles(body) ||
        contains(body, OpKind::Barrier))
      return;
    Op* last = nullptr;
    for (Op& op : body.ops) {
      if (ends_turn(op)) last = nullptr;
      if (!starts_product(op)) continue;
      if (last != nullptr) edit_plan<MmaPlan>(*last).passes_turn = false;
      edit_plan<MmaPlan>(op).waits_for_turn = last == nullptr;
      edit_plan<MmaPlan>(op).passes_turn = true;
      last = &op;
    }
    kernel.remarks.push_back({loop->span, FastPath::AlternatingWarpgroups});
  });
}

}  // namespace tile
