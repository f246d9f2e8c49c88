#include "compiler/transform/merge_blocks.h"

#include <algorithm>

#include "compiler/analysis/uniformity.h"
#include "compiler/ir/query.h"
#include "compiler/transform/dead_code.h"
#include "compiler/transform/regrid.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

bool has_tid_inside(const Op& op) {
  return std::ranges::any_of(op.regions,
                             [](const Region& region) { return contains(region, OpKind::Tid); });
}

class Merger {
 public:
  Merger(Kernel& kernel, int axis, int count)
      : kernel_(kernel), out_(kernel, kernel.body), axis_(axis), count_(count) {}

  // The old ops are left for dead-code removal, but for their effects.
  bool run() {
    // Such an index would be the merged block's, and not each row's.
    if (std::ranges::any_of(kernel_.body.ops, has_tid_inside)) return false;
    for (auto next = kernel_.body.ops.begin(); next != kernel_.body.ops.end();) {
      const Position op = next++;
      out_ = Builder(kernel_, kernel_.body, op);
      if (op->kind == OpKind::Grid) {
        shrink(*op);
      } else if (op->kind == OpKind::Tid && axis_of(*op) == axis_) {
        merged_[op->result()] = rows_;
      } else if (uses_merged(*op)) {
        if (!merge(*op)) return false;
        if (has_effects(*op)) kernel_.body.ops.erase(op);
      } else if (has_effects(*op) && op->kind != OpKind::Store && !is_declaration(*op)) {
        return false;  // It would happen too seldom.
      }
      if (rows_ == nullptr && extent_ != nullptr) number_rows(next);
    }
    return true;
  }

 private:
  void shrink(Op& grid) {
    extent_ = grid.operands[axis_];
    Value* one = out_.number_like(extent_, 1);
    Value* whole = out_(Div, {out_(Sub, {extent_, one}), out_.number_like(extent_, count_)});
    grid.operands[axis_] = out_(Min, {extent_, out_(Add, {whole, one})});
  }

  void number_rows(Position place) {
    const Builder out(kernel_, kernel_.body, place);
    first_ = out(Mul, {out.tid(axis_), out.number_like(extent_, count_)});
    rows_ = out(Add, {out.iota({count_}, 0, kernel_.index_type), first_});
  }

  bool varies(const Value* value) const { return merged_.contains(value); }

  bool uses_merged(const Op& op) const {
    bool uses = false;
    for_each_use(op, [&](const Value* value) { uses |= varies(value); });
    return uses;
  }

  Shape with_rows(Shape shape) const {
    shape.insert(shape.begin(), count_);
    return shape;
  }

  // The value for each row, as a tile that has that shape for each.
  Value* spread(Value* value, const Shape& shape) {
    if (varies(value) && !value->type.is_tile())
      return out_.fit(out_.reshape(merged_.at(value), with_rows(Shape(shape.size(), 1))),
                      with_rows(shape));
    return out_.fit(lookup(merged_, value), with_rows(shape));
  }

  Value* spread(Value* value) { return spread(value, value->type.shape); }

  // The same op on those operands, with the new axis in its results.
  Op& repeat(const Op& op, Values operands) {
    ValueMap map;
    Op& copy = out_.copy(op, map);
    copy.operands = std::move(operands);
    for (size_t i = 0; i < op.results.size(); ++i) {
      copy.results[i]->type.shape = with_rows(op.results[i]->type.shape);
      merged_[op.results[i]] = copy.results[i];
    }
    return copy;
  }

  // Scalars that are the same for all rows stay scalars.
  Values spread_operands(const Op& op, const Shape& shape) {
    Values operands;
    for (Value* operand : op.operands)
      operands.push_back(varies(operand) || operand->type.is_tile() ? spread(operand, shape)
                                                                    : operand);
    return operands;
  }

  bool only_tiles_vary(const Op& op) const {
    bool only_tiles = true;
    for_each_use(
        op, [&](const Value* value) { only_tiles &= !varies(value) || value->type.is_tile(); });
    for (const Region& region : op.regions)
      only_tiles &=
          std::ranges::none_of(region.ops, [&](const Op& inner) { return uses_merged(inner); });
    return only_tiles && !has_effects(op);
  }

