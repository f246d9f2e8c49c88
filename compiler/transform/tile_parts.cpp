#include "compiler/transform/tile_parts.h"

#include <algorithm>
#include <utility>

#include "compiler/analysis/combiners.h"

namespace tile {
namespace {

using namespace ir;

// Of ops that are repeated for one part. It bounds the stack.
constexpr int kLongestChain = 2000;

// The operand's axis that a Reshape leaves as `axis`, or -1 if it merges or splits it.
int axis_before_reshape(const Shape& from, const Shape& to, int axis) {
  const int64_t leading = element_count({to.begin(), to.begin() + axis});
  int64_t seen = 1;
  for (size_t i = 0; i < from.size(); seen *= from[i++]) {
    if (seen == leading && from[i] == to[axis]) return static_cast<int>(i);
  }
  return -1;
}

}  // namespace

const Shape& sink_shape(const Op& sink) {
  return (sink.kind == OpKind::Reduce ? source_of(sink) : AccessOp(sink).value())->type.shape;
}

Value* counted_elements(const Builder& at, const Op& reduce, Scalar identity) {
  Value* tile = source_of(reduce);
  const int axis = reduce.get<Reduction>().ranged_axis;
  if (axis < 0) return tile;
  Value* coordinate = at.iota(tile->type.shape, axis);
  Value* counts = at(ScalarOp::And, {at(ScalarOp::Ge, {coordinate, reduce.operands[1]}),
                                     at(ScalarOp::Lt, {coordinate, reduce.operands[2]})});
  return at(ScalarOp::Select, {counts, tile, at.constant(identity)});
}

TileParts::TileParts(Kernel& kernel, Value* offset, int64_t length, Overhang overhang,
                     MayRepeat may_repeat)
    : kernel_(kernel),
      offset_(offset),
      length_(length),
      overhang_(overhang),
      may_repeat_(std::move(may_repeat)) {}

Op& TileParts::apply(const Op& op, int axis, Region& region, Position position) {
  region_ = &region;
  position_ = position;
  Op& part = copy(op, axis, axis, true);
  if (op.kind == OpKind::Reduce) narrow_range(part, axis, source_of(op)->type.shape[axis]);
  return part;
}

Value* TileParts::take(Value* tile, int axis, Region& region, Position position) {
  region_ = &region;
  position_ = position;
  return part_of(tile, axis, true);
}

Value* TileParts::part_of(Value* value, int axis, bool direct) {
  if (!value->type.is_tile() || axis < 0) return value;
  Value*& part = parts_[{value, axis, direct}];
  if (part == nullptr && value->definition != nullptr && !value->layout && depth_ < kLongestChain) {
    ++depth_;
    part = repeat(*value->definition, axis, direct);
    --depth_;
    // A Map or a Reduce makes all of its results at once.
    const Values& results = value->definition->results;
    for (size_t i = 0; part != nullptr && results.size() > 1 && i < results.size(); ++i) {
      parts_[{results[i], axis, direct}] = part->definition->results[i];
    }
  }
  if (part == nullptr) part = slice(value, axis);
  return part;
}

// Null if the op cannot be taken in parts.
Value* TileParts::repeat(const Op& op, int axis, bool direct) {
  const Type& type = op.result()->type;
  switch (op.kind) {
    case OpKind::Iota: {
      Shape shape = type.shape;
      shape[axis] = length_;
      if (axis_of(op) == axis) return coordinates(shape, axis, type.element);
      return copy(op, axis, axis, direct).result();
    }
    case OpKind::Load:
    case OpKind::Map:
      if (!may_repeat_(op, direct) || (op.kind == OpKind::Map && has_effects(op))) return nullptr;
      [[fallthrough]];
    case OpKind::Splat:
    case OpKind::Compute:
      return copy(op, axis, axis, direct).result();
    case OpKind::Reduce: {
      if (type.shape[axis] == 1 || !may_repeat_(op, false) || has_effects(op)) return nullptr;
      Op& part = copy(op, axis, axis, false);
      for (Value* result : part.results) result->type.shape[axis] = length_;
      return part.result();
    }
    case OpKind::Broadcast:
      return copy(op, axis, source_of(op)->type.shape[axis] == 1 ? -1 : axis, false).result();
    case OpKind::Permute:
      return copy(op, axis, op.get<Axes>()[axis], false).result();
    case OpKind::Reshape: {
      const int before = axis_before_reshape(source_of(op)->type.shape, type.shape, axis);
      return before < 0 ? nullptr : copy(op, axis, before, false).result();
    }
    default:
      return nullptr;
  }
}

Value* TileParts::slice(Value* value, int axis) {
  Builder at = builder();
  Type type = value->type;
  type.shape[axis] = length_;
  Values operands{value, at.constant({type.element, 0})};
  for (int i = 0; i < type.rank(); ++i)
    operands.push_back(i == axis ? offset_ : at.integer(ScalarType::I32, 0));
  return at.value(OpKind::Slice, operands, type);
}

Op& TileParts::copy(const Op& op, int axis, int operand_axis, bool direct) {
  ValueMap map;
  for (Value* operand : op.operands) map[operand] = part_of(operand, operand_axis, direct);
  Op& part = clone(kernel_, op, *region_, position_, map);
  for (Value* result : part.results) {
    if (op.kind != OpKind::Reduce) result->type.shape[axis] = length_;
  }
  if (is_access(op)) move_window(part, axis, AccessOp(op).value()->type.shape[axis]);
  return part;
}

Value* TileParts::coordinates(const Shape& shape, int axis, ScalarType type) {
  Builder at = builder();
  return at(ScalarOp::Add,
            {at.value(OpKind::Iota, {}, {type, shape}, axis), at.convert(offset_, type)});
}

void TileParts::move_window(Op& access, int axis, int64_t whole) {
  auto& axes = std::get<Access>(access.attribute).axes;
  const size_t index = std::ranges::find(axes, axis, &AccessAxis::tile_axis) - axes.begin();
  Value* position = AccessOp(access).position(index);
  Value* extent = AccessOp(access).extent(index);
  const ScalarType type = kernel_.index_type;
  const auto resume = std::exchange(position_, std::prev(position_));
  Builder at = builder();
  Value* zero = at.integer(type, 0);
  Value* size = at.integer(type, whole);
  if (axes[index].gathered && overhang_ != Overhang::None) {
    Value* coordinate = coordinates(position->type.shape, axis, type);
    Value* within = at(ScalarOp::And, {at(ScalarOp::Ge, {coordinate, zero}),
                                       at(ScalarOp::Lt, {coordinate, size})});
    position = at(ScalarOp::Select, {within, position, at.integer(type, -1)});
  } else if (!axes[index].gathered) {
    if (overhang_ != Overhang::None) {
      // min(extent, position + whole), arranged so that nothing overflows.
      Value* start = at(ScalarOp::Min, {position, at(ScalarOp::Sub, {extent, size})});
      extent = at(ScalarOp::Max, {at(ScalarOp::Add, {start, size}), zero});
      axes[index].bounded = true;
    }
    if (overhang_ == Overhang::BothEnds) {
      // The axis now begins where the window did, as that of a view x[start:] would.
      Value* start = at(ScalarOp::Max, {position, zero});
      access.operands.insert(access.operands.begin() + 3 * std::ssize(axes),
                             {start, zero, AccessOp(access).stride(index)});
      axes.push_back({.bounded = false});
      position = at(ScalarOp::Sub, {position, start});
      extent = at(ScalarOp::Max, {at(ScalarOp::Sub, {extent, start}), zero});
    }
    position = at(ScalarOp::Add, {position, at.convert(offset_, type)});
  }
  AccessOp(access).position(index) = position;
  AccessOp(access).extent(index) = extent;
  position_ = resume;
}

// A reduction has one range. An earlier one along another axis stays, or else becomes a mask.
void TileParts::narrow_range(Op& reduce, int axis, int64_t whole) {
  int& ranged_axis = std::get<Reduction>(reduce.attribute).ranged_axis;
  if (ranged_axis != axis && overhang_ == Overhang::None) return;
  const auto resume = std::exchange(position_, std::prev(position_));
  Builder at = builder();
  if (ranged_axis >= 0 && ranged_axis != axis) {
    reduce.operands = {counted_elements(at, reduce, *identity_of(reduce))};
    ranged_axis = -1;
  }
  if (std::exchange(ranged_axis, axis) < 0) {
    reduce.operands.insert(reduce.operands.end(),
                           {at.integer(ScalarType::I32, 0), at.integer(ScalarType::I32, whole)});
  }
  for (Value*& bound : std::span(reduce.operands).last(2))
    bound = at(ScalarOp::Sub, {bound, offset_});
  position_ = resume;
}

}  // namespace tile
