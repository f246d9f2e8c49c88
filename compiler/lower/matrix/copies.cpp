// Copies into multi-stage buffers that all threads of the block, or of its producer, have a part
// in.
#include <map>

#include "compiler/layout/rounding.h"
#include "compiler/lower/addresses.h"
#include "compiler/lower/llvm_values.h"
#include "compiler/lower/matrix/matrix_ops.h"

namespace tile::lower {
namespace {

using llvm::Value;

// The layout's elements are the pieces that one instruction copies.
class AsyncCopier {
 public:
  AsyncCopier(Emitter& emitter, const ir::Op& op, const ir::Stages& stages, Value* stage)
      : emitter_(emitter),
        builder_(emitter.builder()),
        axes_(ir::BoxOp(op).axes()),
        row_offsets_(ir::BoxOp(op).row_offsets()),
        element_bytes_(ir::BoxOp(op).element_bytes()),
        piece_bytes_(stages.copy_bytes),
        piece_(piece_bytes_ / element_bytes_),
        shape_{stages.tile.rows, stages.tile.row_bytes / piece_bytes_},
        layout_(stages.layout_of_pieces(emitter.block_threads())),
        places_(emitter, stages.tile, stage, layout_, 1, piece_bytes_),
        start_(builder_.CreatePtrAdd(buffer_start(emitter, stages.tensor),
                                     emitter.scalar(ir::BoxOp(op).offset()))) {
    if (row_offsets_) axes_.erase(axes_.begin() + 1);
    for (const ir::BoxOp::Axis& axis : axes_) first_.push_back(emitter.scalar(axis.position));
    first_[0] = builder_.CreateAdd(first_[0], builder_.CreateMul(own(1), index(piece_)));
    if (!row_offsets_) first_[1] = builder_.CreateAdd(first_[1], own(0));
    for (size_t axis = 0; axis < axes_.size(); ++axis) start_ = moved(start_, axis, first_[axis]);
  }

  void run() {
    branch(builder_, is_inside(), [&] { return copy(true); }, [&] { return copy(false); });
  }

 private:
  llvm::Type* index_type() const { return emitter_.type_of(emitter_.kernel().index_type); }
  Value* index(int64_t value) const { return llvm::ConstantInt::get(index_type(), value); }
  Value* extent(size_t axis) const { return emitter_.scalar(axes_[axis].extent); }
  Value* own(int axis) const {
    return builder_.CreateZExt(emitter_.thread_coordinate(layout_, axis), index_type());
  }
  Value* moved(Value* pointer, size_t axis, Value* count) const {
    return builder_.CreatePtrAdd(
        pointer, builder_.CreateMul(builder_.CreateSExt(count, builder_.getInt64Ty()),
                                    emitter_.scalar(axes_[axis].stride)));
  }

  Value* is_inside() const {
    Value* inside = nullptr;
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      const int64_t length = axis == 0                    ? shape_[1] * piece_
                             : axis == 1 && !row_offsets_ ? shape_[0]
                                                          : 1;
      Value* origin = emitter_.scalar(axes_[axis].position);
      Value* fits = builder_.CreateICmpSLE(origin, builder_.CreateSub(extent(axis), index(length)));
      inside = emitter_.both(inside, builder_.CreateAnd(builder_.CreateIsNotNeg(origin), fits));
    }
    return inside;
  }

  // A piece starts at a multiple of its size, so only a far edge can cut it.
  Value* bytes_inside(const Shape& offset) const {
    Items at = first_;
    at[0] = builder_.CreateAdd(at[0], index(offset[1] * piece_));
    if (!row_offsets_) at[1] = builder_.CreateAdd(at[1], index(offset[0]));
    Value* inside = nullptr;
    for (size_t axis = 0; axis < axes_.size(); ++axis)
      inside = emitter_.both(inside, builder_.CreateICmpULT(at[axis], extent(axis)));
    Value* left = builder_.CreateBinaryIntrinsic(
        llvm::Intrinsic::umin, builder_.CreateSub(extent(0), at[0]), index(piece_));
    Value* bytes = builder_.CreateMul(builder_.CreateTrunc(left, builder_.getInt32Ty()),
                                      builder_.getInt32(element_bytes_));
    return builder_.CreateSelect(inside, bytes, builder_.getInt32(0));
  }

