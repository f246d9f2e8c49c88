// The epilogue of a product. An accumulator's rows are spread over lanes in runs of two, which
// store poorly. So each warp writes its 16 rows to shared memory, a panel at a time, and TMA takes
// them from there while the warp starts on its next tile. TMA can add them atomically too, and
// as adds need no order, it does that in loops as well.
#include <algorithm>
#include <map>

#include "compiler/schedule/async/run_time_views.h"
#include "compiler/schedule/async/stages.h"
#include "compiler/schedule/memory/allocate_shared.h"

namespace tile {
namespace {

using namespace ir;

class StorePlanner {
 public:
  StorePlanner(ScheduledKernel& kernel, const PassContext& context)
      : kernel_(kernel), context_(context) {
    walk(kernel.body, [&](const Op& op) {
      if (is_access(op)) ++accesses_[buffer_of(op)];
      publishes_ |= op.kind == OpKind::Atomic && !is_relaxed_atomic(op);
      if (op.kind != OpKind::Mma) return;
      const Op*& product = products_[op.result()->type.shape];
      if (product == nullptr || why_not_from(*product)) product = &op;
    });
  }

  void visit(Region& region, bool in_loop) {
    for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
      for (Region& inner : op->regions) visit(inner, in_loop || op->kind != OpKind::If);
      if ((op->kind != OpKind::Store && !is_wide_add(*op)) ||
          !products_.contains(AccessOp(*op).written()->type.shape))
        continue;
      // TMA stores are not ordered with each other.
      const Why why = in_loop && !is_wide_add(*op) ? Why{Obstacle::InLoop} : why_not(*op);
      kernel_.remarks.push_back({op->span, FastPath::TmaStore, why, buffer_of(*op)});
      if (!why) rewrite(Builder(kernel_, region, op), *op);
    }
  }

 private:
  // Only such an add of f32 has no result.
  static bool is_wide_add(const Op& op) {
    return is_atomic(op, AtomicOp::Add) && op.results.empty();
  }

  const Op& product_for(const Op& store) const {
    return *products_.at(AccessOp(store).written()->type.shape);
  }

  int later_stores(const Op& store) const {
    int count = 0;
    walk(kernel_.body, [&](const Op& op) {
      count += &op != &store && op.kind == OpKind::Store &&
                       products_.contains(AccessOp(op).written()->type.shape)
                   ? 1
                   : 0;
    });
    return count;
  }

  // The count is 0 if there is no room.
  Stages stages_for(const Op& store) const {
    const Type& type = AccessOp(store).written()->type;
    const int across = plan_of<MmaPlan>(product_for(store)).unit_columns;
    const SharedTile whole{kFragmentRows, type.shape[1] / across * byte_size(type.element)};
    const SharedTile panel{kFragmentRows, whole.panel_width()};
    const int warps = kernel_.threads / kWarpSize;
    const int64_t room = unallocated_shared_bytes(kernel_, context_.target) - kSpareSharedBytes -
                         context_.reserved_shared_bytes;
    // Each later store should get a stage too.
    const int64_t fitting = room / warps / panel.bytes();
    const int64_t each = std::clamp<int64_t>(
        std::max<int64_t>(fitting - later_stores(store), std::min<int64_t>(fitting, 1)), 0,
        context_.heuristics().store_stages_of_warp);
    return {.copy = CopyMethod::TmaStore,
            .tile = panel,
            .tensor = buffer_of(store),
            .count = warps * static_cast<int>(each),
            .adds = is_wide_add(store),
            .warpgroups_across = across};
  }

  static Why why_not_from(const Op& product) {
    const auto& plan = plan_of<MmaPlan>(product);
    if (plan.unit != MatrixUnit::Warpgroup) return {Obstacle::NeedsWgmma};
    return {plan.unit_columns > 1 ? Obstacle::SplitByColumns : Obstacle::None};
  }

  // A store has slow code for the edges that TMA cannot clip. A loop has no registers for that.
  bool can_clip(const Op& add) const {
    const AccessOp window(add);
    const Nesting nesting(kernel_.body);
    const Ranges ranges(kernel_, nesting);
    const Divisibility divisibility(kernel_, context_.assumptions);
    bool can = plan_of<AccessPlan>(add).whole_groups;
    for (size_t axis = 0; axis < window.axes().size(); ++axis) {
      const int side = window.axes()[axis].tile_axis;
      const int64_t box =
          side == 0 ? kFragmentRows : SharedTile::kWidestPanel / byte_size(ScalarType::F32);
      can &= side < 0 || never_straddles_start(window.position(axis), box, ranges, divisibility);
    }
    return can;
  }

  Why why_not(const Op& store) const {
    if (const Why why = why_not_from(product_for(store));
        why && (why.obstacle != Obstacle::SplitByColumns || !is_wide_add(store)))
      return why;
    if (const Why why = why_not_async(kernel_, store, context_)) return why;
    if (const Why why = why_not_tma(kernel_, store, context_)) return why;
    if (plan_of<AccessPlan>(store).unit_axis != 1) return {Obstacle::RowsAreNotContiguous};
    if (!context_.assumptions.disjoint || accesses_.at(buffer_of(store)) > 1 || publishes_)
      return {Obstacle::OrderedAccesses};
    if (is_wide_add(store) && !can_clip(store)) return {Obstacle::RunTimeBounds};
    return {stages_for(store).count == 0 ? Obstacle::NoRoom : Obstacle::None};
  }

  void rewrite(const Builder& builder, Op& store) {
    const int buffer = add_stages(kernel_, store.span, stages_for(store));
    Value* stored = AccessOp(store).written();
    Value* tile = builder.exchange(stored, *product_for(store).result()->layout);
    store.operands = joined(make_tma_box(builder, store, context_), {tile});
    store.kind = OpKind::TmaStore;
    store.attribute = buffer;
    store.plan = nullptr;
  }

  ScheduledKernel& kernel_;
  const PassContext& context_;
  std::map<int, int> accesses_;          // By buffer.
  std::map<Shape, const Op*> products_;  // One for each shape of result.
  bool publishes_ = false;               // An atomic may tell others that earlier stores are done.
};

}  // namespace

void plan_tma_stores(ScheduledKernel& kernel, const PassContext& context) {
  if (context.target.arch->has(kTma) && contains(kernel.body, OpKind::Mma))
    StorePlanner(kernel, context).visit(kernel.body, false);
}

}  // namespace tile
