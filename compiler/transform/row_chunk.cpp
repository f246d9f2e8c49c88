#include "compiler/transform/row_chunk.h"

#include <algorithm>

#include "compiler/analysis/combiners.h"
#include "compiler/ir/rows.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

Values inline_region(const Region& region, const Values& arguments, const Builder& out,
                     ValueMap map = {}) {
  for (size_t i = 0; i < region.arguments.size(); ++i) map[region.arguments[i]] = arguments[i];
  for (const Op& op : region.ops) out.copy(op, map);
  Values results;
  for (Value* yield : region.yields) results.push_back(lookup(map, yield));
  return results;
}

// Outside its Reduce or Scan, and on the block's scalars, a function no longer varies by thread.
Values inline_for_block(const Region& region, const Values& arguments, const Builder& out) {
  Region copy;
  const Values results = inline_region(region, arguments, Builder(out.kernel(), copy, out.span()));
  const auto make_uniform = [](const Values& values) {
    for (Value* value : values) value->level = std::min(value->level, Level::Block);
  };
  walk(copy, [&](Op& op) {
    op.per_thread = false;
    make_uniform(op.results);
    for (const Region& inner : op.regions) make_uniform(inner.arguments);
  });
  out.splice(copy.ops);
  return results;
}

bool only_computes(const Region& region) {
  return std::ranges::all_of(region.ops, [](const Op& op) {
    return op.kind == OpKind::Compute || op.kind == OpKind::Constant;
  });
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// A reverse scan is a forward one between two Flips.
bool is_reverse(const Op& scan) {
  const Op* flip = source_of(scan)->definition;
  if (flip == nullptr || flip->kind != OpKind::Flip || axis_of(*flip) != axis_of(scan))
    return false;
  const Op* earlier = source_of(*flip)->definition;
  const bool ends_another = earlier != nullptr && earlier->kind == OpKind::Scan &&
                            axis_of(*earlier) == axis_of(scan) && is_reverse(*earlier);
  return !ends_another;
}

bool is_same_input(const Value* a, const Value* b) {
  return is_defined_by(a, OpKind::Size) && is_defined_by(b, OpKind::Size) &&
         size_number_of(*a->definition) == size_number_of(*b->definition);
}

}  // namespace

Rows::Rows(Kernel& kernel) {
  const Builder top(kernel, kernel.body, kernel.body.ops.begin());
  walk(kernel.body, [&](const Op& op) {
    for (const Value* result : op.results) {
      for (const int64_t length : result->type.shape) {
        if (is_row_length(length)) extents_.emplace(length, nullptr);
      }
    }
  });
  for (auto& [length, extent] : extents_)
    extent = top.value(OpKind::Size, {}, {kernel.index_type}, size_of_row(length));
}

Rows::Rows(Kernel& kernel, int64_t length)
    : extents_{{length, Builder(kernel, kernel.body, kernel.body.ops.begin())
                            .integer(kernel.index_type, length)}} {}

int Rows::axis_in(const Shape& shape) const {
  const auto found =
      std::ranges::find_if(shape, [&](int64_t length) { return extents_.contains(length); });
  return found == shape.end() ? -1 : static_cast<int>(found - shape.begin());
}

const Value* Rows::row_of(const Op& op) const {
  for (const Values* values : {&op.results, &op.operands}) {
    for (const Value* value : *values) {
      if (axis_in(value->type.shape) >= 0) return value;
    }
  }
  return nullptr;
}

bool Rows::reduces_row(const Op& op) const {
  return op.kind == OpKind::Reduce &&
         std::ranges::count(op.get<Reduction>().axes, axis_in(source_of(op)->type.shape)) > 0;
}

int Rows::direction_of(const Op& op) const {
  const int axis = op.results.empty() ? -1 : axis_in(op.result()->type.shape);
  if (axis >= 0 && op.kind == OpKind::Scan && axis_of(op) == axis) return is_reverse(op) ? -1 : 1;
  if (axis >= 0 && op.kind == OpKind::Slice)
    return -static_cast<int>(*constant_int(origin_of(op)[axis]));
  return 0;
}

