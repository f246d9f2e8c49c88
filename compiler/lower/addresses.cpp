#include "compiler/lower/addresses.h"

#include <llvm/IR/Module.h>

#include "compiler/ir/query.h"

namespace tile::lower {

using llvm::Value;

Value* buffer_start(Emitter& emitter, int buffer) {
  const ir::Buffer& memory = emitter.kernel().buffers[buffer];
  if (!memory.is_shared())
    return emitter.input({.kind = Step::Kind::Address, .index = memory.parameter});
  return emitter.builder().CreatePtrAdd(
      emitter.device().shared_memory(),
      emitter.builder().getInt32(emitter.kernel().offset_of(buffer)));
}

Addresses::Addresses(Emitter& emitter, const ir::Op& op)
    : emitter_(emitter),
      builder_(emitter.builder()),
      op_(op),
      axes_(op.get<ir::Access>().axes),
      shape_(ir::AccessOp(op).value()->type.shape),
      layout_(ir::AccessOp(op).value()->layout.value_or(Layout::copies(1))),
      base_(buffer_start(emitter, ir::buffer_of(op))),
      offset_type_(builder_.GetInsertBlock()->getDataLayout().getIndexType(base_->getType())) {
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    Value* first = axes_[axis].gathered ? nullptr : emitter.scalar(ir::AccessOp(op).position(axis));
    Value* own = nullptr;
    // If this sum wraps, it does so to positions that are outside.
    if (first && axes_[axis].tile_axis >= 0) {
      own = emitter.thread_coordinate(layout_, axes_[axis].tile_axis);
      first = builder_.CreateAdd(first, builder_.CreateZExt(own, first->getType()), "", false,
                                 ir::plan_of<ir::AccessPlan>(op).is_proven(axis));
    }
    if (first) base_ = builder_.CreatePtrAdd(base_, offset(first, axis));
    firsts_.push_back(first);
    extents_.push_back(emitter.scalar(ir::AccessOp(op).extent(axis)));
    if (own && needs_test(axis) && first->getType() != own->getType()) narrow_test(axis, own);
  }
  if (!emitter.for_cpu() && !emitter.has_products()) step_through_rows();
}

// To add a stride takes a GPU fewer registers than to multiply it. Beside matrix products this
// loses up to a quarter of the speed.
void Addresses::step_through_rows() {
  for (size_t axis = 0; axis < axes_.size() && rows_.empty(); ++axis) {
    if (axes_[axis].gathered || axes_[axis].tile_axis < 0 ||
        ir::constant_of(ir::AccessOp(op_).stride(axis)))
      continue;
    row_axis_ = axis;
    for (int64_t item = 0; item < layout_.item_count(); ++item)
      rows_[item_coordinate(item, axis)] = base_;
    for (auto [before, row] : llvm::zip(rows_, llvm::drop_begin(rows_))) {
      Value* step = offset(builder_.getInt32(row.first - before.first), axis);
      row.second = builder_.CreatePtrAdd(before.second, step);
    }
  }
}

// With `index(i64)`, each item's test would take a GPU four instructions. Counted from the window's
// first position that is not negative, it takes 32 bits.
void Addresses::narrow_test(size_t axis, Value* own) {
  Value* length = builder_.getInt64(layout_.shape()[axes_[axis].tile_axis]);
  const auto at_most_length = [&](Value* count) {
    Value* positive =
        builder_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, count, builder_.getInt64(0));
    return builder_.CreateTrunc(
        builder_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, positive, length), own->getType());
  };
  // Further to the left than its length, the window is all outside, wherever it starts.
  Value* origin = builder_.CreateBinaryIntrinsic(llvm::Intrinsic::smax,
                                                 emitter_.scalar(ir::AccessOp(op_).position(axis)),
                                                 builder_.CreateNeg(length));
  Value* skipped = at_most_length(builder_.CreateNeg(origin));
  Value* start = builder_.CreateAdd(origin, builder_.CreateZExt(skipped, origin->getType()));
  firsts_[axis] = builder_.CreateSub(own, skipped);
  extents_[axis] = at_most_length(builder_.CreateSub(extents_[axis], start));
}

Value* Addresses::offset(Value* position, size_t axis) {
  // A GPU takes two more instructions to multiply a stride by a position that may be negative.
  const ir::AccessOp access(op_);
  const bool is_unsigned = !emitter_.for_cpu() && !ir::constant_of(access.stride(axis)) &&
                           axes_[axis].tile_axis < 0 &&
                           ir::is_defined_by(access.position(axis), ir::OpKind::Tid);
  return builder_.CreateMul(
      builder_.CreateIntCast(position, offset_type_, !is_unsigned),
      builder_.CreateTrunc(emitter_.scalar(access.stride(axis)), offset_type_));
}

