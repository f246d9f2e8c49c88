// Walks the kernel with the list of memory uses since the last barrier, and puts a barrier before
// any op that has a hazard with one of them. Each is as late as it can be, so it serves the most.

#include <algorithm>

#include "compiler/ir/builder.h"
#include "compiler/ir/op_table.h"
#include "compiler/ir/query.h"
#include "compiler/schedule/memory/hazards.h"
#include "compiler/schedule/passes.h"

namespace tile {
namespace {

using namespace ir;

// Past these a barrier is cheaper than the proof that none is needed.
constexpr size_t kMaxPending = 512;
constexpr int kMaxRevisitedDepth = 6;

struct State {
  std::vector<Touch> pending;
  bool just_synchronized = true;

  void merge(const State& other) {
    for (const Touch& touch : other.pending) {
      if (std::ranges::find(pending, touch) == pending.end()) pending.push_back(touch);
    }
    just_synchronized &= other.just_synchronized;
  }

  void synchronize(Scope scope) {
    if (scope == Scope::None) return;
    for (Touch& touch : pending) touch.warp_synchronized = true;
    if (scope == Scope::Warp) return;
    pending.clear();
    just_synchronized = true;
  }
};

bool has_order(const Op& op, MemoryOrder order) {
  return op.kind == OpKind::Atomic && !op.per_thread &&
         (op.get<Access>().order == order || op.get<Access>().order == MemoryOrder::AcqRel);
}

class BarrierPlacer {
 public:
  BarrierPlacer(ScheduledKernel& kernel, const Assumptions& assumptions)
      : kernel_(kernel), hazards_(kernel, assumptions) {}

  void visit(Region& region, State& state) {
    for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
      if (op->kind == OpKind::Barrier) {
        state.synchronize(plan_of<BarrierPlan>(*op).scope);
      } else if (op->kind == OpKind::If && !has_varying_control(*op)) {
        State other = state;
        visit(op->regions[0], state);
        visit(op->regions[1], other);
        state.merge(other);
      } else if (is_loop(*op) && !has_varying_control(*op)) {
        visit_loop(region, op, state);
      } else {
        visit_statement(region, op, state);
      }
    }
  }

 private:
  void visit_loop(Region& region, Position loop, State& state) {
    // A hazard with what came before the loop needs one barrier, not one in each iteration.
    Region& body = loop->regions[0];
    std::vector<Touch> touches = accesses_in(*loop);
    walk(body, [&](const Op& inner) {
      if (scratch_of(inner).bytes > 0) touches.push_back({&inner, true});
    });
    separate(region, loop, touches, state);
    State after = state;
    ++depth_;
    visit(body, after);
    if (depth_ > kMaxRevisitedDepth && !after.pending.empty()) {
      insert(body, body.ops.end(), {Scope::Block, BarrierCause::DeepLoops}, after);
    }
    if (!after.pending.empty()) {
      for (Touch& touch : after.pending) touch.earlier_iteration = &*loop;
      after.merge(state);
      visit(body, after);
    }
    --depth_;
    state.merge(after);
  }

  void visit_statement(Region& region, Position op, State& state) {
    const std::vector<Touch> accesses = accesses_in(*op);
    std::vector<Touch> touches = accesses;
    // A mailbox is used once, has its bytes to itself, and orders nothing else.
    const bool has_scratch = scratch_of(*op).bytes > 0 && scratch_of(*op).scope != Scope::Cluster;
    if (has_scratch) touches.push_back({&*op, true});
    separate(region, op, touches, state);
    if (has_order(*op, MemoryOrder::Release) && !state.just_synchronized) {
      insert(region, op, {Scope::Block, BarrierCause::Release}, state);
    }
    state.pending.insert(state.pending.end(), accesses.begin(), accesses.end());
    state.just_synchronized &= !is_access(*op) && op->regions.empty();
    if (has_scratch) {
      state.synchronize(scratch_of(*op).scope);
      state.pending.push_back(touches.back());
      // A combiner runs on both sides of its op's barrier.
      if (op->kind != OpKind::Reduce && op->kind != OpKind::Scan) return;
      state.merge({accesses, accesses.empty()});
    } else if (has_order(*op, MemoryOrder::Acquire) && !is_barrier(region, std::next(op))) {
      insert(region, std::next(op), {Scope::Block, BarrierCause::Acquire}, state);
    }
    if (has_trait(*op, kLanes)) {
      for (Touch& touch : state.pending) touch.before_lane_operation = true;
    }
  }

