#include "compiler/schedule/passes.h"

#include <algorithm>

#include "compiler/analysis/aliasing.h"
#include "compiler/analysis/divisibility.h"
#include "compiler/analysis/ranges.h"
#include "compiler/ir/query.h"

namespace tile {
namespace {

using namespace ir;

class AccessPlanner {
 public:
  AccessPlanner(const Kernel& kernel, const PassContext& context)
      : kernel_(kernel),
        context_(context),
        nesting_(kernel.body),
        ranges_(kernel, nesting_),
        divisibility_(kernel, context.assumptions),
        aliasing_(kernel, context.assumptions) {}

  void plan(Op& op) const {
    const AccessOp access(op);
    const Type& type = access.value()->type;
    auto& plan = edit_plan<AccessPlan>(op);
    plan = {.starts_aligned = plan.starts_aligned,
            .invariant = !aliasing_.may_change(buffer_of(op)),
            .ahead = plan.ahead,
            .narrow = {Obstacle::NoUnitAxis}};
    for (int i = 0; i < std::ssize(access.axes()); ++i) {
      const bool gathered = access.axes()[i].gathered;
      if (divisibility_.of(access.stride(i)) >= kWidestAccess) plan.aligned_strides.push_back(i);
      if (ranges_.is_inside(op, i)) plan.proven.push_back(i);
      if (!gathered && access.length(i) > 1 &&
          constant_int(access.stride(i)) == byte_size(type.element))
        plan_width(op, i, plan);
    }
  }

 private:
  // Of the address of any element whose coordinate along the `unit` axis is 0.
  int alignment(const Op& op, size_t unit) const {
    const auto& access = op.get<Access>();
    if (plan_of<AccessPlan>(op).starts_aligned) return kWidestAccess;
    const Buffer& buffer = kernel_.buffers[access.buffer];
    const auto& assumed = context_.assumptions.parameters;
    int bytes = buffer.is_shared() ? kWidestAccess
                : assumed.empty()  ? 1
                                   : assumed[buffer.parameter].alignment;
    for (size_t i = 0; i < access.axes.size(); ++i) {
      const int tile_axis = access.axes[i].tile_axis;
      const bool steps =
          i != unit && tile_axis >= 0 && AccessOp(op).value()->type.shape[tile_axis] > 1;
      bytes = std::min(bytes, divisibility_.of(AccessOp(op).stride(i)) *
                                  (steps ? 1 : divisibility_.of(AccessOp(op).position(i))));
    }
    return bytes;
  }

  void plan_width(const Op& op, size_t unit, AccessPlan& plan) const {
    const AccessOp access(op);
    const int element = byte_size(access.value()->type.element);
    plan.unit_axis = access.axes()[unit].tile_axis;
    plan.narrow = {};
    if (op.kind == OpKind::Atomic) {
      plan.narrow = {Obstacle::Atomic};
    } else if (context_.heuristics().unaligned_access_width > 0) {
      plan.width = context_.heuristics().unaligned_access_width;
    } else {
      const int bytes = std::clamp(alignment(op, unit), element, kWidestAccess);
      plan.width = bytes / element;
      if (bytes < kWidestAccess) plan.narrow = {Obstacle::Misaligned, bytes};
    }
    plan.whole_groups =
        plan.is_proven(unit) || std::min(divisibility_.of(access.position(unit)),
                                         divisibility_.of(access.extent(unit))) >= plan.width;
  }

  const Kernel& kernel_;
  const PassContext& context_;
  Nesting nesting_;
  Ranges ranges_;
  Divisibility divisibility_;
  Aliasing aliasing_;
};

void mark_loads_ahead(Region& body) {
  for (Op& op : body.ops) {
    if (op.kind == OpKind::Load && std::ranges::count(body.yields, op.result()) > 0)
      edit_plan<AccessPlan>(op).ahead = true;
  }
}

}  // namespace

void plan_accesses(ScheduledKernel& kernel, const PassContext& context) {
  const AccessPlanner planner(kernel, context);
  walk(kernel.body, [&](Op& op) {
    if (is_access(op)) planner.plan(op);
    if (is_loop(op)) mark_loads_ahead(op.regions.back());
  });
}

}  // namespace tile
