#include "compiler/analysis/tile_axes.h"

#include <algorithm>
#include <set>

#include "compiler/analysis/affine.h"
#include "compiler/analysis/combiners.h"

namespace tile {

using namespace ir;
using enum ScalarOp;

Axes long_axes(const Shape& shape) {
  Axes axes;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] > 1) axes.push_back(axis);
  }
  return axes;
}

bool differ_in_unit_axes(Shape a, Shape b) {
  std::erase(a, 1);
  std::erase(b, 1);
  return a == b;
}

TileAxes::TileAxes(const Kernel& kernel) : kernel_(kernel) {
  walk(kernel.body, [&](const Op& op) {
    for (const Value* result : op.results) declare(result);
    for (const Region& region : op.regions) {
      for (const Value* argument : region.arguments) declare(argument);
    }
  });
  walk(kernel.body, [&](const Op& op) { visit(op); });
  // A tile with one axis twice pairs each element with all the others.
  for (const auto& [tile, first] : first_) {
    for (int axis = 0; axis < tile->type.rank(); ++axis) {
      if (tile->layout || place_in(tile, of(tile, axis)) != axis) rigid_.push_back(first + axis);
    }
  }
}

void TileAxes::declare(const Value* value) {
  if (!value->type.is_tile()) return;
  first_[value] = static_cast<Axis>(parents_.size());
  for (int axis = 0; axis < value->type.rank(); ++axis)
    parents_.push_back(static_cast<Axis>(parents_.size()));
}

TileAxes::Axis TileAxes::root(Axis axis) const {
  while (parents_[axis] != axis) axis = parents_[axis] = parents_[parents_[axis]];
  return axis;
}

void TileAxes::join(const Value* a, int axis, const Value* b, int other) {
  if (a->type.shape[axis] > 1 && b->type.shape[other] > 1) parents_[of(a, axis)] = of(b, other);
}

void TileAxes::join_all(const Values& values) {
  const Value* model = nullptr;
  for (const Value* value : values) {
    if (!value->type.is_tile()) continue;
    for (int axis = 0; model != nullptr && axis < value->type.rank(); ++axis)
      join(value, axis, model, axis);
    if (model == nullptr) model = value;
  }
}

void TileAxes::make_rigid(const Values& values) {
  for (const Value* value : values) {
    for (int axis = 0; axis < value->type.rank(); ++axis) rigid_.push_back(of(value, axis));
  }
}

void TileAxes::visit_control(const Op& op) {
  for (size_t back = 1; back <= op.results.size(); ++back) {
    const auto at = [&](const Values& values) { return values[values.size() - back]; };
    Values same{at(op.results)};
    for (const Region& region : op.regions) same.push_back(at(region.yields));
    if (is_loop(op)) same = joined(same, {at(op.operands), at(op.regions[0].arguments)});
    join_all(same);
  }
}

void TileAxes::visit(const Op& op) {
  const Values all = joined(op.operands, op.results);
  switch (op.kind) {
    case OpKind::If:
    case OpKind::For:
    case OpKind::Loop:
      return visit_control(op);
    case OpKind::Splat:
    case OpKind::Iota:
    case OpKind::Compute:
    case OpKind::Map:
    case OpKind::Broadcast:
    case OpKind::Exchange:
    case OpKind::Load:
    case OpKind::Store:
    case OpKind::Atomic:
      return join_all(all);
    case OpKind::Detach:
      for (size_t i = 0; i < op.results.size(); ++i) join_all({op.operands[i], op.results[i]});
      return;
    case OpKind::Permute:
      for (int axis = 0; axis < op.result()->type.rank(); ++axis)
        join(op.result(), axis, source_of(op), op.get<Axes>()[axis]);
      return;
    case OpKind::Reshape: {
      if (!differ_in_unit_axes(source_of(op)->type.shape, op.result()->type.shape)) break;
      const Axes from = long_axes(source_of(op)->type.shape);
      const Axes to = long_axes(op.result()->type.shape);
      for (size_t i = 0; i < from.size(); ++i) join(source_of(op), from[i], op.result(), to[i]);
      return;
    }
    case OpKind::Reduce:
      if (op.get<Reduction>().ranged_axis >= 0) break;
      for (const int axis : op.get<Reduction>().axes) {
        if (simple_combiner(op) != Add) rigid_.push_back(of(source_of(op), axis));
      }
      return join_all(all);
    case OpKind::Matmul:
      join(MatmulOp(op).a(), 0, op.result(), 0);
      join(MatmulOp(op).b(), 1, op.result(), 1);
      join(MatmulOp(op).a(), 1, MatmulOp(op).b(), 0);
      return join_all({MatmulOp(op).accumulator(), op.result()});
    default:
      break;
  }
  make_rigid(all);
}

int TileAxes::place_in(const Value* value, Axis axis) const {
  for (int place = 0; place < value->type.rank(); ++place) {
    if (of(value, place) == axis) return place;
  }
  return -1;
}

bool TileAxes::is_rigid(Axis axis) const {
  return std::ranges::any_of(rigid_, [&](Axis each) { return root(each) == axis; });
}

bool TileAxes::sums(const Op& op, Axis axis) const {
  if (op.kind == OpKind::Matmul) return of(MatmulOp(op).a(), 1) == axis;
  return op.kind == OpKind::Reduce &&
         std::ranges::count(op.get<Reduction>().axes, place_in(source_of(op), axis)) > 0;
}

std::vector<TileAxes::Window> TileAxes::windows_along(Axis axis) const {
  std::vector<Window> windows;
  walk(kernel_.body, [&](const Op& op) {
    const int place = is_access(op) ? place_in(AccessOp(op).value(), axis) : -1;
    if (place < 0) return;
    const auto& axes = op.get<Access>().axes;
    const auto index = std::ranges::find(axes, place, &AccessAxis::tile_axis) - axes.begin();
    windows.push_back({&op, static_cast<size_t>(index)});
  });
  return windows;
}

const Op* TileAxes::origin_of_windows(const Value* index, Axis axis) const {
  const std::vector<Window> windows = windows_along(axis);
  if (is_rigid(axis) || windows.empty()) return nullptr;
  const int64_t length = AccessOp(*windows[0].access).length(windows[0].index);
  std::set<Value* const*> positions;
  for (const auto& [access, place] : windows) {
    const AccessAxis& form = access->get<Access>().axes[place];
    Value* const& position = AccessOp(*access).position(place);
    if (form.gathered || !form.bounded ||
        affine_form(position, Affine::Wrapping::RuledOut).terms[index] != length)
      return nullptr;
    positions.insert(&position);
  }

  const Op* origin = nullptr;
  std::set<const Value*> moving{index};
  bool tells = false;
  walk(kernel_.body, [&](const Op& op) {
    tells |= sums(op, axis) || (op.kind == OpKind::Iota && of(op.result(), axis_of(op)) == axis);
    for (Value* const& operand : op.operands) {
      if (!moving.contains(operand) || positions.contains(&operand)) continue;
      const bool scales = computes(op, Mul) && constant_int(op.operands[1]) == length;
      if (operand == index && scales && origin == nullptr) {
        origin = &op;
      } else if (operand == index || (!computes(op, Add) && !computes(op, Sub))) {
        tells = true;
        continue;
      }
      moving.insert(op.result());
    }
  });
  walk(kernel_.body, [&](const Op& op) {
    for (const Region& region : op.regions)
      tells |= std::ranges::any_of(region.yields, [&](Value* v) { return moving.contains(v); });
  });
  return tells ? nullptr : origin;
}

}  // namespace tile
