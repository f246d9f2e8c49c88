// Warp specialization. The block gets one more warpgroup, the producer: it runs the backward slice
// of the prefetches, and nothing else. So it runs ahead through any loops and branches, and into a
// persistent block's next tile, until a buffer's stages are full.
//
// TMA takes one of its threads, and cp.async of a matrix all. Where cp.async only brings vectors,
// the two are separate roles, since one warp cannot do both within a short product.
//
// The producer's warps come last, which leaves thread indices and layouts as they are.
#include <algorithm>
#include <utility>

#include "compiler/analysis/resources.h"
#include "compiler/schedule/async/stages.h"
#include "compiler/schedule/passes.h"
#include "compiler/transform/run_ahead.h"

namespace tile {
namespace {

using namespace ir;

using Filter = std::function<bool(const Stages&)>;

// A block must stay alive while the other of its cluster may still arrive at its mbarriers, and a
// thread while its cp.async runs. Of the buffers that wait as one, the first does that.
bool needs_drain(const ScheduledKernel& kernel, int buffer) {
  const bool by_tma = kernel.stages.at(buffer).uses_tma();
  std::vector<int> alike = kernel.ring_of(buffer);
  std::erase_if(alike, [&](int other) { return kernel.stages.at(other).uses_tma() != by_tma; });
  return buffer == alike[0] && (!by_tma || std::ranges::any_of(alike, [&](int other) {
           return kernel.stages.at(other).multicast;
         }));
}

Region producer_of(ScheduledKernel& kernel, const Filter& fills) {
  const auto is_own = [&](const Stages& stages) { return stages.has_producer && fills(stages); };
  BackwardSlice slice(kernel.body);
  walk(kernel.body, [&](const Op& op) {
    if (op.kind == OpKind::Grid || (op.kind == OpKind::Prefetch && is_own(kernel.stages_of(op))))
      slice.add(op);
  });
  Region role;
  const Builder out(kernel, role, kernel.span);
  ValueMap map;
  copy_slice(kernel.body, slice, out, map);
  for (const auto& [buffer, stages] : kernel.stages) {
    if (is_own(stages) && needs_drain(kernel, buffer)) out.add(OpKind::Drain, {}, {}, buffer);
  }
  return role;
}

void add_producers(ScheduledKernel& kernel, std::vector<Region>& roles, RolesPlan& plan) {
  const auto add = [&](int threads, bool is_single, const Filter& fills) {
    if (is_single) plan.single_threaded.push_back(static_cast<int>(roles.size()));
    plan.threads.push_back(threads);
    roles.push_back(producer_of(kernel, fills));
  };
  if (!kernel.has_wide_producer()) return add(kWarpgroupSize, true, &Stages::uses_tma);
  if (!producer_copies_rows(kernel)) {
    constexpr int kHalf = kWarpgroupSize / 2;
    for (auto& [buffer, stages] : kernel.stages) stages.copiers = kHalf;
    add(kHalf, true, &Stages::uses_tma);
    return add(kHalf, false, std::not_fn(&Stages::uses_tma));
  }
  add(kWarpgroupSize, false, [](const Stages&) { return true; });
  rewrite(roles.back(), [&](Region& region, Position op) {
    if (uses_stages(*op) && kernel.stages_of(*op).uses_tma())
      leave_to_first_thread(kernel, region, op);
  });
}

// The producer's warpgroup gives up its registers to the others, unless they have all they can.
void share_registers(ScheduledKernel& kernel, RolesPlan& plan) {
  const int each = registers_for_threads(kernel.threads + kWarpgroupSize);
  kernel.registers = each == kMaxRegisters ? 0 : each;
  if (kernel.registers == 0) return;
  plan.registers.assign(plan.threads.size(), registers_of_producer(kernel));
  plan.registers[0] = registers_of_consumer(kernel);
}

}  // namespace

void specialize_warps(ScheduledKernel& kernel, const PassContext& /*context*/) {
  if (!kernel.has_producer()) return;
  std::vector<Region> roles(1);
  roles.reserve(3);
  RolesPlan plan{.threads = {kernel.threads}};
  add_producers(kernel, roles, plan);
  share_registers(kernel, plan);

  const bool awaits_launch = contains(kernel.body, OpKind::AwaitLaunch);
  remove_ops(kernel.body, [&](const Op& op) {
    return op.kind == OpKind::InitStages || op.kind == OpKind::AwaitLaunch ||
           (op.kind == OpKind::Prefetch && kernel.stages_of(op).has_producer);
  });
  roles[0].ops = std::exchange(kernel.body.ops, {});
  const Builder out(kernel, kernel.body, kernel.span);
  out.add(OpKind::InitStages, {}, {});
  if (awaits_launch) out.add(OpKind::AwaitLaunch, {}, {});
  Op& op = out.add(OpKind::Roles, {}, {});
  op.regions = std::move(roles);
  edit_plan(op).choice = std::move(plan);
}

}  // namespace tile
