// A few elements of a long row cost less to load and compute again than the row costs to keep.
//
//   let v = f(load(x[row]));
//   gather(v, i)    becomes   map(|i| f(x[row, i]), i)
//   v[a +: 256]     becomes   f(load(x[row, a +: 256]))
//
// A row that is used only so, or reduced, then never exists whole.
#include <algorithm>

#include <set>
#include <utility>
#include "compiler/analysis/aliasing.h"
#include "compiler/ir/nesting.h"
#include "compiler/schedule/passes.h"
#include "compiler/transform/tile_parts.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

constexpr size_t kMostOpsRepeated = 200;

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// Writes the scalar code for one element of a tile.
class ElementWriter {
 public:
  // --check reports a scalar load that is out of range, though not a window's.
  ElementWriter(Builder& out, bool guards_loads) : out_(out), guards_loads_(guards_loads) {}

  Value* at(Value* value, const Values& coordinates) {
    if (!value->type.is_tile()) return value;
    const auto [entry, is_new] = elements_.try_emplace({value, coordinates});
    if (is_new) entry->second = write(*value->definition, coordinates);
    return entry->second;
  }

 private:
  Value* write(const Op& op, const Values& coordinates) {
    const ScalarType type = op.result()->type.element;
    if (op.kind == OpKind::Iota) return out_.convert(coordinates[axis_of(op)], type);
    if (op.kind == OpKind::Load) return load(op, coordinates);
    if (op.kind != OpKind::Compute) return at(source_of(op), before(op, coordinates));
    Values operands;
    for (Value* operand : op.operands) operands.push_back(at(operand, coordinates));
    return out_.value(OpKind::Compute, operands, {type}, op.attribute);
  }

  // The coordinates in the operand of an op that only moves elements.
  Values before(const Op& op, const Values& coordinates) const {
    const Shape& from = source_of(op)->type.shape;
    const Shape& to = op.result()->type.shape;
    Values earlier(from.size(), zero_);
    for (size_t axis = 0, next = 0; axis < to.size() && !from.empty(); ++axis) {
      if (op.kind == OpKind::Permute) earlier[op.get<Axes>()[axis]] = coordinates[axis];
      if (op.kind == OpKind::Broadcast && from[axis] > 1) earlier[axis] = coordinates[axis];
      if (op.kind != OpKind::Reshape || to[axis] == 1) continue;
      while (from[next] == 1) ++next;
      earlier[next++] = coordinates[axis];
    }
    return earlier;
  }

  Value* load(const Op& window, const Values& coordinates) {
    const AccessOp access(window);
    Values operands = window.operands;
    Access element = access.access();
    Value* is_inside = out_.boolean(true);
    for (size_t i = 0; i < element.axes.size(); ++i) {
      Value*& position = operands[3 * i];
      if (const int axis = std::exchange(element.axes[i].tile_axis, -1); axis >= 0) {
        position = out_(Add, {position, out_.convert(coordinates[axis], position->type.element)});
        element.axes[i].bounded = true;
      }
      if (element.axes[i].bounded)
        is_inside =
            out_(And, {is_inside, out_(And, {out_(Ge, {position, out_.number_like(position, 0)}),
                                             out_(Lt, {position, access.extent(i)})})});
    }
    const auto read = [&](const Values&) {
      Value* own = out_.value(OpKind::Load, operands, {window.result()->type.element}, element);
      own->definition->per_thread = true;  // As every op in a Map is.
      own->level = Level::Thread;
      return Values{own};
    };
    return (guards_loads_
                ? out_.branch(is_inside, read, [&](const Values&) { return Values{access.fill()}; })
                : read({}))[0];
  }

  Builder& out_;
  bool guards_loads_;
  Value* zero_ = out_.integer(ScalarType::I32, 0);
  std::map<std::pair<Value*, Values>, Value*> elements_;
};

class Picker {
 public:
  Picker(ScheduledKernel& kernel, const PassContext& context)
      : kernel_(kernel), context_(context), aliasing_(kernel, context.assumptions) {}

  void run() {
    std::map<const Op*, int> axes;
    const Nesting nesting(kernel_.body);
    walk(kernel_.body, [&](const Op& op) {
      const int axis = long_axis_picked(op);
      if (axis >= 0 && can_repeat(source_of(op), op, nesting)) axes[&op] = axis;
    });
    if (axes.empty()) return;
    rewrite(kernel_.body, [&](Region& region, Position op) {
      const auto axis = axes.extract(&*op);
      if (axis)
        replace_op(
            region, op,
            {op->kind == OpKind::Gather ? gather(region, op) : slice(region, op, axis.mapped())});
    });
    remove_dead_code(kernel_, context_);
  }