bool Rows::can_take_in_chunks(const Op& op) const {
  const Value* row = row_of(op);
  if (row == nullptr) return true;
  const Shape& shape = row->type.shape;
  const int axis = axis_in(shape);
  if (row->layout || axis_in({shape.begin() + axis + 1, shape.end()}) >= 0) return false;
  const auto is_elementwise = [&](const Op& inner) {
    return row_of(inner) == nullptr || inner.kind == OpKind::Compute || inner.kind == OpKind::Splat;
  };
  switch (op.kind) {
    case OpKind::Compute:
    case OpKind::Splat:
    case OpKind::Iota:
    case OpKind::Broadcast:
    case OpKind::Permute:
    case OpKind::Map:
    case OpKind::Load:
    case OpKind::Store:
    case OpKind::Atomic:
    case OpKind::Scan:
      return true;
    case OpKind::Flip:
      // Along a run-time row, only a reverse scan has one.
      return axis_of(op) != axis || is_row(shape);
    case OpKind::Reshape:
      return without_ones(source_of(op)->type.shape) == without_ones(op.result()->type.shape);
    case OpKind::Slice: {
      const auto origin = constant_int(origin_of(op)[axis]);
      return source_of(op)->type.shape[axis] == op.result()->type.shape[axis] && origin &&
             std::abs(*origin) <= 1;
    }
    case OpKind::Reduce: {
      const auto& reduction = op.get<Reduction>();
      const bool keeps_order =
          reduction.commutative || reduction.axes[0] == axis || !reduces_row(op);
      return keeps_order && reduction.ranged_axis < 0;
    }
    case OpKind::Detach:
      return std::ranges::all_of(
                 op.results, [&](const Value* result) { return result->type.shape == shape; }) &&
             (op.regions.empty() || std::ranges::all_of(op.regions[0].ops, is_elementwise));
    default:
      return false;
  }
}

Shape RowChunk::shape_of(Shape row) const {
  if (const int axis = rows_.axis_in(row); axis >= 0) row[axis] = length_;
  return row;
}

Value* RowChunk::remaining(const Shape& row, const Builder& out) const {
  return out.convert(out(Sub, {rows_.extent_of(row), offset_}), ScalarType::I32);
}

Value* RowChunk::is_inside(const Shape& row, bool flipped, const Builder& out) const {
  Value* coordinate = out.iota(shape_of(row), rows_.axis_in(row));
  if (flipped) coordinate = out(Sub, {out.integer(ScalarType::I32, length_ - 1), coordinate});
  return out(Lt, {coordinate, remaining(row, out)});
}

Value* RowChunk::masked(Value* row, Value* filler, const Builder& out) const {
  return out(Select, {is_inside(row->type.shape, false, out), values.at(row), filler});
}

Op& RowChunk::plain_copy(const Op& op, const Builder& out) {
  Op& copy = out.copy(op, values);
  const auto resize = [&](const Values& defined) {
    for (Value* value : defined) value->type.shape = shape_of(value->type.shape);
  };
  resize(copy.results);
  for (Region& region : copy.regions) {
    resize(region.arguments);
    walk(region, [&](const Op& inner) { resize(inner.results); });
  }
  return copy;
}

void RowChunk::copy_access(const Op& op, const Builder& out) {
  const AccessOp access(op);
  const Shape& row = access.value()->type.shape;
  const size_t axis = std::ranges::find(access.axes(), rows_.axis_in(row), &AccessAxis::tile_axis) -
                      access.axes().begin();
  Value* position = lookup(values, access.position(axis));
  Value* extent = lookup(values, access.extent(axis));
  Value* length = rows_.extent_of(row);
  if (access.axes()[axis].gathered) {
    position = masked(access.position(axis), out.number_like(length, -1), out);
  } else {
    if (constant_int(position) != 0 || !is_same_input(extent, length)) {
      // min(extent, position + length), arranged so that nothing overflows.
      Value* start = out(Min, {position, out(Sub, {extent, length})});
      extent = out(Max, {out(Add, {start, length}), out.number_like(length, 0)});
    }
    position = constant_int(position) == 0 ? offset_ : out(Add, {position, offset_});
  }
  const AccessOp copy(plain_copy(op, out));
  copy.position(axis) = position;
  copy.extent(axis) = extent;
  copy.axes()[axis].bounded = true;
}

// What lies past the end might never leave a loop, so the function does not run there.
void RowChunk::copy_map(const Op& op, Builder& out) {
  Values tiles;
  for (Value* operand : op.operands) tiles.push_back(values.at(operand));
  tiles.push_back(is_inside(source_of(op)->type.shape, false, out));
  define(op, out.map(tiles, [&](const Values& elements) {
    return out.when(elements.back(), [&](const Values&) {
      return inline_region(op.regions[0], elements, out, values);
    });
  }));
}