  static bool is_barrier(const Region& region, Position op) {
    return op != region.ops.end() && op->kind == OpKind::Barrier &&
           plan_of<BarrierPlan>(*op).scope != Scope::Warp;
  }

  std::vector<Touch> accesses_in(const Op& op) const {
    std::vector<Touch> touches;
    const auto add = [&](const Op& inner) {
      if ((is_access(inner) || inner.kind == OpKind::Clear || uses_stages(inner)) &&
          hazards_.matters(inner)) {
        touches.push_back({&inner});
      }
    };
    add(op);
    for (const Region& region : op.regions) walk(region, add);
    return touches;
  }

  void separate(Region& region, Position op, const std::vector<Touch>& touches, State& state) {
    BarrierPlan needed{Scope::None};
    if (state.pending.size() > kMaxPending) needed = {Scope::Block, BarrierCause::ManyAccesses};
    for (const Touch& later : touches) {
      for (const Touch& earlier : state.pending) {
        const Scope scope = hazards_.between(earlier, later);
        if (scope > needed.scope) needed = barrier_between(earlier, later, scope);
      }
    }
    if (needed.scope != Scope::None) insert(region, op, needed, state);
  }

  static BarrierPlan barrier_between(const Touch& earlier, const Touch& later, Scope scope) {
    using enum BarrierCause;
    BarrierPlan barrier{scope, ScratchReuse, -1, earlier.op->span,
                        earlier.earlier_iteration != nullptr};
    if (earlier.scratch || later.scratch) return barrier;
    barrier.buffer = buffer_of(*later.op);
    barrier.cause = !writes_memory(*later.op)    ? ReadAfterWrite
                    : writes_memory(*earlier.op) ? WriteAfterWrite
                                                 : WriteAfterRead;
    return barrier;
  }

  void insert(Region& region, Position position, const BarrierPlan& barrier, State& state) {
    edit_plan(Builder(kernel_, region, position).add(OpKind::Barrier, {}, {})).choice = barrier;
    state.synchronize(barrier.scope);
  }

  Kernel& kernel_;
  Hazards hazards_;
  int depth_ = 0;
};

// Under varying control, a ballot parts the turns in which a warp's lanes do their in-order atomics
// (transform/take_turns.h). It brings the lanes together, but only a barrier orders their accesses.
void order_lanes_at_ballots(Kernel& kernel) {
  walk(kernel.body, [&](Op& loop) {
    if (loop.kind != OpKind::For || !has_varying_control(loop)) return;
    Region& body = loop.regions[0];
    const auto ballot = std::ranges::find(body.ops, OpKind::Ballot, &Op::kind);
    if (ballot == body.ops.end()) return;
    const Op* atomic = nullptr;
    walk(body, [&](const Op& op) {
      if (op.kind == OpKind::Atomic && op.get<Access>().in_order) atomic = &op;
    });
    if (atomic == nullptr) return;
    edit_plan(Builder(kernel, body, ballot).add(OpKind::Barrier, {}, {})).choice = BarrierPlan{
        Scope::Warp, BarrierCause::WriteAfterWrite, buffer_of(*atomic), atomic->span, true};
  });
}

}  // namespace

void place_barriers(ScheduledKernel& kernel, const PassContext& context) {
  if (!kernel.has_blocks || kernel.threads == 1) return;
  State state;
  BarrierPlacer(kernel, context.assumptions).visit(kernel.body, state);
  order_lanes_at_ballots(kernel);
}

}  // namespace tile
