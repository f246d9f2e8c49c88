// Between a product's end and the next one's start, a warpgroup's tensor cores idle. Products that
// do not need each other, as the two of a gated unit, are started together:
//
//   %g = mma ...; await_mma [0] %g        %g = mma ...; %u = mma ...
//   %u = mma ...; await_mma [0] %u        await_mma [1] %g; await_mma [0] %u
#include <algorithm>

#include "compiler/ir/rewrite.h"
#include "compiler/schedule/passes.h"

namespace tile {
namespace {

using namespace ir;

// None of these touches a stage that is in use, nor waits for another warp to free one.
bool may_run_beside_products(const Op& op) {
  return starts_product(op) || op.kind == OpKind::Acquire || op.kind == OpKind::Prefetch ||
         op.kind == OpKind::Splat || op.kind == OpKind::Compute || op.kind == OpKind::Permute;
}

void delay(ScheduledKernel& kernel, Region& region, Position await) {
  Position end = std::next(await);
  while (end != region.ops.end() && end->kind == OpKind::Release) ++end;
  Position place = end;
  int started = 0;
  for (Position op = end; op != region.ops.end() && may_run_beside_products(*op) &&
                          std::ranges::count(op->operands, await->result()) == 0;
       ++op) {
    if (!starts_product(*op)) continue;
    ++started;
    place = std::next(op);
  }
  if (started == 0) return;
  await->attribute = started;
  region.ops.splice(place, region.ops, await, end);
  kernel.remarks.push_back({await->span, FastPath::ConcurrentProducts});
}

// The last first, so that products still end in the order in which they start.
void delay_awaits(ScheduledKernel& kernel, Region& region) {
  std::vector<Position> awaits;
  for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
    for (Region& inner : op->regions) delay_awaits(kernel, inner);
    if (op->kind == OpKind::AwaitMma && op != region.ops.begin() &&
        &*std::prev(op) == source_of(*op)->definition)
      awaits.insert(awaits.begin(), op);
  }
  for (const Position await : awaits) delay(kernel, region, await);
}

}  // namespace

void delay_awaits(ScheduledKernel& kernel, const PassContext& /*context*/) {
  delay_awaits(kernel, kernel.body);
}

}  // namespace tile
