#include "compiler/lower/loops/elements.h"

#include "compiler/lower/ops.h"
#include "compiler/schedule/loops/storage.h"

namespace tile::lower {
namespace {

using ir::OpKind;
using llvm::Value;

// If one of them is a vector, all become vectors.
Items alike(Builder& builder, Items values, int width) {
  if (llvm::none_of(values, [](Value* value) { return value->getType()->isVectorTy(); }))
    return values;
  for (Value*& value : values) value = spread(builder, value, width);
  return values;
}

Value* choose(Builder& builder, const Items& condition_and_sides, int width) {
  const Items all = alike(builder, condition_and_sides, width);
  return builder.CreateSelect(all[0], all[1], all[2]);
}

Value* compute_lanes(Emitter& emitter, const ir::Op& op, const Items& operands, int width) {
  return compute(emitter, op.get<ScalarOp>(), op.operands[0]->type.element,
                 op.result()->type.element, alike(emitter.builder(), operands, width));
}

Value* as_coordinate(Builder& builder, Value* integer) {
  return builder.CreateSExt(integer, shaped_like(builder.getInt64Ty(), integer));
}

// Both sides of a branch run, and each lane picks its own.
void emit_on_vectors(Emitter& emitter, const ir::Region& region, int width) {
  for (const ir::Op& op : region.ops) {
    Items operands;
    for (const ir::Value* operand : op.operands) operands.push_back(emitter.scalar(operand));
    if (op.kind == OpKind::Compute) {
      emitter.define(op.result(), {compute_lanes(emitter, op, operands, width)});
    } else if (op.kind == OpKind::If) {
      for (const ir::Region& side : op.regions) emit_on_vectors(emitter, side, width);
      for (const auto [result, then, otherwise] :
           llvm::zip(op.results, ir::IfOp(op).then().yields, ir::IfOp(op).otherwise().yields)) {
        emitter.define(
            result,
            {choose(emitter.builder(),
                    {operands[0], emitter.scalar(then), emitter.scalar(otherwise)}, width)});
      }
    } else {
      emitter.emit(op);
    }
  }
}

}  // namespace

Value* Elements::of(const ir::Value* value) {
  if (!value->type.is_tile()) return emitter_.scalar(value);
  if (Value* known = known_.lookup(value)) return known;
  Value* elements = value->definition && is_fused(*value->definition)
                        ? evaluate(*value->definition)
                        : StoredTile::of(emitter_, value).read(lanes_);
  known_[value] = elements;
  return elements;
}

Value* Elements::vector_of(const ir::Value* value) {
  return spread(builder_, of(value), lanes_.width);
}

Items Elements::vectors_of(std::span<ir::Value* const> values) {
  Items vectors;
  for (const ir::Value* value : values) vectors.push_back(vector_of(value));
  return vectors;
}

Value* Elements::evaluate(const ir::Op& op) {
  switch (op.kind) {
    case OpKind::Compute: {
      Items operands;
      for (const ir::Value* operand : op.operands) operands.push_back(of(operand));
      return compute_lanes(emitter_, op, operands, lanes_.width);
    }
    case OpKind::Splat:
      return of(ir::source_of(op));
    case OpKind::Iota: {
      Value* coordinate = value_of(lanes_, lanes_.axes[ir::axis_of(op)]);
      return builder_.CreateTrunc(
          coordinate, shaped_like(emitter_.type_of(op.result()->type.element), coordinate));
    }
    case OpKind::Slice:
      return slice(op);
    case OpKind::Gather:
      return gather(op);
    default:
      if (op.kind != OpKind::Reshape || keeps_axes(op)) return relabel(op);
      return StoredTile::of(emitter_, op.result()).read(lanes_);
  }
}

// The operand's elements, at other coordinates.
Value* Elements::relabel(const ir::Op& op) {
  const Shape& from = ir::source_of(op)->type.shape;
  const Shape& to = op.result()->type.shape;
  Lanes source = lanes_;
  source.axes.assign(from.size(), lanes_.zero());
  size_t next_long = 0;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] == 1) continue;
    while (op.kind == OpKind::Reshape && from[next_long] == 1) ++next_long;
    const size_t own = op.kind == OpKind::Permute   ? op.get<ir::Axes>()[axis]
                       : op.kind == OpKind::Reshape ? next_long++
                                                    : axis;
    if (from[own] > 1) source.axes[own] = lanes_.axes[axis];
  }
  if (op.kind == OpKind::Flip) {
    auto& [base, offsets] = source.axes[ir::axis_of(op)];
    base =
        builder_.CreateSub(llvm::ConstantInt::get(base->getType(), to[ir::axis_of(op)] - 1), base);
    for (int64_t& offset : offsets) offset = -offset;
  }
  return Elements(emitter_, source).of(ir::source_of(op));
}

Value* Elements::slice(const ir::Op& op) {
  const ir::SliceOp slice(op);
  Lanes source = lanes_;
  ir::Axes unsure;
  for (const int axis : all_axes(op.result()->type.shape)) {
    const ir::Value* origin = slice.origin()[axis];
    Value*& base = source.axes[axis].base;
    base = builder_.CreateAdd(base, as_coordinate(builder_, of(origin)));
    if (ir::constant_int(origin) != 0 ||
        op.result()->type.shape[axis] > slice.tile()->type.shape[axis])
      unsure.push_back(axis);
  }
  if (is_inner_part(op)) return Elements(emitter_, source).of(slice.tile());
  return read_or_fill(emitter_, slice.tile(), source, unsure, of(slice.fill()));
}

Value* Elements::gather(const ir::Op& op) {
  const ir::GatherOp gather(op);
  Lanes source = lanes_;
  source.axes[ir::axis_of(op)] = {as_coordinate(builder_, of(gather.indices())),
                                  Offsets(lanes_.count)};
  return read_or_fill(emitter_, gather.tile(), source, {ir::axis_of(op)}, of(gather.fill()));
}

Value* read_or_fill(Emitter& emitter, const ir::Value* tile, const Lanes& lanes,
                    const ir::Axes& unsure_axes, Value* fill) {
  Builder& builder = emitter.builder();
  Value* inside = builder.getTrue();
  for (const int axis : unsure_axes) {
    Value* coordinate = value_of(lanes, lanes.axes[axis]);
    Value* extent = llvm::ConstantInt::get(coordinate->getType(), tile->type.shape[axis]);
    const Items both =
        alike(builder, {builder.CreateICmpULT(coordinate, extent), inside}, lanes.width);
    inside = builder.CreateAnd(both[0], both[1]);
  }
  return choose(builder, {inside, StoredTile::of(emitter, tile).read(lanes, inside), fill},
                lanes.width);
}

bool runs_on_vectors(const ir::Region& region) {
  return std::ranges::all_of(region.ops, [](const ir::Op& op) {
    return op.kind == OpKind::Compute ||
           (op.operands.empty() && !ir::has_effects(op) && !ir::is_access(op) &&
            op.regions.empty()) ||
           (op.kind == OpKind::If && std::ranges::all_of(op.regions, runs_on_vectors));
  });
}

Items apply_to_lanes(Emitter& emitter, const ir::Region& region, const Items& arguments,
                     int width) {
  if (width == 1) return emitter.apply(region, arguments);
  for (const auto [argument, value] : llvm::zip(region.arguments, arguments))
    emitter.define(argument, {value});
  emit_on_vectors(emitter, region, width);
  Items yields;
  for (const ir::Value* value : region.yields)
    yields.push_back(spread(emitter.builder(), emitter.scalar(value), width));
  return yields;
}

}  // namespace tile::lower