 private:
  // Or -1.
  int long_axis_picked(const Op& op) const {
    if (op.kind != OpKind::Gather && op.kind != OpKind::Slice) return -1;
    const Shape& from = source_of(op)->type.shape;
    const Shape& to = op.result()->type.shape;
    const auto axis = static_cast<int>(std::ranges::max_element(from) - from.begin());
    for (int i = 0; i < std::ssize(from); ++i) {
      if (i != axis &&
          (from[i] != to[i] || (op.kind == OpKind::Slice && constant_int(origin_of(op)[i]) != 0)))
        return -1;
    }
    const bool is_along = op.kind == OpKind::Slice || axis_of(op) == axis;
    return is_along && from[axis] > context_.heuristics().longest_row_to_pick_from &&
                   to[axis] < from[axis]
               ? axis
               : -1;
  }

  bool is_unchanged(const Op& load, const Op& use, const Nesting& nesting) const {
    const Op* last = &use;
    while (const Op* loop = nesting.enclosing_loop(*last)) last = loop;
    bool is_unchanged = true;
    walk(kernel_.body, [&](const Op& op) {
      if (nesting.of(op).first < nesting.of(load).first ||
          nesting.of(op).first > nesting.of(*last).last)
        return;
      is_unchanged &= op.kind != OpKind::Atomic || is_relaxed_atomic(op);
      is_unchanged &= !writes_memory(op) || !aliasing_.may_be_same(buffer_of(op), buffer_of(load));
    });
    return is_unchanged;
  }

  bool can_repeat(const Value* tile, const Op& use, const Nesting& nesting) const {
    std::set<const Value*> seen{tile};
    for (std::vector pending{tile}; !pending.empty();) {
      const Value* value = pending.back();
      pending.pop_back();
      const Op* op = value->definition;
      if (op == nullptr || value->layout || seen.size() > kMostOpsRepeated) return false;
      if (op->kind == OpKind::Load) {
        if (std::ranges::any_of(op->get<Access>().axes, &AccessAxis::gathered) ||
            !is_unchanged(*op, use, nesting))
          return false;
      } else if (op->kind == OpKind::Reshape) {
        if (without_ones(source_of(*op)->type.shape) != without_ones(value->type.shape))
          return false;
      } else if (op->kind != OpKind::Compute && op->kind != OpKind::Splat &&
                 op->kind != OpKind::Iota && op->kind != OpKind::Broadcast &&
                 op->kind != OpKind::Permute) {
        return false;
      }
      for (const Value* operand : op->operands) {
        if (operand->type.is_tile() && seen.insert(operand).second) pending.push_back(operand);
      }
    }
    return true;
  }

  static Value* filled(Value* coordinate, int64_t length, Value* value, Value* fill,
                       const Builder& out) {
    Value* is_inside =
        out(Lt, {out.convert(coordinate, ScalarType::U32), out.integer(ScalarType::U32, length)});
    return out(Select, {is_inside, value, fill});
  }

  Value* gather(Region& region, Position position) {
    const GatherOp op(*position);
    const Shape& shape = op.indices()->type.shape;
    const int axis = axis_of(*position);
    Builder out(kernel_, region, position);
    Values coordinates;
    for (int i = 0; i < std::ssize(shape); ++i)
      coordinates.push_back(i == axis ? op.indices() : out.iota(shape, i));
    return out.map(coordinates, [&](const Values& own) {
      Value* element = ElementWriter(out, context_.target.check).at(op.tile(), own);
      return Values{filled(own[axis], op.tile()->type.shape[axis], element, op.fill(), out)};
    })[0];
  }

  Value* slice(Region& region, Position position, int axis) {
    const SliceOp op(*position);
    const Shape& shape = position->result()->type.shape;
    Value* part = TileParts(kernel_, op.origin()[axis], shape[axis], TileParts::Overhang::BothEnds,
                            [](const Op&, bool) { return true; })
                      .take(op.tile(), axis, region, position);
    const Builder out(kernel_, region, position);
    return filled(out(Add, {out.iota(shape, axis), op.origin()[axis]}), op.tile()->type.shape[axis],
                  part, op.fill(), out);
  }

  ScheduledKernel& kernel_;
  const PassContext& context_;
  Aliasing aliasing_;
};

}  // namespace

void pick_from_memory(ScheduledKernel& kernel, const PassContext& context) {
  const Op* largest = largest_tile(kernel);
  if (largest != nullptr && largest_size(*largest) > context.heuristics().longest_row_to_pick_from)
    Picker(kernel, context).run();
}

}  // namespace tile
