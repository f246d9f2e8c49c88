#include "compiler/transform/fold_reshapes.h"

#include <algorithm>

#include "compiler/analysis/tile_axes.h"
#include "compiler/ir/builder.h"

namespace tile {
namespace {

using namespace ir;

// Only a position that is no tile can be picked.
bool can_drop_unit_axes(const Op& load) {
  const AccessOp access(load);
  for (size_t i = 0; i < access.axes().size(); ++i) {
    if (access.axes()[i].gathered && access.length(i) == 1) return false;
  }
  return true;
}

// In its user's layout a vector may have many copies. One that waits through a product or a loop
// does better to wait in few registers.
bool follows_closely(const Region& region, Position reshape, const Op& load) {
  constexpr int kMostOpsBetween = 64;
  for (int between = 0; reshape != region.ops.begin() && between < kMostOpsBetween; ++between) {
    if (&*--reshape == &load) return true;
    if (reshape->kind == OpKind::Matmul || is_loop(*reshape)) break;
  }
  return false;
}

void give_shape(const Builder& out, Op& load, const Shape& shape) {
  const AccessOp access(load);
  const Axes before = long_axes(load.result()->type.shape);
  const Axes after = long_axes(shape);
  for (size_t i = 0; i < access.axes().size(); ++i) {
    AccessAxis& axis = access.axes()[i];
    const auto kept = std::ranges::find(before, axis.tile_axis);
    axis.tile_axis = kept == before.end() ? -1 : after[kept - before.begin()];
    if (axis.gathered) access.position(i) = out.reshape(access.position(i), shape);
  }
  const ScalarType index = out.kernel().index_type;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] > 1) continue;
    load.operands.insert(load.operands.end() - 1, {out.integer(index, 0), out.integer(index, 1),
                                                   out.integer(ScalarType::I64, 0)});
    access.axes().push_back({.tile_axis = axis});
  }
  load.result()->type.shape = shape;
}

}  // namespace

void fold_reshapes(Kernel& kernel) {
  if (!contains(kernel.body, OpKind::Reshape)) return;
  const auto uses = count_uses(kernel);
  std::unordered_map<const Op*, Shape> shapes;
  ValueMap loaded;
  rewrite(kernel.body, [&](Region& region, Position op) {
    if (op->kind != OpKind::Reshape) return;
    Value* tile = source_of(*op);
    const Shape& shape = op->result()->type.shape;
    if (!is_defined_by(tile, OpKind::Load) || uses.at(tile) > 1 || tile->layout ||
        op->result()->layout || !differ_in_unit_axes(tile->type.shape, shape) ||
        (shape.size() > 2 && long_axes(shape).size() > 1) ||
        !can_drop_unit_axes(*tile->definition) || !follows_closely(region, op, *tile->definition))
      return;
    shapes[tile->definition] = shape;
    loaded[op->result()] = tile;
  });
  replace_uses(kernel.body, loaded);
  remove_ops(kernel.body, [&](const Op& op) {
    return op.kind == OpKind::Reshape && loaded.contains(op.result());
  });
  rewrite(kernel.body, [&](Region& region, Position op) {
    if (shapes.contains(&*op)) give_shape({kernel, region, op}, *op, shapes.at(&*op));
  });
}

}  // namespace tile
