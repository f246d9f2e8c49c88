#include "compiler/schedule/async/row_offsets.h"

#include "compiler/analysis/host_values.h"
#include "compiler/ir/builder.h"
#include "compiler/schedule/layouts/layout_graph.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

// A gathered position before it was converted and spread over the window's shape.
Value* narrowest(Value* position, int64_t length) {
  const Op* op = position->definition;
  if (op == nullptr) return position;
  const bool widens = computes(*op, Convert) && source_of(*op)->type.element == ScalarType::I32;
  const bool only_spreads =
      op->kind == OpKind::Broadcast ||
      (op->kind == OpKind::Reshape && element_count(position->type.shape) == length);
  if (!widens && !only_spreads) return position;
  Value* source = narrowest(source_of(*op), length);
  return element_count(source->type.shape) == length ? source : position;
}

// Repeats the ops that make a tile, each beside its original, in layouts between which nothing
// moves. A producer can take no part in an exchange.
class PrivateCopier {
 public:
  explicit PrivateCopier(Kernel& kernel) : kernel_(kernel), nesting_(kernel.body) {}

  // Null if it cannot.
  Value* copy(Value* tile, const Layout& layout) {
    constexpr int kMostOps = 200;
    const Op* op = tile->definition;
    if (op == nullptr || copies_.size() > kMostOps) return nullptr;
    for (const auto& [original, known] : copies_) {
      if (original == tile && known->layout == layout) return known;
    }
    ValueMap map;
    for (Value* operand : op->operands) {
      if (!operand->type.is_tile()) continue;
      const auto wanted = operand_layout(*op, layout);
      Value* copied = wanted ? copy(operand, *wanted) : nullptr;
      if (!copied) return nullptr;
      map[operand] = copied;
    }
    if (!op->regions.empty()) return nullptr;
    const Cursor cursor = nesting_.cursor_in(*nesting_.of(*op).region, *op);
    Value* result = clone(kernel_, *op, *cursor.region, cursor.op, map).result();
    result->layout = layout;
    return copies_.emplace_back(tile, result).second;
  }

 private:
  static std::optional<Layout> operand_layout(const Op& op, const Layout& layout) {
    if (op.kind == OpKind::Compute || op.kind == OpKind::Load) return layout;
    const Shape& from = source_of(op)->type.shape;
    const Shape& to = op.result()->type.shape;
    if (op.kind == OpKind::Broadcast)
      return LayoutLink{&op, 1, op.result(), source_of(op)}.derive(layout);
    const auto before = op.kind == OpKind::Reshape ? reshape_tile(layout, to, from) : std::nullopt;
    return before && reshape_tile(*before, from, to) == layout ? before : std::nullopt;
  }

  Kernel& kernel_;
  Nesting nesting_;
  std::vector<std::pair<const Value*, Value*>> copies_;
};

class RowOffsets {
 public:
  RowOffsets(Kernel& kernel, const Nesting& nesting, const Op& load)
      : nesting_(nesting),
        access_(load),
        shape_(load.result()->type.shape),
        out_(kernel, kernel.body) {
    shape_.back() = 1;
    const Region* home = &kernel.body;
    for (size_t i = 0; i < access_.axes().size(); ++i) {
      const int axis = access_.axes()[i].tile_axis;
      if (axis < 0 || axis + 1 == std::ssize(shape_)) continue;
      Value* position = access_.axes()[i].gathered
                            ? narrowest(access_.position(i), access_.length(i))
                            : access_.position(i);
      axes_.push_back({i, position});
      for (const Value* input : {position, access_.extent(i), access_.stride(i)}) {
        if (!host_can_compute(input)) home = inner_of(home, nesting.of(input).region, load);
      }
    }
    const Cursor cursor = nesting.cursor_in(*home, load);
    out_ = Builder(kernel, *cursor.region, cursor.op);
    out_.set_span(load.span);
    is_in_loop_ = nesting.enclosing_loop(*cursor.op) != nullptr;
  }

  Value* compute(const Layout& layout, bool in_producer) {
    Value* offset = out_.integer(ScalarType::I64, 0);
    Value* inside = out_.boolean(true);
    for (const auto& [axis, source] : axes_) {
      if (axes_.size() == 1 && is_in_loop_ && !in_producer) compute_in(layout, source);
      Value* position = spread(axis, here(source));
      Value* fits = out_(And, {out_(Ge, {position, out_.number_like(position, 0)}),
                               out_(Lt, {position, here(access_.extent(axis))})});
      inside = out_(And, {inside, fits});
      offset = out_(Add, {offset, out_(Mul, {out_.convert(position, ScalarType::I64),
                                             here(access_.stride(axis))})});
    }
    Value* rows = out_(Select, {inside, offset, out_.integer(ScalarType::I64, -1)});
    rows = out_.reshape(rows, {element_count(shape_), 1});
    return in_producer ? PrivateCopier(out_.kernel()).copy(rows, layout)
                       : out_.exchange(rows, layout);
  }

 private:
  // Each thread works out its own rows' positions. Sharing that work would take barriers.
  void compute_in(const Layout& layout, Value* position) const {
    if (position->definition == nullptr || position->layout ||
        element_count(position->type.shape) != shape_[0])
      return;
    position->layout = reshape_tile(layout, shape_, position->type.shape);
  }

  // Of two regions around the load.
  const Region* inner_of(const Region* a, const Region* b, const Op& load) const {
    const Op* op = &load;
    while (nesting_.of(*op).region != a && nesting_.of(*op).region != b)
      op = nesting_.of(*op).owner;
    return nesting_.of(*op).region;
  }

  Value* here(Value* value) {
    return host_can_compute(value) ? copy_for_host(out_, value, copies_) : value;
  }

  // The position of each row along one of the access's axes.
  Value* spread(size_t axis, Value* source) {
    const ScalarType type = out_.kernel().index_type;
    const int along = access_.axes()[axis].tile_axis;
    if (!access_.axes()[axis].gathered) return out_(Add, {out_.iota(shape_, along, type), source});
    Shape line(shape_.size(), 1);
    line[along] = shape_[along];
    if (element_count(source->type.shape) != shape_[along]) {
      const Values origin(shape_.size(), out_.integer(ScalarType::I32, 0));
      const Values operands = joined({source, out_.zero({source->type.element})}, origin);
      source = out_.value(OpKind::Slice, operands, {source->type.element, line});
    }
    return out_.fit(out_.convert(out_.reshape(source, line), type), shape_);
  }

  const Nesting& nesting_;
  AccessOp<const Op> access_;
  Shape shape_;  // The window's, with one column.
  Builder out_;
  bool is_in_loop_ = false;
  std::vector<std::pair<size_t, Value*>> axes_;  // The leading ones, each with its position.
  ValueMap copies_;
};

}  // namespace

Value* add_row_offsets(Kernel& kernel, const Nesting& nesting, const Op& load, const Layout& layout,
                       bool in_producer) {
  return RowOffsets(kernel, nesting, load).compute(layout, in_producer);
}

}  // namespace tile
