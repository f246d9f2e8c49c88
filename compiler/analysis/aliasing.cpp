#include "compiler/analysis/aliasing.h"

#include <algorithm>

#include "compiler/ir/query.h"

namespace tile {
namespace {

using namespace ir;

// Two buffers that are the same view have the same stride along each axis.
bool same_stride(const Value* a, const Value* b) {
  return a == b || (is_defined_by(a, OpKind::Stride) && is_defined_by(b, OpKind::Stride) &&
                    axis_of(*a->definition) == axis_of(*b->definition));
}

}  // namespace

Aliasing::Aliasing(const Kernel& kernel, const Assumptions& assumptions)
    : kernel_(kernel), disjoint_(assumptions.disjoint), written_(kernel.buffers.size()) {
  walk(kernel.body, [&](const Op& op) {
    meets_others_ |= op.kind == OpKind::Atomic && op.get<Access>().scope == AtomicScope::System;
    if (!writes_memory(op)) return;
    written_[buffer_of(op)] = true;
    writes_parameter_ |= !kernel.buffers[buffer_of(op)].is_shared();
  });
}

bool Aliasing::may_be_same(int buffer, int other) const {
  if (buffer == other) return true;
  const Buffer& a = kernel_.buffers[buffer];
  const Buffer& b = kernel_.buffers[other];
  return !disjoint_ && !a.is_shared() && !b.is_shared() && a.element == b.element &&
         kernel_.parameters[a.parameter].shape.size() ==
             kernel_.parameters[b.parameter].shape.size();
}

bool Aliasing::may_change(int buffer) const {
  const bool any_parameter = meets_others_ || (!disjoint_ && writes_parameter_);
  return written_[buffer] || (any_parameter && !kernel_.buffers[buffer].is_shared());
}

bool Aliasing::reads_only_constants(const Op& op) const {
  if (op.kind == OpKind::Load) return !may_change(buffer_of(op));
  return std::ranges::all_of(op.regions, [&](const Region& region) {
    return std::ranges::all_of(region.ops,
                               [&](const Op& inner) { return reads_only_constants(inner); });
  });
}

bool Aliasing::same_axes(const Op& access, const Op& other) const {
  if (!is_access(access) || !is_access(other)) return false;
  const auto& axes = access.get<Access>().axes;
  const auto& other_axes = other.get<Access>().axes;
  if (axes.size() != other_axes.size() ||
      AccessOp(access).value()->type.element != AccessOp(other).value()->type.element) {
    return false;
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].bounded != other_axes[i].bounded ||
        !same_stride(AccessOp(access).stride(i), AccessOp(other).stride(i))) {
      return false;
    }
  }
  return true;
}

bool Aliasing::same_elements(const Op& access, const Op& other) const {
  if (!same_axes(access, other) ||
      AccessOp(access).value()->type != AccessOp(other).value()->type) {
    return false;
  }
  const auto& axes = access.get<Access>().axes;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].gathered || axes[i].tile_axis != other.get<Access>().axes[i].tile_axis ||
        AccessOp(access).position(i) != AccessOp(other).position(i)) {
      return false;
    }
  }
  return true;
}

}  // namespace tile
