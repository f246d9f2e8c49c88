// A block with a product has few warps, so nothing else runs while they wait for a scale, a bias or
// a page's number. Such loads are too small for a stage, and wait in registers instead. A loop with
// a reduction or a scan gains too, since ptxas moves no load across its barriers and shuffles. So
// does one that streams tiles into a sum: to save registers, ptxas would load each part only after
// it has used the one before.
#include <algorithm>

#include "compiler/analysis/resources.h"
#include "compiler/ir/rewrite.h"
#include "compiler/schedule/passes.h"
#include "compiler/transform/prefetch_loads.h"

namespace tile {
namespace {

using namespace ir;

bool has_op(const Region& body, OpKind kind) {
  return std::ranges::count(body.ops, kind, &Op::kind) > 0;
}

bool has_long_wait(const Region& body) {
  return has_op(body, OpKind::Mma) || has_op(body, OpKind::Reduce) || has_op(body, OpKind::Scan);
}

// One with smaller tiles is unrolled instead. An inner one of known length is likely short, and
// would load once too often each time that it runs.
bool only_streams(const Op& op, bool is_inner) {
  constexpr int64_t kLeastRegisters = 16;
  if (is_inner && constant_int(ForOp(op).stop())) return false;
  int64_t loaded = 0;
  for (const Op& inner : ForOp(op).body().ops) {
    if (!inner.regions.empty() || has_effects(inner)) return false;
    if (inner.kind == OpKind::Load && inner.result()->type.is_tile())
      loaded += registers_in_thread(*inner.result());
  }
  return loaded >= kLeastRegisters;
}

// What is left beside the values that the loop carries, and its other products' results.
int64_t spare_registers(const ScheduledKernel& kernel, const Op& op, const Heuristics& heuristics) {
  const ForOp loop(op);
  if (!has_long_wait(loop.body())) {
    // Only what it carries stays in registers: all else is used as it is computed.
    int64_t spare = registers_for_threads(kernel.threads) / 2;
    for (const Value* carried : loop.carried()) spare -= registers_in_thread(*carried);
    return std::min(spare, 2 * heuristics.most_registers_to_prefetch_without_products);
  }
  if (!has_op(loop.body(), OpKind::Mma)) {
    const int64_t spare = registers_for_threads(kernel.threads) / 2 - peak_registers(kernel);
    // The estimate is coarse, and a few registers cost less than a wait in each iteration.
    constexpr int64_t kAlwaysSpare = 4;
    return std::clamp(spare, kAlwaysSpare, heuristics.most_registers_to_prefetch_without_products);
  }
  int64_t spare =
      kernel.has_producer() ? registers_of_consumer(kernel) : registers_for_threads(kernel.threads);
  for (const Value* carried : loop.carried()) spare -= registers_in_thread(*carried);
  for (const Op& inner : loop.body().ops) {
    if (inner.kind == OpKind::Mma && is_zero_tile(MatmulOp(inner).accumulator()))
      spare -= registers_in_thread(*inner.result());
  }
  return std::min(spare - heuristics.registers_beside_accumulators,
                  heuristics.most_registers_to_prefetch);
}

bool prefetch(ScheduledKernel& kernel, Region& region, Position loop,
              const Heuristics& heuristics) {
  std::list<Op>& ops = ForOp(*loop).body().ops;
  std::vector<Position> loads;
  for (auto op = ops.begin(); op != ops.end(); ++op) {
    if (op->kind == OpKind::Load && plan_of<AccessPlan>(*op).invariant &&
        !plan_of<AccessPlan>(*op).ahead)
      loads.push_back(op);
  }
  int64_t spare = spare_registers(kernel, *loop, heuristics);
  bool changed = false;
  for (const Position load : loads) {
    const int64_t registers = std::max<int64_t>(registers_in_thread(*load->result()), 1);
    const Remark remark{load->span, FastPath::RegisterPrefetch, {}, buffer_of(*load)};
    if (registers > spare) {
      kernel.remarks.emplace_back(remark).missed = {Obstacle::Registers};
    } else if (load_ahead(kernel, region, loop, load)) {
      kernel.remarks.push_back(remark);
      spare -= registers;
      changed = true;
    }
  }
  return changed;
}

}  // namespace

void prefetch_to_registers(ScheduledKernel& kernel, const PassContext& context) {
  if (context.target.check) return;  // It would report the load that follows the last iteration.
  bool changed = false;
  rewrite(kernel.body, [&](Region& region, Position op) {
    if (op->kind == OpKind::For &&
        (has_long_wait(ForOp(*op).body()) || only_streams(*op, &region != &kernel.body)))
      changed |= prefetch(kernel, region, op, context.heuristics());
  });
  if (!changed) return;
  remove_dead_code(kernel, context);
  plan_accesses(kernel, context);  // What was proved of one iteration need not hold of the next.
}

}  // namespace tile
