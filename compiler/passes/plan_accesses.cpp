#include "compiler/passes/plan_accesses.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "compiler/ir/query.h"
#include "compiler/passes/aliasing.h"
#include "compiler/passes/multiples.h"
#include "compiler/passes/passes.h"

namespace tile {
namespace {

using namespace ir;

// A CPU moves a vector from any address.
constexpr int kCpuAccessWidth = 16;

class AccessPlanner {
 public:
  AccessPlanner(const Kernel& kernel, const PassContext& context)
      : kernel_(kernel),
        context_(context),
        grid_(grid_of(kernel)),
        multiples_(kernel, context.assumptions),
        aliasing_(kernel, context.assumptions) {}

  void plan(Op& op) const {
    auto& access = std::get<Access>(op.attribute);
    const Type& type = accessed_value(op)->type;
    access.plan.invariant = !aliasing_.may_change(access.buffer);
    access.plan.why_narrow = "no axis is known to be contiguous";
    for (size_t i = 0; i < access.axes.size(); ++i) {
      AccessAxis& axis = access.axes[i];
      const int64_t length = axis.tile_axis < 0 ? 1 : type.shape[axis.tile_axis];
      axis.has_aligned_stride = multiples_.of(stride_of(op, i)) >= kWidestAccess;
      axis.proven = !axis.gathered && is_inside(position_of(op, i), length, extent_of(op, i));
    }
    for (size_t i = 0; i < access.axes.size(); ++i) {
      const AccessAxis& axis = access.axes[i];
      if (axis.tile_axis >= 0 && !axis.gathered && type.shape[axis.tile_axis] > 1 &&
          constant_int(stride_of(op, i)) == byte_size(type.element)) {
        plan_width(op, i);
      }
    }
  }

 private:
  bool is_inside(const Value* origin, int64_t length, const Value* extent) const {
    const auto start = constant_int(origin);
    const auto end = constant_int(extent);
    if (start && end) return *start >= 0 && *start <= *end - length;
    if (!is_defined_by(origin, OpKind::Tid) || length != 1) return false;
    const size_t axis = origin->definition->get<int>();
    return axis < grid_.operands.size() && grid_.operands[axis] == extent;
  }

  // Of the address of any element whose coordinate along the `unit` axis is 0.
  int alignment(const Op& op, size_t unit) const {
    const auto& access = op.get<Access>();
    if (access.starts_aligned) return kWidestAccess;
    const Buffer& buffer = kernel_.buffers[access.buffer];
    const auto& assumed = context_.assumptions.parameters;
    int bytes = buffer.is_shared() ? kWidestAccess
                : assumed.empty()  ? 1
                                   : assumed[buffer.parameter].alignment;
    for (size_t i = 0; i < access.axes.size(); ++i) {
      const int tile_axis = access.axes[i].tile_axis;
      const bool steps =
          i != unit && tile_axis >= 0 && accessed_value(op)->type.shape[tile_axis] > 1;
      bytes = std::min(
          bytes, multiples_.of(stride_of(op, i)) * (steps ? 1 : multiples_.of(position_of(op, i))));
    }
    return bytes;
  }

  void plan_width(Op& op, size_t unit) const {
    auto& access = std::get<Access>(op.attribute);
    AccessPlan& plan = access.plan;
    const AccessAxis& axis = access.axes[unit];
    const int element = byte_size(accessed_value(op)->type.element);
    plan.unit_axis = axis.tile_axis;
    plan.why_narrow.clear();
    if (op.kind == OpKind::Atomic) {
      plan.why_narrow = "atomics take one element each";
    } else if (context_.for_cpu()) {
      plan.width = kCpuAccessWidth;
    } else {
      const int bytes = std::clamp(alignment(op, unit), element, kWidestAccess);
      plan.width = bytes / element;
      if (bytes < kWidestAccess) {
        plan.why_narrow =
            fmt::format("rows are only known to start at multiples of {} bytes", bytes);
      }
    }
    plan.whole_groups = axis.proven || std::min(multiples_.of(position_of(op, unit)),
                                                multiples_.of(extent_of(op, unit))) >= plan.width;
  }

  const Kernel& kernel_;
  const PassContext& context_;
  const Op& grid_;
  Multiples multiples_;
  Aliasing aliasing_;
};

void mark_loads_ahead(Region& body) {
  for (Op& op : body.ops) {
    if (op.kind == OpKind::Load && std::ranges::count(body.yields, op.result()) > 0)
      std::get<Access>(op.attribute).plan.ahead = true;
  }
}

}  // namespace

int access_width(const Op& access, const Layout& layout) {
  const AccessPlan& plan = access.get<Access>().plan;
  if (plan.unit_axis < 0) return 1;
  return static_cast<int>(std::gcd(layout.run_length(plan.unit_axis), plan.width));
}

void plan_accesses(Kernel& kernel, const PassContext& context) {
  const AccessPlanner planner(kernel, context);
  walk(kernel.body, [&](Op& op) {
    if (is_access(op)) planner.plan(op);
    if (is_loop(op)) mark_loads_ahead(op.regions.back());
  });
}

}  // namespace tile