// Without an identity, each element takes along whether it is real.
void RowChunk::copy_combination(const Op& op, Builder& out) {
  Value* inside = is_inside(source_of(op)->type.shape, rows_.direction_of(op) < 0, out);
  if (const auto identity = identity_of(op)) {
    Value* neutral = out(Select, {inside, values.at(source_of(op)), out.constant(*identity)});
    source_of(plain_copy(op, out)) = neutral;
    return;
  }
  const size_t count = op.results.size();
  std::vector<Type> side;
  for (const Value* result : op.results) side.push_back({result->type.element});
  side.push_back({ScalarType::Bool});
  std::vector<Type> sides = side;
  sides.insert(sides.end(), side.begin(), side.end());
  Region flagged;
  out.fill(flagged, sides, [&](const Values& arguments) {
    const Values left(arguments.begin(), arguments.begin() + std::ssize(op.results));
    const Values right(arguments.end() - std::ssize(side), arguments.end() - 1);
    Value* has_left = arguments[count];
    Value* has_right = arguments.back();
    const auto both = [&](const Values&) {
      return inline_region(op.regions[0], joined(left, right), out, values);
    };
    const auto either = [&](const Values&) { return select(has_left, left, right, out); };
    return joined(out.branch(out(And, {has_left, has_right}), both, either),
                  {out(Or, {has_left, has_right})});
  });
  Op& copy = plain_copy(op, out);
  copy.operands.push_back(inside);
  copy.regions[0] = std::move(flagged);
  add_result(out.kernel(), copy, {ScalarType::Bool, copy.result()->type.shape});
}

// The gradient of what is spread along a row is a sum, to which a NaN past the end must not add.
void RowChunk::copy_spreading(const Op& op, Builder& out) {
  const Shape& row = op.result()->type.shape;
  const auto guarded = [&](Value* value) {
    if (!is_float(value->type.element) || constant_of(value)) return value;
    return out.where(is_inside(row, false, out), out.fit(value, shape_of(row)));
  };
  if (op.kind != OpKind::Compute) return define(op, {guarded(plain_copy(op, out).result())});
  Values operands;
  for (Value* operand : op.operands)
    operands.push_back(operand->type.is_tile() ? values.at(operand)
                                               : guarded(lookup(values, operand)));
  plain_copy(op, out).operands = operands;
}

void RowChunk::define(const Op& op, const Values& results) {
  for (size_t i = 0; i < op.results.size(); ++i) values[op.results[i]] = results[i];
}

void RowChunk::copy(const Op& op, Builder& out) {
  out.set_span(op.span);
  const bool spreads =
      op.kind == OpKind::Compute || op.kind == OpKind::Splat || op.kind == OpKind::Broadcast;
  if (is_access(op)) {
    copy_access(op, out);
  } else if (op.kind == OpKind::Map && (differentiated_ || !only_computes(op.regions[0]))) {
    copy_map(op, out);
  } else if (op.kind == OpKind::Slice && rows_.direction_of(op) < 0) {
    Value* source = masked(source_of(op), lookup(values, SliceOp(op).fill()), out);
    source_of(plain_copy(op, out)) = source;
  } else if (op.kind != OpKind::Slice && (rows_.reduces_row(op) || rows_.direction_of(op) != 0)) {
    copy_combination(op, out);
  } else if (spreads && differentiated_) {
    copy_spreading(op, out);
  } else {
    const Values& results = plain_copy(op, out).results;
    if (op.kind == OpKind::Iota && axis_of(op) == rows_.axis_in(op.result()->type.shape))
      define(op, {out(Add, {results[0], out.convert(offset_, results[0]->type.element)})});
  }
}

Values select(Value* condition, const Values& a, const Values& b, const Builder& out) {
  Values chosen;
  for (size_t i = 0; i < a.size(); ++i) chosen.push_back(out(Select, {condition, a[i], b[i]}));
  return chosen;
}

Values combine(const Op& op, const Values& left, const Values& right, Builder& out) {
  const Values both = joined(left, right);
  if (identity_of(op)) return {out(*simple_combiner(op), both)};
  if (!left[0]->type.is_tile()) return inline_for_block(op.regions[0], both, out);
  return out.map(
      both, [&](const Values& elements) { return inline_region(op.regions[0], elements, out); });
}

}  // namespace tile
