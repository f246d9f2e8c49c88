#include "compiler/analysis/padding_shapes.h"

#include <algorithm>
#include <utility>

namespace tile {
namespace {

using namespace ir;

Track slice(const Op& op, Track result, int axis) {
  const auto origin = constant_int(op.operands[2 + axis]);
  const int64_t length = source_of(op)->type.shape[axis];
  for (Case each : std::exchange(result.cases, {})) {
    if (!origin) break;
    const int64_t cut =
        each.end == End::First ? *origin : length - *origin - op.result()->type.shape[axis];
    const auto is_this_axis = [&](const Edge& edge) {
      return !edge.access->get<Access>().axes[edge.axis].gathered && length_of(edge) == length;
    };
    if (cut > 0 && (cut >= length || !std::ranges::all_of(each.overhang.outside, is_this_axis)))
      continue;
    for (Edge& edge : each.overhang.outside) edge.cut += std::max<int64_t>(cut, 0);
    result.cases.push_back(each);
  }
  return origin == 0 ? result : moved(result);
}

// In row-major order an axis spans the strides from its own to the next one's. The new axis has
// the padding of each old one that it overlaps.
Track reshape(const Value* source, std::span<const Track> before, const Shape& shape, int axis) {
  const auto stride = [](const Shape& of, int at) {
    return element_count(Shape(of.begin() + at + 1, of.end()));
  };
  const int64_t low = stride(shape, axis);
  const int64_t high = low * shape[axis];
  Track result{.varies = false};
  for (int old = 0; old < source->type.rank(); ++old) {
    const int64_t old_low = stride(source->type.shape, old);
    const int64_t old_high = old_low * source->type.shape[old];
    if (std::max(low, old_low) >= std::min(high, old_high)) continue;
    Track part = before[old];
    const bool is_outer_part = high == old_high && low % old_low == 0;
    for (Case& each : part.cases) {
      for (Edge& edge : each.overhang.outside) {
        edge.group = high < old_high ? high / old_low : edge.group;
        edge.spacing *= is_outer_part ? low / old_low : 0;
      }
    }
    if (low != old_low || high != old_high) part.splits = moved(part).splits;
    result = either(result, part);
  }
  return result;
}

}  // namespace

Track track_through_shape(const Op& op, std::span<const Track> before, int axis) {
  const Value* source = source_of(op);
  switch (op.kind) {
    case OpKind::Broadcast:
      return source->type.shape[axis] == op.result()->type.shape[axis] ? before[axis]
                                                                       : Track{.varies = false};
    case OpKind::Permute:
      return before[op.get<Axes>()[axis]];
    case OpKind::Flip:
      return axis == axis_of(op) ? flipped(before[axis]) : before[axis];
    case OpKind::Slice:
      return slice(op, before[axis], axis);
    case OpKind::Reshape:
      return reshape(source, before, op.result()->type.shape, axis);
    default:
      return {};
  }
}

}  // namespace tile