  bool merge(const Op& op) {
    if (is_access(op)) return merge_access(op);
    if (op.kind == OpKind::Compute) {
      repeat(op, spread_operands(op, op.result()->type.shape));
      return true;
    }
    if (op.kind == OpKind::Splat) {
      merged_[op.result()] = spread(source_of(op), op.result()->type.shape);
      return true;
    }
    if (!only_tiles_vary(op)) return false;
    Values operands = op.operands;
    for (Value*& operand : operands) operand = operand->type.is_tile() ? spread(operand) : operand;
    switch (op.kind) {
      case OpKind::Map:
      case OpKind::Broadcast:
      case OpKind::Reshape:
        repeat(op, operands);
        return true;
      case OpKind::Scan:
      case OpKind::Flip:
      case OpKind::Gather:
      case OpKind::Scatter:
        repeat(op, operands).attribute = axis_of(op) + 1;
        return true;
      case OpKind::Permute: {
        Axes order{0};
        for (const int axis : op.get<Axes>()) order.push_back(axis + 1);
        repeat(op, operands).attribute = order;
        return true;
      }
      case OpKind::Slice:
        operands.insert(operands.begin() + 2, out_.integer(ScalarType::I32, 0));
        repeat(op, operands);
        return true;
      case OpKind::Reduce:
        merge_reduction(op, operands);
        return true;
      default:
        return false;
    }
  }

  void merge_reduction(const Op& op, const Values& operands) {
    Op& reduce = repeat(op, operands);
    auto& reduction = std::get<Reduction>(reduce.attribute);
    for (int& axis : reduction.axes) ++axis;
    if (reduction.ranged_axis >= 0) ++reduction.ranged_axis;
    if (op.result()->type.is_tile()) return;
    for (size_t i = 0; i < op.results.size(); ++i) {
      reduce.results[i]->type.shape = with_rows(Shape(source_of(op)->type.shape.size(), 1));
      merged_[op.results[i]] = out_.reshape(reduce.results[i], {count_});
    }
  }

  // Each row reads its own element, wherever that is.
  bool load_by_map(const Op& load) {
    Values used;
    std::ranges::copy_if(load.operands, std::back_inserter(used),
                         [&](const Value* value) { return varies(value); });
    Values tiles;
    for (const Value* value : used) tiles.push_back(merged_.at(value));
    merged_[load.result()] = out_.map(tiles, [&](const Values& elements) {
      ValueMap map;
      for (size_t i = 0; i < used.size(); ++i) map[used[i]] = elements[i];
      return out_.copy(load, map).results;
    })[0];
    return true;
  }

  bool merge_access(const Op& op) {
    const AccessOp access(op);
    const Shape& shape = access.value()->type.shape;
    const Values address = address_of(op);
    const auto moving =
        std::ranges::find_if(address, [&](const Value* value) { return varies(value); });
    const size_t axis = (moving - address.begin()) / 3;
    const bool picks_row =
        std::ranges::count_if(address, [&](const Value* value) { return varies(value); }) == 1 &&
        (moving - address.begin()) % 3 == 0 && access.axes()[axis].tile_axis < 0;
    const bool is_own_row = picks_row && merged_.at(*moving) == rows_;
    const bool can_mask = is_own_row || (picks_row && access.axes()[axis].bounded);
    if (op.kind == OpKind::Load && (!can_mask || varies(access.fill()))) {
      const bool is_bounded = std::ranges::all_of(access.axes(), &AccessAxis::bounded);
      return shape.empty() && is_bounded && load_by_map(op);
    }
    if (!can_mask || op.kind == OpKind::Atomic) return false;

    Value* end = access.axes()[axis].bounded ? out_(Min, {access.extent(axis), extent_}) : extent_;
    Op& wide = repeat(op, spread_for_access(op, *moving, shape));
    const AccessOp merged(wide);
    for (AccessAxis& each : merged.axes()) each.tile_axis += each.tile_axis >= 0 ? 1 : 0;
    AccessAxis& rows = merged.axes()[axis];
    if (is_own_row) {
      merged.position(axis) = first_;
      merged.extent(axis) = end;
    }
    rows = {.tile_axis = 0, .gathered = !is_own_row};
    return true;
  }

  // The rows past the grid's end get a position that is outside.
  Values spread_for_access(const Op& op, Value* row, const Shape& shape) {
    Values operands = spread_operands(op, shape);
    if (op.kind == OpKind::Store) operands.back() = spread(AccessOp(op).written(), shape);
    Value* position =
        out_(Select, {out_(Lt, {rows_, extent_}), merged_.at(row), out_.number_like(row, -1)});
    operands[std::ranges::find(op.operands, row) - op.operands.begin()] =
        out_.fit(out_.reshape(position, with_rows(Shape(shape.size(), 1))), with_rows(shape));
    return operands;
  }

  Kernel& kernel_;
  Builder out_;
  int axis_;
  int count_;
  Value* extent_ = nullptr;  // The user's, along the axis.
  Value* first_ = nullptr;
  Value* rows_ = nullptr;
  ValueMap merged_;  // Of the values that differ between the rows.
};

}  // namespace

std::optional<Kernel> merge_blocks(const Kernel& kernel, int axis, int count) {
  if (!has_interchangeable_blocks(kernel) || kernel.threads != 0) return std::nullopt;
  Kernel merged = clone(kernel);
  remove_dead_code(merged);
  if (!Merger(merged, axis, count).run()) return std::nullopt;
  remove_dead_code(merged);
  analyze_uniformity(merged);
  return merged;
}

}  // namespace tile