int64_t Addresses::item_coordinate(int64_t item, size_t axis) const {
  return axes_[axis].tile_axis < 0 ? 0 : layout_.coordinate(0, item)[axes_[axis].tile_axis];
}

// The constant part comes last, where it becomes the instruction's own offset.
Value* Addresses::pointer(int64_t item) {
  Value* pointer = row_axis_ ? rows_.at(item_coordinate(item, *row_axis_)) : base_;
  Value* constant = llvm::ConstantInt::get(offset_type_, 0);
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    Value* position = axes_[axis].gathered ? emitter_.item(ir::AccessOp(op_).position(axis), item)
                                           : builder_.getInt32(item_coordinate(item, axis));
    if (axis == row_axis_ || position == builder_.getInt32(0)) continue;
    Value* part = offset(position, axis);
    if (llvm::isa<llvm::Constant>(part)) {
      constant = builder_.CreateAdd(constant, part);
    } else {
      pointer = builder_.CreatePtrAdd(pointer, part);
    }
  }
  return builder_.CreatePtrAdd(pointer, constant);
}

Value* Addresses::in_tile(int64_t item) { return emitter_.holds_element(layout_, shape_, item); }

bool Addresses::needs_test(size_t axis, int64_t item) const {
  const auto& plan = ir::plan_of<ir::AccessPlan>(op_);
  return needs_test(axis) && !(std::cmp_equal(axis, plan.ragged_axis) &&
                               plan.inside.holds_for(layout_, axes_[axis].tile_axis, item));
}

Value* Addresses::tested_position(size_t axis, int64_t item) {
  if (axes_[axis].gathered) return emitter_.item(ir::AccessOp(op_).position(axis), item);
  return builder_.CreateAdd(
      firsts_[axis], llvm::ConstantInt::get(firsts_[axis]->getType(), item_coordinate(item, axis)));
}

Value* Addresses::in_tensor(int64_t item, bool window_is_inside, int64_t run) {
  Value* inside = nullptr;
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    if (!needs_test(axis, item) || (window_is_inside && !axes_[axis].gathered)) continue;
    Value* extent = extents_[axis];
    Value* position = tested_position(axis, item);
    if (run > 1 && axes_[axis].tile_axis == ir::plan_of<ir::AccessPlan>(op_).unit_axis) {
      Value* reach = llvm::ConstantInt::get(extent->getType(), run - 1);
      position = builder_.CreateAdd(position, reach);
      extent = builder_.CreateAdd(extent, reach);
    }
    inside = emitter_.both(inside, builder_.CreateICmpULT(position, extent));
  }
  return inside;
}

// Against an extent that is shorter by the run, one test serves for both of its ends.
Value* Addresses::run_in_tensor(int64_t first, int64_t last) {
  Value* inside = nullptr;
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    if (!needs_test(axis, first) && !needs_test(axis, last)) continue;
    Value* extent = extents_[axis];
    if (axes_[axis].gathered) {
      inside = emitter_.both(inside, builder_.CreateICmpULT(tested_position(axis, last), extent));
    } else if (const int64_t reach = item_coordinate(last, axis) - item_coordinate(first, axis)) {
      extent = builder_.CreateBinaryIntrinsic(llvm::Intrinsic::usub_sat, extent,
                                              llvm::ConstantInt::get(extent->getType(), reach));
    }
    inside = emitter_.both(inside, builder_.CreateICmpULT(tested_position(axis, first), extent));
  }
  return inside;
}

void Addresses::hide_positions() {
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    if (needs_test(axis) && firsts_[axis]) firsts_[axis] = emitter_.device().opaque(firsts_[axis]);
  }
}

Value* Addresses::window_inside() {
  Value* inside = nullptr;
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    if (!needs_test(axis) || axes_[axis].gathered) continue;
    Value* origin = emitter_.scalar(ir::AccessOp(op_).position(axis));
    const int64_t length = axes_[axis].tile_axis < 0 ? 1 : shape_[axes_[axis].tile_axis];
    Value* last_origin = builder_.CreateNSWSub(emitter_.scalar(ir::AccessOp(op_).extent(axis)),
                                               llvm::ConstantInt::get(origin->getType(), length));
    inside = emitter_.both(inside, builder_.CreateAnd(builder_.CreateIsNotNeg(origin),
                                                      builder_.CreateICmpSLE(origin, last_origin)));
  }
  return inside;
}

}  // namespace tile::lower
