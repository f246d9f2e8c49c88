#include "compiler/schedule/loops/storage.h"

#include <algorithm>

#include "compiler/layout/rounding.h"
#include "compiler/transform/choose_assembly.h"

namespace tile {
namespace {

using namespace ir;

bool sees_threads(const Region& region, bool for_each_element) {
  return std::ranges::any_of(region.ops, [&](const Op& op) {
    using enum OpKind;
    constexpr std::array kOfThreads{ThreadIndex, Local, Assemble, Shuffle, Ballot, MatchAny};
    if (std::ranges::count(kOfThreads, op.kind) > 0 || (op.per_thread && !for_each_element))
      return true;
    const Op* test = op.kind == If ? IfOp(op).condition()->definition : nullptr;
    if (test != nullptr && is_test_of_cpu(*test))
      return sees_threads(IfOp(op).then(), for_each_element);
    const bool is_control = op.kind == If || op.kind == Asm || is_loop(op);
    return std::ranges::any_of(op.regions, [&](const Region& inner) {
      return sees_threads(inner, for_each_element || !is_control);
    });
  });
}

Shape long_axes(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace

bool hides_its_threads(const Kernel& kernel) {
  return kernel.has_blocks && !sees_threads(kernel.body, false);
}

bool is_fused(const Op& op) {
  using enum OpKind;
  constexpr std::array kFused{Compute, Splat, Iota, Broadcast, Permute,
                              Reshape, Slice, Flip, Gather};
  return std::ranges::count(kFused, op.kind) > 0 && op.result()->type.is_tile();
}

int row_axis(const Shape& shape) {
  const int last = static_cast<int>(shape.size()) - 1;
  for (int axis = last; axis >= 0; --axis) {
    if (shape[axis] > 1) return axis;
  }
  return last;
}

int64_t stored_bytes(const Type& type) {
  if (!type.is_tile()) return 0;
  return round_up(element_count(type.shape) * byte_size(type.element), kTileAlignment);
}

bool may_have_gaps(const Op& access) {
  const Shape shape = long_axes(AccessOp(access).value()->type.shape);
  return shape.size() > 1 && shape.back() >= kShortestLongRow &&
         std::ranges::none_of(AccessOp(access).axes(), &AccessAxis::gathered);
}

bool keeps_axes(const Op& reshape) {
  return long_axes(source_of(reshape)->type.shape) == long_axes(reshape.result()->type.shape);
}

bool is_inner_part(const Op& slice) {
  const Shape& whole = source_of(slice)->type.shape;
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    const int64_t origin = constant_int(SliceOp(slice).origin()[axis]).value_or(-1);
    if (origin < 0 || origin + slice.result()->type.shape[axis] > whole[axis]) return false;
  }
  return true;
}

std::optional<int> axis_of_old_rows(const Op& op) {
  constexpr int64_t kShortestSide = 5;  // Narrower tiles are shuffled as they are read.
  if (op.kind != OpKind::Permute) return std::nullopt;
  const Axes& order = op.get<Axes>();
  const Shape& shape = op.result()->type.shape;
  const auto axis = static_cast<int>(std::ranges::find(order, row_axis(source_of(op)->type.shape)) -
                                     order.begin());
  if (axis == row_axis(shape) || shape[axis] < kShortestSide) return std::nullopt;
  return axis;
}

}  // namespace tile
