// Warp specialization. The block gets one more warpgroup, of which one thread is the producer: it
// runs the backward slice of the prefetches, and nothing else. So it runs ahead through any loops
// and branches, and into a persistent block's next tile, until a buffer's stages are full.
//
// The producer's warps come last, which leaves thread indices and layouts as they are.
#include <algorithm>

#include "compiler/analysis/resources.h"
#include "compiler/schedule/passes.h"
#include "compiler/transform/run_ahead.h"

namespace tile {
namespace {

using namespace ir;

// The producer's warpgroup gives up its registers to the others, unless they have all they can.
RolesPlan plan_roles(ScheduledKernel& kernel) {
  RolesPlan plan{.threads = {kernel.threads, kWarpgroupSize}, .single_threaded = {1}};
  const int each = registers_for_threads(kernel.threads + kWarpgroupSize);
  kernel.registers = each == kMaxRegisters ? 0 : each;
  if (kernel.registers == 0) return plan;
  plan.registers = {registers_of_consumer(kernel.threads), registers_of_producer(kernel.threads)};
  return plan;
}

}  // namespace

void specialize_warps(ScheduledKernel& kernel, const PassContext& /*context*/) {
  if (!kernel.has_producer()) return;
  const auto is_produced = [&](const Op& op) {
    return op.kind == OpKind::Prefetch && kernel.stages_of(op).has_producer;
  };
  BackwardSlice slice(kernel.body);
  walk(kernel.body, [&](const Op& op) {
    if (op.kind == OpKind::Grid || is_produced(op)) slice.add(op);
  });
  std::vector<Region> roles(2);
  const Builder producer(kernel, roles[1], kernel.span);
  ValueMap map;
  copy_slice(kernel.body, slice, producer, map);
  // A block must stay alive while the other of its cluster may still arrive at its mbarriers.
  for (const auto& [buffer, stages] : kernel.stages) {
    if (stages.multicast) producer.add(OpKind::Drain, {}, {}, buffer);
  }

  remove_ops(kernel.body,
             [&](const Op& op) { return is_produced(op) || op.kind == OpKind::InitStages; });
  roles[0].ops = std::exchange(kernel.body.ops, {});
  const Builder out(kernel, kernel.body, kernel.span);
  out.add(OpKind::InitStages, {}, {});
  Op& op = out.add(OpKind::Roles, {}, {});
  op.regions = std::move(roles);
  edit_plan(op).choice = plan_roles(kernel);
}

}  // namespace tile