  Items copy(bool inside) {
    for (int64_t item = 0; item < layout_.item_count(); ++item) {
      const Shape offset = layout_.coordinate(0, item);
      const int64_t pieces_of_row =
          row_offsets_ ? layout_.item_count() / row_offsets_->layout->item_count() : 0;
      Value* row = row_offsets_ ? emitter_.items(row_offsets_)[item / pieces_of_row] : nullptr;
      Value* pointer = builder_.CreatePtrAdd(
          row ? builder_.CreatePtrAdd(start_, row) : moved(start_, 1, index(offset[0])),
          builder_.getInt64(offset[1] * piece_bytes_));
      Value* bytes = inside ? builder_.getInt32(piece_bytes_) : bytes_inside(offset);
      // Valid offsets are multiples of 4, so bit 0 marks the -1 of a row that is outside.
      if (row)
        bytes = builder_.CreateSelect(builder_.CreateTrunc(row, builder_.getInt1Ty()),
                                      builder_.getInt32(0), bytes);
      emitter_.when(emitter_.holds_element(layout_, shape_, item), [&] {
        emitter_.matrix().cp_async(places_.of_item(item), pointer, piece_bytes_, bytes);
        return Items();
      });
    }
    return {};
  }

  Emitter& emitter_;
  Builder& builder_;
  std::vector<ir::BoxOp::Axis> axes_;
  const ir::Value* row_offsets_;
  int64_t element_bytes_;
  int piece_bytes_;
  int64_t piece_;  // In elements.
  Shape shape_;
  Layout layout_;
  StageAddresses places_;
  Value* start_;  // Of the thread's first piece, as `first_` is its position.
  Items first_;
};

// A thread's items of a matrix, in the runs along its rows that one instruction moves. A column's
// elements are adjacent too.
std::vector<std::vector<int64_t>> runs_of(const ir::Value& tile) {
  const Layout& layout = *tile.layout;
  const int axis = tile.type.shape[1] == 1 ? 0 : 1;
  const int64_t width = std::gcd(std::gcd(layout.run_length(axis), tile.type.shape[axis]),
                                 SharedTile::kPieceBytes / byte_size(tile.type.element));
  std::map<Shape, int64_t> items;
  for (int64_t item = 0; item < layout.item_count(); ++item)
    items[layout.coordinate(0, item)] = item;
  std::vector<std::vector<int64_t>> runs;
  for (const auto& [coordinate, item] : items) {
    if (coordinate[axis] % width == 0) runs.emplace_back();
    runs.back().push_back(item);
  }
  return runs;
}

}  // namespace

void lower_prefetch(Emitter& emitter, const ir::Op& op) {
  const ir::Stages& stages = emitter.kernel().stages_of(op);
  if (stages.uses_tma()) return load_by_tma(emitter, op);
  const Stage stage = next_stage_to_fill(emitter, ir::buffer_of(op));
  AsyncCopier(emitter, op, stages, stage.place).run();
  if (stages.has_producer && stage.is_last) emitter.matrix().arrive_after_cp_async(stage.full);
}

void lower_await_copies(Emitter& emitter, const ir::Op& op) {
  emitter.matrix().await_cp_async(op.get<int>());
  if (emitter.target().arch->has(kWgmma)) emitter.matrix().fence_async_proxy();
}

void lower_write_stage(Emitter& emitter, const ir::Op& op) {
  const ir::Value* tile = ir::source_of(op);
  const Layout& layout = *tile->layout;
  const ScalarType type = tile->type.element;
  const SharedTile& staged = emitter.kernel().stages_of(op).tile;
  Builder& builder = emitter.builder();
  Value* first_row = builder.CreateAdd(next_stage_to_fill(emitter, ir::buffer_of(op)).place,
                                       builder.CreateMul(emitter.scalar(op.operands.back()),
                                                         builder.getInt32(staged.panel_width())));
  StageAddresses places(emitter, staged, first_row, layout, 1, byte_size(type));
  Value* acts = emitter.is_first_copy(layout);
  for (const std::vector<int64_t>& run : runs_of(*tile)) {
    Items values;
    for (const int64_t item : run) values.push_back(emitter.items(tile)[item]);
    emitter.store(type, values, emitter.shared_pointer(places.of_item(run[0])),
                  emitter.both(acts, emitter.holds_element(layout, tile->type.shape, run[0])));
  }
  if (emitter.target().arch->has(kWgmma)) emitter.matrix().fence_async_proxy();
}

void lower_read_stage(Emitter& emitter, const ir::Op& op) {
  const ir::Value* tile = op.result();
  const ScalarType type = tile->type.element;
  if (!tile->type.is_tile())
    return emitter.define(
        tile, emitter.load(type, 1, emitter.shared_pointer(emitter.scalar(ir::source_of(op)))));
  const Layout& layout = *tile->layout;
  StageAddresses places(emitter, emitter.kernel().stages_of(op).tile,
                        emitter.scalar(ir::source_of(op)), layout, 1, byte_size(type));
  Items items(layout.item_count());
  for (const std::vector<int64_t>& run : runs_of(*tile)) {
    const Items values = emitter.load(type, static_cast<int>(run.size()),
                                      emitter.shared_pointer(places.of_item(run[0])),
                                      emitter.holds_element(layout, tile->type.shape, run[0]));
    for (const auto [item, value] : llvm::zip(run, values)) items[item] = value;
  }
  emitter.define(tile, std::move(items));
}

}  // namespace tile::lower
