// Names for the operands, regions and attributes of ops.
//
//   const ForOp loop(op);
//   if (constant_int(loop.step()) == 1) loop.stop() = new_stop;
//
// A view is a reference to an op, which it can change unless that is const. Making one of the wrong
// kind of op is an InternalError.
#pragma once

#include <span>

#include "compiler/ir/ir.h"

namespace tile::ir {

[[noreturn]] void throw_wrong_kind(const Op& op);

template <class O>
O& expect_kind(O& op, std::same_as<OpKind> auto... kinds) {
  if (((op.kind != kinds) && ...)) throw_wrong_kind(op);
  return op;  // NOLINT(bugprone-return-const-ref-from-parameter): ops are never temporaries.
}

template <class O>
struct IfOp {
  explicit IfOp(O& op) : op(expect_kind(op, OpKind::If)) {}
  auto& condition() const { return op.operands[0]; }
  auto& then() const { return op.regions[0]; }
  auto& otherwise() const { return op.regions[1]; }
  O& op;
};

// A For or a Loop.
template <class O>
struct LoopOp {
  explicit LoopOp(O& op) : op(expect_kind(op, OpKind::For, OpKind::Loop)) {}
  auto& body() const { return op.regions[0]; }
  auto& continues() const { return body().yields[0]; }
  // The carried values: as they are given, as the body sees them, and as it yields them.
  auto initial() const { return std::span(op.operands).last(op.results.size()); }
  auto carried() const { return std::span(body().arguments).last(op.results.size()); }
  auto next() const { return std::span(body().yields).last(op.results.size()); }
  O& op;
};

template <class O>
struct ForOp : LoopOp<O> {
  explicit ForOp(O& op) : LoopOp<O>(expect_kind(op, OpKind::For)) {}
  auto bounds() const { return std::span(this->op.operands).first(3); }
  auto& start() const { return bounds()[0]; }
  auto& stop() const { return bounds()[1]; }
  auto& step() const { return bounds()[2]; }
  auto& index() const { return this->body().arguments[0]; }
};

// A Load, Store or Atomic.
template <class O>
struct AccessOp {
  explicit AccessOp(O& op) : op(expect_kind(op, OpKind::Load, OpKind::Store, OpKind::Atomic)) {}
  auto& access() const { return std::get<Access>(op.attribute); }
  auto& axes() const { return access().axes; }
  auto& position(size_t axis) const { return op.operands[3 * axis]; }
  auto& extent(size_t axis) const { return op.operands[3 * axis + 1]; }
  auto& stride(size_t axis) const { return op.operands[3 * axis + 2]; }
  auto data() const { return std::span(op.operands).subspan(3 * axes().size()); }
  auto& fill() const { return expect_kind(op, OpKind::Load).operands.back(); }
  auto& written() const { return expect_kind(op, OpKind::Store, OpKind::Atomic).operands.back(); }
  // The value that it moves: its result if it has one, else what it writes.
  Value* value() const { return op.results.empty() ? written() : op.result(); }
  // How many positions it takes along one of its axes.
  int64_t length(size_t axis) const {
    return axes()[axis].tile_axis < 0 ? 1 : value()->type.shape[axes()[axis].tile_axis];
  }
  O& op;
};

// A Matmul or an Mma.
template <class O>
struct MatmulOp {
  explicit MatmulOp(O& op) : op(expect_kind(op, OpKind::Matmul, OpKind::Mma)) {}
  auto factors() const { return std::span(op.operands).first(2); }
  auto& a() const { return op.operands[0]; }
  auto& b() const { return op.operands[1]; }
  auto& accumulator() const { return op.operands[2]; }
  Value* condition() const { return op.operands.size() > 3 ? op.operands[3] : nullptr; }
  O& op;
};

template <class O>
struct SliceOp {
  explicit SliceOp(O& op) : op(expect_kind(op, OpKind::Slice)) {}
  auto& tile() const { return op.operands[0]; }
  auto& fill() const { return op.operands[1]; }
  auto origin() const { return std::span(op.operands).subspan(2); }
  O& op;
};

// A Gather, or a Scatter, whose indices are its ranks.
template <class O>
struct GatherOp {
  explicit GatherOp(O& op) : op(expect_kind(op, OpKind::Gather, OpKind::Scatter)) {}
  auto& tile() const { return op.operands[0]; }
  auto& indices() const { return op.operands[1]; }
  auto& fill() const { return op.operands[2]; }
  O& op;
};

// What an op with one main operand works on, as a Reshape does, or a Reduce of one tile.
template <class O>
auto& source_of(O& op) {
  return op.operands[0];
}
// Of a Slice or an Extract.
inline std::span<Value* const> origin_of(const Op& op) {
  return std::span(expect_kind(op, OpKind::Slice, OpKind::Extract).operands)
      .last(source_of(op)->type.shape.size());
}

// What attributes name. Each takes any op that has such a thing.
int buffer_of(const Op& op);
int axis_of(const Op& op);
inline int parameter_of(const Op& op) { return expect_kind(op, OpKind::Argument).get<int>(); }
inline int size_number_of(const Op& op) { return expect_kind(op, OpKind::Size).get<int>(); }

}  // namespace tile::ir
