#include "compiler/schedule/layouts/share_indexed_tiles.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "compiler/arch/target.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/nesting.h"
#include "compiler/ir/query.h"
#include "compiler/ir/scheduled.h"

namespace tile {
namespace {

using namespace ir;

class TileSharer {
 public:
  explicit TileSharer(Kernel& kernel) : kernel_(kernel), nesting_(kernel.body) {}

  void visit(Region& region, bool varying) {
    for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
      if (needs_sharing(*op, varying)) replace_with_load({kernel_, region, op}, *op);
      const bool control = op->kind == OpKind::If || is_loop(*op);
      for (Region& inner : op->regions) visit(inner, varying || !control || op->per_thread);
    }
  }

 private:
  static bool needs_sharing(const Op& op, bool varying) {
    if (op.kind != OpKind::Extract && op.kind != OpKind::Slice) return false;
    if (op.kind == OpKind::Extract && (varying || op.per_thread)) return true;
    return !std::ranges::all_of(origin_of(op), [](Value* v) { return constant_of(v).has_value(); });
  }

  // Position, extent and stride for each axis.
  Values address(Builder& builder, const Type& tile, std::span<Value* const> positions) const {
    Values operands;
    int64_t stride = element_count(tile.shape) * byte_size(tile.element);
    for (int axis = 0; axis < tile.rank(); ++axis) {
      stride /= tile.shape[axis];
      Value* position = builder.convert(positions[axis], kernel_.index_type);
      position->level = positions[axis]->level;
      operands.insert(operands.end(),
                      {position, builder.integer(kernel_.index_type, tile.shape[axis]),
                       builder.integer(ScalarType::I64, stride)});
    }
    return operands;
  }

  int buffer_for(Value* tile, const Op& user) {
    auto [entry, is_new] = buffers_.try_emplace(tile, std::ssize(kernel_.buffers));
    if (!is_new) return entry->second;
    const Type& type = tile->type;
    kernel_.buffers.push_back({"indexed tile", type.element, -1, type.shape, user.span});

    Access access{.buffer = entry->second};
    AccessPlan plan{.unit_axis = type.rank() - 1};
    for (int axis = 0; axis < type.rank(); ++axis) {
      access.axes.push_back({.tile_axis = axis});
      plan.proven.push_back(axis);
    }
    plan.width = std::gcd(type.shape.back(), kWidestAccess / byte_size(type.element));
    if (plan.width * byte_size(type.element) < kWidestAccess)
      plan.narrow = {Obstacle::ShortRows, kWidestAccess};
    const Cursor home = nesting_.cursor_in(*nesting_.of(tile).region, user);
    Builder builder(kernel_, *home.region, home.op);
    builder.set_span(user.span);
    Values operands =
        address(builder, type, Values(type.rank(), builder.integer(kernel_.index_type, 0)));
    operands.push_back(tile);
    edit_plan(builder.add(OpKind::Store, std::move(operands), {}, std::move(access))).choice = plan;
    return entry->second;
  }

  void replace_with_load(Builder builder, Op& op) {
    bool is_slice = op.kind == OpKind::Slice;
    const Type& type = source_of(op)->type;
    Access access{.buffer = buffer_for(source_of(op), op)};
    for (int axis = 0; axis < type.rank(); ++axis) access.axes.push_back({is_slice ? axis : -1});
    edit_plan<AccessPlan>(op).narrow = {Obstacle::RunTimeOrigin};

    Values operands = address(builder, type, origin_of(op));
    operands.push_back(is_slice ? SliceOp(op).fill() : builder.integer(type.element, 0));
    op.kind = OpKind::Load;
    op.operands = std::move(operands);
    op.attribute = std::move(access);
  }

  Kernel& kernel_;
  Nesting nesting_;
  std::unordered_map<const Value*, int> buffers_;
};

}  // namespace

void share_indexed_tiles(ir::Kernel& kernel) { TileSharer(kernel).visit(kernel.body, false); }

}  // namespace tile
