#include "compiler/passes/stage_tiles.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "compiler/ir/builder.h"
#include "compiler/ir/query.h"
#include "compiler/passes/target.h"

namespace tile {
namespace {

using namespace ir;

std::span<Value* const> positions_of(const Op& op) {
  return std::span(op.operands).subspan(op.kind == OpKind::Slice ? 2 : 1);
}

class Stager {
 public:
  explicit Stager(Kernel& kernel) : kernel_(kernel) {}

  void visit(Region& region, bool varying) {
    size_t depth = path_.size();
    path_.push_back({&region, {}});
    for (const Value* argument : region.arguments) depths_[argument] = depth;
    for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
      path_[depth].position = op;
      if (needs_staging(*op, varying)) replace_with_load(*op);
      bool control = op->kind == OpKind::If || is_loop(*op);
      for (Region& inner : op->regions) visit(inner, varying || !control || op->per_thread);
      for (const Value* result : op->results) depths_[result] = depth;
    }
    path_.pop_back();
  }

 private:
  struct Place {
    Region* region;
    Builder::Position position;
  };

  static bool needs_staging(const Op& op, bool varying) {
    if (op.kind != OpKind::Extract && op.kind != OpKind::Slice) return false;
    if (op.kind == OpKind::Extract && (varying || op.per_thread)) return true;
    return !std::ranges::all_of(positions_of(op),
                                [](Value* v) { return constant_of(v).has_value(); });
  }

  Builder builder_at(size_t depth) {
    return {kernel_, *path_[depth].region, path_[depth].position};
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

  int buffer_for(Value* tile, Span span) {
    auto [entry, is_new] = buffers_.try_emplace(tile, std::ssize(kernel_.buffers));
    if (!is_new) return entry->second;
    const Type& type = tile->type;
    kernel_.buffers.push_back({"indexed tile", type.element, -1, type.shape, span});

    Access access{.buffer = entry->second};
    for (int axis = 0; axis < type.rank(); ++axis) {
      access.axes.push_back({.tile_axis = axis, .proven = true});
    }
    access.plan.unit_axis = type.rank() - 1;
    access.plan.width = std::gcd(type.shape.back(), kWidestAccess / byte_size(type.element));
    if (access.plan.width * byte_size(type.element) < kWidestAccess)
      access.plan.why_narrow = "the tile's rows are no multiple of 16 bytes";
    Builder builder = builder_at(depths_.at(tile));
    builder.set_span(span);
    Values operands =
        address(builder, type, Values(type.rank(), builder.integer(kernel_.index_type, 0)));
    operands.push_back(tile);
    builder.add(OpKind::Store, std::move(operands), {}, std::move(access));
    return entry->second;
  }

  void replace_with_load(Op& op) {
    bool is_slice = op.kind == OpKind::Slice;
    const Type& type = op.operands[0]->type;
    Access access{.buffer = buffer_for(op.operands[0], op.span)};
    for (int axis = 0; axis < type.rank(); ++axis) access.axes.push_back({is_slice ? axis : -1});
    access.plan.why_narrow = "the origin is known only at run time";
    Builder builder = builder_at(path_.size() - 1);
    Values operands = address(builder, type, positions_of(op));
    operands.push_back(is_slice ? op.operands[1] : builder.integer(type.element, 0));
    op.kind = OpKind::Load;
    op.operands = std::move(operands);
    op.attribute = std::move(access);
  }

  Kernel& kernel_;
  std::vector<Place> path_;  // The op being visited in each enclosing region.
  std::unordered_map<const Value*, size_t> depths_;
  std::unordered_map<const Value*, int> buffers_;
};

}  // namespace

void stage_tiles(ir::Kernel& kernel) { Stager(kernel).visit(kernel.body, false); }

}  // namespace tile
